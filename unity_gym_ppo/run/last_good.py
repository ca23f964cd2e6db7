"""The state to go back to when training ends in NaN."""

from collections.abc import Callable
from typing import NamedTuple

from unity_gym_ppo.training.state import TrainingState

_STEPS_APART = 5000


class _Snapshot(NamedTuple):
    step: int
    n_updates: int
    restore: Callable[[], None]


class LastGoodState:
    """The updates before the one that fails have most often ruined the weights already, and left them finite.

    So of two snapshots it offers the older, from which training has gone on for a good while without failing.
    """

    def __init__(self, state: TrainingState) -> None:
        self._state = state
        self._start = self._older = self._newer = self._take()

    @property
    def is_past_start(self) -> bool:
        return self._older.n_updates > self._start.n_updates

    @property
    def latest_step(self) -> int:
        """It will never go back to a step between this one and the next snapshot's."""
        return self._newer.step

    def before_update(self) -> None:
        if self._state.progress.num_timesteps - self._newer.step >= _STEPS_APART:
            self._older, self._newer = self._newer, self._take()
            if self.is_past_start:
                self._start = self._start._replace(restore=self._older.restore)  # Frees its copy.

    def restore(self) -> None:
        (self._older if self.is_past_start else self._start).restore()

    def _take(self) -> _Snapshot:
        progress = self._state.progress
        return _Snapshot(progress.num_timesteps, progress.n_updates, self._state.snapshot())
