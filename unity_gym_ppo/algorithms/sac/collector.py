"""Updating from a replay buffer, in proportion to the steps played."""

import warnings

import numpy as np

from unity_gym_ppo.algorithms.sac.trainer import SACTrainer
from unity_gym_ppo.networks.layers import drawing_from
from unity_gym_ppo.players.agent_slots import SlotUpdate
from unity_gym_ppo.training.collector import Collector
from unity_gym_ppo.training.replay import ReplayBuffer
from unity_gym_ppo.training.state import NormalizerStage
from unity_gym_ppo.unity.reports import Reports

_STEPS_PER_ITERATION = 1000  # What `log_interval` counts, since there may be an update at every step.


class OffPolicyCollector(Collector):
    _trainer: SACTrainer
    experience: ReplayBuffer
    _is_updating = False  # As callbacks have been told.

    def meanwhile(self) -> None:
        trainer = self._trainer
        if not self.finished and self._is_due:
            (n_updates, n_signal_updates), trainer.updates_due = np.divmod(trainer.updates_due, 1)
            self._calls.train(int(n_updates))
            if self._state.rewards.optimizer is not None:
                with drawing_from(self._state.layer_generator):
                    trainer.update_signals(self.experience, int(n_signal_updates))
            if self._policy.training:
                self._policy.set_training_mode(False)

    def finish(self) -> None:
        if not self._state.progress.n_updates and self._has_reached_total and not self._stats_reader:  # A run says so.
            warnings.warn(
                "The model has made no update so far. Train past learning_starts and batch_size.", stacklevel=3
            )
        super().finish()

    @property
    def _is_due(self) -> bool:
        return self.experience.n_transitions > 0 and self._trainer.updates_due.max() >= 1

    def _learn_from(self, reports: Reports, slot_update: SlotUpdate, closed: np.ndarray) -> None:
        trainer, buffer, settings = self._trainer, self.experience, self._trainer.settings()
        if self.finished:
            return
        if self._is_updating:
            self._is_updating = False
            self.callback.on_rollout_start()
        if reports.n_deciding and self._policy.inputs.normalizers:
            self._policy.inputs.update_statistics(self._sensors(reports), slice(reports.n_ended, None))
            self._state.progress.normalizer_stage = NormalizerStage.TRAINED
        trainer.update_signal_statistics(buffer, closed[closed != buffer.length])
        if buffer.n_transitions and buffer.n_added >= max(settings.batch_size, settings.learning_starts):
            intervals = settings.steps_per_update, settings.reward_signal_steps_per_update or settings.steps_per_update
            trainer.updates_due += len(closed) / np.array(intervals)
        for step in self._completed_steps(reports, slot_update, closed):
            self._count_step(step)
            if self._state.progress.has_just_passed(_STEPS_PER_ITERATION):
                self._end_iteration()
            self.finished |= self._has_reached_total
            if self.finished:
                return
        if self._is_due:
            self._is_updating = True
            self.callback.on_rollout_end()
