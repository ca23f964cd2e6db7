"""A run's ``configuration.yaml``."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from unity_gym_ppo._files import newest_copy
from unity_gym_ppo._logging import log
from unity_gym_ppo.config.run_config import RunConfig, load_config
from unity_gym_ppo.run.hooks import RunHook
from unity_gym_ppo.run.results import ClaimedFolder, ResultsFolder, write_bytes


class ConfigurationHook(RunHook):
    """Makes the results folder this run's, and writes the settings there."""

    def __init__(self, results: ClaimedFolder, config: RunConfig) -> None:
        self._results, self._config = results, config

    def on_start(self) -> None:
        results, config = self._results, self._config
        for change in describe_changes(results, config) if config.checkpoint_settings.resume else ():
            log.info(f"Changed: {change}")
        results.create()
        # Without force, so that training from this file cannot remove another run.
        text = yaml.safe_dump(load_config(config, force=False).as_dict(), sort_keys=False, allow_unicode=True)
        write_bytes(results.configuration, text.encode())


def describe_changes(results: ResultsFolder, config: RunConfig) -> list[str]:
    """How the behaviors and parameters differ from those that the run had last."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            earlier = load_config(newest_copy(results.configuration))
    except (OSError, ValueError):
        return []
    before, after = (
        dict(_flat({key: one.as_dict()[key] for key in ("default_settings", "behaviors", "environment_parameters")}))
        for one in (earlier, config)
    )
    changed = [
        key
        for key in {**before, **after}
        if before.get(key) != after.get(key) and not key.endswith((".seed", ".init_path"))
    ]
    return [f"{key}: {before.get(key, 'unset')} -> {after.get(key, 'unset')}" for key in changed]


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flat(part, f"{path}.{key}" if path else str(key))
    elif value is not None:
        yield path, value
