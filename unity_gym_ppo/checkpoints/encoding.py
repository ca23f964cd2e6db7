"""Settings and spaces as JSON, and back without running code from the file."""

import sys
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.rewards.registry import BUILT_IN
from unity_gym_ppo.training.schedules import SampledSchedule

_KIND = ":kind:"
# A file could name any imported class and its arguments, so only these kinds are taken from a name alone.
_BUILDABLE = (torch.nn.Module, torch.optim.Optimizer)
# The names that files have for this library's classes, wherever those move.
_OWN_CLASSES = {
    "unity_gym_ppo.networks.policy:UnityPolicy": UnityPolicy,
    "unity_gym_ppo.rewards.extrinsic:ExtrinsicSignal": BUILT_IN["extrinsic"],
    "unity_gym_ppo.rewards.curiosity:CuriositySignal": BUILT_IN["curiosity"],
    "unity_gym_ppo.rewards.rnd:RndSignal": BUILT_IN["rnd"],
    "unity_gym_ppo.rewards.gail:GailSignal": BUILT_IN["gail"],
}


def _name_of(thing: Any) -> str:
    for name, own in _OWN_CLASSES.items():
        if thing is own:
            return name
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def is_plain(value: Any) -> bool:
    """Whether a value comes back from a file with no help from the user."""
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, str | int | float | np.number | np.bool_)


def encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, spaces.Space):
        return _encode_space(value)
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != _KIND for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {_KIND: "dict", "items": encode([list(pair) for pair in value.items()])}
    if isinstance(value, tuple):
        return {_KIND: "tuple", "items": encode(list(value))}
    if isinstance(value, np.ndarray):
        uniform = value.size > 0 and (value == value.flat[0]).all()
        items = value.flat[0].item() if uniform else value.tolist()
        return {_KIND: "array", "dtype": value.dtype.name, "shape": list(value.shape), "items": items}
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, SampledSchedule):
        return {_KIND: "schedule", "values": value.values}
    return {_KIND: "class" if isinstance(value, type) else "object", "name": _name_of(value)}


def _encode_space(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {_KIND: "Dict", "items": encode([list(pair) for pair in space.items()])}
    for space_class, fields in _SPACE_FIELDS.items():
        if isinstance(space, space_class):
            dtype = {} if space_class is spaces.MultiBinary else {"dtype": np.dtype(space.dtype).name}
            return {_KIND: space_class.__name__, **{field: encode(getattr(space, field)) for field in fields}, **dtype}
    raise TypeError(f"Cannot save the space {space}.")


_SPACE_FIELDS: dict[type, tuple[str, ...]] = {
    spaces.Box: ("low", "high"),
    spaces.Discrete: ("n", "start"),
    spaces.MultiDiscrete: ("nvec", "start"),
    spaces.MultiBinary: ("n",),
}


def decode(value: Any, custom_objects: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [decode(item, custom_objects) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: decode(item, custom_objects) for key, item in value.items() if key != _KIND}
    match kind := value.get(_KIND):
        case None:
            return fields
        case "dict":
            return dict(fields["items"])
        case "tuple":
            return tuple(fields["items"])
        case "array":
            return np.full(fields["shape"], fields["items"], fields["dtype"])
        case "schedule":
            return SampledSchedule(fields["values"])
        case "class" | "object":
            return _find(fields["name"], kind == "class", custom_objects)
        case "Dict":
            return spaces.Dict([tuple(pair) for pair in fields["items"]])
        case "Discrete" if fields["dtype"] == "int64":  # Before Gymnasium 1.2 this space takes no dtype.
            del fields["dtype"]
    return {space_class.__name__: space_class for space_class in _SPACE_FIELDS}[kind](**fields)


def short_name(name: str) -> str:
    return name.replace(":", ".").rpartition(".")[2]


def _find(name: str, is_class: bool, custom_objects: Mapping[str, Any]) -> Any:
    for key in (name, short_name(name)):
        if key in custom_objects:
            return custom_objects[key]
    if name in _OWN_CLASSES:
        return _OWN_CLASSES[name]
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # Not getattr, which lets a module import on demand.
    if is_class and isinstance(found, type) and issubclass(found, _BUILDABLE):
        return found
    can_import = is_class and found is None and module != "__main__" and "<locals>" not in path
    raise ValueError(
        f"This model needs {name}, and loading never runs code from the file. "
        f"{f'Import {module} first, or pass' if can_import else 'Pass'} custom_objects={{{short_name(name)!r}: ...}}."
    )
