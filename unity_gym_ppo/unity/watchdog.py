"""A script that runs a player and ends it when the trainer is gone: ``python watchdog.py PLAYER ARGS...``.

The trainer holds this process's standard input. The pipe closes however the trainer dies, also when it is killed, on
every operating system. Unity would not notice by itself while it is hung or not yet connected.
"""

import contextlib
import os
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


def _end_when_told(player: "subprocess.Popen[bytes]") -> None:
    os.read(0, 1)
    _end(player, force=False)
    threading.Event().wait(_SECONDS_TO_OBEY)
    _end(player, force=True)


def main() -> int:
    try:
        player = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"The system could not start the player: {error}", file=sys.stderr)
        return 126
    signal.signal(signal.SIGTERM, lambda *_: _end(player, force=True))
    threading.Thread(target=_end_when_told, args=(player,), daemon=True).start()
    code = player.wait()
    _end(player, force=True)
    if code < 0:
        print(f"The player was ended by signal {-code} ({signal.strsignal(-code)}).", file=sys.stderr)
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    sys.exit(main())
