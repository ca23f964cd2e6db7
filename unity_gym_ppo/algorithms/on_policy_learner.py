"""Updating whenever the buffer is full, and then emptying it."""

from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from unity_gym_ppo.algorithms.background import BackgroundUpdate
from unity_gym_ppo.algorithms.experience import Experience
from unity_gym_ppo.algorithms.finite import all_or_nothing
from unity_gym_ppo.algorithms.meetings import Delegate
from unity_gym_ppo.algorithms.model_learner import ModelLearner
from unity_gym_ppo.envs.roster import Roll
from unity_gym_ppo.envs.stream import Stream
from unity_gym_ppo.unity.reports import Reports

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.ppo import UnityPPO


class OnPolicyLearner(ModelLearner):
    _model: "UnityPPO"

    def __init__(self, model: "UnityPPO", stream: Stream, stats_reader: str = "") -> None:
        experience = Experience.for_policy(model.policy, model._rows_per_update, model._teachers.info_keys)
        super().__init__(model, stream, experience, stats_reader)
        self._background: BackgroundUpdate | None = None
        #: With several ranks, it counts the steps and starts the updates.
        self.delegate = Delegate(self, model._ranks) if model._ranks.size > 1 else None

    def _learn_from(self, reports: Reports, roll: Roll, closed: np.ndarray) -> None:
        model = self._model
        if self.finished:
            if self.experience.n_finished > 2 * model._rows_per_update:  # It plays on while other behaviors learn.
                self.experience.discard_finished()
            return
        if self.delegate is not None:
            step, endings = self._stream.last_step, [{"episode": episode} for episode in roll.episodes]
            self.delegate.note(len(closed), endings if step is None else list(compress(step["infos"], step["dones"])))
            return
        if model._normalizer_stage == "empty" and reports.n_deciding:
            self.prime()
        if self._background is not None and self._background.is_done:
            self._adopt_update()
        for step in self._completed_steps(reports, roll, closed):
            self.count_step(step)
            if self.finished:
                self._adopt_update()
                return
        if self.experience.n_finished > model._rows_per_update:
            self.update()

    def prime(self) -> None:
        """Give an empty normalizer the decisions that wait, so that the first actions see about the right scale."""
        if (reports := self._reports) is not None and reports.n_deciding:
            self._policy.inputs.update_statistics(self._sensors(reports), slice(reports.n_ended, None))
        self._model._normalizer_stage = "primed"

    def abandon_update(self) -> None:
        if self._background is not None:
            self._background.abandon()
            self._background = None

    def _start_rollout(self) -> None:
        super()._start_rollout()
        self._shortcut = self._model._shortcut()

    def update(self) -> None:
        model = self._model
        self.callback.on_rollout_end()
        self._warn_of_unseen_infos()
        self._adopt_update()
        is_last = model.num_timesteps >= model._total_timesteps
        if model.threaded and not is_last:
            with all_or_nothing({"signals": model.signals}):
                rollout = model._rollout()
            self._background = BackgroundUpdate(model, rollout)
        else:
            model.train()
        self.experience.discard_finished(in_place=self._background is None)
        self._iteration += 1
        if not model.summary_freq and self._log_interval and self._iteration % self._log_interval == 0:
            model.dump_logs(self._iteration)
        self._policy.set_training_mode(False)
        self.finished = is_last
        if not self.finished:
            self._start_rollout()

    def _adopt_update(self) -> None:
        if self._background is not None:
            self._background.adopt()  # An interrupt here leaves it for `abandon_update`.
            self._background = None
