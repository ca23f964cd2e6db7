"""``environment_parameters``: constants, samplers, and curricula of those."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo.config.section import Section, written
from unity_gym_ppo.config.validation import AnyCase, Float32, Integer, KeyProblem, Number

_DEFAULTS: dict[str, dict[str, Any]] = {
    "constant": {"value": 0.0},
    "uniform": {"min_value": 0.0, "max_value": 1.0},
    "gaussian": {"mean": 1.0, "st_dev": 1.0},
    "multirangeuniform": {"intervals": [(0.0, 1.0)]},
}


class SamplerParameters(Section):
    seed: Annotated[Integer, Field(ge=-1, lt=2**31)] = -1
    value: Float32 | None = None
    min_value: Float32 | None = None
    max_value: Float32 | None = None
    mean: Float32 | None = None
    st_dev: Annotated[Float32, Field(ge=0)] | None = None
    intervals: Annotated[list[tuple[Float32, Float32]], Field(min_length=1)] | None = None


class Sampler(Section):
    sampler_type: Annotated[Literal["constant", "uniform", "gaussian", "multirangeuniform"], AnyCase]
    sampler_parameters: SamplerParameters

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, data: Any) -> Any:
        return (
            data if isinstance(data, Mapping) else {"sampler_type": "constant", "sampler_parameters": {"value": data}}
        )

    @model_validator(mode="after")
    def _check(self) -> "Sampler":
        arguments, own = self._arguments, _DEFAULTS[self.sampler_type]
        for key in arguments.keys() - own.keys():
            raise KeyProblem(
                "sampler_parameters", f"of a {self.sampler_type} sampler has no {key}. {describe_choices(key, own)}"
            )
        for low, high in self._ranges:
            if low > high:
                raise KeyProblem("sampler_parameters", f"has the minimum {low:g} above the maximum {high:g}.")
        return self

    @property
    def _arguments(self) -> dict[str, Any]:
        return {
            **_DEFAULTS[self.sampler_type],
            **self.sampler_parameters.model_dump(exclude={"seed"}, exclude_none=True),
        }

    @property
    def _ranges(self) -> list[tuple[float, float]]:
        given = self._arguments
        return [(given["min_value"], given["max_value"])] if "min_value" in given else given.get("intervals", [])

    def as_written(self) -> dict[str, Any]:
        arguments = {"seed": self.sampler_parameters.seed, **written(self._arguments)}
        return {"sampler_type": self.sampler_type, "sampler_parameters": arguments}

    def for_env(self) -> float | dict[str, Any]:
        """As ``set_environment_parameters`` takes it."""
        return self._arguments["value"] if self.sampler_type == "constant" else self.as_written()

    @property
    def mean(self) -> float:
        given = self._arguments
        if not (ranges := self._ranges):
            return given["mean" if "mean" in given else "value"]
        # Unity picks a range by its width.
        widths = [high - low for low, high in ranges]
        widths = widths if any(widths) else [1] * len(ranges)
        return sum(width * sum(ends) / 2 for width, ends in zip(widths, ranges, strict=True)) / sum(widths)

    def describe(self) -> str:
        """In words, to follow "is"."""
        given = self._arguments
        if self.sampler_type == "constant":
            return f"{given['value']:g}"
        if self.sampler_type == "gaussian":
            return f"drawn around {given['mean']:g} with a spread of {given['st_dev']:g}"
        return f"drawn from {' or '.join(f'{low:g} to {high:g}' for low, high in self._ranges)}"


class CompletionCriteria(Section):
    tolerates_strays = True

    behavior: str
    measure: Annotated[Literal["progress", "reward", "group_reward", "elo"], AnyCase] = "reward"
    min_lesson_length: Annotated[Integer, Field(ge=0)] = 0
    signal_smoothing: bool = True
    threshold: Number = 0.0
    require_reset: bool = False

    @model_validator(mode="after")
    def _check(self) -> "CompletionCriteria":
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise KeyProblem(
                "threshold", f"is a share of max_steps here, so it must be from 0 to 1, not {self.threshold:g}."
            )
        return self


class Lesson(Section):
    name: str
    value: Sampler
    completion_criteria: CompletionCriteria | None = None


class Parameter(Section):
    """One that is written as a constant or a sampler has a single lesson."""

    curriculum: Annotated[list[Lesson], Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> "Parameter":
        for lesson in self.curriculum[:-1]:
            if lesson.completion_criteria is None:
                raise KeyProblem(
                    "curriculum", f"could never leave the lesson {lesson.name!r}, which has no completion_criteria."
                )
        return self
