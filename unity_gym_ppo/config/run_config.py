"""An ML-Agents configuration file, checked and with its defaults filled in."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo.config.mlagents_schema import Behavior, Parameter, RunFile
from unity_gym_ppo.config.validation import KeyPath, validate
from unity_gym_ppo.config.yaml_file import YamlFile


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_nest = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if both_nest else value
    return merged


@dataclass(frozen=True)
class RunConfig:
    """Use `read_config`."""

    origin: str
    file: RunFile
    behaviors: dict[str, Behavior]
    #: For behaviors that the file does not name. None where it names some and has no ``default_settings``.
    default: Behavior | None
    environment_parameters: dict[str, Any]

    def behavior(self, name: str | None) -> Behavior:
        """The settings for a behavior, named without its team. None stands for an env that has no behaviors."""
        if name in self.behaviors:
            settings = self.behaviors[str(name)]
        elif name is None and len(self.behaviors) == 1:
            [settings] = self.behaviors.values()
        elif self.default is not None and (name is not None or not self.behaviors):
            settings = self.default
        elif name is None:
            raise ValueError(f"{self.origin} has several behaviors, {list(self.behaviors)}, and this env names none.")
        else:
            raise ValueError(
                f"{self.origin} has no settings for the behavior {name!r}. {describe_choices(name, self.behaviors)}"
            )
        if settings.threaded:
            warnings.warn(f"{self.origin}: threaded has no effect; playing and updating take turns.", stacklevel=2)
        return settings


def read_config(path: str | os.PathLike[str] | None, overrides: Mapping[str, Any] | None = None) -> RunConfig:
    """Read a file, or take ML-Agents' defaults for None. ``overrides``, nested like the file, win over it."""
    source = None if path is None else YamlFile(path)

    def locate(key: KeyPath) -> str:
        return "" if source is None else source.locate(key)

    content = {} if source is None else source.content
    if not isinstance(content, dict):
        raise ValueError(f"{path} is not an ML-Agents configuration: it should start with a key such as behaviors.")
    if any(isinstance(value, dict) and {"trainer", "batch_size"} & set(value) for value in content.values()):
        raise ValueError(
            f"{path} has the layout from before ML-Agents 0.17. Convert it with mlagents.trainers.upgrade_config."
        )
    validate(RunFile, content, locate)  # First alone, so that only the file's own faults are given its lines.
    file = validate(RunFile, _merged(content, overrides or {}))

    shared = file.default_settings or {}
    default = validate(Behavior, shared, locate, ("default_settings",))
    behaviors = {
        name: validate(Behavior, _merged(shared, own or {}), locate, ("behaviors", name))
        for name, own in file.behaviors.items()
    }
    parameters = {}
    for name, value in file.environment_parameters.items():
        written = value if isinstance(value, dict) else {"value": value}
        parameter = validate(Parameter, written, locate, ("environment_parameters", name)).model_dump(exclude_none=True)
        parameters[name] = parameter.get("value", parameter)
    has_default = file.default_settings is not None or not behaviors
    return RunConfig(
        str(path or "The default configuration"), file, behaviors, default if has_default else None, parameters
    )
