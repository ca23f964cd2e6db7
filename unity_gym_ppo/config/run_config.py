"""An ML-Agents configuration, checked and with its defaults filled in."""

import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from pydantic import Field

from unity_gym_ppo._arguments import check_choice, describe_choices
from unity_gym_ppo.config.changes import changed
from unity_gym_ppo.config.mlagents_schema import Behavior, SelfPlay
from unity_gym_ppo.config.parameter_schema import Lesson, Parameter, Sampler
from unity_gym_ppo.config.presets import AUTO, SELF_PLAY, behavior_with_league, behavior_with_preset
from unity_gym_ppo.config.registry import TRAINER_TYPES
from unity_gym_ppo.config.run_settings import SECTION_OF, CheckpointSettings, EngineSettings, EnvSettings, TorchSettings
from unity_gym_ppo.config.section import Section, merged, written
from unity_gym_ppo.config.validation import KeyPath, validate
from unity_gym_ppo.config.yaml_file import YamlFile, with_exponents

_Locate = Callable[[KeyPath], str]


class _Outline(Section):
    """The file, before its behaviors and parameters are looked into."""

    own_keys = ("search_space",)

    default_settings: dict[str, Any] | None = None
    behaviors: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    environment_parameters: dict[str, Any] = Field(default_factory=dict)
    env_settings: EnvSettings = Field(default_factory=EnvSettings)
    engine_settings: EngineSettings = Field(default_factory=EngineSettings)
    checkpoint_settings: CheckpointSettings = Field(default_factory=CheckpointSettings)
    torch_settings: TorchSettings = Field(default_factory=TorchSettings)
    debug: bool = False
    search_space: dict[str, Any] = Field(default_factory=dict)  # Only `tune` reads it.


class RunConfig(_Outline):
    """What `load_config` returns. Its attributes are the file's keys, at every depth, with every default filled in."""

    default_settings: Behavior | None = None  # type: ignore[assignment]
    behaviors: dict[str, Behavior] = Field(default_factory=dict)  # type: ignore[assignment]
    environment_parameters: dict[str, Parameter] = Field(default_factory=dict)
    _origin: str = "The configuration"

    def behavior(self, name: str | None) -> Behavior:
        """The settings for a behavior, named without its team. None stands for an env that has no behaviors."""
        if name in self.behaviors:
            return self.behaviors[str(name)]
        if name is None and len(self.behaviors) > 1:
            raise ValueError(f"{self._origin} has several behaviors, {list(self.behaviors)}, and this env names none.")
        if name is None and self.behaviors:
            return next(iter(self.behaviors.values()))
        if self.default_settings is None and self.behaviors:
            raise ValueError(
                f"{self._origin} has no settings for the behavior {name!r}. {describe_choices(name, self.behaviors)}"
            )
        return self.default_settings or Behavior()

    @property
    def all_behaviors(self) -> list[Behavior]:
        """The settings of each named behavior, after any ``default_settings``."""
        return [one for one in (self.default_settings, *self.behaviors.values()) if one is not None]

    @property
    def league(self) -> SelfPlay | None:
        """Internal: the first ``self_play`` that has a league."""
        return next((one.self_play for one in self.all_behaviors if one.self_play and one.self_play.league), None)

    def changed(self, **overrides: Any) -> "RunConfig":
        """A copy with these overrides, which are as for `load_config`."""
        changes = with_exponents(dict(overrides.pop("set", None) or {}))
        config = _overridden(_with_changes(self, changes), overrides)
        return _with_changes(config, changes) if _chooses(overrides) else config  # Again, to beat the preset.

    def as_dict(self) -> dict[str, Any]:
        """The same as plain data, which `load_config` and ``mlagents-learn`` read back."""
        return written(self)


ConfigSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | RunConfig | None


def load_config(source: ConfigSource, **overrides: Any) -> RunConfig:
    """Read an ML-Agents YAML file. A fault is a ``ValueError`` with its line; what ML-Agents ignores is a warning.

    Args:
        source: The file, its content as a dict, a result of this function, or None for ML-Agents' defaults.
        overrides: Keys of the env, engine, checkpoint and torch settings, such as ``num_envs=4``, which win over the
            file as flags do. ``deterministic=True``, ``preset="auto"`` and ``self_play=True`` are the flags of those
            names. ``set`` is a dict that changes any setting, as ``--set`` does: ``set={"learning_rate": 1e-4}``.
    """
    if isinstance(source, RunConfig):
        return source.changed(**overrides)
    # These are made in the file's own content, so that whatever follows from a key also follows from its new value.
    changes = with_exponents(dict(overrides.pop("set", None) or {}))
    if source is None or isinstance(source, Mapping):
        config = _read(with_exponents(dict(source or {})), lambda _: "", changes)
    else:
        file = YamlFile(source)
        config = _read(file.content, file.locate, changes)
        config._origin = os.fspath(source)  # noqa: SLF001  # To pydantic, a public name would be a key of the file.
    return config.changed(**overrides, set=changes if _chooses(overrides) else None)


def _chooses(overrides: Mapping[str, Any]) -> bool:
    return bool(overrides.get("preset") or overrides.get("self_play"))


def _with_changes(config: RunConfig, changes: Mapping[str, Any]) -> RunConfig:
    return config.model_copy(update=dict(_read(config.as_dict(), lambda _: "", changes))) if changes else config


def _read(content: Any, in_file: _Locate, changes: Mapping[str, Any]) -> RunConfig:
    if not isinstance(content, dict):
        raise ValueError(
            f"{in_file(())}this is not an ML-Agents configuration, which starts with a key such as behaviors."
        )
    content, places = changed(content, changes, _Outline.model_fields, SECTION_OF) if changes else (content, [])

    def locate(path: KeyPath) -> str:
        return "--set: " if any(path[: len(place)] == place for place in places) else in_file(path)

    sections = [value for key, value in content.items() if key not in _Outline.model_fields]
    if any(isinstance(value, dict) and {"trainer", "batch_size", "max_steps"} & set(value) for value in sections):
        raise ValueError(
            f"{locate(())}this has the layout from before ML-Agents 0.17. Convert it with ML-Agents' "
            "python -m mlagents.trainers.upgrade_config."
        )
    outline = validate(_Outline, content, locate)
    default = None
    if outline.default_settings is not None:
        default = validate(Behavior, outline.default_settings, locate, ("default_settings",))
    for name, own in outline.behaviors.items():
        if default and default.preset and not (own or {}).get("preset", True):
            raise ValueError(
                f"{locate(('behaviors', name, 'preset'))}{name} cannot take back the preset of default_settings. Name "
                "the preset in each of the other behaviors instead."
            )
    behaviors = {
        name: validate(Behavior, _with_defaults(default, own or {}), locate, ("behaviors", name))
        for name, own in outline.behaviors.items()
    }
    inherited = outline.default_settings if default and default.preset else None
    behaviors = {name: behavior_with_preset(one, inherited, outline.behaviors[name]) for name, one in behaviors.items()}
    default = default and behavior_with_preset(default, inherited)
    parameters = {name: _parameter(name, value, locate) for name, value in outline.environment_parameters.items()}
    config = RunConfig.model_construct(
        **{**dict(outline), "default_settings": default, "behaviors": behaviors, "environment_parameters": parameters}
    )
    _check_criteria(config, locate)
    if config.league and not all(one.self_play.league for one in config.all_behaviors if one.self_play):
        raise ValueError(
            f"{locate(())}one behavior's self_play has a league, and another's has none. They meet in the same games, "
            "so give all the same value of league."
        )
    return config


def _with_defaults(default: Behavior | None, own: Mapping[str, Any]) -> dict[str, Any]:
    """As in ML-Agents, a behavior starts from the defaults as they stand once filled in, not as they were written."""
    base = written(default) or {}
    if base.get("preset") or own.get("preset"):
        # Otherwise a blank key would get ML-Agents' default, not the preset's.
        own = _without_blanks(own, merged(AUTO, SELF_PLAY))
    if default and (spec := TRAINER_TYPES.get(str(own.get("trainer_type") or default.trainer_type).lower())):
        # For a trainer with other settings, even buffer_size means something else.
        known = spec.hyperparameters.model_fields if spec.settings is default.spec.settings else {}
        base["hyperparameters"] = {key: value for key, value in base["hyperparameters"].items() if key in known}
    return merged(base, {key: value for key, value in own.items() if value is not None or key != "trainer_type"})


def _without_blanks(own: Any, known: Any) -> Any:
    if not (isinstance(own, Mapping) and isinstance(known, Mapping)):
        return own
    kept = {key: value for key, value in own.items() if value is not None or known.get(key) is None}
    return {key: _without_blanks(value, known.get(key)) for key, value in kept.items()}


def _parameter(name: str, value: Any, locate: _Locate) -> Parameter:
    within = ("environment_parameters", name)
    if isinstance(value, Mapping) and "curriculum" in value:
        return validate(Parameter, value, locate, within)
    lesson = Lesson.model_construct(name=name, value=validate(Sampler, value, locate, within))
    return Parameter.model_construct(curriculum=[lesson])


def _check_criteria(config: RunConfig, locate: _Locate) -> None:
    for name, parameter in config.environment_parameters.items():
        for index, lesson in enumerate(parameter.curriculum):
            if (criteria := lesson.completion_criteria) is None:
                continue
            where = locate(("environment_parameters", name, "curriculum", index, "completion_criteria"))
            if index == len(parameter.curriculum) - 1:
                warnings.warn(
                    f"{where}the last lesson of {name} has completion_criteria, which are ignored.", stacklevel=4
                )
            elif config.behaviors and criteria.behavior not in config.behaviors:
                warnings.warn(
                    f"{where}the lesson {lesson.name!r} of {name} waits for the behavior {criteria.behavior!r}, which "
                    f"is not among the behaviors, so it may never end. "
                    f"{describe_choices(criteria.behavior, config.behaviors)}",
                    stacklevel=4,
                )
            elif criteria.measure == "group_reward" and not config.behavior(criteria.behavior).spec.has_groups:
                fit = " or ".join(spec.name for spec in TRAINER_TYPES.values() if spec.has_groups)
                raise ValueError(f"{where}the measure group_reward needs trainer_type: {fit} in {criteria.behavior}.")


def _overridden(config: RunConfig, overrides: Mapping[str, Any]) -> RunConfig:
    changes: dict[str, Any] = {}
    for key, value in overrides.items():
        check_choice("setting", key, [*SECTION_OF, "deterministic", "preset", "self_play", "set"])
        if key in SECTION_OF:
            current = changes.get(section := SECTION_OF[key]) or getattr(config, section)
            text = os.fspath(value) if isinstance(value, os.PathLike) else value
            changes[section] = validate(type(current), {**dict(current), key: text})
    if overrides.get("deterministic") or _chooses(overrides):
        has_default = config.default_settings is not None or not config.behaviors
        flagged = partial(_flagged, overrides=overrides, any_plays=any(one.self_play for one in config.all_behaviors))
        changes["default_settings"] = flagged(config.default_settings or Behavior()) if has_default else None
        changes["behaviors"] = {name: flagged(behavior) for name, behavior in config.behaviors.items()}
    changes["checkpoint_settings"] = _one_start(
        changes.get("checkpoint_settings", config.checkpoint_settings), overrides
    )
    return config.model_copy(update=changes)


def _flagged(behavior: Behavior, overrides: Mapping[str, Any], any_plays: bool) -> Behavior:
    """A behavior that names a preset itself keeps the keys that stand beside that.

    Where ``any_plays`` against itself already, the other behaviors get no league.
    """
    if overrides.get("self_play") and (behavior.self_play or not any_plays):
        behavior = behavior_with_league(behavior)
    if preset := overrides.get("preset"):
        named = validate(Behavior, {**written(behavior), "preset": preset})
        of_the_game = {"network_settings": {"ray_sensors": behavior.network_settings.ray_sensors}}
        behavior = behavior if behavior.preset else behavior_with_preset(named, of_the_game)
    if overrides.get("deterministic"):
        network = behavior.network_settings.model_copy(update={"deterministic": True})
        behavior = behavior.model_copy(update={"network_settings": network})
    return behavior


def _one_start(settings: CheckpointSettings, overrides: Mapping[str, Any]) -> CheckpointSettings:
    """Of resuming and initializing, a flag wins over the file, and otherwise resuming does."""
    resume = settings.resume or settings.load_model
    changes: dict[str, Any] = {"resume": resume, "load_model": False}
    if resume and settings.initialize_from is not None:
        initializes = overrides.get("initialize_from") and not (overrides.get("resume") or overrides.get("load_model"))
        loser = "resume" if initializes else "initialize_from"
        warnings.warn(f"Both resume and initialize_from are set, so {loser} is ignored.", stacklevel=4)
        changes[loser] = False if initializes else None
    return settings.model_copy(update=changes)
