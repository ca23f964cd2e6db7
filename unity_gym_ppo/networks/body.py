"""The part of a network between its sensors and its heads."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from unity_gym_ppo.config.settings import NetworkSettings
from unity_gym_ppo.networks.layers import swish_layers


class Body(nn.Module):
    """Joins the sensors in order and passes them through Swish layers."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], settings: NetworkSettings) -> None:
        super().__init__()
        self.features_dim = settings.hidden_units
        self.layers = swish_layers(sum(map(math.prod, shapes.values())), settings.hidden_units, settings.num_layers)

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        parts = [values.flatten(1) for values in inputs.values()]
        return self.layers(parts[0] if len(parts) == 1 else torch.cat(parts, dim=1))
