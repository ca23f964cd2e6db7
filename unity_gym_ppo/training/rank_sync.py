"""How the processes of a ``torchrun`` run, called ranks, agree on when to update.

Each rank plays its own game at its own speed. All update together once their combined experience fills the buffer.

To learn when that is, each rank sends its counts into a sum over all ranks, and keeps playing until the sum arrives.
Every rank gets the same series of sums, and decides from those alone. So all stop to synchronize after the same sum.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import distributed

from unity_gym_ppo.players.agent_slots import SlotUpdate
from unity_gym_ppo.training.collector import Collector
from unity_gym_ppo.training.devices import card_of
from unity_gym_ppo.training.on_policy import PLAYED_MEANWHILE, OnPolicyCollector
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.training.state import NormalizerStage
from unity_gym_ppo.unity.builtin_channels import Stat
from unity_gym_ppo.unity.reports import Reports

_ByRank = tuple[list[dict[str, Any]], ...]


def _share(lists: _ByRank, index: int, n_shares: int) -> list[dict[str, Any]]:
    """Cut each rank's list into ``n_shares`` equal parts, and join the parts with the number ``index``."""
    return [one for own in lists for one in own[len(own) * index // n_shares : len(own) * (index + 1) // n_shares]]


class RankCollector(Collector):
    """Counts steps only when the ranks synchronize, and then counts those of all ranks.

    Callbacks and schedules therefore see the same steps and episodes on every rank.
    """

    n_ready: int  # This rank's rows that an update could use.

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ranks = self._trainer.ranks
        self._n_transitions = 0  # This rank's, since the latest synchronization.
        self._n_left_over = 0  # Transitions of all ranks that were too few for a whole step.
        self._endings: list[dict[str, Any]] = []
        self._stats: dict[str, Stat] = {}

    def counts(self) -> list[int]:
        """This rank's rows that are ready for an update, and its new transitions. `is_due` gets their sums."""
        return [0, 0] if self.finished else [self.n_ready, self._n_transitions]

    def is_due(self, n_finished: int, n_transitions: int) -> bool:
        """Whether these counts call for an update, or reach the end of training."""
        progress = self._state.progress
        remaining = progress.total_timesteps - progress.num_timesteps - self._n_left_over
        return max(n_finished, n_transitions) > self._interval or 0 < remaining <= n_transitions

    def start_from_leader(self) -> None:
        """Give every rank the training state of rank 0, since only that rank loads a checkpoint."""
        state, ranks = self._state, self._ranks
        if len(kinds := set(ranks.gather(state.policy.device.type))) > 1:
            raise ValueError(f"The ranks have chosen different devices, {sorted(kinds)}. Name one for all.")
        if len(cards := [card for card in ranks.gather(card_of(state.policy.device)) if card]) > len(set(cards)):
            raise ValueError(
                "Several ranks are on one GPU. Name the device as 'cuda', without a number, and each gets its own."
            )
        ranks.share_state(state.parts)
        state.progress, self.finished = ranks.share((state.progress, self.finished))
        if not ranks.is_leader:  # Each rank must draw its own actions and minibatches.
            state.rng = np.random.default_rng([int(state.rng.integers(2**62)), ranks.rank])
            state.policy.generator.manual_seed(int(state.rng.integers(2**62)))

    def synchronize(self) -> None:
        """Count everyone's steps, and update if it is time."""
        if self.finished:
            return
        own = self._n_transitions, self._endings, self._released, super().collect_stats(), self.n_ready
        self._n_transitions, self._endings, self._released = 0, [], []
        counts, endings, released, stats, finished_rows = zip(*self._ranks.gather(own), strict=True)
        for tag, stat in (pair for one in stats for pair in one.items()):
            self._stats.setdefault(tag, Stat(stat.aggregation)).take_in(stat)
        self._count(sum(counts), endings, released)
        progress = self._state.progress
        # A user's callback may have stopped only one rank. Then all stop, at that rank's step count.
        verdicts = self._ranks.gather((self.finished, progress.num_timesteps, progress.lifetime_steps))
        self.finished, progress.num_timesteps, progress.lifetime_steps = max(verdicts)
        if self.finished:
            self.adopt_update()
        else:
            self._update_together(sum(counts), sum(finished_rows))

    def collect_stats(self) -> dict[str, Stat]:
        stats, self._stats = self._stats, {}
        return stats

    @property
    @abstractmethod
    def _interval(self) -> int:
        """The ranks synchronize when all together have more new transitions than this, or more rows ready."""

    @abstractmethod
    def _update_together(self, n_transitions: int, n_ready: int) -> None:
        """Update if it is time. Both counts are sums over all ranks."""

    def _hold_back(self, slot_update: SlotUpdate, closed: np.ndarray) -> None:
        """Keep an exchange's transitions and ended episodes, to be counted at the next synchronization."""
        self._n_transitions += len(closed)
        if (step := self._feed.last_step) is None:
            self._endings += [{"episode": episode} for episode in slot_update.episodes]
        else:
            infos = compress(step["infos"], step["dones"])
            self._endings += [{key: info[key] for key in ("episode", "is_success") if key in info} for info in infos]

    def _count(self, n_transitions: int, endings: _ByRank, released: _ByRank) -> None:
        """Report all ranks' transitions to the callbacks, as steps of ``n_envs`` transitions each.

        The episodes that have ended, and those that now count for the mean reward, are spread evenly over the steps.
        """
        size = self._state.progress.n_envs
        n_steps, self._n_left_over = divmod(self._n_left_over + n_transitions, size)
        if not n_steps:  # Each rank keeps its own episodes for the next time.
            self._endings, self._released = endings[self._ranks.rank], released[self._ranks.rank]
        for index in range(n_steps):
            infos, self._released = _share(endings, index, n_steps), _share(released, index, n_steps)
            dones = np.arange(max(size, len(infos))) < len(infos)
            self._count_step({"dones": dones, "infos": infos + [{} for _ in range(size - len(infos))]})
            if self.finished:
                return


class OnPolicyRankCollector(RankCollector, OnPolicyCollector):
    """Updates when the ranks' experience together fills the buffer."""

    def start_from_leader(self) -> None:
        super().start_from_leader()
        if self._state.progress.normalizer_stage == NormalizerStage.EMPTY:
            with self._ranks.merging_statistics([self._state.policy]):
                self._prime_normalizer()

    @property
    def _interval(self) -> int:
        return int(self._trainer.rows_per_update * (1 if self._background is None else PLAYED_MEANWHILE))

    def _update_together(self, n_transitions: int, n_ready: int) -> None:
        if n_ready > self._interval:
            self.adopt_update()
        if n_ready > self._trainer.rows_per_update:
            self.update()

    def _count_and_update(self, reports: Reports, slot_update: SlotUpdate, closed: np.ndarray) -> None:
        if self._state.progress.normalizer_stage == NormalizerStage.PRIMED:
            self._prime_normalizer()  # From this rank's own reports, since the first update merges them all.
        self._hold_back(slot_update, closed)


class RankSync:
    """Decides, in agreement with the other ranks, when this rank's collectors synchronize.

    Args:
        ranks: At least two.
        collectors: By behavior. A behavior may be added later, and may appear in only some ranks' games.
        describe: Gives a behavior's description, for the ranks whose games have not shown that behavior.
        add_behavior: Takes such a description, and adds a collector for it to ``collectors``.
        afterwards: Called on every rank once they have synchronized.
    """

    def __init__(
        self,
        ranks: Ranks,
        collectors: Mapping[str, Any],
        describe: Callable[[str], Any] = lambda behavior: None,
        add_behavior: Callable[[Any], None] = lambda description: None,
        afterwards: Callable[[], None] = lambda: None,
    ) -> None:
        self._afterwards = afterwards
        self._ranks, self._collectors, self._describe, self._add_behavior = ranks, collectors, describe, add_behavior
        self._shared: dict[str, RankCollector] = {}  # The collectors that every rank has.
        self._in_flight: tuple[torch.Tensor, Any] | None = None  # The sum under way, and torch's handle for it.

    def poll(self, has_work: bool) -> bool:
        """Call this between exchanges. Returns whether any rank still has work."""
        while True:
            has_new_behavior = any(name not in self._shared for name in self._collectors)
            counts = [collector.counts() for collector in self._shared.values()]
            if self._in_flight is None:
                numbers = torch.tensor([[has_work, has_new_behavior], *counts], dtype=torch.int64)
                self._in_flight = numbers, distributed.all_reduce(numbers, async_op=True)
            # A new behavior must not play before it has rank 0's weights. And a rank whose own experience is enough
            # for an update must not play on, or it would fill its memory while another rank is stalled.
            must_wait = has_new_behavior or not has_work or self._is_due(counts)
            totals, work = self._in_flight
            if not must_wait and not work.is_completed():
                return True
            work.wait()
            self._in_flight = None
            (anyone_has_work, anyone_has_new_behavior), *counts = totals.tolist()
            if anyone_has_new_behavior or self._is_due(counts):
                self._synchronize()
                return True
            if not anyone_has_work:
                return False
            if not must_wait:
                return True

    def _is_due(self, counts: list[list[int]]) -> bool:
        return any(collector.is_due(*own) for collector, own in zip(self._shared.values(), counts, strict=True))

    def _synchronize(self) -> None:
        """Start any new behavior on all ranks, then let each collector count and update."""
        news = {name: self._describe(name) for name in self._collectors if name not in self._shared}
        everyones = {name: one for own in self._ranks.gather(news) for name, one in own.items()}
        for name, description in sorted(everyones.items()):
            if name not in self._collectors:
                self._add_behavior(description)
            self._shared[name] = self._collectors[name]
            self._shared[name].start_from_leader()
        for collector in self._shared.values():
            collector.synchronize()
        self._afterwards()
