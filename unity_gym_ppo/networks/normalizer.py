"""Running statistics for a vector sensor."""

import torch
from torch import Tensor, nn

NORMALIZED_LIMIT = 5.0


class Normalizer(nn.Module):
    """Standardizes with statistics that move only when ``update`` is called.

    The statistics are float64 and stay on the CPU, since some accelerators have no float64.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size), persistent=False)
        self.register_buffer("std", torch.ones(size), persistent=False)
        self.forget()

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.std).clamp(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)

    def forget(self) -> None:
        """Start as ML-Agents does, from one imagined zero. It keeps a constant feature's deviation above 0."""
        ones = torch.ones(len(self.mean), dtype=torch.float64)
        self.set_extra_state(torch.stack([ones, 0 * ones, ones]))

    def update(self, values: Tensor) -> None:
        """Take in [N, size] values."""
        values = values.cpu().double()
        count, mean, squares = self._statistics
        added_mean = values.mean(dim=0)
        total, shift = count + len(values), added_mean - mean
        squares = squares + (values - added_mean).square().sum(dim=0) + shift.square() * count * len(values) / total
        self.set_extra_state(torch.stack([total, mean + shift * len(values) / total, squares]))

    def get_extra_state(self) -> Tensor:
        """float64 [3, size]: the count, the mean, and the sum of squared deviations."""
        return self._statistics

    def set_extra_state(self, state: Tensor) -> None:
        if state.shape != (3, len(self.mean)):
            raise ValueError(f"These statistics are for {state.shape[-1]} values, but the sensor has {len(self.mean)}.")
        self._statistics = state.cpu().double()
        count, mean, squares = self._statistics
        self.mean.copy_(mean)
        self.std.copy_((squares / count).sqrt())
