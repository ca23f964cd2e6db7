"""A behavior under ``--inference``."""

import time
from typing import Any

from unity_gym_ppo._logging import log
from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.config.mlagents_schema import Behavior
from unity_gym_ppo.players.fixed_policy import FixedPolicy
from unity_gym_ppo.run.summaries import summary_line
from unity_gym_ppo.run.team_router import FixedPolicyLearner
from unity_gym_ppo.unity.reports import Reports


class InferencePlayer(FixedPolicyLearner):
    """Plays a model, and logs its summaries."""

    def __init__(self, behavior: str, model: UnityAlgorithm, settings: Behavior) -> None:
        env: Any = model.env
        super().__init__(
            FixedPolicy(model.policy, behavior, env.behavior_spec, settings.network_settings.deterministic)
        )
        self._behavior, self._interval, self._started = behavior, settings.summary_freq, time.monotonic()
        self._steps = 0
        self._returns: list[float] = []

    def observe(self, reports: Reports) -> None:
        super().observe(reports)
        before, self._steps = self._steps, self._steps + reports.n_deciding
        self._returns += [episode["r"] for episode in self.policy.slot_update.episodes]
        if self._steps // self._interval > before // self._interval:
            line = summary_line(self._behavior, self._steps, time.monotonic() - self._started, self._returns)
            log.info(f"{line}  not training")
            self._returns = []
