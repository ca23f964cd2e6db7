"""Behavioral cloning: teaching the actor to do what a recording does."""

import numpy as np
import torch
from torch import Tensor

from unity_gym_ppo.networks.distribution import SAMPLE_LIMIT
from unity_gym_ppo.networks.memory import Sequences
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.networks.sequences import cut_into_sequences, shuffled_batches, spans
from unity_gym_ppo.rewards.expert import Expert

_NEARLY_ONE = 0.999  # A tanh never reaches a recorded 1.


def cloning_loss(policy: UnityPolicy, expert: Expert, rows: np.ndarray, lengths: np.ndarray) -> Tensor:
    """The mean squared error of the Gaussian's mean, plus the mean cross-entropy over branches.

    Args:
        policy: The learner.
        expert: The recording.
        rows: Its rows, in sequences that lie end to end. Each starts from an empty memory.
        lengths: Of those sequences.
    """
    device = policy.device
    states = torch.zeros(len(lengths), policy.memory_size, device=device)
    sequences = Sequences(torch.from_numpy(lengths), states, states)
    distribution = policy._actor_distribution(expert.observations(rows, device), sequences)
    continuous, discrete = expert.actions(rows, device)
    loss = torch.zeros((), device=device)
    if distribution.mean is not None:
        # The sample that makes the game get the recorded action. Fitting the mean leaves the spread to exploration.
        squashed = policy.settings.tanh_squash
        target = continuous.clamp(-_NEARLY_ONE, _NEARLY_ONE).atanh() if squashed else SAMPLE_LIMIT * continuous
        loss = loss + (distribution.mean - target).square().mean()
    if distribution.branches:
        chosen = [branch.gather(1, discrete[:, index, None]) for index, branch in enumerate(distribution.branches)]
        loss = loss - torch.cat(chosen, dim=1).mean()
    return loss


def clone(
    policy: UnityPolicy,
    optimizer: torch.optim.Optimizer,
    expert: Expert,
    n_epochs: int,
    batch_size: int,
    rng: np.random.Generator,
    samples_per_epoch: int = 0,
) -> list[float]:
    """Pass over the recording, or over ``samples_per_epoch`` of it if that is not 0. Returns each epoch's mean loss."""
    sequence_length = policy.settings.sequence_length if policy.memory_size else 1
    lengths = cut_into_sequences(np.diff(np.flatnonzero(expert.demo.starts), append=len(expert)), sequence_length)
    starts, losses = np.cumsum(lengths) - lengths, []
    n_batches = max(samples_per_epoch // batch_size, 1) if samples_per_epoch else None
    policy.set_training_mode(True)
    for _ in range(n_epochs):
        epoch = []
        for chosen in shuffled_batches(len(lengths), batch_size // sequence_length, rng)[:n_batches]:
            loss = cloning_loss(policy, expert, spans(starts[chosen], lengths[chosen]), lengths[chosen])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            epoch.append(loss.detach())
        losses.append(torch.stack(epoch).mean().item())
    return losses


def actor_optimizer(policy: UnityPolicy, learning_rate: float) -> torch.optim.Optimizer:
    parts = (policy.actor_body, policy.actor_memory, policy.action_head)
    return torch.optim.Adam(
        torch.nn.ModuleList(part for part in parts if part is not None).parameters(), learning_rate, fused=True
    )
