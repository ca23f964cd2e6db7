"""One behavior's files: its checkpoints, its best model, and their exports."""

import contextlib
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from unity_gym_ppo._files import newest_copy
from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm
from unity_gym_ppo.algorithms.catalog import open_model
from unity_gym_ppo.algorithms.persistence import read_run_state
from unity_gym_ppo.algorithms.sac import UnitySAC
from unity_gym_ppo.config.mlagents_schema import Behavior
from unity_gym_ppo.export.exporter import export_onnx
from unity_gym_ppo.run.results import ResultsFolder, file_name, write_bytes, written_to


class Keeper:
    """A new file is whole on disk before an older one goes.

    Attributes:
        checkpoint: The latest one written.
        onnx_file: Its export; None if that failed.
    """

    def __init__(self, model: UnityAlgorithm, behavior: str, results: ResultsFolder, settings: Behavior) -> None:
        self._model, self._behavior, self._results, self._settings = model, behavior, results, settings
        self._folder = results.behavior_folder(behavior)
        self.checkpoint: Path | None = None
        self.onnx_file: Path | None = None
        self._rewards: dict[int, float | None] = {}
        self._best_file = newest_copy(self._folder / "best.zip")
        self._best: dict[str, Any] | None = None
        self._best_is_exported = False
        # From the file itself, since a kill may have come between it and the latest checkpoint.
        with contextlib.suppress(OSError, ValueError):
            self._best = read_run_state(self._best_file).get("standing")

    def save_latest(self) -> None:
        self.checkpoint = written_to(self._folder / "checkpoint.zip", self._model.save)

    def save(self, reward: float | None) -> None:
        """The checkpoint first, so that a failed export cannot cost it."""
        self.save_latest()
        assert self.checkpoint is not None
        step = self._model.num_timesteps
        stem, self._rewards[step] = f"{file_name(self._behavior)}-{step}", reward
        write_bytes(self._folder / f"{stem}.zip", self.checkpoint.read_bytes())
        self.onnx_file = self._export(self._model, ".onnx")
        if self.onnx_file is not None:
            write_bytes(self._folder / f"{stem}.onnx", self.onnx_file.read_bytes())
        by_age = sorted(
            self._results.numbered(self._behavior, ".zip").values(), key=lambda path: path.stat().st_mtime_ns
        )
        keep = self._settings.keep_checkpoints
        for path in by_age[:-keep] if keep > 0 else ():
            for suffix in (".onnx", ".zip"):
                with contextlib.suppress(OSError):  # One that is held open goes the next time.
                    path.with_suffix(suffix).unlink()

    def save_replay_buffer(self) -> None:
        if self._settings.saves_replay_buffer and isinstance(self._model, UnitySAC):
            written_to(self._results.replay_buffer(self._behavior), self._model.save_replay_buffer)

    def offer_best(self, measure: str, lesson: int, score: float) -> None:
        """Keep the model if it is in a later lesson than the best so far, or scores no less in the same."""
        best = self._best
        if best is None or best["measure"] != measure or (lesson, score) >= (best["lesson"], best["score"]):
            standing = {"measure": measure, "lesson": lesson, "score": score}
            self._model._run_state["standing"] = standing
            self._best_file = written_to(self._folder / "best.zip", self._model.save)
            self._best, self._best_is_exported = standing, False

    def has_best_of(self, lesson: int) -> bool:
        return self._best is not None and self._best["lesson"] >= lesson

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
            for step, path in self._results.numbered(self._behavior, ".zip").items()
        ]
        latest = [entry for entry in entries if entry["steps"] == self._model.num_timesteps]
        final = (
            {"final_checkpoint": {**latest[0], "file_path": str(self.onnx_file), "creation_time": time.time()}}
            if latest and self.onnx_file
            else {}
        )
        return {"checkpoints": entries, **final, **({"best": self._best} if self._best else {})}

    def _export(self, model: UnityAlgorithm, ending: str) -> Path | None:
        """A failure is only a warning, since the checkpoint can be exported later."""
        try:
            return written_to(self._results.beside(self._behavior, ending), partial(export_onnx, model))
        except Exception as error:
            warnings.warn(
                f"The export at step {model.num_timesteps} failed; its checkpoint is safe. {error}", stacklevel=2
            )
            return None


class IdleKeeper(Keeper):
    """On a rank other than the leader, which writes the same files."""

    def save_latest(self) -> None:
        pass

    def save(self, reward: float | None) -> None:
        pass

    def offer_best(self, measure: str, lesson: int, score: float) -> None:
        pass

    def export_best(self) -> None:
        pass
