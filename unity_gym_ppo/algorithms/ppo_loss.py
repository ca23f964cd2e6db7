"""PPO's loss, in ML-Agents' form."""

import torch
from torch import Tensor


def clipped_policy_loss(log_ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """Each continuous action and each branch has its own clipped ratio: ``log_ratios`` is [B, A], ``advantages`` [B]."""
    ratios, advantages = log_ratios.exp(), advantages[:, None]
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages).mean()


def clipped_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip_range: float | None) -> Tensor:
    """The worse of the plain and the clipped squared error, averaged over [B, streams]."""
    errors = (values - returns).square()
    if clip_range is not None:
        clipped = old_values + (values - old_values).clamp(-clip_range, clip_range)
        errors = torch.maximum(errors, (clipped - returns).square())
    return errors.mean()


def approximate_kl(log_ratios: Tensor) -> Tensor:
    """[B]: SB3's estimate of the divergence between the old and new policy, for the whole action."""
    joint = log_ratios.sum(dim=1)
    return joint.expm1() - joint
