"""Recorded transitions, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from mlagents_envs.base_env import BehaviorSpec

from unity_gym_ppo.unity import frames


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """N decisions in order of time, each with the action taken and what that earned. `load_demo` makes one.

    Index it with a slice or a boolean array to split it.
    """

    #: The first file's behavior name.
    behavior: str
    spec: BehaviorSpec
    continuous_actions: np.ndarray = field(repr=False)  # float32 [N, size], from -1 to 1
    discrete_actions: np.ndarray = field(repr=False)  # int32 [N, branches]
    action_masks: np.ndarray = field(repr=False)  # bool [N, sum of branches], True where allowed
    rewards: np.ndarray = field(repr=False)  # float32 [N], the agent's and its group's
    dones: np.ndarray = field(repr=False)  # bool [N]: the action ended its episode, in any way
    starts: np.ndarray = field(repr=False)  # bool [N]: it begins an episode, or follows something left out
    stored: dict[str, np.ndarray] = field(repr=False)  # 8-bit images are bytes.
    origin: str = field(repr=False)

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, chosen: Any) -> "Demonstrations":
        rows = np.atleast_1d(np.arange(len(self))[chosen])
        columns = {name: getattr(self, name)[rows] for name in _COLUMNS}
        columns["starts"] |= np.diff(rows, prepend=-2) != 1
        return replace(self, **columns, stored={key: values[rows] for key, values in self.stored.items()})

    @cached_property
    def observations(self) -> dict[str, np.ndarray]:
        """float32 [N, *shape] by sensor key, as an env gives them. Training does not use this: images stay bytes."""
        return {
            key: frames.as_floats(values) if values.dtype == np.uint8 else values for key, values in self.stored.items()
        }

    @staticmethod
    def join(parts: Sequence["Demonstrations"], origin: str) -> "Demonstrations":
        """Empties the parts' observations as it goes."""
        columns: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS}
        stored = {key: frames.join([part.stored.pop(key) for part in parts]) for key in list(parts[0].stored)}
        return replace(parts[0], **columns, stored=stored, origin=origin)


_COLUMNS = [one.name for one in fields(Demonstrations) if one.type is np.ndarray]
