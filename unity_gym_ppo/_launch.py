"""What ``torchrun`` has told this process."""

import contextlib
import os
from typing import NamedTuple

import psutil

_MARK = "TORCHELASTIC_RUN_ID"  # The processes that torchrun starts have this variable.


class Launch(NamedTuple):
    rank: int
    size: int
    local_rank: int  # Among the processes of this machine.
    local_size: int
    restarts: int


def launch() -> Launch:
    if "MASTER_ADDR" not in os.environ:  # Other tools set RANK, too.
        return Launch(0, 1, 0, 1, 0)
    names = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1, "TORCHELASTIC_RESTART_COUNT": 0}
    return Launch(*(int(os.environ.get(name, default)) for name, default in names.items()))


def launcher_identity() -> list[float] | None:
    """Tells this ``torchrun`` from any other, and stays the same when it restarts its processes."""
    if _MARK not in os.environ:
        return None
    # A script may stand between the two, and in a virtual environment on Windows, python.exe starts the real Python.
    launcher = psutil.Process(os.getppid())
    with contextlib.suppress(psutil.Error):
        while _MARK in launcher.environ() and (parent := launcher.parent()):
            launcher = parent
    # On Linux, setting the clock shifts both times alike. Elsewhere it shifts only the boot time.
    return [launcher.pid, round(launcher.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 1)]
