"""The base of all settings, and pydantic's findings as errors that name the value and the choices."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from unity_gym_ppo._arguments import describe_choices

KeyPath = tuple[str | int, ...]
SettingsT = TypeVar("SettingsT", bound="Settings")


def _as_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, np.generic):
        return value.item()
    try:
        # YAML leaves 5e5 and 3e-4 as text.
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("should be a number, with a point for decimals") from None


Integer = Annotated[int, BeforeValidator(_as_number)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_as_number)]
Count = Annotated[Integer, Field(ge=1)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    """Refuses unknown keys by name."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and cls.model_config.get("extra") != "allow":
            for key in data:
                if key not in cls.model_fields:
                    raise KeyProblem(key, f"is not a setting here. {describe_choices(key, cls.model_fields)}")
        return data


class KeyProblem(ValueError):
    """A complaint about one key of the mapping being validated."""

    def __init__(self, key: str | int, complaint: str) -> None:
        super().__init__(complaint)
        self.key = key


def validate(
    settings_class: type[SettingsT], data: Any, locate: Callable[[KeyPath], str] = lambda _: "", within: KeyPath = ()
) -> SettingsT:
    """Build settings, or raise a ``ValueError`` with a line per problem.

    Args:
        settings_class: What to build.
        data: The user's values.
        locate: Gives the text that goes before a problem at a given path, such as a file and line.
        within: Where ``data`` sits in what the user wrote.
    """
    try:
        return settings_class.model_validate(data)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            path, cause = (*within, *problem["loc"]), problem.get("ctx", {}).get("error")
            if isinstance(cause, KeyProblem):
                path, complaint = (*path, cause.key), str(cause)
            elif problem["type"] == "missing":
                complaint = "is needed."
            elif problem["type"] == "model_type":
                complaint = f"should hold keys and values, not {problem['input']!r}."
            else:
                complaint = f"{cause or problem['msg'].removeprefix('Input ')}, not {problem['input']!r}."
            lines.append(f"{locate(path)}{'.'.join(map(str, path))} {complaint}".strip())
        raise ValueError("\n".join(lines)) from None
