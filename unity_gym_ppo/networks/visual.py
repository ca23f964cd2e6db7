"""ML-Agents' five image encoders."""

import torch
from torch import Tensor, nn

from unity_gym_ppo.networks.layers import dense

#: encoder -> (channels, kernel, stride) of each convolution.
CONVOLUTIONS = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}
_RESNET_CHANNELS = (16, 32, 32)
SMALLEST_SIDE = {"fully_connected": 1, "match3": 5, "resnet": 15, "simple": 20, "nature_cnn": 36}


class ImageTooSmall(ValueError):
    def __init__(self, problem: str, fitting_encoders: list[str]) -> None:
        super().__init__(problem, fitting_encoders)
        self.problem = problem

    def __str__(self) -> str:
        return f"Cannot build the network: {self.problem}. Enlarge it, or set vis_encode_type to one of {self.args[1]}."


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, images: Tensor) -> Tensor:
        return images + self.layers(images)


def laid_out_for(encoder: nn.Module, images: Tensor) -> Tensor:
    """With the channels last in memory, convolutions are differentiated sooner. For acting, the copy does not pay."""
    convolves = isinstance(next(encoder.children(), None), nn.Conv2d)
    return images.contiguous(memory_format=torch.channels_last) if convolves and torch.is_grad_enabled() else images


def visual_encoder(key: str, shape: tuple[int, ...], encoder: str, n_out: int) -> nn.Sequential:
    """From [B, C, H, W] to [B, n_out]."""
    channels, side = shape[0], min(shape[1:])
    if side < SMALLEST_SIDE[encoder]:
        needed = (channels, SMALLEST_SIDE[encoder], SMALLEST_SIDE[encoder])
        problem = f"the sensor {key} has the shape {shape}, but the {encoder!r} encoder needs at least {needed}"
        raise ImageTooSmall(problem, [name for name, smallest in SMALLEST_SIDE.items() if smallest <= side])
    layers: list[nn.Module] = []
    if encoder == "resnet":
        for width in _RESNET_CHANNELS:
            layers += [
                nn.Conv2d(channels, width, 3, padding=1),
                nn.MaxPool2d(3, 2),
                ResidualBlock(width),
                ResidualBlock(width),
            ]
            channels = width
        layers.append(nn.SiLU())
    else:
        for width, kernel, stride in CONVOLUTIONS[encoder]:
            layers += [nn.Conv2d(channels, width, kernel, stride), nn.LeakyReLU()]
            channels = width
    with torch.no_grad():
        n_flat = nn.Sequential(*layers)(torch.zeros(1, *shape)).numel()
    return nn.Sequential(
        *layers, nn.Flatten(), dense(n_flat, n_out, gain=1.41), nn.ReLU() if encoder == "resnet" else nn.LeakyReLU()
    )
