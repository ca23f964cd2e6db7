"""Which of a changed game's sensor values an earlier model knew, and where it had them."""

import math
import re
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from unity_gym_ppo.networks.inputs import SensorInputs

#: In an array of origins, which gives each of a network's columns or rows its place in the earlier network.
NEW = -1
_STACK = re.compile(r"StackingSensor_size(\d+)_")
_SIZE = re.compile(r"_size\d+")  # Unity puts it into a vector sensor's name.


def leading(size: int, earlier_size: int) -> np.ndarray:
    """The origins where things are added and removed at the end."""
    return np.where(np.arange(size) < earlier_size, np.arange(size), NEW)


def shifted(origins: np.ndarray, offset: int) -> np.ndarray:
    return np.where(origins == NEW, NEW, origins + offset)


class SensorMatch:
    """Pairs sensors by name, and where a model has none, such as one of ML-Agents, by shape and order.

    Attributes:
        earlier: By key, the key that a sensor had.
    """

    def __init__(self, own: SensorInputs, source: SensorInputs) -> None:
        self._own, self._source = own, source
        self.earlier: dict[str, str] = {}
        self._pair(lambda inputs, key: inputs.names.get(key))
        self._pair(lambda inputs, key: _SIZE.sub("", _STACK.sub("", inputs.names.get(key, ""))))
        by_name = {*self.earlier}
        self._pair(lambda inputs, key: inputs.shapes[key])
        if not (own.names and source.names):
            self._pair(lambda inputs, key: True)
        self._guessed = [key for key in self.earlier if key not in by_name]

    @property
    def is_unchanged(self) -> bool:
        is_in_order = all(self.earlier.get(key) == key for key in self._own.shapes)
        return is_in_order and self._own.shapes == self._source.shapes

    def origins(self, key: str) -> np.ndarray:
        """For each value of a sensor that is no image, or of one entity."""
        shape, earlier = self._own.shapes[key], self.earlier.get(key)
        if earlier is None:
            return np.full(shape[-1], NEW)
        size, earlier_size = shape[-1], self._source.shapes[earlier][-1]
        frames = _frames(self._own, key, 1)
        earlier_frames = _frames(self._source, earlier, 1 if earlier_size % frames else frames)
        frame = leading(size // frames, earlier_size // earlier_frames)
        # Stacks come oldest first, so they are aligned at their ends.
        places = range(earlier_frames - frames, earlier_frames)
        return np.concatenate(
            [
                shifted(frame, place * earlier_size // earlier_frames) if place >= 0 else 0 * frame + NEW
                for place in places
            ]
        )

    def describe(self) -> Iterator[str]:
        for key, shape in self._own.shapes.items():
            title = _title(self._own, key)
            if (earlier := self.earlier.get(key)) is None:
                # All entities share one attention, in which each takes weight from the others.
                joins = len(shape) == 2 and any(len(other) == 2 for other in self._source.shapes.values())
                effect = "may distract from the other entities" if joins else "has no influence"
                yield f"The sensor {title} is new, and {effect} at first."
                continue
            before = self._source.shapes[earlier]
            if key in self._guessed and (not self.is_unchanged or (self._own.names and self._source.names)):
                yield f"Assumed by shape and order: the sensor {title} is the earlier {_title(self._source, earlier)}."
            elif key != earlier:
                yield f"The sensor {title} was {earlier}."
            if before != shape and len(shape) == 3:
                yield f"The image {title} was {before} and is {shape}, so it starts fresh, with no influence at first."
            elif (frames := _frames(self._own, key, 0)) > (earlier_frames := _frames(self._source, earlier, frames)):
                yield (
                    f"The sensor {title} stacked {earlier_frames} frames and stacks {frames}. The older ones, and any "
                    "new values at a frame's end, have no influence at first."
                )
            elif before[-1] != shape[-1]:
                change = (
                    "new ones come last, and have no influence at first" if shape[-1] > before[-1] else "last are gone"
                )
                yield f"The sensor {title} had {before[-1]} values and has {shape[-1]}. Assumed: the {change}."
        for key in self._source.shapes:
            if key not in self.earlier.values():
                yield f"The sensor {_title(self._source, key)} is gone, so what the model did with it is lost."

    def _pair(self, feature: Callable[[SensorInputs, str], Hashable]) -> None:
        """In order, those that are left and agree in it and in their kind."""
        for key, shape in self._own.shapes.items():
            for other, other_shape in self._source.shapes.items():
                is_free = key not in self.earlier and other not in self.earlier.values()
                if is_free and len(shape) == len(other_shape) and (wanted := feature(self._own, key)):
                    self.earlier.update({key: other} if feature(self._source, other) == wanted else {})


def _frames(inputs: SensorInputs, key: str, if_unnamed: int) -> int:
    if key not in inputs.names:
        return if_unnamed
    count = math.prod(map(int, _STACK.findall(inputs.names[key])))
    return count if count and len(inputs.shapes[key]) == 1 and inputs.shapes[key][0] % count == 0 else 1


def _title(inputs: SensorInputs, key: str) -> str:
    return f"{key} ({inputs.names[key]!r})" if key in inputs.names else key
