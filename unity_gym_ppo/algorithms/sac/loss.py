"""SAC's losses, in ML-Agents' form. B is the rows, S the streams; O and K are as in `SoftCritics`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from unity_gym_ppo.algorithms.sac.critics import SoftCritics
from unity_gym_ppo.networks.layers import side_by_side
from unity_gym_ppo.networks.memory import Sequences
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.spaces import MASK_KEY
from unity_gym_ppo.rewards.signal import Transitions

_TWINS = ("q1", "q2")


@dataclass
class ReplayBatch:
    """B real transitions, never padding."""

    transitions: Transitions
    masks: dict[str, Tensor]  # The action mask under its key, if there is one.
    rewards: Tensor  # [B, S], scaled by strength
    discounts: Tensor  # [B, S]: each stream's gamma, or 0 at an ending that it does not look past
    sequences: Sequences | None  # With memory.
    noise: Tensor  # [B, continuous size], standard normal: for the actions that the policy would take now


def soft_losses(policy: UnityPolicy, critics: SoftCritics, batch: ReplayBatch) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns the sum of the losses, each of which reaches only its own network, and scalars to log."""
    transitions, sequences, (size, branches) = batch.transitions, batch.sequences, policy.action_spec
    inputs = policy.inputs.prepare(transitions.observations)
    distribution, values = policy.run_on_inputs(inputs, batch.masks, sequences)
    taken = transitions.continuous_actions if size else None
    q_taken = [critics.q_values(name, inputs, taken, sequences) for name in _TWINS]  # [B, S, O]

    # What the policy would do now: every choice by its probability, with one draw of the continuous actions.
    log_probs = [(branch.exp() * branch).sum(dim=1, keepdim=True) for branch in distribution.branches]
    if size:
        drawn, log_density = distribution.squashed_sample(batch.noise)
        log_probs.append(log_density[:, None])
        with _frozen(critics.network("q1")):
            first = critics.q_values("q1", inputs, drawn, sequences)
        with torch.no_grad():
            second = critics.q_values("q2", inputs, drawn, sequences)
    else:
        first, second = (q.detach() for q in q_taken)
    negentropies = side_by_side(log_probs)  # [B, K]
    if branches:
        probs = side_by_side(distribution.branches).exp()[:, None]
        first, second = first * probs, second * probs
        chosen = (transitions.discrete_actions + critics.first_choices)[:, None].expand(-1, values.shape[1], -1)
        q_taken = [q.gather(2, chosen) for q in q_taken]
    first = first.sum(dim=2)  # [B, S], summed over branches

    log_coefficients = critics.entropy["log_coefficients"]
    with torch.no_grad():
        coefficients, following = log_coefficients.exp(), policy.inputs.prepare(transitions.next_observations)
        q_goal = batch.rewards.addcmul(batch.discounts, critics.next_values(inputs, following, sequences))
        lesser = torch.minimum(first, second.sum(dim=2)) / max(len(branches), 1)
        value_goal = lesser - (negentropies @ (coefficients * critics.shares))[:, None]
        entropies = -negentropies.mean(dim=0)
    # With both kinds of action, ML-Agents counts Q once for each. The coefficients make up for that as they are tuned.
    n_kinds = bool(size) + bool(branches)
    losses = {
        **{
            f"{name}_loss": 0.5 * functional.mse_loss(q.mean(dim=2), q_goal)
            for name, q in zip(_TWINS, q_taken, strict=True)
        },
        "value_loss": 0.5 * functional.mse_loss(values, value_goal),
        "actor_loss": (negentropies @ coefficients).mean().sub(first.mean(), alpha=n_kinds),
        "ent_coef_loss": log_coefficients
        @ (critics.shares * (entropies - critics.target_entropies(batch.masks.get(MASK_KEY)))),
    }
    logged = {
        "entropy": entropies.sum(),
        **({"discrete_ent_coef": coefficients[: len(branches)].mean()} if branches else {}),
        **({"continuous_ent_coef": coefficients[-1]} if size else {}),
        **{f"{name}_value": mean for name, mean in zip(policy.streams, values.detach().mean(0), strict=True)},
        **{f"{name}_reward": mean for name, mean in zip(policy.streams, batch.rewards.mean(0), strict=True)},
    }
    return sum(losses.values(), values.new_zeros(())), losses | logged


@contextmanager
def _frozen(modules: tuple[nn.Module | None, ...]) -> Iterator[None]:
    """What runs meanwhile passes gradients to its inputs, and none to these weights."""
    weights = [weight for part in modules if part is not None for weight in part.parameters() if weight.requires_grad]
    try:
        for weight in weights:
            weight.requires_grad = False
        yield
    finally:
        for weight in weights:
            weight.requires_grad = True
