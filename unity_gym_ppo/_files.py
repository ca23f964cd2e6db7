"""Writing files so that a failure never damages what was there."""

import contextlib
import itertools
import os
import stat
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

#: Stands before the extension of a file that could not replace the one it is named after.
INSTEAD = r"\.instead-\d+"
_LFS_START = b"version https://git-lfs"
_ATTEMPTS, _SECONDS_BETWEEN = 5, 0.2


def why_locked(path: Path) -> str:
    """Windows gives one error for both. Version control often makes files read-only."""
    return "read-only" if _is_read_only(path) else "held open by another program"


def _is_read_only(path: Path) -> bool:
    return path.is_file() and not path.stat().st_mode & stat.S_IWUSR


class WrittenElsewhere(PermissionError):
    """The file could not be replaced, and its new content is in ``path``."""

    def __init__(self, wanted: Path, path: Path) -> None:
        super().__init__(f"{wanted} is {why_locked(wanted)}, so its new content is in {path.name} beside it.")
        self.path = path


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a scratch file that replaces ``path`` once it is whole and on disk."""
    path = Path(os.path.realpath(path))  # Write through a link instead of replacing it.
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp")
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _replace(scratch: Path, path: Path) -> None:
    """Windows refuses to replace a file that Unity, a virus scanner or a backup has open."""
    for attempt in range(1 if _is_read_only(path) else _ATTEMPTS):
        time.sleep(_SECONDS_BETWEEN * bool(attempt))
        with contextlib.suppress(PermissionError):
            return os.replace(scratch, path)
    for number in itertools.count(1):
        other = path.with_name(f"{path.stem}.instead-{number}{path.suffix}")
        try:
            os.replace(scratch, other)
        except PermissionError:
            if other.exists():
                continue
            raise
        raise WrittenElsewhere(path, other)


def set_aside(*paths: Path) -> dict[Path, Path]:
    """Rename those that exist to ``NAME.old-N.EXT``, all with one number. Returns each one's new place.

    Such a file is the user's: no run removes, replaces or pushes it.
    """
    choices = (
        {path: path.with_suffix(f".old-{number}{path.suffix}") for path in paths} for number in itertools.count(1)
    )
    places = next(one for one in choices if not any(map(os.path.lexists, one.values())))
    return {path: path.rename(place) for path, place in places.items() if path.is_file()}


def remove_scratch_files(folder: Path) -> None:
    """Delete the scratch files that `atomic_write` left behind when its process was killed."""
    for path in folder.rglob(f".{'[0-9a-f]' * 12}.tmp"):
        path.unlink(missing_ok=True)


def refuse_lfs_pointer(path: str | os.PathLike[str]) -> None:
    with open(path, "rb") as file:
        if file.read(len(_LFS_START)) == _LFS_START:
            raise ValueError(f"{os.fspath(path)} is a Git LFS pointer, not the file itself. Run git lfs pull.")
