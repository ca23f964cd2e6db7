"""The part of a network between its sensors and its memory or heads."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from unity_gym_ppo.config.settings import NetworkSettings
from unity_gym_ppo.networks import attention
from unity_gym_ppo.networks.layers import dense, hidden_layers, side_by_side, swish_layers
from unity_gym_ppo.networks.visual import laid_out_for, visual_encoder


class HyperLayer(nn.Module):
    """A Swish layer whose weights a small network writes from the goal."""

    def __init__(self, n_in: int, n_out: int, goal_size: int) -> None:
        super().__init__()
        writer, bound = dense(n_out, n_in * n_out), 1 / math.sqrt(n_in * n_out)
        nn.init.uniform_(writer.weight, -bound, bound)
        self.weights = nn.Sequential(
            *swish_layers(goal_size, n_out, 2), nn.LayerNorm(n_out, elementwise_affine=False), writer
        )
        self.bias = nn.Parameter(torch.zeros(n_out))

    def forward(self, inputs: Tensor, goal: Tensor) -> Tensor:
        weights = self.weights(goal).reshape(-1, inputs.shape[1], len(self.bias))  # [B, n_in, n_out]
        return nn.functional.silu(torch.bmm(inputs.unsqueeze(1), weights).squeeze(1) + self.bias)


class Body(nn.Module):
    """Encodes each sensor, joins them in order with the entities last, and passes that through hidden layers.

    With goal sensors and ``hyper`` conditioning, the last of those layers is a `HyperLayer`. ``n_extra`` further
    values, such as an action, may join the encoded sensors.

    Attributes:
        sizes: By key, what each sensor but the entities adds to the first layer's inputs.
        goal_keys: The sensors that the `HyperLayer` reads.
    """

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        settings: NetworkSettings,
        n_extra: int = 0,
        for_critic: bool = False,
    ) -> None:
        super().__init__()
        width, widths = settings.hidden_units, settings.widths(for_critic)
        self.entity_keys = [key for key in shapes if key in settings.entity_sensors]
        self.image_keys = [key for key, shape in shapes.items() if len(shape) == 3]
        self.sizes = sizes = {
            key: width if key in self.image_keys else math.prod(shape)
            for key, shape in shapes.items()
            if key not in self.entity_keys
        }
        self.goal_keys = [
            key for key in sizes if key in settings.goal_sensors and settings.goal_conditioning_type == "hyper"
        ]

        self.image_encoders = nn.ModuleList(
            visual_encoder(key, shapes[key], settings.vis_encode_type, width) for key in self.image_keys
        )
        n_encoded, self.attention = sum(sizes.values()), None
        if self.entity_keys:
            self.attention = attention.EntityAttention([shapes[key][1] for key in self.entity_keys], n_encoded)
            n_encoded += attention.WIDTH
        n_encoded += n_extra
        goal_size = sum(sizes[key] for key in self.goal_keys)
        *inner, self.features_dim = n_encoded, *widths
        self.layers = hidden_layers(n_encoded, widths[:-1] if goal_size else widths, settings.activation_fn)
        self.hyper_layer = HyperLayer(inner[-1], widths[-1], goal_size) if goal_size else None

    def laid_out(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The same values, with each image in the order of memory that suits its encoder."""
        encoders = zip(self.image_keys, self.image_encoders, strict=True)
        return {**inputs, **{key: laid_out_for(encoder, inputs[key]) for key, encoder in encoders}}

    def forward(self, inputs: Mapping[str, Tensor], extra: Tensor | None = None) -> Tensor:
        inputs, encoders = self.laid_out(inputs), zip(self.image_keys, self.image_encoders, strict=True)
        encoded = {key: encoder(inputs[key]) for key, encoder in encoders}
        encoded |= {key: inputs[key].flatten(1) for key in self.sizes if key not in encoded}
        parts = [side_by_side([encoded[key] for key in self.sizes])] if encoded else []
        if self.attention is not None:
            parts.append(self.attention([inputs[key] for key in self.entity_keys], parts[0] if parts else None))
        features = self.layers(side_by_side(parts if extra is None else [*parts, extra]))
        if self.hyper_layer is None:
            return features
        return self.hyper_layer(features, side_by_side([encoded[key] for key in self.goal_keys]))


def sensor_encoder(shapes: Mapping[str, tuple[int, ...]], settings: NetworkSettings) -> Body:
    """A body that ends where its sensors are joined."""
    return Body(
        shapes, settings.model_copy(update={"num_layers": 0, "net_arch": None, "goal_conditioning_type": "none"})
    )
