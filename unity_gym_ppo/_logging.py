"""The library's logger. It prints to the console until a program gives it other handlers."""

import contextlib
import logging
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any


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


class _Transcript(logging.Handler):
    """Holds lines back until it has a file. It opens that for each write, since Windows could not move an open one."""

    def __init__(self) -> None:
        super().__init__()
        self.path: Path | None = None
        self.is_muted = False
        self._lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if not self.is_muted:
            self.write(self.format(record))

    def write(self, *texts: str) -> None:
        self._lines += (f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n" for text in texts)
        if self.path is not None:
            lines, self._lines = self._lines, []
            with contextlib.suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as file:
                file.writelines(lines)


def _transcripts() -> list[_Transcript]:
    return [handler for handler in log.handlers if isinstance(handler, _Transcript)]


@contextlib.contextmanager
def keeping_console() -> Iterator[None]:
    """Keep the log's lines, the warnings, and an error that ends the block, for `keep_console_in`. It may be nested."""
    if _transcripts():
        yield
        return
    transcript, show = _Transcript(), warnings.showwarning

    def show_and_keep(message: Any, *details: Any, **more: Any) -> None:
        transcript.write(f"warning: {message}")
        transcript.is_muted = True  # The command shows a warning by logging it.
        try:
            show(message, *details, **more)
        finally:
            transcript.is_muted = False

    log.addHandler(transcript)
    warnings.showwarning = show_and_keep
    try:
        yield
    except BaseException as error:
        is_error = isinstance(error, Exception)
        transcript.write(f"error: {error}\n{traceback.format_exc()}" if is_error else "The run was told to end.")
        raise
    finally:
        warnings.showwarning = show
        log.removeHandler(transcript)


def keep_console_in(path: Path) -> None:
    """Add to this file all that has been kept, and all that follows."""
    for transcript in _transcripts():
        transcript.path = path
        transcript.write()
