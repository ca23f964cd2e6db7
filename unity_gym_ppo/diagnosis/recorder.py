"""Keeping a record of how a model plays, at a cost that training does not notice."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unity_gym_ppo.diagnosis.columns import Columns
from unity_gym_ppo.players.agent_slots import SlotUpdate
from unity_gym_ppo.results.record import LEAST_EPISODES, Record, Spread
from unity_gym_ppo.unity.builtin_channels import Aggregation, Stat
from unity_gym_ppo.unity.reports import Reports

_EXCHANGES_APART = 61  # For sensors in training. A prime, so that it keeps in step with few episodes' lengths.
_STARTS = 300
_BLOCK_SHARE, _SMALLEST_BLOCK = 0.02, 200  # Of the steps so far, and in steps.
_SHARES = (0.1, 0.2, 0.4)  # A learner's record covers one of these shares of its steps: the latest ones.
_MOST_STATISTICS, _LONGEST_NAME = 50, 100


@dataclass
class _Sums:
    """Of one sensor. ``powers`` is [2, columns]: over the observations, the sums of the means and the mean squares."""

    count: int = 0
    powers: Any = 0.0

    def add(self, sample: np.ndarray) -> None:
        rows = sample.astype(np.float64, order="C").reshape(sample.shape[0] * sample.shape[1], sample.shape[2])
        weights = np.full(len(rows), 1 / max(sample.shape[1], 1))
        self.count, self.powers = self.count + len(sample), self.powers + np.array([weights @ rows, weights @ rows**2])

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.count + other.count, self.powers + other.powers)

    def spread(self) -> Spread:
        mean, square = self.powers / self.count
        rounded = ([float(f"{one:.3g}") for one in part] for part in (mean, np.sqrt(np.maximum(square - mean**2, 0))))
        return Spread(count=self.count, mean=next(rounded), std=next(rounded))


@dataclass
class _Block:
    """A stretch of play, from the step ``first`` on."""

    first: int
    sensors: list[_Sums]
    n_episodes: int = 0
    rewards: float = 0.0
    squares: float = 0.0
    lengths: int = 0
    n_transitions: int = 0
    n_endings: int = 0
    n_timeouts: int = 0
    stats: dict[str, Stat] = field(default_factory=dict)


class Recorder:
    """With ``is_learning``, the model keeps changing, so only its latest play counts.

    ``parameters`` is the very dict in which a pool keeps its environment parameters. While it holds other values than
    it does now, nothing is recorded.
    """

    def __init__(self, sensors: Sequence[Columns], is_learning: bool, parameters: Mapping[str, Any] = {}) -> None:
        self._parameters, self._own_parameters = parameters, dict(parameters)
        self._sensors, self._is_learning = sensors, is_learning
        self._at_start = [_Sums() for _ in sensors]
        self._blocks: deque[_Block] = deque()
        self._n_steps = self._n_starts = self._block_end = self._until_sample = 0

    def add(
        self,
        reports: Reports,
        slot_update: SlotUpdate,
        episodes: Sequence[Mapping[str, Any]],
        collect_stats: Callable[[], Mapping[str, Stat]],
    ) -> None:
        """``episodes`` are those that count from now on. Most exchanges pass with next to no work."""
        if self._parameters != self._own_parameters:
            return
        if self._n_steps >= self._block_end:
            if not self._blocks:
                collect_stats()  # Those are of earlier play.
            self._open_block()
        block, size = self._blocks[-1], len(reports.agents)
        self._n_steps, self._until_sample = self._n_steps + size, self._until_sample - 1
        block.n_transitions += len(slot_update.answers)
        if self._n_starts < _STARTS and len(slot_update.answers) < size:
            self._add_starts(reports, slot_update)
        if self._until_sample <= 0:
            self._until_sample = _EXCHANGES_APART if self._is_learning else 1
            for columns, sums, values in zip(self._sensors, block.sensors, reports.observations, strict=False):
                sums.add(columns.sample(values))
        if reports.n_ended:
            block.n_endings += reports.n_ended
            block.n_timeouts += int(np.count_nonzero(reports.interrupted))
            _take_in(block.stats, collect_stats())
        for episode in episodes:
            reward = float(episode["r"])
            block.rewards, block.squares = block.rewards + reward, block.squares + reward * reward
            block.n_episodes, block.lengths = block.n_episodes + 1, block.lengths + int(episode["l"])

    def record(self) -> Record | None:
        """None if too few episodes have ended to tell how a learner plays, or if their rewards have overflowed."""
        windows = filter(None, map(self._latest, _SHARES)) if self._is_learning else [list(self._blocks)]
        with np.errstate(invalid="ignore"):
            # A longer one has more episodes, but may reach back to a time when the model played otherwise.
            blocks = min(windows, key=_uncertainty, default=None)
            if not blocks or not math.isfinite(_uncertainty(blocks)):
                return None
        count, mean, std, drift = _rewards(blocks)
        length, n_endings = sum(one.lengths for one in blocks) / count, max(sum(one.n_endings for one in blocks), 1)
        in_play = [sum(own, _Sums()) for own in zip(*(block.sensors for block in blocks), strict=True)]
        return Record(
            episodes=count,
            mean_reward=mean,
            std_reward=std,
            drift=drift if self._is_learning else 0,
            mean_length=length,
            timed_out=sum(block.n_timeouts for block in blocks) / n_endings,
            statistics=_statistics(blocks, n_endings, length),
            at_start=[sums.spread() for sums in self._at_start if sums.count],
            in_play=[sums.spread() for sums in in_play if sums.count],
        )

    def _open_block(self) -> None:
        for _ in range(len(self._blocks) - len(self._latest(max(_SHARES)) or self._blocks) if self._is_learning else 0):
            self._blocks.popleft()
        self._blocks.append(_Block(self._n_steps, [_Sums() for _ in self._sensors]))
        self._until_sample = 0
        self._block_end = self._n_steps + max(int(_BLOCK_SHARE * self._n_steps), _SMALLEST_BLOCK)

    def _latest(self, share: float) -> list[_Block]:
        """The blocks of that share of the steps, and earlier ones until there are enough episodes."""
        blocks, n_episodes = [], 0
        for block in reversed(self._blocks):
            blocks.append(block)
            n_episodes += block.n_episodes
            if n_episodes >= LEAST_EPISODES and block.first <= (1 - share) * self._n_steps:
                return blocks[::-1]
        return []

    def _add_starts(self, reports: Reports, slot_update: SlotUpdate) -> None:
        starts = slot_update.starts[: _STARTS - self._n_starts]
        self._n_starts += len(starts)
        for columns, sums, values in zip(self._sensors, self._at_start, reports.observations, strict=False):
            sums.add(columns.sample(values[starts]))


def _take_in(stats: dict[str, Stat], others: Mapping[str, Stat]) -> None:
    for key, other in others.items():
        if key not in stats:
            stats[key] = Stat(other.aggregation, recent=deque(maxlen=1))
        stats[key].take_in(other)


def _statistics(blocks: Sequence[_Block], n_endings: int, mean_length: float) -> dict[str, float]:
    stats: dict[str, Stat] = {}
    for block in blocks:
        _take_in(stats, block.stats)
    values: dict[str, float] = {}
    n_played = max(sum(block.n_transitions for block in blocks), 1) / mean_length
    for key, stat in sorted(stats.items()):
        # A sum is given for an episode. One that grows along the way also holds what unfinished episodes have added.
        n_episodes = n_played if stat.count > n_endings else n_endings
        value = stat.value / (n_episodes if stat.aggregation == Aggregation.SUM else 1)
        if math.isfinite(value) and len(key) <= _LONGEST_NAME and len(values) < _MOST_STATISTICS:
            values[key] = value
    return values


def _rewards(blocks: Sequence[_Block]) -> tuple[int, float, float, float]:
    """The episodes' count, mean and spread, and how much more the blocks' means differ than chance would make them."""
    sums = np.array([(one.n_episodes, one.rewards, one.squares) for one in blocks if one.n_episodes])
    (counts, totals, _), (count, total, squares) = sums.T, sums.sum(axis=0).tolist()
    mean, drift = total / count, 0.0
    overall = max(squares - count * mean * mean, 0)
    if 1 < len(counts) < count:  # As in an analysis of variance with random effects.
        between = float((counts * (totals / counts - mean) ** 2).sum())
        by_chance = (len(counts) - 1) * (overall - between) / (count - len(counts))
        drift = math.sqrt(max(between - by_chance, 0) / (count - (counts**2).sum() / count))
    return int(count), mean, math.sqrt(overall / count), drift


def _uncertainty(blocks: Sequence[_Block]) -> float:
    count, _, std, drift = _rewards(blocks)
    return std**2 / count + drift**2
