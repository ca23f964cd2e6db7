"""When a run writes its checkpoints, best models and status."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from unity_gym_ppo._signals import holding_signals
from unity_gym_ppo.checkpoints.results import ResultsFolder
from unity_gym_ppo.run.checkpoint_manager import CheckpointManager
from unity_gym_ppo.run.curriculum import Curriculum
from unity_gym_ppo.run.hooks import BehaviorRun, Request, RunHook
from unity_gym_ppo.run.status import TrainingStatus
from unity_gym_ppo.run.timers import Timers


class CheckpointHook(RunHook):
    """Only the leader of several ranks has one."""

    def __init__(self, results: ResultsFolder, status: TrainingStatus, curriculum: Curriculum, timers: Timers) -> None:
        self._results, self._status, self._curriculum, self._timers = results, status, curriculum, timers
        self.managers: dict[str, CheckpointManager] = {}
        self._due: dict[str, CheckpointManager] = {}
        self._n_unrecorded = 0  # The checkpoints since the status was written.

    def on_behavior(self, behavior: BehaviorRun) -> None:
        name, logs = behavior.name, self._results.logs
        for other in self.managers:
            if other.casefold() == name.casefold() and logs.with_name(logs.name.upper()).exists():
                raise ValueError(
                    f"The behaviors {other!r} and {name!r} would share their files on this disk. Rename one."
                )
        self.managers[name] = CheckpointManager(behavior, self._results, self._status.entry(name).get("checkpoints"))

    def on_step(self, behavior: BehaviorRun) -> None:
        manager, settings = self.managers[behavior.name], behavior.settings
        if behavior.summary_is_due and behavior.returns.since_summary:
            riding_out_a_full_disk(partial(self._offer_best, manager, is_last=False))
        progress = behavior.model.training_state.progress
        if progress.has_just_passed(settings.checkpoint_interval) or behavior.is_done:
            self._due[behavior.name] = manager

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

    def on_stop(self) -> None:
        """Every behavior's checkpoint comes before anything that could fail."""
        managers = [manager for manager in self.managers.values() if _has_news(manager)]
        for manager in managers:
            manager.save_latest()
        for manager in self.managers.values():
            manager.take_back_best(self.managers)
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
        if not self._curriculum.advanced:  # Or the score is of the lesson before.
            manager.offer_best(sum(self._curriculum.lessons.values()), is_last)

    def _checkpoint(self, manager: CheckpointManager, is_last: bool) -> None:
        with holding_signals(), self._timers.timing("checkpoint"):
            manager.save()
            self._n_unrecorded += 1
            if is_last or 100 * self._n_unrecorded >= len(manager.numbered):  # Or keeping many would be quadratic.
                self._write_status()
            for one in self.managers.values():  # Another's may have had this one's name.
                one.export_best(self.managers)

    def _write_status(self) -> None:
        for name, manager in self.managers.items():
            self._status.entry(name).update(manager.status())
        self._status.write(self._curriculum.lessons)
        self._n_unrecorded = 0


def _has_news(manager: CheckpointManager) -> bool:
    """After a failed start, only the good state, in place of a checkpoint that has been written since."""
    behavior = manager.behavior
    is_overwritten = behavior.has_diverged and manager.checkpoint is not None
    return is_overwritten or not behavior.has_failed_to_start


def riding_out_a_full_disk(write: Callable[[], Any]) -> None:
    """In mid-run, a write that fails has changed no file, and the next one may work."""
    try:
        write()
    except OSError as error:
        warnings.warn(
            f"Could not save, and will try again. Earlier checkpoints are intact. {time.strftime('%X')}: {error}",
            stacklevel=2,
        )
