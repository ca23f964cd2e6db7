"""Writing files so that a failure never damages what was there."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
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
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)
