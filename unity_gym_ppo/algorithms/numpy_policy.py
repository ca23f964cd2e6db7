"""Acting and PPO's gradient in NumPy, for the stock network over vector sensors.

At 3DBall's size, torch spends most of its time dispatching operations and recording them for autograd; at Crawler's,
NumPy's matrix products are the faster, except where `torch_outruns_numpy`. This is the same arithmetic on views of the
same weights, with the derivatives written out. The torch modules and `UnityPPO.compute_loss` are the definition: a
property test holds this file to them.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from unity_gym_ppo.algorithms.numpy_layers import Linear, Trunk, views
from unity_gym_ppo.algorithms.ppo.rollout import Minibatch
from unity_gym_ppo.networks.body import Body
from unity_gym_ppo.networks.distribution import LOG_SQRT_2PI, blocked_logits
from unity_gym_ppo.networks.heads import LOG_STD_RANGE, ActionHead
from unity_gym_ppo.networks.inputs import SensorInputs
from unity_gym_ppo.networks.memory import Memory
from unity_gym_ppo.networks.normalizer import NORMALIZED_LIMIT, Normalizer
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.spaces import MASK_KEY


def between(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    return np.minimum(np.maximum(values, low), high)  # `np.clip` takes several times as long to start.


def is_stock_network(policy: UnityPolicy, *further: nn.Module) -> bool:
    """Whether this is the stock network over vector sensors, with nothing added, replaced, frozen or hooked."""
    networks = nn.ModuleList([policy, *further])
    stock = (
        UnityPolicy,
        SensorInputs,
        Normalizer,
        Body,
        ActionHead,
        nn.ModuleList,
        nn.Sequential,
        nn.Linear,
        nn.SiLU,
        Memory,
        nn.LSTM,
    )
    return (
        not policy.settings.hidden_columns
        and all(
            type(part) in stock and not part._forward_hooks and not part._forward_pre_hooks
            for part in networks.modules()
        )
        and all(weight.requires_grad and weight.dtype == torch.float32 for weight in networks.parameters())
        and not any(weight._backward_hooks for weight in networks.parameters())
        and all(isinstance(space, spaces.Box) and len(space.shape) == 1 for space in policy.inputs.spaces.values())
    )


class NumpyPolicy:
    """Stands in for a policy for which `is_stock_network` holds. B, A and S are as in `Minibatch`."""

    def __init__(self, policy: UnityPolicy) -> None:
        head: Any = policy.action_head
        self._size, branches = policy.action_spec
        self._keys = list(policy.inputs.shapes)
        normalizers: Any = policy.inputs.normalizers
        self._statistics = [(one.mean.numpy(), one.std.numpy()) for one in normalizers]
        self._actor, self._values = Trunk(policy.actor_body, policy.actor_memory), Linear.of(policy.value_head)
        self._critic = None if policy.critic_body is None else Trunk(policy.critic_body, policy.critic_memory)
        if self._size:
            self._mean = Linear.of(head.mean)
            self._log_std_layer = None if head.log_std_layer is None else Linear.of(head.log_std_layer)
            if self._log_std_layer is None:
                self._log_std, self._log_std_gradient = views(head.log_std)
        self._branches = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(branches)])]
        if branches:
            self._logits, self._blocked = Linear.of(head.logits), blocked_logits(branches).numpy()

    def act(
        self, observations: Mapping[str, np.ndarray], rng: np.random.Generator, states: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Returns [B, A] samples, their log-probabilities, and with memory the next states."""
        features = self._actor.forward(
            self._inputs(observations), states, None if states is None else np.ones(len(states), int)
        )
        actions, log_probs = np.empty((2, len(features), self._size + len(self._branches)), np.float32)
        if self._size:
            unbounded = self._log_std if self._log_std_layer is None else self._log_std_layer.forward(features)
            log_std, noise = between(unbounded, *LOG_STD_RANGE), rng.standard_normal((len(features), self._size))
            actions[:, : self._size] = self._mean.forward(features) + noise * np.exp(log_std)
            log_probs[:, : self._size] = -0.5 * noise * noise - log_std - LOG_SQRT_2PI
        for column, branch in enumerate(self._branch_log_probs(features, observations), self._size):
            actions[:, column] = chosen = (branch + rng.gumbel(size=branch.shape)).argmax(axis=1)
            log_probs[:, column] = branch[np.arange(len(branch)), chosen]
        return actions, log_probs, self._actor.memory.states_after_one_step if self._actor.memory else None

    def compute_gradients(self, batch: Minibatch, coefficients: Mapping[str, float], vf_coef: float) -> dict[str, Any]:
        """Fill in every weight's ``grad``. Returns the terms of `UnityPPO.compute_loss`, and the loss.

        It does not cover ``conditional_sigma``.
        """
        observations = {key: values.numpy() for key, values in batch.observations.items()}
        inputs = self._inputs(observations)
        lengths, actor_states, critic_states = (
            (part.numpy() for part in batch.sequences) if batch.sequences else [None] * 3
        )
        features = self._actor.forward(inputs, actor_states, lengths)
        terms, gradient = self._actor_gradient(features, observations, batch, coefficients)
        values = self._values.forward(
            features if self._critic is None else self._critic.forward(inputs, critic_states, lengths)
        )
        terms["value_loss"], value_gradient = _value_loss(values, batch, coefficients.get("clip_range_vf"))
        critic_gradient = self._values.backward(vf_coef * value_gradient)
        if self._critic is None:
            gradient += critic_gradient
        else:
            self._critic.backward(critic_gradient)
        self._actor.backward(gradient)
        bonus = coefficients["ent_coef"] * terms["entropy"]
        return {**terms, "loss": terms["policy_gradient_loss"] + vf_coef * terms["value_loss"] - bonus}

    def _inputs(self, observations: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = [observations[key] for key in self._keys]
        for index, (mean, std) in enumerate(self._statistics):
            parts[index] = between((parts[index] - mean) / std, -NORMALIZED_LIMIT, NORMALIZED_LIMIT)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _branch_log_probs(self, features: np.ndarray, observations: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        if not self._branches:
            return []
        logits = np.where(observations.get(MASK_KEY, True), self._logits.forward(features), self._blocked)
        shifted = [logits[:, branch] - logits[:, branch].max(axis=1, keepdims=True) for branch in self._branches]
        return [part - np.log(np.exp(part).sum(axis=1, keepdims=True)) for part in shifted]

    def _actor_gradient(
        self,
        features: np.ndarray,
        observations: Mapping[str, np.ndarray],
        batch: Minibatch,
        coefficients: Mapping[str, float],
    ) -> tuple[dict[str, Any], np.ndarray]:
        """Returns the actor's terms, and the loss's gradient at its features."""
        size, rows, ent_coef = self._size, np.arange(len(features)), coefficients["ent_coef"]
        actions = batch.actions.numpy()
        log_probs, chosen = np.empty_like(actions), actions[:, size:].astype(np.intp).T
        if size:
            log_std = between(self._log_std, *LOG_STD_RANGE)
            std = np.exp(log_std)
            distance = (actions[:, :size] - self._mean.forward(features)) / std
            log_probs[:, :size] = -0.5 * distance * distance - log_std - LOG_SQRT_2PI
        branches = self._branch_log_probs(features, observations)
        for index, branch in enumerate(branches):
            log_probs[:, size + index] = branch[rows, chosen[index]]

        log_ratios = log_probs - batch.old_log_probs.numpy()
        policy_loss, pull = _policy_loss(log_ratios, batch.advantages.numpy(), coefficients["clip_range"])

        entropy, gradient = 0.0, np.zeros_like(features)
        if size:
            entropy += float(log_std.sum()) / size + 0.5 + LOG_SQRT_2PI
            spread = (pull[:, :size] * (distance * distance - 1)).sum(axis=0) - ent_coef / size
            self._log_std_gradient[:] = spread * (log_std == self._log_std)
            gradient += self._mean.backward(pull[:, :size] * distance / std)
        if branches:
            parts = []
            for index, branch in enumerate(branches):
                probs, branch_pull = np.exp(branch), pull[:, size + index]
                entropies = -(probs * branch).sum(axis=1, keepdims=True)
                entropy += float(entropies.sum()) / len(rows)
                parts.append(probs * (ent_coef / len(rows) * (branch + entropies) - branch_pull[:, None]))
                parts[-1][rows, chosen[index]] += branch_pull
            gradient += self._logits.backward(np.concatenate(parts, axis=1) * observations[MASK_KEY])
        return {
            "policy_gradient_loss": policy_loss,
            "entropy": entropy,
            "log_ratios": torch.from_numpy(log_ratios),
        }, gradient


def _policy_loss(log_ratios: np.ndarray, advantages: np.ndarray, clip_range: float) -> tuple[float, np.ndarray]:
    """Returns the loss, and its [B, A] gradient at the log-probabilities."""
    ratios, costs = np.exp(log_ratios), advantages[:, None] * (-1 / log_ratios.size)
    plain, clipped = ratios * costs, between(ratios, 1 - clip_range, 1 + clip_range) * costs
    return float(np.maximum(plain, clipped).sum()), np.where(clipped > plain, 0, plain)


def _value_loss(values: np.ndarray, batch: Minibatch, clip_range: float | None) -> tuple[float, np.ndarray]:
    """Returns the loss, and its [B, S] gradient at the values."""
    returns, old_values = batch.returns.numpy(), batch.old_values.numpy()
    errors = values - returns
    plain = clipped = errors * errors
    if clip_range is not None:
        clipped = np.square(between(values, old_values - clip_range, old_values + clip_range) - returns)
    return float(np.maximum(plain, clipped).sum()) / values.size, np.where(
        clipped > plain, 0, errors * (2 / values.size)
    )
