"""Gymnasium spaces for Unity behaviors, and the way back from any space to Unity's terms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionSpec, ActionTuple, BehaviorSpec, ObservationType

from unity_gym_ppo.unity.layout import ENTITY_PROPERTIES
from unity_gym_ppo.unity.reports import sensor_key

MASK_KEY, DECIDING_KEY = "action_mask", "deciding"
#: The key under which a plain, non-Dict observation counts as a sensor.
PLAIN_KEY = sensor_key(0)
_SIMPLE_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def observation_space_of(spec: BehaviorSpec) -> spaces.Dict:
    entries: list[tuple[str, spaces.Space[Any]]] = []
    for index, sensor in enumerate(spec.observation_specs):
        low, high = (0.0, 1.0) if len(sensor.shape) == 3 else (-np.inf, np.inf)
        entries.append((sensor_key(index), spaces.Box(low, high, sensor.shape, np.float32)))
    # MultiBinary rather than Box, so that a wrapper which would rescale these fails instead.
    if spec.action_spec.discrete_branches:
        entries.append((MASK_KEY, spaces.MultiBinary(sum(spec.action_spec.discrete_branches))))
    entries.append((DECIDING_KEY, spaces.MultiBinary(1)))
    return spaces.Dict(entries)  # Pairs, since a dict would be sorted: obs_10 before obs_2.


def annotate(space: spaces.Dict, spec: BehaviorSpec, transformed: bool) -> spaces.Dict:
    """Note on a space what it cannot say, since it alone passes through ``DummyVecEnv`` and into a stock zip."""
    vars(space).update(_sensor_roles=sensor_roles(spec), _is_transformed=transformed)
    return space


def noted_roles(space: spaces.Space[Any]) -> dict[str, tuple[str, ...]]:
    return getattr(space, "_sensor_roles", {})


def is_transformed(space: object) -> bool:
    """Whether its observations come through an env's ``transform_observation``."""
    return getattr(space, "_is_transformed", False)


def describe_sizes(shapes: Iterable[Sequence[int]], actions: ActionSpec) -> str:
    """What a network must fit, in words. Two behaviors are alike if these are."""
    return (
        f"the sensors {[tuple(shape) for shape in shapes]}, {actions.continuous_size} continuous actions and the "
        f"branches {tuple(actions.discrete_branches)}"
    )


def observation_of(sensors: Sequence[np.ndarray], masks: np.ndarray) -> dict[str, np.ndarray]:
    """One real report, or a batch of them, as a member of the observation space."""
    observation = {sensor_key(index): values for index, values in enumerate(sensors)}
    if masks.shape[-1]:
        observation[MASK_KEY] = masks.astype(np.int8)
    return {**observation, DECIDING_KEY: np.ones((*masks.shape[:-1], 1), np.int8)}


def sensor_roles(spec: BehaviorSpec) -> dict[str, tuple[str, ...]]:
    """What a space cannot tell about a behavior's sensors, as a policy's arguments."""
    sensors = {sensor_key(index): sensor for index, sensor in enumerate(spec.observation_specs)}
    return {
        "goal_sensors": tuple(
            key for key, sensor in sensors.items() if sensor.observation_type == ObservationType.GOAL_SIGNAL
        ),
        "entity_sensors": tuple(
            key for key, sensor in sensors.items() if tuple(sensor.dimension_property) == ENTITY_PROPERTIES
        ),
    }


def action_space_of(spec: ActionSpec) -> spaces.Space[Any]:
    box, branches = spaces.Box(-1.0, 1.0, (spec.continuous_size,), np.float32), spec.discrete_branches
    if not branches:
        return box
    if spec.continuous_size:
        return spaces.Dict([("continuous", box), ("discrete", spaces.MultiDiscrete(branches))])
    return spaces.Discrete(branches[0]) if len(branches) == 1 else spaces.MultiDiscrete(branches)


def sensor_spaces(space: spaces.Space[Any]) -> dict[str, spaces.Space[Any]]:
    """The parts of an observation space that a network may look at."""
    parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {PLAIN_KEY: space}
    sensors = {key: part for key, part in parts.items() if key not in (MASK_KEY, DECIDING_KEY)}
    if not sensors or not all(isinstance(part, _SIMPLE_SPACES) for part in sensors.values()):
        raise ValueError(
            f"Cannot observe {space}. Choices: Box, Discrete, MultiDiscrete, MultiBinary, or a Dict with at least one."
        )
    return sensors


def observation_parts(observation: Any) -> Mapping[str, Any]:
    return observation if isinstance(observation, Mapping) else {PLAIN_KEY: observation}


class ActionLayout:
    """Converts between a space's actions and Unity's: continuous values from -1 to 1, and an index per branch."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self._hybrid = isinstance(space, spaces.Dict)
        parts: dict[str, Any] = dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}
        boxes = [key for key, part in parts.items() if isinstance(part, spaces.Box)]
        choices = [key for key, part in parts.items() if isinstance(part, _SIMPLE_SPACES[1:])]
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
