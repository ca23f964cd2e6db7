"""Layers with ML-Agents' initial weights."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from unity_gym_ppo._memory import require_room_for_weights

_initializing = threading.RLock()


@contextmanager
def seeded_initialization(seed: int) -> Iterator[None]:
    """Build modules from ``seed``. Torch's layers draw only from its global generator, which is left as it was."""
    with _initializing, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def drawing_from(generator: torch.Generator | None) -> Iterator[None]:
    """Let layers such as dropout draw from ``generator``, and leave torch's global one as it was.

    Off the main thread it does nothing, since several threads would undo each other's changes.
    """
    if generator is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(before)


def dense(n_in: int, n_out: int, gain: float = 1.0, std: float | None = None) -> nn.Linear:
    """A linear layer with zero bias and normal weights, by default of deviation ``gain / sqrt(n_in)``."""
    require_room_for_weights(n_in * n_out, "hidden_units, or the size of the sensors")
    layer = nn.Linear(n_in, n_out)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(n_in) if std is None else std)
    nn.init.zeros_(layer.bias)
    return layer


def xavier(n_in: int, n_out: int, gain: float = 1.0) -> nn.Linear:
    layer = dense(n_in, n_out)
    nn.init.xavier_uniform_(layer.weight, gain)
    return layer


def swish_layers(n_in: int, width: int, depth: int, std: float | None = None) -> nn.Sequential:
    require_room_for_weights(2 * width * width * (depth - 1), "hidden_units or num_layers")  # With a critic.
    layers: list[nn.Module] = []
    for index in range(depth):
        layers += [dense(width if index else n_in, width, std=std), nn.SiLU()]
    return nn.Sequential(*layers)


def normalize_sums(layers: nn.Sequential, width: int) -> None:
    """Standardize each Swish layer's sums. That takes no weights, and the others keep their names."""
    for place, layer in enumerate(layers):
        if isinstance(layer, nn.SiLU):
            layers[place] = nn.Sequential(nn.LayerNorm(width, elementwise_affine=False), layer)


def side_by_side(parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """From the CPU. CUDA stages such a copy at once, so nothing need wait for the work that the GPU has queued."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")
