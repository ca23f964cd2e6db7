"""Updating from a replay buffer, in proportion to the steps played."""

from typing import TYPE_CHECKING

import numpy as np

from unity_gym_ppo.algorithms.model_learner import ModelLearner
from unity_gym_ppo.algorithms.replay import ReplayBuffer
from unity_gym_ppo.envs.roster import Roll
from unity_gym_ppo.envs.stream import Stream
from unity_gym_ppo.unity.reports import Reports

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.sac import UnitySAC

_STEPS_PER_ITERATION = 1000  # What `log_interval` counts, since there may be an update at every step.


class OffPolicyLearner(ModelLearner):
    _model: "UnitySAC"
    experience: ReplayBuffer

    def __init__(self, model: "UnitySAC", stream: Stream, buffer: ReplayBuffer, stats_reader: str) -> None:
        super().__init__(model, stream, buffer, stats_reader)
        buffer.forget_agents()
        self._owed = np.zeros(2)  # Updates of the networks, and of the reward signals.

    def _learn_from(self, reports: Reports, roll: Roll, closed: np.ndarray) -> None:
        model, buffer = self._model, self.experience
        if self.finished:
            return
        if reports.n_deciding and self._policy.inputs.normalizers:
            self._policy.inputs.update_statistics(self._sensors(reports), slice(reports.n_ended, None))
            model._normalizer_stage = "trained"
        model._show_signals(closed[closed != buffer.length])
        if buffer.n_transitions and buffer.n_added >= max(model.batch_size, model.learning_starts):
            intervals = model.steps_per_update, model.reward_signal_steps_per_update or model.steps_per_update
            self._owed += len(closed) / np.array(intervals)
        for step in self._completed_steps(reports, roll, closed):
            self.count_step(step)
            if model.num_timesteps % _STEPS_PER_ITERATION < model.n_envs:
                self._end_iteration()
            if self.finished:
                return
            if model.num_timesteps >= model._total_timesteps:
                break
        if buffer.n_transitions and self._owed.max() >= 1:
            due, self._owed = np.divmod(self._owed, 1)
            self._update(*map(int, due))
        self.finished = model.num_timesteps >= model._total_timesteps

    def _update(self, n_updates: int, n_signal_updates: int) -> None:
        self.callback.on_rollout_end()
        self._model.train(n_updates)
        self._model._train_signals(n_signal_updates)
        self._start_rollout()

    def _end_iteration(self) -> None:
        self._warn_of_unseen_infos()
        self._iteration += 1
        if not self._model.summary_freq and self._log_interval and self._iteration % self._log_interval == 0:
            self._model.dump_logs(self._iteration)
