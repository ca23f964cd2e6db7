"""Updating whenever the buffer is full, and then emptying it."""

import time
from abc import abstractmethod

import numpy as np

from unity_gym_ppo._memory import require_room
from unity_gym_ppo.players.agent_slots import SlotUpdate
from unity_gym_ppo.training.background import BackgroundUpdate
from unity_gym_ppo.training.collector import Collector
from unity_gym_ppo.training.experience import Experience
from unity_gym_ppo.training.state import NormalizerStage
from unity_gym_ppo.training.trainer import SettingsT, Trainer
from unity_gym_ppo.unity.reports import Reports

# With thousands of agents, one step would fill the buffer, and no advantage would look further ahead than that.
_LEAST_EXCHANGES = 8
# The share of a buffer that is played while an update runs. More would hide a longer update, but learn less per step.
PLAYED_MEANWHILE = 0.5


class OnPolicyTrainer(Trainer[SettingsT]):
    """Its `update` learns from ``buffer.finished_segments()``, and ends with `update_normalizer`."""

    _buffer_class: type[Experience] = Experience

    @property
    @abstractmethod
    def rows_per_update(self) -> int:
        """An update starts when finished segments hold more transitions than this."""

    @property
    def n_buffers(self) -> int:
        """How many updates' rows are kept at once."""
        return 1

    @property
    def uses_open_segments(self) -> bool:
        """Whether every segment counts, and is finished for an update."""
        return False

    @property
    def overlaps(self) -> bool:
        """Whether updates may run in the background, on a buffer of their own."""
        return False

    def check_room(self) -> None:
        policy = self.state.policy
        row_bytes = self._buffer_class.for_policy(policy, 1, self.state.rewards.info_keys).row_bytes(
            policy.inputs.spaces
        )
        reason = " with its reused_buffers" * (self.n_buffers > 1) + " and an update's copy" * self.overlaps
        require_room(self.rows_per_update, self.n_buffers * (1 + self.overlaps) * row_bytes, reason, kind="buffer")

    def make_buffer(self) -> Experience:
        return self._buffer_class.for_policy(
            self.state.policy, self.n_buffers * self.rows_per_update, self.state.rewards.info_keys
        )

    def update_normalizer(self, observations: dict[str, np.ndarray], rows: np.ndarray) -> None:
        """Only after the gradient steps, so that they saw what the actor saw."""
        policy = self.state.policy
        if self.state.progress.normalizer_stage == NormalizerStage.PRIMED:  # The priming rows are among these.
            policy.inputs.forget()
        with self.ranks.merging_statistics([policy]):
            if len(rows):
                policy.inputs.update_statistics(observations, rows)
        self.state.progress.normalizer_stage = NormalizerStage.TRAINED


class OnPolicyCollector(Collector):
    _trainer: OnPolicyTrainer
    _background: BackgroundUpdate | None = None
    _n_unchecked = 0  # The reports since the latest look for silent agents.
    _n_exchanges = _n_played = 0  # Those with decisions, and the transitions, since the latest update.

    @property
    def n_ready(self) -> int:
        """The rows that count towards the next update."""
        if not self._trainer.uses_open_segments:
            return self.experience.n_finished
        return self.experience.n_answered if self._n_exchanges >= _LEAST_EXCHANGES else 0

    def update(self) -> None:
        if self._trainer.uses_open_segments:
            self.experience.finish_early()
        self._n_exchanges = self._n_played = 0
        self.adopt_update()
        self.callback.on_rollout_end()
        is_last = self._has_reached_total
        if self._trainer.overlaps and not is_last:
            self._background = self._calls.train_in_background()
        if self._background is None:
            self._calls.train()
            self.experience.discard_finished()
        self._end_iteration()
        self._policy.set_training_mode(False)
        self.finished = is_last
        if not self.finished:
            self._start_rollout()

    def adopt_update(self) -> None:
        if self._background is not None:
            began = time.monotonic()
            self._background.adopt(not self.finished)  # An interrupt here leaves it for `abandon_update`.
            self._background = None
            self.seconds_waited += time.monotonic() - began

    def abandon_update(self) -> None:
        if self._background is not None:
            self._background.abandon(at_once=self._trainer.ranks.size == 1)  # Other ranks would wait for this one.
            self._background = None

    def _learn_from(self, reports: Reports, slot_update: SlotUpdate, closed: np.ndarray) -> None:
        self._n_unchecked, self._n_played = self._n_unchecked + len(reports), self._n_played + len(closed)
        self._n_exchanges += bool(reports.n_deciding and self.experience.n_answered)
        if 4 * self._n_unchecked > self._trainer.rows_per_update:
            # An agent may vanish without an ending. Its steps would never be trained on, and never be freed.
            self.experience.finish_early(self._agent_slots.overdue(self._trainer.rows_per_update))
            self._n_unchecked = 0
        if not self.finished:
            self._count_and_update(reports, slot_update, closed)
        elif self.experience.n_finished > 2 * self._trainer.rows_per_update:  # It plays on while other behaviors learn.
            self.experience.discard_finished()

    def _count_and_update(self, reports: Reports, slot_update: SlotUpdate, closed: np.ndarray) -> None:
        if self._state.progress.normalizer_stage != NormalizerStage.TRAINED and reports.n_deciding:
            self._prime_normalizer()
        if self._background is not None and self._is_time_to_adopt(self._background):
            self.adopt_update()
        for step in self._completed_steps(reports, slot_update, closed):
            self._count_step(step)
            if self.finished:
                self.adopt_update()
                return
        if self.n_ready > self._trainer.rows_per_update:
            self.update()

    def _is_time_to_adopt(self, update: BackgroundUpdate) -> bool:
        if self._trainer.settings().threaded:
            return update.is_done.is_set()
        # At a fixed exchange, however long the update takes, so that a seed fixes the run.
        played = min(self._n_played / self._trainer.rows_per_update, self._n_exchanges / _LEAST_EXCHANGES)
        return played >= PLAYED_MEANWHILE

    def _prime_normalizer(self) -> None:
        """Until its first update, the normalizer follows each exchange.

        The first reports alone would not do. Most agents start at rest, so speeds would be taken for huge, and the
        first update would learn from inputs that the next one no longer has.
        """
        if (reports := self._reports) is not None and reports.n_deciding and self._background is None:
            self._policy.inputs.update_statistics(self._sensors(reports), slice(reports.n_ended, None))
        self._state.progress.normalizer_stage = NormalizerStage.PRIMED
