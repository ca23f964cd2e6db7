"""SAC's gradient in NumPy, for the stock networks over vector sensors and without memory.

An update runs seven small networks, so torch's dispatch is most of its time. `soft_losses` is the definition, and a
property test holds this file to it. The shapes are named as there.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unity_gym_ppo.algorithms.numpy_layers import Linear, SwishLayers, views
from unity_gym_ppo.algorithms.numpy_policy import NumpyPolicy, between
from unity_gym_ppo.algorithms.sac.critics import SoftCritics
from unity_gym_ppo.algorithms.sac.loss import ReplayBatch, summary_terms
from unity_gym_ppo.networks.distribution import LOG_SQRT_2PI
from unity_gym_ppo.networks.heads import LOG_STD_RANGE
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.spaces import MASK_KEY


class _Critic:
    def __init__(self, body: Any, head: Any, n_streams: int) -> None:
        self._body, self._head, self._n_streams = SwishLayers(body), Linear.of(head), n_streams

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """[B, S, O]."""
        return self._head.forward(self._body.forward(inputs)).reshape(len(inputs), self._n_streams, -1)

    def backward(self, gradient: np.ndarray) -> None:
        self._body.backward(self._head.backward(gradient.reshape(len(gradient), -1)))

    def input_gradient(self, gradient: np.ndarray) -> np.ndarray:
        return self._body.input_gradient(gradient.reshape(len(gradient), -1).dot(self._head.weight))


class NumpySac(NumpyPolicy):
    def __init__(self, policy: UnityPolicy, critics: SoftCritics) -> None:
        super().__init__(policy)
        self._policy, self._critics, n_streams = policy, critics, len(policy.streams)
        self._v = _Critic(policy.critic_body, policy.value_head, n_streams)
        self._target, *self._twins = (
            _Critic(*critics.network(name)[::2], n_streams) for name in ("target", "q1", "q2")
        )
        self._log_coefficients, self._coefficient_gradient = views(critics.entropy["log_coefficients"])
        self._shares, self._unmasked_targets = critics.shares.numpy(), critics.target_entropies(None).numpy()
        self._gradients = [
            (weight, weight.grad) for group in policy.optimizer.param_groups for weight in group["params"]
        ]

    @property
    def is_current(self) -> bool:
        """Whether no weight has been frozen since."""
        return all(weight.requires_grad for weight, _ in self._gradients)

    def soft_gradients(self, batch: ReplayBatch) -> dict[str, Any]:
        """Fill in every weight's ``grad``. Returns the terms of `soft_losses`."""
        for weight, gradient in self._gradients:  # Cloning lets them go.
            weight.grad = gradient
        transitions, n_branches, size = batch.transitions, len(self._branches), self._size
        inputs, following = (
            self._inputs(_arrays(one)) for one in (transitions.observations, transitions.next_observations)
        )
        features, rewards = self._actor.forward(inputs, None, None), batch.rewards.numpy()
        branches = self._branch_log_probs(features, _arrays(batch.masks))
        probs = (
            np.exp(np.concatenate(branches, axis=1))[:, None] if branches else np.ones((len(inputs), 1, 1), np.float32)
        )
        negentropies = [
            (probs[:, 0, place] * branch).sum(axis=1) for place, branch in zip(self._branches, branches, strict=True)
        ]
        coefficients, n_kinds = np.exp(self._log_coefficients), bool(size) + bool(branches)

        at_features = np.zeros_like(features)
        if size:
            pull = np.repeat(probs * (-n_kinds / rewards.size), rewards.shape[1], axis=1)
            q_now, log_density, at_features = self._continuous_part(inputs, features, pull, coefficients[-1])
            negentropies.append(log_density)
        taken = np.concatenate([inputs, transitions.continuous_actions.numpy()], axis=1)
        q_taken = [twin.forward(taken) for twin in self._twins]
        if not size:
            q_now = q_taken
        if branches:
            worth, parts = n_kinds * q_now[0].mean(axis=1), []
            for coefficient, place, branch in zip(coefficients, self._branches, branches, strict=False):
                weighted = probs[:, 0, place] * (coefficient * branch - worth[:, place])
                parts.append(weighted - probs[:, 0, place] * weighted.sum(axis=1, keepdims=True))
            at_features += self._logits.backward(np.concatenate(parts, axis=1) / len(inputs))
        self._actor.backward(at_features)

        terms: dict[str, Any] = {}
        q_goal = rewards + batch.discounts.numpy() * self._target.forward(following)[:, :, 0]
        shares = self._shares_of_choices(transitions.discrete_actions, probs)
        for name, twin, values in zip(("q1_loss", "q2_loss"), self._twins, q_taken, strict=True):
            errors = (values * shares).sum(axis=2) - q_goal
            twin.backward(errors[:, :, None] * shares / errors.size)
            terms[name] = 0.5 * np.vdot(errors, errors) / errors.size
        first, second = ((values * probs).sum(axis=2) for values in q_now)
        stacked, values = np.stack(negentropies, axis=1), self._v.forward(inputs)[:, :, 0]
        errors = (
            values - np.minimum(first, second) / max(n_branches, 1) + stacked.dot(coefficients * self._shares)[:, None]
        )
        self._v.backward(errors / errors.size)

        entropies, masks = -stacked.mean(axis=0), batch.masks.get(MASK_KEY)
        targets = self._unmasked_targets if masks is None else self._critics.target_entropies(masks).numpy()
        self._coefficient_gradient[:] = self._shares * (entropies - targets)
        terms["value_loss"] = 0.5 * np.vdot(errors, errors) / errors.size
        terms["actor_loss"] = -entropies.dot(coefficients) - n_kinds * first.mean()
        terms["ent_coef_loss"] = self._log_coefficients.dot(self._coefficient_gradient)
        return terms | summary_terms(self._policy, entropies, coefficients, values, rewards)

    def _continuous_part(
        self, inputs: np.ndarray, features: np.ndarray, pull: np.ndarray, coefficient: float
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Returns both Qs of a draw, its log-density, and the gradient at the features. ``pull`` is the one at Q1."""
        assert self._log_std_layer is not None
        unbounded = self._log_std_layer.forward(features)
        log_std = between(unbounded, *LOG_STD_RANGE)
        noise = torch.randn(log_std.shape, generator=self._policy.generator).numpy()
        offsets = noise * np.exp(log_std)
        samples = self._mean.forward(features) + offsets
        actions, log_slopes = np.tanh(samples), 2 * (math.log(2) - samples - np.logaddexp(0, -2 * samples))
        log_density = (-0.5 * noise * noise - log_std - LOG_SQRT_2PI - log_slopes).sum(axis=1)
        drawn = np.concatenate([inputs, actions], axis=1)
        q_values, price = [twin.forward(drawn) for twin in self._twins], float(coefficient) / len(inputs)
        at_samples = (
            self._twins[0].input_gradient(pull)[:, -self._size :] * (1 - actions * actions) + 2 * price * actions
        )
        at_log_std = (at_samples * offsets - price) * (log_std == unbounded)
        return q_values, log_density, self._mean.backward(at_samples) + self._log_std_layer.backward(at_log_std)

    def _shares_of_choices(self, choices: Tensor, probs: np.ndarray) -> np.ndarray:
        """[B, 1, O]: what each value counts in the Q of what was done."""
        if not self._branches:
            return probs
        shares, places = np.zeros_like(probs), choices.numpy() + self._critics.first_choices.numpy()
        np.put_along_axis(shares[:, 0], places, 1 / len(self._branches), axis=1)
        return shares


def _arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {key: values.numpy() for key, values in tensors.items()}
