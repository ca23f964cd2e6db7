"""A sensor's values as columns that mean the same wherever they occur."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from unity_gym_ppo.unity.rays import AFTER_TAGS, n_stacks
from unity_gym_ppo.unity.reports import sensor_key

_MOST_COLUMNS = 600  # Of all sensors together, which keeps a record under 50 kB.
_MOST_PLACES = 256


class Columns:
    """A column is a vector's index in any stacked frame, an entity's value, an image's channel, or a part of each ray.

    Attributes:
        title: The sensor's name, for a user.
        width: The number of columns.
        n_recorded: How many of them, from the first on, a record has room for.
        n_tags: None unless it is a ray sensor.
        n_rays: In each frame of a ray sensor.
    """

    def __init__(self, key: str, name: str, shape: Sequence[int], n_tags: int | None, most: int) -> None:
        self.key, self.title = key, key if name in ("", key) else f"{name} ({key})"
        self.is_image = len(shape) == 3
        stacks = n_stacks(name) if len(shape) == 1 and shape[0] % n_stacks(name) == 0 else 1
        self.width = shape[0] if self.is_image else shape[-1] // stacks
        self.n_tags = n_tags if n_tags is not None and self.width % (n_tags + AFTER_TAGS) == 0 else None
        if self.n_tags is not None:
            self.n_rays, self.width = self.width // (self.n_tags + AFTER_TAGS), self.n_tags + AFTER_TAGS
        self.n_recorded, self._n_places = min(self.width, most), math.prod(shape) // max(self.width, 1)

    def of(self, values: np.ndarray) -> np.ndarray:
        """[N, places, width], from [N, *shape]. It is a view if ``values`` are contiguous."""
        if self.is_image:
            return values.reshape(len(values), self.width, self._n_places).swapaxes(1, 2)
        return values.reshape(len(values), self._n_places, self.width)

    def sample(self, values: np.ndarray) -> np.ndarray:
        """[N, some places, n_recorded]. The stride is odd, so that it does not keep to a few columns of pixels."""
        return self.of(values)[:, :: self._n_places // _MOST_PLACES | 1, : self.n_recorded]

    def describe(self, first: int, count: int = 1) -> str:
        if self.n_tags is not None:
            return [*(f"tag {tag}" for tag in range(self.n_tags)), "the flag for a miss", "the distance"][first]
        noun = "channel" if self.is_image else "value"
        return f"{noun} {first}" if count == 1 else f"{noun}s {first} to {first + count - 1}"


def columns_of(
    shapes: Sequence[Sequence[int]], names: Sequence[str], ray_tags: Iterable[tuple[str, int]]
) -> list[Columns]:
    tags, named = dict(ray_tags), dict(enumerate(names))
    return [
        Columns(key := sensor_key(index), named.get(index, ""), shape, tags.get(key), _MOST_COLUMNS // len(shapes))
        for index, shape in enumerate(shapes)
    ]
