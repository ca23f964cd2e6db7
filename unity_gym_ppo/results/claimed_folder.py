"""Taking a results folder for a run, and what becomes of an earlier run in it."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from unity_gym_ppo import __version__
from unity_gym_ppo._files import remove_scratch_files, set_aside, why_locked
from unity_gym_ppo._launch import launcher_identity
from unity_gym_ppo._logging import log
from unity_gym_ppo.config.run_settings import CheckpointSettings
from unity_gym_ppo.results.files import LOGS, RunFile
from unity_gym_ppo.results.folder import FORMAT_VERSION, ResultsFolder, newest_copy, write_bytes

_LONG_PATH = 260


class ClaimedFolder(ResultsFolder):
    """The folder of the run in progress. Nothing moves before `create`, so a failed start costs no results.

    Args:
        settings: They say whether an earlier run may be replaced.
        may_delete: Whether ``force`` was typed. A file may have it without its user knowing.
    """

    def __init__(self, settings: CheckpointSettings, may_delete: bool) -> None:
        super().__init__(settings.results_dir, settings.run_id, must_exist=settings.resume)
        earlier, launcher = self.read_json(self.file(RunFile.FORMAT)), launcher_identity()
        self.is_restart = (
            launcher is not None and earlier.get("launcher") == launcher and earlier.get("process") != os.getpid()
        )
        self._resumes, self._may_delete = settings.resume or self.is_restart, may_delete
        self._aside = self.path  # Where an earlier run has been moved to.
        self._doomed: list[Path] = []  # Its files there, while they wait to be deleted.
        is_foreign = self._has_contents() and not self.logs.is_dir() and not self.configuration.is_file()
        if is_foreign and not self._resumes:
            raise FileExistsError(f"{self.path} has no {LOGS} folder, so it is not a run. Choose another --run-id.")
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
            choices = (
                "Add --resume to play what it has learned,"
                if settings.inference
                else "Go on with --resume, replace it with --force,"
            )
            raise FileExistsError(f"{self.path} holds an earlier run. {choices} or choose another --run-id.")

    def create(self, behaviors: Iterable[str]) -> None:
        """Make it this run's. An earlier run is moved aside, and with a typed ``force`` goes at `delete_earlier`."""
        behaviors = list(behaviors)
        self._require_room_for_names(behaviors)
        if not self._resumes and self._has_contents():
            self._aside, moved = self._move_aside(list(self._earlier_files(behaviors)))
            if self._may_delete:
                self._doomed = moved
            elif moved:
                warnings.warn(
                    f"The configuration has force: true, so the earlier run has been moved to {self._aside}. Only "
                    "--force deletes a run.",
                    stacklevel=2,
                )
        remove_scratch_files(self.path)
        if self._resumes:
            self._rename_copies_of_format_1()
        self._spare_users_files(behaviors)
        marker: dict[str, Any] = {"format_version": FORMAT_VERSION, "library_version": __version__}
        if (launcher := launcher_identity()) is not None:
            marker.update(launcher=launcher, process=os.getpid())
        write_bytes(self.file(RunFile.FORMAT), json.dumps(marker).encode())

    def delete_earlier(self) -> None:
        """Call this once the new run has shown that it works."""
        if kept := [file.name for file in self._doomed if not _delete(file)]:
            warnings.warn(f"Another program holds {', '.join(kept)} open, so {self._aside} stays.", stacklevel=2)
        if self._doomed:
            _remove_emptied(self._aside, self._doomed)
        self._doomed = []

    def release(self) -> None:
        if self._doomed:
            warnings.warn(
                f"The new run has failed or has not got far, so the earlier one is kept in {self._aside}.",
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
        """Rename format 1's ``NAME (1).zip`` to ``NAME.instead-1.zip``, which is what the present format looks for."""
        kinds = (RunFile.CONFIGURATION, RunFile.STATUS, RunFile.CHECKPOINT, RunFile.BEST, RunFile.REPLAY_BUFFER)
        for path in {self.file(kind, behavior) for kind in kinds for behavior in self.behaviors() or [""]}:
            if (newest := newest_copy(path)).stem.endswith(")"):
                newest.replace(path.with_suffix(f".instead-1{path.suffix}"))

    def _require_room_for_names(self, behaviors: list[str]) -> None:
        """Unless it is told otherwise, Windows refuses a long path. That must not show only at the first save."""
        longest = (  # The step's digits leave room for ".instead-1".
            self.file(kind, behavior, 10**20, stamp=f"{10**9}.{socket.gethostname()}.0.123456")
            for kind in (RunFile.NUMBERED_EXPORT, RunFile.EVENTS)
            for behavior in behaviors
        )
        length = max((len(os.path.abspath(path)) for path in longest), default=0)
        if length >= _LONG_PATH:
            probe = self.logs / ("x" * min(length - len(os.path.abspath(self.logs)), 255))
            try:
                probe.touch()
            except OSError as error:
                raise OSError(
                    f"The files in {self.path} need paths of up to {length} characters, which this system refuses "
                    f"({error.strerror}). Choose a shorter --results-dir or --run-id, or turn on Windows' long paths."
                ) from None
            probe.unlink()

    def _has_contents(self) -> bool:
        """Player logs alone are what a run leaves that never started."""
        return self.path.exists() and any(entry != self.logs for entry in self.path.iterdir())

    def _earlier_files(self, behaviors: list[str]) -> Iterator[Path]:
        """The status comes first, so that whatever a kill leaves of the earlier run does not resume at its lessons."""
        recorded = self.recorded_steps()
        for name, kind, behavior, step in self.trainers_files(behaviors):
            path = self.path / name
            if behavior is not None and path.parent != self.path and path.parent.is_symlink():
                yield path.parent
            elif path.parent == self.path and path.is_symlink() and behavior is not None:
                continue  # A link, as into a Unity project, is the user's. The new run writes through it.
            elif kind is RunFile.PLAYER_LOG and len(path.suffixes) == 1:
                continue  # The new run's players are writing there already.
            elif step is None or behavior in recorded:
                yield path

    def _spare_users_files(self, behaviors: list[str]) -> None:
        """A file of the user's that has the name of one of this run's gets another."""
        trainers = {self.path / one.name for one in self.trainers_files(behaviors)}
        for behavior in behaviors:
            exports = (self.file(RunFile.EXPORT, behavior), self.best_export(behavior, behaviors))
            for path in (*exports, self.file(RunFile.CURVE, behavior)):
                if path not in trainers and not path.is_symlink():
                    for place in set_aside(path).values():
                        log.info(f"This run writes {path}, so the file of that name is now {place.name}.")

    def _move_aside(self, files: list[Path]) -> tuple[Path, list[Path]]:
        """Move all of them, or none. Returns the folder that they went to, and their new places."""
        endings = (f".old-{number}" for number in itertools.count(1))
        aside = next(path for ending in endings if not (path := Path(f"{self.path}{ending}")).exists())
        places = {file: aside / file.relative_to(self.path) for file in files}
        with contextlib.ExitStack() as undoing:
            undoing.callback(_remove_emptied, aside, places.values())
            for file, place in places.items():
                (aside / LOGS).mkdir(parents=True, exist_ok=True)  # It shows that the folder is a run.
                place.parent.mkdir(exist_ok=True)
                _move(file, place)
                undoing.callback(shutil.move, place, file)
            undoing.pop_all()
        _remove_if_empty({file.parent for file in files})
        return aside, list(places.values())


def _move(file: Path, place: Path) -> None:
    """Windows neither renames nor deletes a file that another program has open."""
    try:
        shutil.move(file, place)
    except PermissionError:
        with contextlib.suppress(PermissionError):
            # TensorBoard keeps its files open, but lets others write. So the curves move, and an empty file stays.
            if _is_events(file):
                shutil.copy2(file, place)
                return os.truncate(file, 0)
        with contextlib.suppress(OSError):
            place.unlink()  # The copy that the move has tried instead.
        raise PermissionError(
            f"{file} is {why_locked(file)}, so the earlier run cannot be replaced, and is as it was. Free that file, "
            "or choose another --run-id."
        ) from None


def _delete(file: Path) -> bool:
    """Returns whether its content is gone. TensorBoard opens the curves that have been moved aside, too."""
    with contextlib.suppress(OSError):
        if not file.is_symlink() and file.stat().st_nlink == 1:
            file.chmod(0o600)  # Windows deletes no read-only file.
    with contextlib.suppress(OSError):
        file.unlink(missing_ok=True)
        return True
    with contextlib.suppress(OSError):
        if _is_events(file):
            os.truncate(file, 0)
            return True
    return False


def _is_events(file: Path) -> bool:
    return RunFile.EVENTS.pattern.fullmatch(f"{file.parent.name}/{file.name}") is not None


def _remove_emptied(aside: Path, places: Iterable[Path]) -> None:
    _remove_if_empty([*{place.parent for place in places} - {aside}, aside / LOGS, aside])


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
