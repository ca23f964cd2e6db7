"""Recording in a run's folder its settings, and where it comes from."""

from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

from unity_gym_ppo._launch import launch
from unity_gym_ppo._logging import keep_console_in, log
from unity_gym_ppo.config.run_config import RunConfig
from unity_gym_ppo.config.yaml_file import dump_yaml
from unity_gym_ppo.results.claimed_folder import ClaimedFolder
from unity_gym_ppo.results.files import RunFile
from unity_gym_ppo.results.folder import newest_copy, write_bytes
from unity_gym_ppo.results.status import TrainingStatus
from unity_gym_ppo.run.configuration import changed_keys, conditions, describe_changes
from unity_gym_ppo.run.hooks.base import BehaviorRun, RunHook
from unity_gym_ppo.run.origin import UNKNOWN, fingerprints

_OF_THE_GAME = ("build", "env_args", "environment_parameters")


class ConfigurationHook(RunHook):
    """Makes the results folder this run's, and writes the settings there.

    The settings are only those of the run's latest part. So the status's metadata gets an ``origin``, with the run's
    `fingerprints`, and with a key such as ``build_until_5000`` for each thing that was different before a resume.
    """

    def __init__(self, results: ClaimedFolder, config: RunConfig, status: TrainingStatus) -> None:
        self._results, self._config, self._status = results, config, status
        self._earlier: RunConfig | None = None
        self._earlier_text: bytes | None = None
        self._metadata = status.entry("metadata")
        self._earlier_origin = self._metadata.get("origin")
        self._present: dict[str, Any] = {**fingerprints(config), "ranks": launch().size}
        self._has_recorded = self._has_written = self._game_has_changed = False

    def on_start(self, behaviors: Sequence[str]) -> None:
        results, config = self._results, self._config
        if config.checkpoint_settings.resume and (path := newest_copy(results.configuration)).is_file():
            self._earlier_text, self._earlier = path.read_bytes(), results.recorded_config()
            for change in describe_changes(self._earlier or config, config):
                log.info(f"Changed: {change}")
        results.create([*behaviors, *config.behaviors])
        keep_console_in(results.file(RunFile.CONSOLE))
        # Without force, so that training from this file cannot replace another run.
        write_bytes(results.configuration, dump_yaml(config.changed(force=False).as_dict()).encode())

    def on_behavior(self, behavior: BehaviorRun) -> None:
        behavior.state.name = PureWindowsPath(self._config.checkpoint_settings.run_id).name  # An id may be a path.
        if not self._has_recorded:
            self._has_recorded = True
            self._record_origin(behavior)
        model: Any = behavior.model
        is_asked_for = behavior.settings.asks_for_replay_buffer
        if self._game_has_changed and not is_asked_for and getattr(model, "replay_buffer", None) is not None:
            model.replay_buffer = None  # It would go on teaching the earlier game's rules and rewards.
            log.info(f"The game has changed, so {behavior.name} goes on with an empty replay buffer.")

    def _record_origin(self, behavior: BehaviorRun) -> None:
        if not behavior.step and not self._config.checkpoint_settings.resume:
            self._metadata["origin"] = self._present
        elif not behavior.step or not isinstance(self._earlier_origin, dict):
            self._metadata["origin"] = {**self._present, "started_from": UNKNOWN}
        elif (origin := self._continued(self._earlier_origin, behavior)) != self._earlier_origin:
            # At once, since the earlier settings have just been replaced, and a kill would leave no trace of them.
            self._metadata["origin"], self._has_written = origin, True
            self._status.write({})

    def _continued(self, origin: dict[str, Any], behavior: BehaviorRun) -> dict[str, Any]:
        present = {**self._present, "started_from": origin.get("started_from")}
        was = {key: origin.get(key) or "unset" for key in present if origin.get(key) != present[key]}
        step = behavior.step
        if (earlier := self._earlier) is not None:
            before = conditions(earlier)
            for key in changed_keys(before, conditions(self._config)):
                # Text is left out, since it may be a path or a secret.
                was[key] = UNKNOWN if isinstance(before.get(key), str) else before.get(key, "unset")
            if settings := earlier.behaviors.get(behavior.name, earlier.default_settings):
                step = min(step, settings.max_steps)  # Each seed passes it by a different number of steps.
        elif self._config.checkpoint_settings.resume:  # Its file is missing or damaged.
            was["settings"] = UNKNOWN
        self._game_has_changed = any(key.startswith(_OF_THE_GAME) for key in was)
        return {**{f"{key}_until_{step}": value for key, value in was.items()}, **origin, **present}

    def on_failed_start(self) -> None:
        if self._earlier_text is not None:
            write_bytes(self._results.configuration, self._earlier_text)
        if self._has_written:
            self._metadata["origin"] = self._earlier_origin
            self._status.write({})
