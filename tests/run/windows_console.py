"""For a run on Windows, which has no signals. When a file with a signal's name appears, its console gets the like."""

import ctypes
import os
import threading
import time
from pathlib import Path

kernel = ctypes.windll.kernel32


def _close():
    """Windows calls the handlers on a new thread, and ends the process when they return or 5 seconds have passed."""
    handling = threading.Thread(target=kernel.CtrlRoutine, args=(2,), daemon=True)
    handling.start()
    handling.join(5)
    os._exit(1)


def _watch():
    while True:
        for name, act in {"SIGINT": lambda: kernel.GenerateConsoleCtrlEvent(0, 0), "SIGHUP": _close}.items():
            if Path(name).exists():
                Path(name).unlink()
                act()
        time.sleep(0.02)


kernel.SetConsoleCtrlHandler(None, False)  # It may have inherited that Ctrl-C is ignored.
threading.Thread(target=_watch, daemon=True).start()
