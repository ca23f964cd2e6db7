"""What ``torchrun`` has told this process."""

import os
from typing import NamedTuple


class Launch(NamedTuple):
    rank: int
    size: int
    local_rank: int  # Among the processes of this machine.
    restarts: int


def launch() -> Launch:
    if "MASTER_ADDR" not in os.environ:  # Other tools set RANK, too.
        return Launch(0, 1, 0, 0)
    names = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "TORCHELASTIC_RESTART_COUNT": 0}
    return Launch(*(int(os.environ.get(name, default)) for name, default in names.items()))
