"""One behavior's checkpoints, best model and exports."""

import contextlib
import time
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.algorithms.opening import open_model
from unity_gym_ppo.checkpoints.model_file import ModelFile
from unity_gym_ppo.checkpoints.results import ResultsFolder, newest_copy, write_bytes, written_to
from unity_gym_ppo.run.hooks import LEAST_EPISODES, BehaviorRun
from unity_gym_ppo.run.numbered import NumberedCheckpoints


class CheckpointManager:
    """One behavior's files. A new file is whole on disk before an older one goes.

    Args:
        behavior: Whose they are.
        results: Where they go.
        recorded: The ``checkpoints`` in the status of a resumed run.

    Attributes:
        checkpoint: The latest one written.
        onnx_file: Its export; None if that failed.
    """

    def __init__(self, behavior: BehaviorRun, results: ResultsFolder, recorded: Any) -> None:
        self.behavior, self._name, self._results = behavior, behavior.name, results
        self._model: Any = behavior.model
        self._settings, self._folder = behavior.settings, results.behavior_folder(behavior.name)
        self.checkpoint: Path | None = None
        self.onnx_file: Path | None = None
        self.numbered = NumberedCheckpoints(results, behavior.name, behavior.step, recorded)
        self._best_file = newest_copy(self._folder / "best.zip")
        self._best: dict[str, Any] | None = None
        self.best_export: Path | None = None  # Where the best model has been exported to.
        self._best_step = behavior.step
        #: The best models that going back to a good state may need: each one's step, standing and file's content.
        self._earlier_bests: list[tuple[int, dict[str, Any] | None, bytes]] = []
        # From the file itself, since a kill may have come between it and the latest checkpoint.
        with contextlib.suppress(OSError, ValueError):
            self._best = ModelFile(self._best_file).extras.get("standing")

    @property
    def best_score(self) -> float | None:
        return None if self._best is None else self._best["score"]

    def save_latest(self) -> None:
        self.checkpoint = written_to(self._folder / "checkpoint.zip", self._model.save)

    def save(self) -> None:
        """The checkpoint first, so that a failed export cannot cost it."""
        self.save_latest()
        assert self.checkpoint is not None
        behavior, path = self.behavior, self.numbered.path(self.behavior.step)
        self.numbered.make_room(behavior.step)
        write_bytes(path, self.checkpoint.read_bytes())
        self.numbered.add(behavior.step, None if behavior.has_diverged else behavior.returns.steady_mean())
        self.onnx_file = self._export(self._model, self._results.beside(self._name, ".onnx"))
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
            written_to(self._results.replay_buffer(self._name), self._model.save_replay_buffer)

    def offer_best(self, lesson: int, is_last: bool) -> None:
        """Keep the model if it is in a later lesson than the best so far, or scores no less in the same."""
        best, returns, elo = self._best, self.behavior.returns, self.behavior.elo
        measure, score = (
            ("reward", returns.steady_mean(LEAST_EPISODES) if is_last else returns.mean)
            if elo is None
            else ("elo", elo)
        )
        # A few lucky episodes count only at the end, and only if the lesson has no best model yet.
        counts = elo is not None or returns.are_enough or (is_last and (best is None or best["lesson"] < lesson))
        if score is None or not counts:
            return
        if best is None or best["measure"] != measure or (lesson, score) >= (best["lesson"], best["score"]):
            if self._best_step <= self.behavior.last_good.latest_step:
                content = self._best_file.read_bytes() if self._best_file.is_file() else b""
                self._earlier_bests.append((self._best_step, best, content))
                del self._earlier_bests[1:-2]
            standing = self.behavior.extras["standing"] = {"measure": measure, "lesson": lesson, "score": score}
            self._best_file = written_to(self._folder / "best.zip", self._model.save)
            self._best, self.best_export, self._best_step = standing, None, self.behavior.step

    def take_back_best(self, behaviors: Collection[str]) -> None:
        """After the behavior has gone back to a good state, since ruined weights may have tied or been lucky."""
        if self._best_step <= self.behavior.step:
            return
        self._best_step, self._best, content = [one for one in self._earlier_bests if one[0] <= self.behavior.step][-1]
        if self._best is None or not content:
            self._best = None
            for path in (self._best_file, self._results.best_export(self._name, behaviors)):
                path.unlink(missing_ok=True)
        else:
            self._best_file, self.best_export = write_bytes(self._folder / "best.zip", content), None
            self.export_best(behaviors)

    def export_best(self, behaviors: Collection[str]) -> None:
        if self._best is not None and (path := self._results.best_export(self._name, behaviors)) != self.best_export:
            self.best_export = self._export(open_model(self._best_file), path) and path

    def status(self) -> dict[str, Any]:
        """Its entry in ``training_status.json``, with ML-Agents' keys."""
        entries = self.numbered.entries()
        latest = [entry for entry in entries[-1:] if entry["steps"] == self._model.num_timesteps]
        final = (
            {"final_checkpoint": {**latest[0], "file_path": str(self.onnx_file), "creation_time": time.time()}}
            if latest and self.onnx_file
            else {}
        )
        optional = {"best": self._best, "elo": self.behavior.elo}
        return {"checkpoints": entries, **final, **{key: one for key, one in optional.items() if one is not None}}

    def _export(self, model: UnityAlgorithm, path: Path) -> Path | None:
        """A failure is only a warning, since the checkpoint can be exported later."""
        try:
            return written_to(path, model.export_onnx)
        except Exception as error:
            warnings.warn(
                f"The export at step {model.num_timesteps} failed; its checkpoint is safe. {error}", stacklevel=2
            )
            return None
