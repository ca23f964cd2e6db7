"""A recording, in the terms of the model that learns from it."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from unity_gym_ppo.demos.demonstrations import Demonstrations
from unity_gym_ppo.envs.spaces import MASK_KEY, ActionLayout, sensor_spaces
from unity_gym_ppo.networks.layers import to_device


class Expert:
    """Checks that a recording fits a model's spaces, and hands out its rows under the model's observation keys."""

    def __init__(
        self, demo: Demonstrations, observation_space: spaces.Space[object], action_space: spaces.Space[object]
    ) -> None:
        self.demo = demo
        shapes = {key: tuple(space.shape or ()) for key, space in sensor_spaces(observation_space).items()}
        # Old recordings list an empty vector sensor, which today's Unity leaves out.
        needed = {key: shape for key, shape in shapes.items() if math.prod(shape)}
        recorded = [values for values in demo._stored.values() if values.size]
        found, action_spec = [values.shape[1:] for values in recorded], ActionLayout(action_space).spec
        if found != [shape or (1,) for shape in needed.values()] or demo.spec.action_spec != action_spec:
            raise ValueError(
                f"{demo._origin} is not a recording of this behavior. It is of {demo.behavior or 'an env'!r}, with "
                f"the sensors "
                f"{found} and the actions ({demo.spec.action_spec}); the model has {list(needed.values())} and "
                f"({action_spec})."
            )
        stored = dict(zip(needed, recorded, strict=True))
        self.columns = {
            key: stored.get(key, np.empty(0, np.float32)).reshape(len(demo), *shape) for key, shape in shapes.items()
        }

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
