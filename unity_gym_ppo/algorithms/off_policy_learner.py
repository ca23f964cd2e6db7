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
        self._is_updating = False  # As callbacks have been told.

    def meanwhile(self) -> None:
        model = self._model
        if not self.finished and self._is_due:
            (n_updates, n_signal_updates), model._owed = np.divmod(model._owed, 1)
            model.train(int(n_updates))
            model._train_signals(int(n_signal_updates))
            if self._policy.training:
                self._policy.set_training_mode(False)

    @property
    def _is_due(self) -> bool:
        return self.experience.n_transitions > 0 and self._model._owed.max() >= 1

    def _learn_from(self, reports: Reports, roll: Roll, closed: np.ndarray) -> None:
        model, buffer = self._model, self.experience
        if self.finished:
            return
        if self._is_updating:
            self._is_updating = False
            self.callback.on_rollout_start()
        if reports.n_deciding and self._policy.inputs.normalizers:
            self._policy.inputs.update_statistics(self._sensors(reports), slice(reports.n_ended, None))
            model._normalizer_stage = "trained"
        model._show_signals(closed[closed != buffer.length])
        if buffer.n_transitions and buffer.n_added >= max(model.batch_size, model.learning_starts):
            intervals = model.steps_per_update, model.reward_signal_steps_per_update or model.steps_per_update
            model._owed += len(closed) / np.array(intervals)
        for step in self._completed_steps(reports, roll, closed):
            self.count_step(step)
            if model.num_timesteps % _STEPS_PER_ITERATION < model.n_envs:
                self._end_iteration()
            self.finished |= model.num_timesteps >= model._total_timesteps
            if self.finished:
                return
        if self._is_due:
            self._is_updating = True
            self.callback.on_rollout_end()

    def _start_rollout(self) -> None:
        super()._start_rollout()
        self._shortcut = self._model._numpy_form

    def _end_iteration(self) -> None:
        self._model._renew_shortcut()
        self._shortcut = self._model._numpy_form
        self._warn_of_unseen_infos()
        self._iteration += 1
        if not self._model.summary_freq and self._log_interval and self._iteration % self._log_interval == 0:
            self._model.dump_logs(self._iteration)
