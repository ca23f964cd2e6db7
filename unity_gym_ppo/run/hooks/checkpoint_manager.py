"""One behavior's checkpoints and their exports."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from unity_gym_ppo.results.files import RunFile
from unity_gym_ppo.results.folder import ResultsFolder, newest_copy, write_bytes, written_to
from unity_gym_ppo.results.numbered import NumberedCheckpoints
from unity_gym_ppo.run.hooks.base import BehaviorRun
from unity_gym_ppo.run.hooks.best_model import BestModel, export_or_warn

_REPLAY_BYTES = 10**9  # The most that is saved of a replay buffer, unless the user has asked for it.


class CheckpointManager:
    """One behavior's files. A new file is whole on disk before an older one goes.

    ``recorded`` is the behavior's ``checkpoints`` in the status of a resumed run. ``last_lesson`` is for `BestModel`.

    Attributes:
        checkpoint: The latest checkpoint that has been written.
        onnx_file: The export of the latest numbered checkpoint; None if that failed.
    """

    def __init__(self, behavior: BehaviorRun, results: ResultsFolder, recorded: Any, last_lesson: int) -> None:
        self.behavior, self._name, self._results = behavior, behavior.name, results
        self._model: Any = behavior.model
        self._settings, self._latest = behavior.settings, results.file(RunFile.CHECKPOINT, behavior.name)
        self.checkpoint: Path | None = None
        self.onnx_file: Path | None = None
        self.numbered = NumberedCheckpoints(results, behavior.name, behavior.step, recorded)
        self.best = BestModel(behavior, results, last_lesson)
        self._saved_updates = behavior.n_updates

    @property
    def has_unsaved_updates(self) -> bool:
        return self.behavior.n_updates != self._saved_updates

    def save_latest(self) -> None:
        if self.checkpoint is None:
            self._keep_starting_point()
        with self.behavior.as_shipped():
            self.checkpoint, self._saved_updates = written_to(self._latest, self._model.save), self.behavior.n_updates

    def save(self) -> None:
        """The checkpoint first, so that a failed export cannot cost it."""
        self.save_latest()
        assert self.checkpoint is not None
        behavior, path = self.behavior, self.numbered.path(self.behavior.step)
        self.numbered.make_room(behavior.step)
        write_bytes(path, self.checkpoint.read_bytes())
        self.numbered.add(behavior.step, None if behavior.has_diverged else behavior.returns.steady_mean())
        with behavior.as_shipped():
            self.onnx_file = export_or_warn(self._model, self._results.file(RunFile.EXPORT, self._name))
        if self.onnx_file is not None:
            write_bytes(path.with_suffix(".onnx"), self.onnx_file.read_bytes())
        if behavior.has_diverged:
            self.numbered.remove_later_than(behavior.step)
        if not behavior.has_failed_to_start:
            self.numbered.prune(
                self._settings.keep_checkpoints, behavior.has_proved_itself, self._settings.spread_checkpoints
            )

    def save_replay_buffer(self) -> None:
        if self._settings.saves_replay_buffer and not self.behavior.has_diverged:  # It may hold the cause.
            limit = None if self._settings.asks_for_replay_buffer else _REPLAY_BYTES
            path = self._results.file(RunFile.REPLAY_BUFFER, self._name)
            written_to(path, lambda to: self._model.save_replay_buffer(to, limit))

    def status(self) -> dict[str, Any]:
        """Its entry in ``training_status.json``, with ML-Agents' keys."""
        entries = self.numbered.entries()
        latest = [entry for entry in entries[-1:] if entry["steps"] == self._model.num_timesteps]
        final = (
            {"final_checkpoint": {**latest[0], "file_path": str(self.onnx_file), "creation_time": time.time()}}
            if latest and self.onnx_file
            else {}
        )
        optional = {"best": self.best.standing and asdict(self.best.standing), "elo": self.behavior.elo}
        return {"checkpoints": entries, **final, **{key: one for key, one in optional.items() if one is not None}}

    def _keep_starting_point(self) -> None:
        """After a kill, the weights that a run resumes from have no numbered copy, and new settings may ruin them."""
        step, latest = self.behavior.first_step, newest_copy(self._latest)
        if step and latest.is_file() and step not in self._results.numbered(self._name):
            self.numbered.make_room(step)
            write_bytes(self.numbered.path(step), latest.read_bytes())
            self.numbered.add(step, None)
