"""A recording, in the terms of the model that learns from it."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from unity_gym_ppo.config.settings import DemoSource
from unity_gym_ppo.demos.demonstrations import Demonstrations
from unity_gym_ppo.demos.loading import demo_files, load_for_game
from unity_gym_ppo.envs.behavior_env import unity_env_in
from unity_gym_ppo.envs.wrappers import changes_to_observations
from unity_gym_ppo.networks.layers import to_device
from unity_gym_ppo.players.behaviors import without_team
from unity_gym_ppo.players.spaces import MASK_KEY, sensor_spaces
from unity_gym_ppo.unity.action_layout import ActionLayout


class DemoBuffer:
    """Checks that a recording fits a model's spaces, and hands out its rows under the model's observation keys."""

    def __init__(
        self, demo: Demonstrations, observation_space: spaces.Space[object], action_space: spaces.Space[object]
    ) -> None:
        self.demo = demo
        shapes = {key: tuple(space.shape or ()) for key, space in sensor_spaces(observation_space).items()}
        # Old recordings list an empty vector sensor, which today's Unity leaves out.
        needed = {key: shape for key, shape in shapes.items() if math.prod(shape)}
        recorded = [values for values in demo.stored.values() if values.size]
        found, action_spec = [values.shape[1:] for values in recorded], ActionLayout(action_space).spec
        if found != [shape or (1,) for shape in needed.values()] or demo.spec.action_spec != action_spec:
            raise ValueError(
                f"{demo.origin} is not a recording of this behavior. It is of {demo.behavior or 'an env'!r}, with "
                f"the sensors "
                f"{found} and the actions ({demo.spec.action_spec}); the model has {list(needed.values())} and "
                f"({action_spec})."
            )
        stored = dict(zip(needed, recorded, strict=True))
        self.columns = {
            key: stored.get(key, np.empty(0, np.float32)).reshape(len(demo), *shape) for key, shape in shapes.items()
        }

    def __deepcopy__(self, memo: object) -> "DemoBuffer":
        return self  # It is only read, so a copy of a model shares it.

    def __len__(self) -> int:
        return len(self.demo)

    def observations(self, rows: np.ndarray, device: torch.device) -> dict[str, Tensor]:
        """As experience holds them: images may be bytes, and there is a mask if there are discrete actions."""
        masks: Mapping[str, np.ndarray] = {MASK_KEY: self.demo.action_masks} if self.demo.action_masks.size else {}
        return {key: to_device(column[rows], device) for key, column in {**self.columns, **masks}.items()}

    def actions(self, rows: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
        """The continuous actions as the game got them, and the int64 choices."""
        continuous, discrete = self.demo.continuous_actions[rows], self.demo.discrete_actions[rows]
        return to_device(continuous, device), to_device(discrete, device).long()


class DemoLoader:
    """Opens a model's recordings. An unchanged one is not read again, and one that is no longer named is let go."""

    def __init__(self) -> None:
        self._open: dict[str, DemoBuffer] = {}

    @contextmanager
    def reopening(
        self, env: Any, observation_space: Any, action_space: Any, float_orders: dict[str, str]
    ) -> Iterator[None]:
        """Within this, open every recording that is still needed."""
        self._env, self._spaces, self._float_orders = env, (observation_space, action_space), float_orders
        self._earlier, self._open = self._open, {}
        yield
        self._earlier, self._env = {}, None

    def open(self, source: DemoSource) -> DemoBuffer:
        versions = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in demo_files(source.demo_path)]
        identity = repr((versions, source.shift_actions, source.float_order))
        if identity not in self._open:
            self._open[identity] = self._earlier.get(identity) or self.fit(self.load(source))
        return self._open[identity]

    def load(self, source: DemoSource) -> Demonstrations:
        return load_for_game(source.demo_path, source.shift_actions, source.float_order, self._float_orders)

    def fit(self, demo: Demonstrations) -> DemoBuffer:
        buffer, unity = DemoBuffer(demo, *self._spaces), unity_env_in(self._env)
        if unity and demo.behavior and without_team(demo.behavior) != without_team(unity.behavior):
            warnings.warn(
                f"{demo.origin} was recorded from the behavior {demo.behavior!r}, not {unity.behavior!r}. Its sensors "
                "and actions have the right sizes, so it is used.",
                stacklevel=2,
            )
        self.warn_of_changes(f"{demo.origin} is used as it was recorded")
        return buffer

    def warn_of_changes(self, subject: str) -> None:
        if changes := [name for name in changes_to_observations(self._env) if name != "VecTransposeImage"]:
            warnings.warn(
                f"{subject}, but the env changes its observations through {', '.join(changes)}.", stacklevel=2
            )
