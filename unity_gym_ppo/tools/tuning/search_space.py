"""Which settings a search varies, and over what."""

from collections.abc import Mapping
from typing import Any

from pydantic import model_validator

from unity_gym_ppo.config.run_config import RunConfig
from unity_gym_ppo.config.trainers.spec import RATE_SEARCH
from unity_gym_ppo.config.validation import KeyProblem, Number, Settings, validate
from unity_gym_ppo.config.yaml_file import with_numbers

# The preset finds the actor's rate by itself.
_BESIDE_THE_PRESET = {
    "desired_kl": {"min": 0.005, "max": 0.06, "log": True},
    "buffer_size": [1024, 2048, 4096, 8192],
    "beta": {"min": 1e-3, "max": 3e-2, "log": True},
    "lambd": {"min": 0.9, "max": 0.99},
}


class Range(Settings):
    min: Number
    max: Number
    log: bool = False
    #: Whether only whole numbers are drawn, which is so if the setting takes no others.
    whole: bool = False

    @model_validator(mode="after")
    def _check(self) -> "Range":
        if self.min > self.max:
            raise KeyProblem("min", "is above max.")
        if self.log and self.min <= 0:
            raise KeyProblem("min", "must be above 0 with log: true.")
        return self


#: By a key as ``--set`` takes it, a range or a list of choices.
SearchSpace = Mapping[str, Range | list[Any]]


def search_space(config: RunConfig) -> SearchSpace:
    """The file's own, or a default for its trainer. Each end and each choice is tried on the configuration."""
    space: dict[str, Range | list[Any]] = {}
    for key, entry in (with_numbers(config.search_space) or _default(config)).items():
        if isinstance(entry, Mapping):
            found = validate(Range, entry, within=("search_space", key))
            is_whole = found.whole or not _accepts(config, key, found.min + (found.max - found.min) / 2**0.5)
            space[key], values = found.model_copy(update={"whole": is_whole}), [found.min, found.max]
        elif isinstance(entry, list) and entry:
            space[key] = values = entry
        else:
            raise ValueError(f"search_space.{key} should be a list of choices, or have min and max, not {entry!r}.")
        for value in values:
            try:
                config.changed(set={key: value})
            except ValueError as error:
                raise ValueError(str(error).replace("--set", "search_space")) from None
    return space


def _accepts(config: RunConfig, key: str, value: float) -> bool:
    try:
        config.changed(set={key: value})
    except ValueError:
        return False
    return True


def _default(config: RunConfig) -> Mapping[str, Any]:
    behaviors = config.all_behaviors or [config.behavior(None)]
    spaces = [_BESIDE_THE_PRESET if one.preset else one.spec.search_space for one in behaviors]
    if all(getattr(one.hyperparameters, "entropy_per_game", False) for one in behaviors):
        # Trials are ranked by their matches, in which a bot with too little entropy does not show its weakness.
        spaces = [{key: entry for key, entry in space.items() if key != "beta"} for space in spaces]
    return spaces[0] if all(space == spaces[0] for space in spaces) else RATE_SEARCH
