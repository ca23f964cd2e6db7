"""The library's logger. It prints to the console until a program gives it other handlers."""

import contextlib
import logging
import sys


class _Console(logging.Handler):
    """Progress goes to stdout and the rest to stderr, as they are at that moment: a notebook replaces them."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A full disk or a closed pipe costs a line, not the run.
            print(self.format(record), file=sys.stdout if record.levelno <= logging.INFO else sys.stderr, flush=True)


log = logging.getLogger("unity_gym_ppo")
if not log.handlers:
    log.addHandler(_Console())
    log.setLevel(log.level or logging.INFO)
    log.propagate = False
