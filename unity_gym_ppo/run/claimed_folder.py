"""Taking a results folder for a run, and what becomes of an earlier run in it."""

import contextlib
import itertools
import json
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from unity_gym_ppo import __version__
from unity_gym_ppo._files import INSTEAD, remove_scratch_files
from unity_gym_ppo._launch import launcher_identity
from unity_gym_ppo.checkpoints.results import FORMAT_VERSION, LOGS, ResultsFolder, file_name, newest_copy, write_bytes
from unity_gym_ppo.config.run_config import CheckpointSettings

# The names that this trainer and mlagents-learn write, each with the number that it gets if a file is held open.
_COPY = f"({INSTEAD})?"
_IN_LOGS = rf"(training_status|format|timers){_COPY}\.json|Player-\d+\.\d+\.log"
_BESIDE = rf"(-best)?{_COPY}\.(onnx|nn)|-reward{_COPY}\.png"
_NUMBERED = rf"-\d+{_COPY}\.(zip|pt|onnx|onnx\.data|nn)"
_INSIDE = rf"(checkpoint|best|replay_buffer){_COPY}\.(zip|pt|onnx)|last_replay_buffer\.hdf5|events\.out\.tfevents\..*"


class ClaimedFolder(ResultsFolder):
    """The folder of the run in progress. Nothing moves before `create`, so a failed start costs no results.

    Args:
        settings: They say whether an earlier run may be replaced.
        may_delete: Whether ``force`` was typed. A file may have it without its user knowing.
    """

    def __init__(self, settings: CheckpointSettings, may_delete: bool) -> None:
        super().__init__(settings.results_dir, settings.run_id, must_exist=settings.resume)
        earlier, launcher = self.read_json(self.logs / "format.json"), launcher_identity()
        self.is_restart = (
            launcher is not None and earlier.get("launcher") == launcher and earlier.get("process") != os.getpid()
        )
        self._resumes, self._may_delete = settings.resume or self.is_restart, may_delete
        self._doomed: Path | None = None
        is_foreign = self._has_contents() and not self.logs.is_dir() and not self.configuration.is_file()
        if is_foreign and not self._resumes:
            raise FileExistsError(f"{self.path} has no {LOGS} folder, so it is not a run, and --force will not use it.")
        self._made = [folder for folder in (self.logs, *self.logs.parents) if not folder.exists()]
        self.logs.mkdir(parents=True, exist_ok=True)
        # The system frees it when the process ends, however it ends.
        self._lock = filelock.FileLock(self.logs / ".lock", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise FileExistsError(f"Another run is using {self.path}. Stop it, or choose another --run-id.") from None
        if self._has_contents() and not (settings.force or self._resumes):
            self.release()
            raise FileExistsError(
                f"{self.path} holds an earlier run. Go on with --resume, replace it with --force, or choose another "
                "--run-id."
            )

    def create(self, behaviors: Iterable[str]) -> None:
        """Make it this run's. An earlier run is moved aside, and with a typed ``force`` goes at `delete_earlier`."""
        if not self._resumes and self._has_contents():
            aside = self._move_aside(list(self._trainer_files(behaviors)))
            if self._may_delete:
                self._doomed = aside
            else:
                warnings.warn(
                    f"The configuration has force: true, so the earlier run has been moved to {aside}. Only --force "
                    "deletes a run.",
                    stacklevel=2,
                )
        remove_scratch_files(self.path)
        if self._resumes:
            self._rename_copies_of_format_1()
        marker: dict[str, Any] = {"format_version": FORMAT_VERSION, "library_version": __version__}
        if (launcher := launcher_identity()) is not None:
            marker.update(launcher=launcher, process=os.getpid())
        write_bytes(self.logs / "format.json", json.dumps(marker).encode())

    def delete_earlier(self) -> None:
        """Call this once the new run has shown that it works."""
        if self._doomed is not None:
            shutil.rmtree(self._doomed, ignore_errors=True)
            self._doomed = None

    def release(self) -> None:
        if self._doomed is not None:
            warnings.warn(
                f"The new run has failed or has not got far, so the earlier one is kept in {self._doomed}.",
                stacklevel=2,
            )
        with contextlib.suppress(OSError):
            self._lock.release()
            files = [path for path in self.path.rglob("*") if not path.is_dir()] if self.path in self._made else None
            if files is not None and not any(path.stat().st_size and path.name != ".lock" for path in files):
                shutil.rmtree(self.path)  # It never started, and has not even a log to show.
                for folder in self._made[2:]:
                    folder.rmdir()

    def _rename_copies_of_format_1(self) -> None:
        """So that they still count once the folder has the present format."""
        folders = [folder for folder in self.path.iterdir() if folder.is_dir()]
        inside = [folder / f"{name}.zip" for folder in folders for name in ("checkpoint", "best", "replay_buffer")]
        for path in (self.configuration, self.status, *inside):
            if (newest := newest_copy(path)).stem.endswith(")"):
                newest.replace(path.with_suffix(f".instead-1{path.suffix}"))

    def _has_contents(self) -> bool:
        """Player logs alone are what a run leaves that never started."""
        return self.path.exists() and any(entry != self.logs for entry in self.path.iterdir())

    def _trainer_files(self, behaviors: Iterable[str]) -> Iterator[Path]:
        """The status first, so that whatever a kill leaves of the earlier run does not resume at its lessons."""
        yield from _matching(self.logs, _IN_LOGS)
        yield from _matching(self.path, rf"configuration{_COPY}\.yaml")
        # A user's copy of a behavior's folder is in no record, and its checkpoints are named after another folder.
        names = {entry.name for entry in self.path.iterdir() if _matching(entry, re.escape(entry.name) + _NUMBERED)}
        with contextlib.suppress(ValueError):
            status = self.read_json(self.status).items()
            names |= {file_name(name) for name, entry in status if isinstance(entry, dict) and "checkpoints" in entry}
        for name in names | set(map(file_name, behaviors)):
            folder = self.path / name
            # A link, as into a Unity project, is the user's. The new run writes through it.
            yield from (one for one in _matching(self.path, f"{re.escape(name)}({_BESIDE})") if not one.is_symlink())
            yield from [folder] if folder.is_symlink() else _matching(folder, f"{re.escape(name)}{_NUMBERED}|{_INSIDE}")

    def _move_aside(self, files: list[Path]) -> Path:
        endings = (f".old-{number}" for number in itertools.count(1))
        aside = next(path for ending in endings if not (path := Path(f"{self.path}{ending}")).exists())
        (aside / LOGS).mkdir(parents=True)
        for file in dict.fromkeys(files):
            (target := aside / file.relative_to(self.path)).parent.mkdir(exist_ok=True)
            shutil.move(file, target)
        for folder in {file.parent for file in files}:
            with contextlib.suppress(OSError):  # It stays if anything else is in it.
                folder.rmdir()
        return aside


def _matching(folder: Path, pattern: str) -> list[Path]:
    entries = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []
    return [entry for entry in entries if re.fullmatch(pattern, entry.name) and not entry.is_dir()]
