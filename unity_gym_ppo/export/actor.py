"""What the exporter needs from a model."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from unity_gym_ppo.envs.spaces import sensor_spaces
from unity_gym_ppo.export.tracer import NotExportable
from unity_gym_ppo.networks.distribution import SAMPLE_LIMIT
from unity_gym_ppo.networks.heads import ActionParameters
from unity_gym_ppo.networks.policy import UnityPolicy


def sensor_shapes(observation_space: spaces.Space[Any]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for key, space in sensor_spaces(observation_space).items():
        if not isinstance(space, spaces.Box) or space.dtype.kind != "f":
            raise NotExportable(f"Unity feeds a model floats, but the observation {key} is {space}.")
        shapes[key] = space.shape
    return shapes


class Actor:
    """A `UnityPolicy`, split into the steps that the graph is traced from."""

    def __init__(self, policy: UnityPolicy) -> None:
        self.policy, self.layout = policy, policy.action_layout
        self.shapes = sensor_shapes(policy.observation_space)

    def action_parameters(self, sensors: Mapping[str, Tensor]) -> ActionParameters:
        return ActionParameters(*self.policy.action_head(self.policy.actor_body(self.policy.inputs(sensors))))

    def to_env_scale(self, samples: Tensor) -> Tensor:
        """What the game gets for [B, continuous size] Gaussian samples."""
        actions = samples.clamp(-SAMPLE_LIMIT, SAMPLE_LIMIT) / SAMPLE_LIMIT
        centre, half_range = self.layout.centre, self.layout.half_range
        if self.layout.rescales:
            actions = actions * torch.as_tensor(half_range).to(samples) + torch.as_tensor(centre).to(samples)
        return actions
