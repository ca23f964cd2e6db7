"""Quicker ways than one pass of autograd to take PPO's gradients."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from unity_gym_ppo.algorithms.ppo.loss import actor_loss, critic_loss
from unity_gym_ppo.algorithms.ppo.rollout import Minibatch
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.devices import torch_threads
from unity_gym_ppo.training.precision import MOST_LOG_PROB_ERROR, in_bfloat16, log_prob_error
from unity_gym_ppo.unity.executor import DaemonExecutor

TakeGradients = Callable[[Minibatch, Mapping[str, float]], dict[str, Any]]


@contextmanager
def side_by_side(policy: UnityPolicy, n_threads: int, joint_ratio: bool) -> Iterator[TakeGradients]:
    """The actor on half of the threads and the critic on the rest. That beats splitting each of their many steps."""

    def of_critic(batch: Minibatch, coefficients: Mapping[str, float]) -> tuple[Tensor, dict[str, Tensor]]:
        loss, terms = critic_loss(policy.critic_values(batch.observations, batch.sequences), batch, coefficients)
        _backward(loss)
        return loss, terms

    def take_gradients(batch: Minibatch, coefficients: Mapping[str, float]) -> dict[str, Any]:
        policy.optimizer.zero_grad()
        critic = worker.submit(of_critic, batch, coefficients)
        try:
            distribution = policy.actor_distribution(batch.observations, batch.sequences)
            loss, terms = actor_loss(distribution, batch, coefficients, joint_ratio)
            _backward(loss)
        finally:
            wait([critic])
        other_loss, other_terms = critic.result()
        return {name: value.detach() for name, value in {**terms, **other_terms, "loss": loss + other_loss}.items()}

    with torch_threads(n_threads // 2), DaemonExecutor("unity-critic") as worker:
        worker.submit(torch.set_num_threads, n_threads // 2).result()
        yield take_gradients


def _backward(loss: Tensor) -> None:
    if loss.requires_grad:  # A user may have frozen this half.
        loss.backward()


@contextmanager
def with_lower_precision(
    take_gradients: TakeGradients, policy: UnityPolicy, is_forced: bool
) -> Iterator[TakeGradients]:
    """Unless it is forced, the first minibatch tells whether this update can afford bfloat16."""
    has_decided = False

    def deciding_first(batch: Minibatch, coefficients: Mapping[str, float]) -> dict[str, Any]:
        nonlocal has_decided
        if not has_decided and (is_forced or log_prob_error(policy, batch) <= MOST_LOG_PROB_ERROR):
            lowered.enter_context(in_bfloat16(policy))
        has_decided = True
        return take_gradients(batch, coefficients)

    with ExitStack() as lowered:
        yield deciding_first
