"""A run's checkpoints, best models, their exports, and when they are written."""

import contextlib
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from unity_gym_ppo._files import newest_copy
from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.algorithms.opening import open_model
from unity_gym_ppo.checkpoints.model_file import ModelFile
from unity_gym_ppo.export.exporter import export_onnx
from unity_gym_ppo.run.curriculum import Curriculum
from unity_gym_ppo.run.hooks import BehaviorRun, Request, RunHook
from unity_gym_ppo.run.results import ResultsFolder, file_name, write_bytes, written_to
from unity_gym_ppo.run.status import TrainingStatus
from unity_gym_ppo.run.summaries import Timers


class CheckpointHook(RunHook):
    """Only the leader of several ranks has one."""

    def __init__(self, results: ResultsFolder, status: TrainingStatus, curriculum: Curriculum, timers: Timers) -> None:
        self._results, self._status, self._curriculum, self._timers = results, status, curriculum, timers
        self.managers: dict[str, CheckpointManager] = {}
        self._due: dict[str, CheckpointManager] = {}

    def on_behavior(self, behavior: BehaviorRun) -> None:
        self.managers[behavior.name] = CheckpointManager(behavior, self._results)

    def on_step(self, behavior: BehaviorRun, returns: list[float]) -> None:
        manager, settings = self.managers[behavior.name], behavior.settings
        if behavior.summary_is_due and behavior.returns.since_summary:
            riding_out_a_full_disk(partial(self._offer_best, manager, is_last=False))
        progress = behavior.model.training_state.progress
        if progress.has_just_passed(settings.checkpoint_interval) or behavior.step >= settings.max_steps:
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
                riding_out_a_full_disk(partial(self._checkpoint, manager))
                riding_out_a_full_disk(manager.save_replay_buffer)

    def on_stop(self) -> None:
        """Every behavior's checkpoint comes before anything that could fail."""
        for manager in self.managers.values():
            manager.save_latest()
        self._write_status()
        for manager in self.managers.values():
            self._offer_best(manager, is_last=True)
            self._checkpoint(manager)
        self._due = {}
        for manager in self.managers.values():  # Last, since these are the likeliest to fill the disk.
            manager.save_replay_buffer()

    def _offer_best(self, manager: "CheckpointManager", is_last: bool) -> None:
        if not self._curriculum.advanced:  # Or the score is of the lesson before.
            manager.offer_best(sum(self._curriculum.lessons.values()), is_last)

    def _checkpoint(self, manager: "CheckpointManager") -> None:
        with self._timers.timing("checkpoint"):
            manager.save()
            self._write_status()
            manager.export_best()

    def _write_status(self) -> None:
        for name, manager in self.managers.items():
            self._status.entry(name).update(manager.status())
        self._status.write(self._curriculum.lessons)


def riding_out_a_full_disk(write: Callable[[], Any]) -> None:
    """In mid-run, a write that fails has changed no file, and the next one may work."""
    try:
        write()
    except OSError as error:
        warnings.warn(
            f"Could not save, and will try again. Earlier checkpoints are intact. {time.strftime('%X')}: {error}",
            stacklevel=2,
        )


class CheckpointManager:
    """One behavior's files. A new file is whole on disk before an older one goes.

    Attributes:
        checkpoint: The latest one written.
        onnx_file: Its export; None if that failed.
    """

    def __init__(self, behavior: BehaviorRun, results: ResultsFolder) -> None:
        self.behavior, self._name, self._results = behavior, behavior.name, results
        self._model: Any = behavior.model
        self._settings, self._folder = behavior.settings, results.behavior_folder(behavior.name)
        self.checkpoint: Path | None = None
        self.onnx_file: Path | None = None
        self._rewards: dict[int, float | None] = {}
        self._best_file = newest_copy(self._folder / "best.zip")
        self._best: dict[str, Any] | None = None
        self._best_is_exported = False
        # From the file itself, since a kill may have come between it and the latest checkpoint.
        with contextlib.suppress(OSError, ValueError):
            self._best = ModelFile(self._best_file).extras.get("standing")

    def save_latest(self) -> None:
        self.checkpoint = written_to(self._folder / "checkpoint.zip", self._model.save)

    def save(self) -> None:
        """The checkpoint first, so that a failed export cannot cost it."""
        self.save_latest()
        assert self.checkpoint is not None
        step = self._model.num_timesteps
        stem, self._rewards[step] = f"{file_name(self._name)}-{step}", self.behavior.returns.mean
        write_bytes(self._folder / f"{stem}.zip", self.checkpoint.read_bytes())
        self.onnx_file = self._export(self._model, ".onnx")
        if self.onnx_file is not None:
            write_bytes(self._folder / f"{stem}.onnx", self.onnx_file.read_bytes())
        by_age = sorted(self._results.numbered(self._name, ".zip").values(), key=lambda path: path.stat().st_mtime_ns)
        keep = self._settings.keep_checkpoints
        for path in by_age[:-keep] if keep > 0 else ():
            for suffix in (".onnx", ".zip"):
                with contextlib.suppress(OSError):  # One that is held open goes the next time.
                    path.with_suffix(suffix).unlink()

    def save_replay_buffer(self) -> None:
        if self._settings.saves_replay_buffer:
            written_to(self._results.replay_buffer(self._name), self._model.save_replay_buffer)

    def offer_best(self, lesson: int, is_last: bool) -> None:
        """Keep the model if it is in a later lesson than the best so far, or scores no less in the same."""
        best, returns, elo = self._best, self.behavior.returns, self.behavior.elo
        measure, score = ("reward", returns.mean) if elo is None else ("elo", elo)
        # A few lucky episodes count only at the end, and only if the lesson has no best model yet.
        counts = elo is not None or returns.are_enough or (is_last and (best is None or best["lesson"] < lesson))
        if score is None or not counts:
            return
        if best is None or best["measure"] != measure or (lesson, score) >= (best["lesson"], best["score"]):
            standing = self.behavior.extras["standing"] = {"measure": measure, "lesson": lesson, "score": score}
            self._best_file = written_to(self._folder / "best.zip", self._model.save)
            self._best, self._best_is_exported = standing, False

    def export_best(self) -> None:
        if self._best is not None and not self._best_is_exported:
            self._best_is_exported = self._export(open_model(self._best_file), "-best.onnx") is not None

    def status(self) -> dict[str, Any]:
        """Its entry in ``training_status.json``, with ML-Agents' keys."""
        entries = [
            {
                "steps": step,
                "file_path": str(path.with_suffix(".onnx")),
                "reward": self._rewards.get(step),
                "creation_time": path.stat().st_mtime,
                "auxillary_file_paths": [str(path)],
            }
            for step, path in self._results.numbered(self._name, ".zip").items()
        ]
        latest = [entry for entry in entries if entry["steps"] == self._model.num_timesteps]
        final = (
            {"final_checkpoint": {**latest[0], "file_path": str(self.onnx_file), "creation_time": time.time()}}
            if latest and self.onnx_file
            else {}
        )
        optional = {"best": self._best, "elo": self.behavior.elo}
        return {"checkpoints": entries, **final, **{key: one for key, one in optional.items() if one is not None}}

    def _export(self, model: UnityAlgorithm, ending: str) -> Path | None:
        """A failure is only a warning, since the checkpoint can be exported later."""
        try:
            return written_to(self._results.beside(self._name, ending), partial(export_onnx, model))
        except Exception as error:
            warnings.warn(
                f"The export at step {model.num_timesteps} failed; its checkpoint is safe. {error}", stacklevel=2
            )
            return None
