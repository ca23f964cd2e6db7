"""`train`: from a run's settings to a started game. It imports torch only then, so that both load at once."""

from __future__ import annotations

import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo._launch import launch
from unity_gym_ppo._logging import keeping_console
from unity_gym_ppo._memory import without_garbage_collection
from unity_gym_ppo._signals import unwinding_on_signals
from unity_gym_ppo.config.run_config import ConfigSource, RunConfig
from unity_gym_ppo.players.behaviors import set_other_policies
from unity_gym_ppo.players.fixed_policy import Predictor
from unity_gym_ppo.players.sources import Source
from unity_gym_ppo.results.claimed_folder import ClaimedFolder
from unity_gym_ppo.results.folder import ResultsFolder
from unity_gym_ppo.results.status import TrainingStatus
from unity_gym_ppo.run.configuration import choose_seed, settings_of_run
from unity_gym_ppo.run.game import open_game
from unity_gym_ppo.run.hooks.tracker_process import TRACKERS
from unity_gym_ppo.run.starting_point import StartingPoint

if TYPE_CHECKING:
    from unity_gym_ppo.run.hooks.base import RunHook
    from unity_gym_ppo.run.training_run import Callbacks, TrainingResult


@keeping_console()
def train(
    config: ConfigSource = None,
    source: Source = None,
    *,
    callback: Callbacks | Mapping[str, Callbacks] | None = None,
    behavior: str | None = None,
    side_channels: Iterable[Any] = (),
    other_policies: Mapping[str, Predictor] | None = None,
    float_order: Mapping[str, str] | None = None,
    track: str | Sequence[str] = (),
    **flags: Any,
) -> TrainingResult:
    """Do what ``unity-gym-ppo train`` does: every behavior, curricula, self-play, and a results folder.

    However the run ends, it saves and exports first. Ctrl-C then returns; an error is raised again.

    Args:
        config: As for `load_config`. None means a resumed run's own settings, or a simulated scene's, or the preset.
        source: As for `UnityVecEnv`. None means the configuration's ``env_path``, or else the Editor.
        callback: SB3 callbacks. With several behaviors, a dict of them by behavior. Returning False stops that one.
        behavior: Train this one alone. The others act with zeros.
        side_channels: As for `UnityVecEnv`.
        other_policies: As for `UnityVecEnv`. These behaviors are not trained.
        float_order: As for `UnityVecEnv`.
        track: ``"wandb"``, ``"mlflow"`` or both, which then get the settings and the summaries.
        flags: `load_config`'s overrides, such as ``run_id="first", resume=True, num_envs=4, set={"beta": 0.01}``.
    """
    if isinstance(source, str | Path):
        flags, source = {**flags, "env_path": source}, None
    settings = settings_of_run(config, flags, has_own_source=source is not None)
    return run_training(
        settings,
        source,
        may_delete=bool(flags.get("force")),
        callback=callback,
        behavior=behavior,
        side_channels=side_channels,
        other_policies=other_policies,
        float_order=float_order,
        track=track,
    )


@keeping_console()
def run_training(
    settings: RunConfig,
    source: Source = None,
    *,
    hooks: Sequence[RunHook] = (),
    may_delete: bool = False,
    callback: Callbacks | Mapping[str, Callbacks] | None = None,
    behavior: str | None = None,
    side_channels: Iterable[Any] = (),
    other_policies: Mapping[str, Predictor] | None = None,
    float_order: Mapping[str, str] | None = None,
    track: str | Sequence[str] = (),
) -> TrainingResult:
    """`train`, from settings that have been read. ``may_delete`` is the flag ``force``, not the key in a file."""
    trackers = [track] if isinstance(track, str) else list(track)
    for name in trackers:
        check_choice("tracker", name, TRACKERS)
        if importlib.util.find_spec(name) is None:
            raise ImportError(f"Tracking with {name} needs its package: pip install {name}")
    _require_ratings(settings)
    is_leader, share = _join_ranks(settings)
    is_seeded = settings.env_settings.seed != -1
    if not is_seeded:
        settings = settings.changed(seed=share(choose_seed(settings) if is_leader else None))
    source = settings.env_settings.env_path if source is None else source
    if may_delete and settings.checkpoint_settings.resume:
        warnings.warn("resume is set, by a flag or in the file, so --force is ignored.", stacklevel=2)
    with ExitStack() as stack:
        where = settings.checkpoint_settings
        if is_leader:
            stack.callback((claimed := ClaimedFolder(where, may_delete)).release)
        else:
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        results = claimed if is_leader else ResultsFolder(where.results_dir, where.run_id)
        start = StartingPoint(settings, results, is_leader, may_delete)
        status = TrainingStatus(results, start.resumes)
        stack.enter_context(unwinding_on_signals())
        shield = stack.enter_context(ExitStack())
        # With its recorded seed, the game would show each part of a run the same episodes.
        game_seed = settings.env_settings.seed + (0 if is_seeded else share(status.latest_step()))
        pool = open_game(
            settings,
            source,
            game_seed,
            side_channels,
            log_folder=results.logs / "inference" if where.inference else results.logs,
            float_order=float_order or {},
            on_editor_silent=lambda: run.on_editor_silent(),
        )
        stack.callback(pool.close)
        set_other_policies(pool, dict(other_policies or {}))
        with without_garbage_collection():
            import torch

            from unity_gym_ppo.run.training_run import TrainingRun

            torch.optim.Adam([torch.zeros(1)])  # The first one imports for a second or more. The game is starting, too.
        run: TrainingRun = TrainingRun(settings, start, status, pool, callback, behavior, source, trackers, hooks)
        stack.callback(run.close)
        return run.play(shield)


def _require_ratings(config: RunConfig) -> None:
    """Not as the file is read, since a flag may turn self-play on."""
    for name, parameter in config.environment_parameters.items():
        for criteria in filter(None, (lesson.completion_criteria for lesson in parameter.curriculum[:-1])):
            own = config.behaviors.get(criteria.behavior, config.default_settings)
            if criteria.measure == "elo" and not (own and own.self_play):
                raise ValueError(
                    f"A lesson of {name} has the measure elo, which needs self_play in {criteria.behavior}."
                )


def _join_ranks(config: RunConfig) -> tuple[bool, Callable[[Any], Any]]:
    """Whether this process leads the run, and a function that gives every rank the leader's value."""
    if launch().size == 1 and "torch" not in sys.modules:  # So the user has made no process group either.
        return True, lambda value: value
    from unity_gym_ppo.training.ranks import Ranks

    if (ranks := Ranks.join()).size > 1:
        _refuse_what_needs_one_process(config)
    return ranks.is_leader, ranks.share


def _refuse_what_needs_one_process(config: RunConfig) -> None:
    asked = {
        "threaded": any(behavior.threaded for behavior in config.all_behaviors),
        "--inference": config.checkpoint_settings.inference,
    }
    for feature in filter(asked.get, asked):
        raise ValueError(f"{feature} cannot be used with several ranks. Run it in one process, with --num-envs.")
