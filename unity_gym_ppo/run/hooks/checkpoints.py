"""When a run writes its checkpoints, best models and status."""

import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from unity_gym_ppo._signals import holding_signals
from unity_gym_ppo.results.folder import ResultsFolder
from unity_gym_ppo.results.status import TrainingStatus
from unity_gym_ppo.run.hooks.base import BehaviorRun, Request, RunHook
from unity_gym_ppo.run.hooks.checkpoint_manager import CheckpointManager
from unity_gym_ppo.run.hooks.curriculum import Curriculum
from unity_gym_ppo.run.timers import Timers
from unity_gym_ppo.unity.reports import Reports

# Between checkpoints, the latest model is saved as often as is cheap, so that a kill or a power cut loses little.
_WAIT_PER_SAVE = 300  # The wait for the next save, in multiples of the time that the previous one took.
_LEAST_WAIT, _LONGEST_WAIT = 5.0, 50.0  # Seconds.


class _Autosave:
    """Paces a save by the time that it takes."""

    def __init__(self, save: Callable[[], None], longest_wait: float) -> None:
        self._save, self._longest_wait, self._due_at = save, longest_wait, time.monotonic() + _LEAST_WAIT

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def run(self) -> None:
        began = time.monotonic()
        riding_out_a_full_disk(self._save)
        ended = time.monotonic()
        self._due_at = ended + min(max(_WAIT_PER_SAVE * (ended - began), _LEAST_WAIT), self._longest_wait)


class CheckpointHook(RunHook):
    """Saves every behavior of a run. With several ranks, only the leader calls this hook."""

    def __init__(self, results: ResultsFolder, status: TrainingStatus, curriculum: Curriculum, timers: Timers) -> None:
        self._results, self._status, self._curriculum, self._timers = results, status, curriculum, timers
        self.managers: dict[str, CheckpointManager] = {}
        self._due: dict[str, CheckpointManager] = {}
        self._n_unrecorded = 0  # The checkpoints since the status was written.
        self._of_models = _Autosave(self._save_updates, _LONGEST_WAIT)
        self._of_replay_buffers = _Autosave(self._save_replay_buffers, math.inf)

    def on_start(self, behaviors: Sequence[str]) -> None:
        """Loading the exporter takes a second or two on Windows, and a closed console leaves only five."""
        import_module("unity_gym_ppo.export.exporter")

    def on_behavior(self, behavior: BehaviorRun) -> None:
        name, logs = behavior.name, self._results.logs
        for other in self.managers:
            if other.casefold() == name.casefold() and logs.with_name(logs.name.upper()).exists():
                raise ValueError(
                    f"The behaviors {other!r} and {name!r} would share their files on this disk. Rename one."
                )
        recorded = self._status.entry(name).get("checkpoints")
        self.managers[name] = CheckpointManager(behavior, self._results, recorded, self._curriculum.last_total)
        self.managers[name].best.score_again(self._curriculum.total)

    def on_game_changed(self) -> None:
        for manager in self.managers.values():
            manager.best.doubt_score()

    def on_step(self, behavior: BehaviorRun) -> None:
        manager, settings = self.managers[behavior.name], behavior.settings
        if behavior.summary_is_due and behavior.returns.since_summary:
            riding_out_a_full_disk(partial(self._offer_best, manager, is_last=False))
        progress = behavior.model.training_state.progress
        if progress.has_just_passed(settings.checkpoint_interval) or behavior.is_done:
            self._due[behavior.name] = manager

    def after_exchange(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> list[Request]:
        for manager in self.managers.values():
            manager.best.score_again(self._curriculum.total)
        return []

    def before_exchange(self, requests: list[Request]) -> None:
        if Request.SAVE in requests:
            for manager in self.managers.values():
                riding_out_a_full_disk(manager.save_latest)
            riding_out_a_full_disk(self._write_status)
        # Once all are finished, the stop will save them.
        if self._due and not all(manager.behavior.collector.finished for manager in self.managers.values()):
            due, self._due = self._due, {}
            for manager in due.values():
                riding_out_a_full_disk(partial(self._checkpoint, manager, is_last=False))
                riding_out_a_full_disk(manager.save_replay_buffer)
        if self._of_models.is_due and any(manager.has_unsaved_updates for manager in self.managers.values()):
            with self._timers.timing("checkpoint"):
                self._of_models.run()
                if self._of_replay_buffers.is_due:
                    self._of_replay_buffers.run()

    def on_stop(self) -> None:
        """Every behavior's checkpoint comes before anything that could fail."""
        managers = [manager for manager in self.managers.values() if _has_news(manager)]
        for manager in managers:
            manager.save_latest()
        for manager in self.managers.values():
            manager.best.take_back(self.managers)
        if managers:
            self._write_status()
        for manager in managers:
            if not manager.behavior.has_diverged:
                self._offer_best(manager, is_last=True)
            self._checkpoint(manager, is_last=True)
        self._due = {}
        for manager in managers:  # Last, since these are the likeliest to fill the disk.
            manager.save_replay_buffer()

    on_failed_start = on_stop

    def _offer_best(self, manager: CheckpointManager, is_last: bool) -> None:
        if not self._curriculum.advanced:  # Just after a new lesson has begun, the score is still the earlier one's.
            manager.best.offer(self._curriculum.total, is_last)

    def _save_updates(self) -> None:
        for manager in self.managers.values():
            if manager.has_unsaved_updates:
                manager.save_latest()
        self._write_status()

    def _save_replay_buffers(self) -> None:
        for manager in self.managers.values():
            if not manager.behavior.is_done:
                manager.save_replay_buffer()

    def _checkpoint(self, manager: CheckpointManager, is_last: bool) -> None:
        with holding_signals(), self._timers.timing("checkpoint"):
            manager.save()
            self._n_unrecorded += 1
            if is_last or 100 * self._n_unrecorded >= len(manager.numbered):  # A long list is rewritten less often.
                self._write_status()
            for one in self.managers.values():  # Another's may have had this one's name.
                one.best.export(self.managers)

    def _write_status(self) -> None:
        for name, manager in self.managers.items():
            self._status.entry(name).update(manager.status())
        self._status.write(self._curriculum.lessons)
        self._n_unrecorded = 0


def _has_news(manager: CheckpointManager) -> bool:
    """Whether to save it at the stop. After a failed start, only to replace ruined weights that were autosaved."""
    behavior = manager.behavior
    is_overwritten = behavior.has_diverged and manager.checkpoint is not None
    return is_overwritten or not behavior.has_failed_to_start


def riding_out_a_full_disk(write: Callable[[], Any]) -> None:
    """Turn a failed write in mid-run into a warning. It has changed no file, and the next one may work."""
    try:
        write()
    except OSError as error:
        warnings.warn(
            f"Could not save, and will try again. Earlier checkpoints are intact. {time.strftime('%X')}: {error}",
            stacklevel=2,
        )
