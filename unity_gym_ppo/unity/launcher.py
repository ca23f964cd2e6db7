"""Finding a player build, running it, and reading its log."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mlagents_envs.exception import UnityEnvironmentException

_BUILD_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")
_WATCHDOG = Path(__file__).with_name("watchdog.py")
_TAIL_LINES, _TAIL_BYTES = 15, 4096
_SECONDS_TO_STOP = 5


def _files_in(folder: Path, *suffixes: str) -> list[Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    files = [file for file in files if not file.name.startswith(".")]
    return [file for file in files if not suffixes or file.suffix.lower() in suffixes]


def find_executable(build: str | os.PathLike[str], platform: str = sys.platform) -> Path:
    """The program to run for a build, named with or without its extension, or by its folder."""
    given = Path(build).expanduser().absolute()
    stem = given.with_suffix("") if given.suffix.lower() in _BUILD_SUFFIXES else given
    if platform == "win32":
        candidates = [Path(f"{stem}.exe"), *_files_in(stem, ".exe")]
        candidates = [file for file in candidates if not file.name.startswith("UnityCrashHandler")]
    elif platform == "darwin":
        programs = [bundle / "Contents" / "MacOS" for bundle in (Path(f"{stem}.app"), *_files_in(stem, ".app"))]
        candidates = [programs[0] / stem.name, *(file for folder in programs for file in _files_in(folder)), stem]
    else:
        candidates = [Path(f"{stem}.x86_64"), Path(f"{stem}.x86"), stem, *_files_in(stem, ".x86_64", ".x86")]
        candidates += [file for file in _files_in(stem) if Path(f"{file}_Data").is_dir()]
    for candidate in candidates:
        if candidate.is_file():
            if not os.access(candidate, os.X_OK):
                raise UnityEnvironmentException(f"The player {candidate} is not executable. Run chmod +x on it.")
            return candidate
    foreign = [path for suffix in _BUILD_SUFFIXES if (path := Path(f"{stem}{suffix}")).exists()]
    foreign += _files_in(stem, *_BUILD_SUFFIXES)
    hint = f"{foreign[0].name} is not a player for this system." if foreign else f"Looked for {candidates[0]}."
    raise UnityEnvironmentException(
        f"No Unity player found at {os.fspath(build)!r}. {hint} Built-in scenes are written 'scene:NAME'."
    )


def _read_tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return "\n".join(file.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:])
    except OSError:
        return ""


class PlayerProcess:
    """A running player, which cannot outlive this interpreter.

    Args:
        command: The program and its own arguments.
        port: The port that it should dial.
        no_graphics: Run it without a window or any rendering.
        arguments: The user's arguments for the game.
        log_file: Where Unity writes its log, or None for a file that goes away with the player.
    """

    def __init__(
        self, command: Sequence[str], port: int, no_graphics: bool, arguments: Sequence[str], log_file: Path | None
    ) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="unity_gym_ppo-"))
        self._output = self._scratch / "output.txt"
        flags = ["-nographics", "-batchmode"] if no_graphics else []
        flags += ["--mlagents-port", str(port)]
        lowered = [argument.lower() for argument in arguments[:-1]]
        if "-logfile" in lowered:
            self._log = Path(arguments[lowered.index("-logfile") + 1])
        else:
            self._log = (log_file or self._scratch / "Player.log").absolute()
            self._log.parent.mkdir(parents=True, exist_ok=True)
            self._log.unlink(missing_ok=True)  # An earlier player's log would explain nothing.
            flags += ["-logFile", str(self._log)]
        with self._output.open("wb") as output:
            # In a session or group of its own, so that Ctrl-C reaches only the trainer, which saves first.
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", str(_WATCHDOG), *command, *flags, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

    @property
    def exit_code(self) -> int | None:
        return self._watchdog.poll()

    def log_tail(self) -> str:
        return "\n".join(filter(None, [_read_tail(self._log), _read_tail(self._output)]))

    def stop(self, patience: float) -> None:
        """Give the player ``patience`` seconds to quit by itself, then end it."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._watchdog.wait(patience)
        finally:
            assert self._watchdog.stdin is not None
            with contextlib.suppress(OSError), self._watchdog.stdin as lifeline:
                lifeline.write(b"q")  # Closing alone would not do if a forked child holds the pipe too.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._watchdog.wait(_SECONDS_TO_STOP)
            shutil.rmtree(self._scratch, ignore_errors=True)
