"""How ranks that play at their own pace agree on when to count steps and to update.

Each rank keeps one small sum over all ranks in flight, and plays on until it is back. Everyone reads the same totals,
so everyone calls a meeting at the same point in its sequence of messages, whatever its own game has done.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import distributed

from unity_gym_ppo.algorithms.ranks import Ranks
from unity_gym_ppo.unity.builtin_channels import Stat

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.on_policy_learner import OnPolicyLearner

_COUNTERS = (
    "num_timesteps",
    "_num_timesteps_at_start",
    "_total_timesteps",
    "_lifetime_steps",
    "_n_updates",
    "_normalizer_stage",
    "n_envs",
)


class Delegate:
    """One learner's part in the meetings. It holds this rank's steps until all ranks count everyone's together."""

    def __init__(self, learner: "OnPolicyLearner", ranks: Ranks) -> None:
        self._learner, self._model, self._ranks = learner, learner._model, ranks
        self._n_transitions = self._n_left_over = 0
        self._endings: list[dict[str, Any]] = []
        self._own_stats, learner.collect_stats = learner.collect_stats, self._collect_stats
        self._stats: dict[str, Stat] = {}

    def note(self, n_transitions: int, infos: list[dict[str, Any]]) -> None:
        self._n_transitions += n_transitions
        self._endings += [{key: info[key] for key in ("episode", "is_success") if key in info} for info in infos]

    def report(self) -> list[int]:
        return [0, 0] if self._learner.finished else [self._learner.experience.n_finished, self._n_transitions]

    def is_due(self, n_finished: int, n_transitions: int) -> bool:
        model = self._model
        remaining = model._total_timesteps - model.num_timesteps - self._n_left_over
        return (
            n_finished > model._rows_per_update
            or n_transitions > model._rows_per_update
            or 0 < remaining <= n_transitions
        )

    def agree(self) -> None:
        """Start from the leader's model, which alone may have been loaded from a file."""
        learner, model, ranks = self._learner, self._model, self._ranks
        if len(kinds := set(ranks.gather(model.device.type))) > 1:
            raise ValueError(f"The ranks have chosen different devices, {sorted(kinds)}. Name one for all.")
        ranks.share_state(model._learned_parts)
        counters, learner.finished = ranks.share(({name: getattr(model, name) for name in _COUNTERS}, learner.finished))
        vars(model).update(counters)
        if not ranks.is_leader:
            model._rng = np.random.default_rng([int(model._rng.integers(2**62)), ranks.rank])
            model.policy.generator.manual_seed(int(model._rng.integers(2**62)))
        if model._normalizer_stage == "empty":
            with ranks.merging_statistics([model.policy]):
                learner.prime()

    def meet(self) -> None:
        learner, model = self._learner, self._model
        if learner.finished:
            return
        own = self._n_transitions, self._endings, self._own_stats(), learner.experience.n_finished
        self._n_transitions, self._endings = 0, []
        counts, endings, stats, finished_rows = zip(*self._ranks.gather(own), strict=True)
        for tag, stat in (pair for one in stats for pair in one.items()):
            self._stats.setdefault(tag, Stat(stat.aggregation)).take_in(stat)
        self._count(sum(counts), endings)
        # A user's callback may have stopped one rank alone.
        verdicts = self._ranks.gather((learner.finished, model.num_timesteps, model._lifetime_steps))
        learner.finished, model.num_timesteps, model._lifetime_steps = max(verdicts)
        if not learner.finished and sum(finished_rows) > model._rows_per_update:
            learner.update()

    def _count(self, n_transitions: int, endings: tuple[list[dict[str, Any]], ...]) -> None:
        """As steps that are the same on every rank, with each rank's endings spread evenly over them."""
        size = self._model.n_envs
        n_steps, self._n_left_over = divmod(self._n_left_over + n_transitions, size)
        if not n_steps:
            self._endings = endings[self._ranks.rank]
        for index in range(n_steps):
            infos = [
                info for own in endings for info in own[len(own) * index // n_steps : len(own) * (index + 1) // n_steps]
            ]
            dones = np.arange(max(size, len(infos))) < len(infos)
            self._learner.count_step({"dones": dones, "infos": infos + [{} for _ in range(size - len(infos))]})
            if self._learner.finished:
                return

    def _collect_stats(self) -> dict[str, Stat]:
        stats, self._stats = self._stats, {}
        return stats


class Meetings:
    """One rank's side of them.

    Args:
        ranks: More than one.
        learners: By behavior. It may grow, and by other behaviors on each rank.
        describe: What another rank needs to know of a behavior that its own game has not shown.
        welcome: From that to an entry in ``learners``.
    """

    def __init__(
        self,
        ranks: Ranks,
        learners: Mapping[str, Any],
        describe: Callable[[str], Any] = lambda behavior: None,
        welcome: Callable[[Any], None] = lambda description: None,
    ) -> None:
        self._ranks, self._learners, self._describe, self._welcome = ranks, learners, describe, welcome
        self._agreed: dict[str, Delegate] = {}
        self._in_flight: tuple[torch.Tensor, Any] | None = None

    def attend(self, has_work: bool) -> bool:
        """Call this between exchanges. Returns whether to go on, which is so while any rank has work."""
        while True:
            has_news = any(name not in self._agreed for name in self._learners)
            reports = [delegate.report() for delegate in self._agreed.values()]
            if self._in_flight is None:
                numbers = torch.tensor([[has_work, has_news], *reports], dtype=torch.int64)
                self._in_flight = numbers, distributed.all_reduce(numbers, async_op=True)
            # Playing on would be with weights that are not agreed yet, or would fill memory behind a stalled rank.
            must_wait = has_news or not has_work or self._is_due(reports)
            totals, work = self._in_flight
            if not must_wait and not work.is_completed():
                return True
            work.wait()
            self._in_flight = None
            (anyone_has_work, anyone_has_news), *reports = totals.tolist()
            if anyone_has_news or self._is_due(reports):
                self._meet()
                return True
            if not anyone_has_work:
                return False
            if not must_wait:
                return True

    def _is_due(self, reports: list[list[int]]) -> bool:
        return any(delegate.is_due(*report) for delegate, report in zip(self._agreed.values(), reports, strict=True))

    def _meet(self) -> None:
        news = {name: self._describe(name) for name in self._learners if name not in self._agreed}
        for name, description in sorted(
            {name: one for own in self._ranks.gather(news) for name, one in own.items()}.items()
        ):
            if name not in self._learners:
                self._welcome(description)
            self._agreed[name] = self._learners[name].delegate
            self._agreed[name].agree()
        for delegate in self._agreed.values():
            delegate.meet()
