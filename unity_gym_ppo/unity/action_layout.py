"""A Gymnasium action space in Unity's terms."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionSpec, ActionTuple

_CHOICES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class ActionLayout:
    """Converts between a space's actions and Unity's: continuous values from -1 to 1, and an index per branch."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self._hybrid = isinstance(space, spaces.Dict)
        parts: dict[str, Any] = dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}
        boxes = [key for key, part in parts.items() if isinstance(part, spaces.Box)]
        choices = [key for key, part in parts.items() if isinstance(part, _CHOICES)]
        if len(boxes) > 1 or len(choices) > 1 or not 0 < len(parts) == len(boxes) + len(choices):
            raise ValueError(
                f"Cannot act in {space}. Choices: Box, Discrete, MultiDiscrete, MultiBinary, or a Dict of one Box and "
                "one of the others."
            )
        self._box_key, self._choice_key = next(iter(boxes), None), next(iter(choices), None)
        self._box: Any = parts[boxes[0]] if boxes else None
        self._choice: Any = parts[choices[0]] if choices else None
        self.continuous_size = 0
        self.branches: tuple[int, ...] = ()
        if self._box is not None:
            if not self._box.is_bounded():
                raise ValueError(f"Continuous actions need finite bounds, which {self._box} lacks.")
            self.continuous_size = math.prod(self._box.shape)
            self.centre = ((self._box.high + self._box.low) / 2).ravel()
            self.half_range = ((self._box.high - self._box.low) / 2).ravel()
            self.rescales = bool(np.any(self.centre != 0) or np.any(self.half_range != 1))
        if self._choice is not None:
            is_binary = isinstance(self._choice, spaces.MultiBinary)
            sizes = np.full(self._choice.shape, 2) if is_binary else getattr(self._choice, "nvec", None)
            self.branches = tuple(np.ravel(self._choice.n if sizes is None else sizes).tolist())
            self.first_choices = np.ravel(getattr(self._choice, "start", 0))

    @property
    def spec(self) -> ActionSpec:
        return ActionSpec(self.continuous_size, self.branches)

    def to_space(self, actions: ActionTuple) -> Any:
        """A batch of the space's actions; for a Dict space, a dict of batches."""
        parts = {}
        if self._box is not None:
            values = actions.continuous
            if self.rescales:
                values = (self.centre + self.half_range * values).clip(self._box.low.ravel(), self._box.high.ravel())
            parts[self._box_key] = values.reshape(-1, *self._box.shape).astype(self._box.dtype, copy=False)
        if self._choice is not None:
            parts[self._choice_key] = (
                (actions.discrete + self.first_choices).reshape(-1, *self._choice.shape).astype(self._choice.dtype)
            )
        return parts if self._hybrid else parts[""]

    def for_vec_env(self, actions: ActionTuple) -> Any:
        """As `to_space`, but a dict per row, since ``DummyVecEnv`` takes its actions row by row."""
        batch = self.to_space(actions)
        return (
            [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)] if self._hybrid else batch
        )

    def from_space(self, actions: Any, count: int, rows: np.ndarray) -> ActionTuple:
        """Check a batch of ``count`` actions, and convert the given ``rows``. The other rows may hold anything."""
        parts = self._split(actions)
        result = self.spec.empty_action(len(rows))
        if self._box is not None:
            values = _table(parts[self._box_key], count, self.continuous_size, "continuous")[rows]
            _refuse(~np.isfinite(values), values, rows, "Continuous actions must be finite")
            result.continuous[:] = (values - self.centre) / self.half_range
        if self._choice is not None:
            values = _table(parts[self._choice_key], count, len(self.branches), "discrete")[rows]
            indices = values - self.first_choices
            fits = (indices >= 0) & (indices < self.branches) & (indices == np.floor(indices))
            _refuse(
                ~fits, values, rows, f"Discrete actions must be whole numbers below the branch sizes {self.branches}"
            )
            result.discrete[:] = indices
        return result

    def _split(self, actions: Any) -> Mapping[Any, Any]:
        if not self._hybrid:
            return {"": actions}
        keys = {self._box_key, self._choice_key} - {None}
        if isinstance(actions, Mapping) and keys == set(actions):
            return actions
        if not isinstance(actions, Mapping) and all(isinstance(row, Mapping) and keys == set(row) for row in actions):
            return {key: [row[key] for row in actions] for key in keys}
        raise ValueError(
            f"Actions must be a dict of arrays, or a dict per row, with keys {sorted(map(str, keys))}, not {actions!r}."
        )


def _table(values: Any, count: int, width: int, kind: str) -> np.ndarray:
    table = np.asarray(values)
    if table.dtype.kind not in "biuf" or table.shape[:1] != (count,) or table.size != count * width:
        raise ValueError(
            f"Expected {kind} actions of shape {(count, width)}, not {table.dtype} of shape {table.shape}."
        )
    return table.reshape(count, width)


def _refuse(wrong: np.ndarray, values: np.ndarray, rows: np.ndarray, rule: str) -> None:
    if wrong.any():
        first = int(wrong.any(axis=1).argmax())
        raise ValueError(f"{rule}, but row {rows[first]} has {values[first].tolist()}.")
