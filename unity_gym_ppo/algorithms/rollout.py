"""Finished experience, made ready for an update."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from unity_gym_ppo.algorithms.experience import Experience
from unity_gym_ppo.algorithms.gae import estimate_advantages
from unity_gym_ppo.config.settings import StreamSettings
from unity_gym_ppo.networks.distribution import to_env_actions
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.rewards.signal import Transitions

_VALUES_PER_PASS = 2**21  # Observation values in one pass without gradients, which bounds its memory.


@dataclass
class Minibatch:
    """B transitions. A is the number of continuous actions plus branches, S the number of reward streams."""

    observations: dict[str, Tensor]
    actions: Tensor  # [B, A], unscaled
    old_log_probs: Tensor  # [B, A]
    advantages: Tensor  # [B], averaged over streams
    old_values: Tensor  # [B, S]
    returns: Tensor  # [B, S]


class Rollout:
    """Computes rewards, values and advantages for all finished segments at once.

    Attributes:
        rows: [N] rows of the experience, segment after segment.
        rewards: [N, S], scaled by strength.
        values: [N, S].
        returns: [N, S].
        advantages: [N], averaged over streams.
    """

    def __init__(
        self,
        experience: Experience,
        policy: UnityPolicy,
        streams: Mapping[str, StreamSettings],
        signals: nn.ModuleList,
        gae_lambda: float,
    ) -> None:
        self._policy, self._device = policy, policy.device
        self.rows, self.lengths = experience.finished_segments()
        self.columns = {name: column[self.rows] for name, column in experience.columns.items()}
        self._observations = {
            key: self._tensor(column[: experience.size]) for key, column in experience.observations.items()
        }
        self._rows_per_pass = max(
            1, _VALUES_PER_PASS // sum(column[0].numel() for column in self._observations.values())
        )

        last = np.cumsum(self.lengths) - 1
        with torch.no_grad():
            self.rewards = self._compute_rewards(streams, signals)
            self.values = self._compute_values(self.rows)
            next_values = self._compute_values(self.columns["next_row"][last])
        stops_at_endings = np.array([not stream.bootstrap_endings for stream in streams.values()])
        next_values[self.columns["terminated"][last, None] & stops_at_endings] = 0
        gammas = np.array([stream.gamma for stream in streams.values()])
        advantages = estimate_advantages(self.rewards, self.values, next_values, self.lengths, gammas, gae_lambda)
        self.returns, self.advantages = advantages + self.values, advantages.mean(axis=1)

    def minibatches(
        self, batch_size: int, n_epochs: int, standardize: bool, rng: np.random.Generator
    ) -> Iterator[Minibatch]:
        """Shuffle anew for each epoch. A last, partial minibatch is left out, unless it is the only one."""
        advantages = self.advantages
        if standardize:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-10)
        targets = self.rows, self.columns["actions"], self.columns["log_probs"], advantages, self.values, self.returns
        tensors = [self._tensor(column) for column in targets]
        batch_size = min(batch_size, len(self.rows))
        for _ in range(n_epochs):
            order = self._tensor(rng.permutation(len(self.rows))[: len(self.rows) // batch_size * batch_size])
            for rows, *rest in zip(*(tensor[order].split(batch_size) for tensor in tensors), strict=True):
                yield Minibatch(self._gather(rows), *rest)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _gather(self, rows: Tensor) -> dict[str, Tensor]:
        return {key: column.index_select(0, rows) for key, column in self._observations.items()}

    def _compute_values(self, rows: np.ndarray) -> np.ndarray:
        passes = self._tensor(rows).split(self._rows_per_pass)
        return torch.cat([self._policy._values(self._gather(part)) for part in passes]).cpu().numpy()

    def _compute_rewards(self, streams: Mapping[str, StreamSettings], signals: nn.ModuleList) -> np.ndarray:
        rewards = np.empty((len(self.rows), len(streams)), np.float32)
        for start in range(0, len(self.rows), self._rows_per_pass):
            part = slice(start, start + self._rows_per_pass)
            transitions = self._transitions(part)
            for index, (name, stream) in enumerate(streams.items()):
                paid = signals[index](transitions)
                if paid.shape != transitions.rewards.shape:
                    raise ValueError(
                        f"The reward signal {name!r} must give the shape {tuple(transitions.rewards.shape)}, "
                        f"not {tuple(paid.shape)}."
                    )
                rewards[part, index] = stream.strength * paid.cpu().numpy()
                if not np.isfinite(rewards[part, index]).all():
                    raise FloatingPointError(f"The reward signal {name!r} gave a NaN or infinite reward.")
        return rewards

    def _transitions(self, part: slice) -> Transitions:
        def gather(following: bool) -> dict[str, Tensor]:
            rows = self.columns["next_row"][part] if following else self.rows[part]
            return self._policy.inputs.as_floats(self._gather(self._tensor(rows)))

        actions = to_env_actions(self.columns["actions"][part], self._policy.action_spec)
        outcome = [self._tensor(self.columns[name][part]) for name in ("rewards", "group_rewards", "terminated")]
        return Transitions(
            self._tensor(actions.continuous),
            self._tensor(actions.discrete).long(),
            outcome[0],
            outcome[1],
            outcome[2],
            gather,
        )
