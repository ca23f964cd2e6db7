"""A script that runs a player and ends it when the trainer is gone: ``python watchdog.py FOLDER PLAYER ARGS...``.

The trainer holds this process's standard input. The pipe closes however the trainer dies, also when it is killed, on
every operating system. Unity would not notice by itself while it is hung or not yet connected. FOLDER, unless
it is empty, is a temporary one that a killed trainer cannot remove.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading

_SECONDS_TO_OBEY = 2


def _end(player: "subprocess.Popen[bytes]", force: bool) -> None:
    if sys.platform == "win32":
        player.kill()
    else:
        # The whole group, since the player may be a script that starts the real one.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(player.pid, signal.SIGKILL if force else signal.SIGTERM)


def _end_when_told(player: "subprocess.Popen[bytes]", told: threading.Event) -> None:
    os.read(0, 1)
    told.set()
    _end(player, force=False)
    threading.Event().wait(_SECONDS_TO_OBEY)
    _end(player, force=True)


def _take_descendants_along() -> None:
    """On Windows, join a "job", as all that this process starts then does. The job ends them when this process ends."""
    if sys.platform == "win32":
        kernel = ctypes.windll.kernel32
        limits = (ctypes.c_uint32 * 36)()  # A JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose number is 9.
        limits[4] = 0x2000  # JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        kernel.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(kernel.GetCurrentProcess()))
        kernel.SetErrorMode(3)  # A crash or a missing DLL then ends the player, and waits for no click in a dialog.


def main() -> int:
    scratch, told = sys.argv[1], threading.Event()
    if sys.platform != "win32":
        os.setsid()
        os.closerange(3, 4096)  # It must not keep the trainer's sockets or lock alive.
    _take_descendants_along()
    try:
        player = subprocess.Popen(sys.argv[2:], stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"The system could not start the player: {error}", file=sys.stderr)
        return 126
    signal.signal(signal.SIGTERM, lambda *_: _end(player, force=True))
    threading.Thread(target=_end_when_told, args=(player, told), daemon=True).start()
    code = player.wait()
    _end(player, force=True)
    if told.is_set():
        shutil.rmtree(scratch, ignore_errors=True)
    if code < 0:
        print(f"The player was ended by signal {-code} ({signal.strsignal(-code)}).", file=sys.stderr)
    # Python exits only with a signed number, and Windows' crash codes use all 32 bits.
    return 128 - code if code < 0 else ctypes.c_int32(code).value


if __name__ == "__main__":
    sys.exit(main())
