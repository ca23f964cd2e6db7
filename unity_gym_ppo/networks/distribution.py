"""The joint distribution over continuous actions and masked branches."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from mlagents_envs.base_env import ActionSpec
from torch import Tensor

from unity_gym_ppo.networks.heads import ActionParameters
from unity_gym_ppo.networks.layers import side_by_side, to_device

#: A Gaussian sample reaches the env limited to this many units, and divided by it.
SAMPLE_LIMIT = 3.0
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@lru_cache
def blocked_logits(branches: tuple[int, ...], device: torch.device | None = None) -> Tensor:
    """What masked logits become. A branch's first is the highest, so it wins where all are masked."""
    with torch.inference_mode(False):
        return torch.tensor([-2e8 if action else -1e8 for size in branches for action in range(size)], device=device)


def _log_tanh_slope(samples: Tensor) -> Tensor:
    return 2 * (math.log(2) - samples - torch.nn.functional.softplus(-2 * samples))


class ActionDistribution:
    """Has the methods of SB3's distributions.

    An action is a float row: the unscaled Gaussian samples, then the chosen index of each branch.

    Args:
        parameters: The action head's output.
        spec: The behavior's actions.
        masks: bool [B, sum of branches], True where allowed; None allows everything.
        generator: A CPU generator, so that a run's randomness does not depend on the device.
        squashed: Whether the game gets the samples' tanh, whose density `log_prob` then gives.
    """

    def __init__(
        self,
        parameters: ActionParameters,
        spec: ActionSpec,
        masks: Tensor | None,
        generator: torch.Generator,
        squashed: bool,
    ) -> None:
        self.mean, self.log_std, logits = parameters
        self._spec, self._generator, self._squashed = spec, generator, squashed
        if self.log_std is not None:
            self.std, self._peak = self.log_std.exp(), -LOG_SQRT_2PI - self.log_std  # The log-density at the mean.
        #: [B, size] log-probabilities for each branch.
        self.branches: list[Tensor] = []
        if logits is not None:
            if masks is not None:
                logits = torch.where(masks, logits, blocked_logits(spec.discrete_branches, logits.device))
            self.branches = [part.log_softmax(dim=1) for part in logits.split(list(spec.discrete_branches), dim=1)]

    def sample(self) -> Tensor:
        noise = (
            []
            if self.mean is None
            else [to_device(torch.randn(self.mean.shape, generator=self._generator), self.mean.device)]
        )
        for log_probs in self.branches:
            # The floor keeps the noise far smaller than the gap to a masked action.
            waits = torch.empty(log_probs.shape).exponential_(generator=self._generator).clamp_min_(1e-30)
            noise.append(to_device(waits.log_().neg_(), log_probs.device))
        return self.sample_from(noise)

    def sample_from(self, noise: Sequence[Tensor]) -> Tensor:
        """From standard normal noise for any continuous actions, then Gumbel noise for each branch's choices."""
        parts = [] if self.mean is None else [self.mean.addcmul(noise[0], self.std)]
        for log_probs, gumbel in zip(self.branches, noise[len(parts) :], strict=True):
            parts.append((log_probs + gumbel).argmax(dim=1, keepdim=True).float())
        return side_by_side(parts)

    def squashed_sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """[B, size] continuous actions from -1 to 1, and their [B] log-density. Gradients flow through both."""
        assert self.mean is not None
        samples = self.mean.addcmul(noise, self.std)
        return samples.tanh(), (self._peak.addcmul(noise, noise, value=-0.5) - _log_tanh_slope(samples)).sum(dim=1)

    def mode(self) -> Tensor:
        choices = [log_probs.argmax(dim=1, keepdim=True).float() for log_probs in self.branches]
        return side_by_side(choices if self.mean is None else [self.mean, *choices])

    def get_actions(self, deterministic: bool = False) -> Tensor:
        return self.mode() if deterministic else self.sample()

    def log_prob_parts(self, actions: Tensor) -> Tensor:
        """[B, continuous size + branches]: a log-probability for each column of ``actions``."""
        size, parts = self._spec.continuous_size, []
        actions = actions.reshape(len(actions), -1)
        if self.mean is not None:
            distance = (actions[:, :size] - self.mean) / self.std
            parts.append(self._peak.addcmul(distance, distance, value=-0.5))
        if self.branches:
            choices = actions[:, size:].long().split(1, dim=1)
            parts += [log_probs.gather(1, choice) for log_probs, choice in zip(self.branches, choices, strict=True)]
        return side_by_side(parts)

    def log_prob(self, actions: Tensor) -> Tensor:
        total = self.log_prob_parts(actions).sum(dim=1)
        if self._squashed:
            # This cancels in PPO's ratios, so the parts leave it out.
            samples = actions.reshape(len(actions), -1)[:, : self._spec.continuous_size]
            total = total - _log_tanh_slope(samples).sum(dim=1)
        return total

    def entropy(self) -> Tensor:
        """[B], as ML-Agents counts it: the mean over continuous actions plus the sum over branches."""
        parts = [-(log_probs.exp() * log_probs).sum(dim=1) for log_probs in self.branches]
        if self.mean is not None:
            parts.append((0.5 - self._peak.mean(dim=1)).expand(len(self.mean)))
        return sum(parts[1:], parts[0])
