"""Saying, once each, why a behavior may not be learning."""

import warnings
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unity_gym_ppo.diagnosis.game import huge_inputs, lasting_faults
from unity_gym_ppo.diagnosis.policy import action_faults, giving_up, large_updates, useless_critic
from unity_gym_ppo.diagnosis.statistics import ReportStatistics
from unity_gym_ppo.results.record import LEAST_EPISODES
from unity_gym_ppo.run.hooks.base import BehaviorRun, Request, RunHook
from unity_gym_ppo.unity.reports import Reports

_FIRST_LOOK = 100  # Exchanges.
_FIRST_EPISODES, _SAMPLED_ROWS, _MANY_TIMEOUTS = 200, 256, 100


class DiagnosisHook(RunHook):
    def __init__(self) -> None:
        self._games: dict[str, tuple[BehaviorRun, ReportStatistics]] = {}  # Removed once judged.
        self._learners: dict[str, _LearnerWatch] = {}
        self._has_huge_inputs: set[str] = set()

    def on_behavior(self, behavior: BehaviorRun) -> None:
        self._games[behavior.name] = behavior, ReportStatistics(behavior.spec, with_images=False)
        self._learners[behavior.name] = _LearnerWatch(behavior)

    def after_exchange(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> list[Request]:
        for name, reports in exchange.items():
            if name in self._learners:
                self._learners[name].sample(reports)
            if name in self._games:
                self._watch_game(*self._games[name], reports)
        return []

    def on_step(self, behavior: BehaviorRun) -> None:
        self._learners[behavior.name].on_step()

    def on_update(self, behavior: BehaviorRun, is_over: bool) -> None:
        if is_over:
            self._learners[behavior.name].note_update()

    def _watch_game(self, behavior: BehaviorRun, statistics: ReportStatistics, reports: Reports) -> None:
        statistics.add(reports)
        is_last = statistics.has_seen_enough
        if (is_last or statistics.n_exchanges == _FIRST_LOOK) and behavior.name not in self._has_huge_inputs:
            if findings := list(huge_inputs(statistics, behavior.settings)):
                self._has_huge_inputs.add(behavior.name)
            _say(behavior, findings)
        if is_last:
            _say(behavior, lasting_faults(statistics, behavior.settings))
            del self._games[behavior.name]


class _LearnerWatch:
    """Watches a behavior's updates and actions. Actions are judged only while the reward has not risen."""

    def __init__(self, behavior: BehaviorRun) -> None:
        # A policy that has learned may rightly be sure of itself, or steer at the limit. One that starts out trained
        # may have nothing left to learn. And with self-play, the reward stays near 0 however well it goes.
        self._can_tell = behavior.starts_untrained and not behavior.settings.self_play
        self._behavior, self._n_summaries = behavior, 0
        self._first_returns: list[float] = []
        self._first_are_recent = False  # Whether some of those are among the present summary's episodes.
        self._kl = 0.0
        self._explained: deque[float] = deque(maxlen=100)
        self._recent: deque[Reports] = deque()
        self._n_rows = 0
        self._timed_out: deque[dict[str, Any]] = deque(maxlen=_MANY_TIMEOUTS)  # Since one ended in another way.
        self._said: set[str] = set()

    def sample(self, reports: Reports) -> None:
        if reports.n_ended and not reports.interrupted[: reports.n_ended].all():
            self._timed_out.clear()
        self._recent.append(reports)
        self._n_rows += len(reports)
        while self._n_rows - len(self._recent[0]) >= _SAMPLED_ROWS:
            self._n_rows -= len(self._recent.popleft())

    def note_update(self) -> None:
        logged = self._behavior.model.logger.name_to_value
        if "train/approx_kl" in logged:
            # `desired_kl` corrects a large first update by itself.
            earlier = 0 if getattr(self._behavior.settings.hyperparameters, "desired_kl", 0) else self._kl
            self._kl = max(earlier, logged["train/approx_kl"])
            self._explained.append(logged.get("train/explained_variance", np.nan))

    def on_step(self) -> None:
        behavior, first = self._behavior, self._first_returns
        if behavior.episodes and len(first) < (LEAST_EPISODES if behavior.has_updated else _FIRST_EPISODES):
            first += [episode["r"] for episode in behavior.episodes]
            self._first_are_recent = True
        self._timed_out += behavior.episodes
        if not behavior.summary_is_due:
            return
        self._n_summaries += 1
        can_compare, self._first_are_recent = not self._first_are_recent, False
        if self._n_summaries < 2 or not behavior.has_updated:
            return
        faults = list(large_updates(self._kl, behavior.settings))
        if len(self._timed_out) == _MANY_TIMEOUTS:
            faults += giving_up(self._timed_out)
        if self._can_tell and can_compare and self._recent and self._has_learned_nothing():
            faults += action_faults(behavior.model.policy, Reports.join(list(self._recent)), behavior.settings)
            faults += [] if faults else useless_critic(list(self._explained))  # Any of those would explain it.
        _say(behavior, [text for kind, text in faults if kind not in self._said])
        self._said.update(kind for kind, _ in faults)

    def _has_learned_nothing(self) -> bool:
        """Whether the reward is within three standard errors of the first episodes', or below, in the first lesson."""
        first, latest = self._first_returns, self._behavior.returns.since_summary
        if min(len(first), len(latest)) < LEAST_EPISODES or any(self._behavior.state.lessons.values()):
            return False
        error = np.sqrt(np.var(first) / len(first) + np.var(latest) / len(latest))
        return bool(np.mean(latest) <= np.mean(first) + 3 * error)


def _say(behavior: BehaviorRun, findings: Iterable[str]) -> None:
    for finding in findings:
        warnings.warn(f"{behavior.name} may not learn well. {finding}", stacklevel=2)
