"""Finished experience, made ready for an update."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unity_gym_ppo.algorithms.ppo.critic_memory import unroll_critic
from unity_gym_ppo.algorithms.ppo.gae import estimate_advantages
from unity_gym_ppo.config.settings import StreamSettings
from unity_gym_ppo.networks.layers import to_device
from unity_gym_ppo.networks.memory import Sequences
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.networks.sequences import cut_into_sequences, shuffled_batches, spans
from unity_gym_ppo.rewards.reward_streams import RewardStreams
from unity_gym_ppo.rewards.signal import Transitions, transitions_of
from unity_gym_ppo.training.background import end_if_abandoned
from unity_gym_ppo.training.devices import release_freed_memory
from unity_gym_ppo.training.experience import Experience
from unity_gym_ppo.training.ranks import Ranks

# What one pass without gradients may take, which bounds its memory.
_ROWS_PER_PASS, _VALUES_PER_PASS = 1024, 2**21
_VALUES_PER_RELEASE = 2**24
_BYTES_ON_DEVICE = 2**28  # More observations than this go to a GPU a minibatch at a time.
_MOST_WEIGHT = 2  # Of a used row, however much likelier its action has become.
# Of a log-probability. From further down, a ratio could overflow if the update makes that action likely again.
_DEEPEST_FALL = 40
_ALONE = Ranks()


@dataclass
class Minibatch:
    """B real transitions, never padding. A is the continuous actions plus branches, S the number of reward streams."""

    observations: dict[str, Tensor]  # As stored: images may be uint8.
    actions: Tensor  # [B, A], unscaled
    old_log_probs: Tensor  # [B, A]
    advantages: Tensor  # [B], averaged over streams
    old_values: Tensor  # [B, S]
    returns: Tensor  # [B, S]
    sequences: Sequences | None = None  # With memory.
    rows: Any = None  # [B], of the experience


class Rollout:
    """Computes rewards, values and advantages for all finished segments at once.

    Any segments that the experience has kept of earlier updates join them. Those were played by earlier policies, as
    were the steps during an update in the background. So each row is weighted by how much likelier the present policy
    is to take its action. With kept segments, returns and advantages look less far past an action that has become
    unlikely, as in V-trace.

    Attributes:
        rows: [N] rows of the experience, segment after segment.
        is_new: bool [N]: whether this is the row's first update.
        stored: The experience's observations, which ``rows`` index.
        rewards: [N, S], scaled by strength.
        values: [N, S].
        returns: [N, S].
        advantages: [N], averaged over streams.
    """

    _ending_column = "terminated"  # Behind a row that has it set, nothing more is earned.

    def __init__(
        self,
        experience: Experience,
        policy: UnityPolicy,
        streams: Mapping[str, StreamSettings],
        signals: RewardStreams,
        gae_lambda: float,
        ranks: Ranks = _ALONE,
    ) -> None:
        self._ranks, self._streams, self._gae_lambda = ranks, streams, gae_lambda
        self._policy, self._device, self._columns = policy, policy.device, dict(experience.columns)
        self.stored = dict(experience.observations)
        self._info_keys, self._size = experience.info_keys, experience.size
        self._moved: dict[str, Tensor] = {}
        self.rows, self._segment_lengths = experience.finished_segments()
        self.is_new = ~experience.is_used(self.rows)
        self._log_probs, self._weights = self._columns["log_probs"][self.rows], np.ones(len(self.rows), np.float32)
        # Without memory, each row is a sequence of its own.
        self._sequence_length = experience.sequence_length
        self._lengths = cut_into_sequences(self._segment_lengths, self._sequence_length)
        self._starts = np.cumsum(self._lengths) - self._lengths
        if not len(self.rows):  # Other ranks have all the experience, and this one must still take part.
            self.rewards = self.values = self.returns = np.empty((0, len(streams)), np.float32)
            self.advantages, self._rows_per_pass = np.empty(0, np.float32), 1
            self._compute_rewards(streams, signals)
            return
        fits = sum(column[: self._size].nbytes for column in self.stored.values()) <= _BYTES_ON_DEVICE
        self._home = self._device if fits else torch.device("cpu")
        self._observations = {key: to_device(column[: self._size], self._home) for key, column in self.stored.items()}
        row_size = sum(column[0].numel() for column in self._observations.values())
        self._image_size = sum(column[0].numel() for column in self._observations.values() if column.ndim == 4)
        if self._image_size * len(self.rows) < _VALUES_PER_RELEASE:
            self._image_size = 0  # So few images leave little behind, and getting the pages back would cost more.
        self._values_since_release = _VALUES_PER_RELEASE  # So that every update with many releases at least once.
        self._rows_per_pass = max(1, min(_ROWS_PER_PASS, _VALUES_PER_PASS // row_size))

        with torch.no_grad():
            self.rewards = self._compute_rewards(streams, signals)
            if experience.lags or not self.is_new.all():
                acted = self._log_probs
                self._log_probs = np.maximum(self._present_log_probs(policy), acted - _DEEPEST_FALL)
                self._weights = np.exp(np.minimum((self._log_probs - acted).sum(axis=1), math.log(_MOST_WEIGHT)))
        self.estimate(policy)

    @property
    def n_endings(self) -> int:
        return int((self._columns["terminated"] | self._columns["truncated"])[self.rows].sum())

    def estimate(self, policy: UnityPolicy) -> None:
        """Set the values, returns and advantages by this policy's critic."""
        if not len(self.rows):
            return
        streams, lengths = self._streams.values(), self._segment_lengths
        last_rows = self.rows[np.cumsum(lengths) - 1]
        with torch.no_grad():
            self.values, next_values = self._compute_values(policy, self._columns["next_row"][last_rows])
        self._moved.pop("critic_state", None)
        stops_at_endings = np.array([not stream.bootstrap_endings for stream in streams])
        next_values[self._columns[self._ending_column][last_rows, None] & stops_at_endings] = 0
        gammas = np.array([stream.gamma for stream in streams])
        # Without reuse, a row is one update old at most, and a game with late rewards needs the whole look ahead.
        trust = np.ones_like(self._weights) if self.is_new.all() else np.minimum(self._weights, 1)
        decays = self._gae_lambda * np.roll(trust, -1).astype(np.float64)
        advantages = estimate_advantages(self.rewards, self.values, next_values, lengths, gammas, decays)
        self.returns = trust[:, None] * advantages + self.values
        self.advantages = self._advantages(advantages).mean(axis=1)

    def minibatches(
        self, batch_size: int, n_epochs: int, standardize: bool, rng: np.random.Generator
    ) -> Iterator[Minibatch | None]:
        """Shuffle the sequences anew for each epoch.

        As in ML-Agents, a short sequence takes up a whole one's room in ``batch_size``, and a last, partial minibatch
        is left out, unless it is the only one. With several ranks, all their sequences are shuffled as one, and each
        rank gets its own part of each minibatch, or None.
        """
        ranks, advantages = self._ranks, self.advantages
        exact = advantages.astype(np.float64)
        sums = np.array(ranks.gather([len(self._lengths), len(exact), exact.sum(), np.square(exact).sum()]))
        first, (count, n_rows, total, squares) = int(sums[: ranks.rank, 0].sum()), sums.sum(axis=0).tolist()
        if standardize:
            mean, spread = total / n_rows, max(squares / n_rows - (total / n_rows) ** 2, 0) ** 0.5
            advantages = ((exact - mean) / (spread + 1e-10)).astype(np.float32)
        leaders_rng = ranks.share(rng)
        rng = rng if ranks.is_leader else leaders_rng
        acted = self._columns["actions"][self.rows], self._log_probs, advantages * self._weights
        tensors = [self._tensor(column) for column in (self.rows, *acted, self.values, self.returns)]
        for _ in range(n_epochs):
            everyones = shuffled_batches(int(count), batch_size // self._sequence_length, rng) - first
            is_own = (everyones >= 0) & (everyones < len(self._lengths))
            for batch in self._epoch(everyones[is_own], is_own.sum(axis=1), tensors):
                if batch is not None:
                    batch.observations = self._gather(batch.rows)
                yield batch

    def _epoch(self, sequences: np.ndarray, counts: np.ndarray, tensors: list[Tensor]) -> Iterator[Minibatch | None]:
        """These sequences in turn, ``counts`` at a time, without observations. Each of the ``tensors`` has N rows."""
        starts, lengths = self._starts[sequences], self._lengths[sequences]
        order = self._tensor(spans(starts, lengths))
        sizes = np.bincount(np.arange(len(counts)).repeat(counts), lengths, len(counts)).astype(int).tolist()
        first_rows = self._tensor(self.rows[starts]).split(counts.tolist())
        shuffled = (tensor[order].split(sizes) for tensor in tensors)
        for own, firsts, rows, *rest in zip(
            np.split(lengths, counts.cumsum()[:-1]), first_rows, *shuffled, strict=True
        ):
            if not len(own):
                yield None
                continue
            batch = Minibatch({}, *rest)
            batch.rows = rows
            if self._policy.memory_size:
                actor, critic = (self._column(name, firsts) for name in ("actor_state", "critic_state"))
                batch.sequences = Sequences(torch.from_numpy(own), actor, critic)
            yield batch

    def _advantages(self, over_values: np.ndarray) -> np.ndarray:
        return over_values

    def _tensor(self, array: np.ndarray) -> Tensor:
        return to_device(array, self._device)

    def _column(self, name: str, rows: Tensor) -> Tensor:
        """A column moves to the device once, when it is first needed."""
        if name not in self._moved:
            self._moved[name] = self._tensor(self._columns[name][: self._size])
        return self._moved[name].index_select(0, rows)

    @cached_property
    def _env_actions(self) -> tuple[Tensor, Tensor]:
        actions = self._policy.to_env_actions(self._columns["actions"][: self._size])
        return self._tensor(actions.continuous), self._tensor(actions.discrete)

    def _gather(self, rows: Tensor) -> dict[str, Tensor]:
        end_if_abandoned()
        self._values_since_release += len(rows) * self._image_size
        if self._values_since_release > _VALUES_PER_RELEASE:
            release_freed_memory()
            self._values_since_release = 0
        if self._home == self._device:
            return {key: column.index_select(0, rows) for key, column in self._observations.items()}
        rows = rows.cpu()
        return {
            key: to_device(column.index_select(0, rows), self._device) for key, column in self._observations.items()
        }

    def _present_log_probs(self, policy: UnityPolicy) -> np.ndarray:
        """[N, A], of the actions that were taken."""
        count, parts = max(self._rows_per_pass // self._sequence_length, 1), []
        for first in range(0, len(self._starts), count):
            starts, lengths = self._starts[first : first + count], self._lengths[first : first + count]
            rows = self._tensor(self.rows[starts[0] : starts[-1] + lengths[-1]])
            states = self._column("actor_state", self._tensor(self.rows[starts]))
            sequences = Sequences(torch.from_numpy(lengths), states, states)
            distribution = policy.actor_distribution(self._gather(rows), sequences)
            parts.append(distribution.log_prob_parts(self._column("actions", rows)))
        return torch.cat(parts).cpu().numpy()

    def _compute_values(self, policy: UnityPolicy, bootstrap_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        body, memory = policy.critic_parts

        def encode(rows: np.ndarray) -> Tensor:
            return torch.cat(
                [body(policy.inputs(self._gather(part))) for part in self._tensor(rows).split(self._rows_per_pass)]
            )

        features, following = encode(self.rows), encode(bootstrap_rows)
        if memory is not None:
            links, states = self._columns["next_row"], self._columns["critic_state"]
            features = unroll_critic(memory, features, self.rows, self._lengths, links, states, self._tensor)
            following, _ = memory(following, self._tensor(states[bootstrap_rows]))
        return policy.value_head(features).cpu().numpy(), policy.value_head(following).cpu().numpy()

    def _compute_rewards(self, streams: Mapping[str, StreamSettings], signals: RewardStreams) -> np.ndarray:
        rewards = np.empty((len(self.rows), len(streams)), np.float32)
        parts = [slice(start, start + self._rows_per_pass) for start in range(0, len(self.rows), self._rows_per_pass)]
        rows = self._tensor(self.rows)
        signals.signals.eval()
        if watching := signals.with_statistics:
            with self._ranks.merging_statistics(watching):
                new_rows = self._tensor(self.rows[self.is_new])
                for transitions in (self.transitions(new_rows[part]) for part in parts if part.start < len(new_rows)):
                    for signal in watching:
                        signal.update_statistics(transitions)
        for part in parts:
            rewards[part] = signals.compute(streams, self.transitions(rows[part])).cpu().numpy()
        return rewards

    def transitions(self, rows: Tensor) -> Transitions:
        def observations(following: bool) -> dict[str, Tensor]:
            return self._gather(self._column("next_row", rows) if following else rows)

        actions = [column.index_select(0, rows) for column in self._env_actions]
        return transitions_of(self._policy, partial(self._column, rows=rows), observations, actions, self._info_keys)
