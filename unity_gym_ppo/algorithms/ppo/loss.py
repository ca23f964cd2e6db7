"""PPO's loss, in ML-Agents' form. Where clipping wins, a term is a constant and has no gradient."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unity_gym_ppo.algorithms.ppo.rollout import Minibatch
from unity_gym_ppo.networks.distribution import ActionDistribution
from unity_gym_ppo.networks.policy import UnityPolicy


def ppo_loss(
    policy: UnityPolicy, batch: Minibatch, coefficients: Mapping[str, Any], joint_ratio: bool = False
) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns the loss, and its terms. ``coefficients`` are the scheduled settings and ``vf_coef``."""
    distribution, values = policy.run_actor_and_critic(batch.observations, batch.sequences)
    of_actor, terms = actor_loss(distribution, batch, coefficients, joint_ratio)
    of_critic, other_terms = critic_loss(values, batch, coefficients)
    return of_actor + of_critic, terms | other_terms


def actor_loss(
    distribution: ActionDistribution, batch: Minibatch, coefficients: Mapping[str, Any], joint_ratio: bool
) -> tuple[Tensor, dict[str, Tensor]]:
    log_ratios = distribution.log_prob_parts(batch.actions) - batch.old_log_probs
    if joint_ratio:
        log_ratios = log_ratios.sum(dim=1, keepdim=True)
    policy_loss = clipped_policy_loss(log_ratios, batch.advantages, coefficients["clip_range"])
    entropy = distribution.entropy().mean()
    terms = {"policy_gradient_loss": policy_loss, "entropy": entropy, "log_ratios": log_ratios}
    return policy_loss - coefficients["ent_coef"] * entropy, terms


def critic_loss(values: Tensor, batch: Minibatch, coefficients: Mapping[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
    value_loss = clipped_value_loss(values, batch.old_values, batch.returns, coefficients.get("clip_range_vf"))
    return coefficients["vf_coef"] * value_loss, {"value_loss": value_loss}


def clipped_policy_loss(log_ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """Each action column has its own clipped ratio: ``log_ratios`` is [B, A], ``advantages`` [B]."""
    ratios, costs = log_ratios.exp(), advantages[:, None].neg()
    plain, clipped = ratios * costs, ratios.detach().clamp(1 - clip_range, 1 + clip_range) * costs
    return torch.where(clipped > plain, clipped, plain).mean()


def clipped_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip_range: float | None) -> Tensor:
    """The worse of the plain and the clipped squared error, averaged over [B, streams]."""
    if clip_range is not None:
        plain = values.detach()
        clipped = plain.clamp(old_values - clip_range, old_values + clip_range)
        values = torch.where((clipped - returns).abs() > (plain - returns).abs(), clipped, values)
    return torch.nn.functional.mse_loss(values, returns)


def approximate_kl(log_ratios: Tensor) -> float:
    """SB3's estimate of the divergence between the old and the new policy, for the whole action."""
    joint = log_ratios.sum(dim=1)
    return (joint.expm1() - joint).mean().item()


def clip_fraction(log_ratios: Tensor, clip_range: float) -> float:
    return (log_ratios.expm1().abs() > clip_range).float().mean().item()
