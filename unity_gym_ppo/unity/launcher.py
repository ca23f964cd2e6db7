"""Finding a player build, running it, and reading its log."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from mlagents_envs.exception import UnityEnvironmentException

from unity_gym_ppo._files import refuse_lfs_pointer

_PROGRAM_STARTS = (b"\x7fELF", b"#!", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # Linux, a script, and macOS twice.
_EARLIER_LOGS = 100
_BUILD_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")
_WATCHDOG = Path(__file__).with_name("watchdog.py")
_TAIL_LINES, _TAIL_BYTES = 15, 4096
_SECONDS_TO_STOP = 5
_WINDOWS_CRASHES = {
    0x80000003: "it stopped itself, as Unity does when it runs out of memory",
    0xC0000005: "it touched memory that it must not, most often in a native plugin or a graphics driver",
    0xC000007B: "a DLL beside it is damaged, or is 32-bit in a 64-bit build",
    0xC00000FD: "its stack overflowed, as when a method calls itself without end",
    0xC0000135: "a DLL is missing, such as UnityPlayer.dll, which must lie beside it",
    0xC0000142: "a DLL could not start, as when too many programs run",
    0xC0000409: "it aborted after a fatal error",
}


def _files_in(folder: Path, *suffixes: str) -> list[Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    files = [file for file in files if not file.name.startswith(".")]
    return [file for file in files if not suffixes or file.suffix.lower() in suffixes]


def find_executable(build: str | os.PathLike[str], platform: str = sys.platform) -> Path:
    """The program to run for a build, named with or without its extension, or by its folder."""
    given = Path(build).expanduser().absolute()
    stem = given.with_suffix("") if given.suffix.lower() in _BUILD_SUFFIXES else given
    if platform == "win32":
        # Other programs may lie beside the player, such as a crash reporter. Only the player has a data folder.
        inside = sorted(_files_in(stem, ".exe"), key=lambda file: not file.with_name(f"{file.stem}_Data").is_dir())
        candidates = [Path(f"{stem}.exe"), *(file for file in inside if not file.name.startswith("UnityCrashHandler"))]
    elif platform == "darwin":
        programs = [bundle / "Contents" / "MacOS" for bundle in (Path(f"{stem}.app"), *_files_in(stem, ".app"))]
        candidates = [programs[0] / stem.name, *(file for folder in programs for file in _files_in(folder)), stem]
    else:
        candidates = [Path(f"{stem}.x86_64"), Path(f"{stem}.x86"), stem, *_files_in(stem, ".x86_64", ".x86")]
        candidates += [file for file in _files_in(stem) if Path(f"{file}_Data").is_dir()]
    for candidate in candidates:
        if candidate.is_file():
            refuse_lfs_pointer(candidate)
            if not os.access(candidate, os.X_OK):
                with candidate.open("rb") as file:
                    if candidate.suffix not in _BUILD_SUFFIXES and not file.read(4).startswith(_PROGRAM_STARTS):
                        raise UnityEnvironmentException(f"{candidate} is not a program, so it is no Unity player.")
                raise UnityEnvironmentException(f"The player {candidate} is not executable. Run chmod +x on it.")
            return candidate
    if stem.is_file():  # On Windows, only an .exe has been looked for.
        raise UnityEnvironmentException(f"{stem} is not a program for this system, so it is no Unity player.")
    foreign = [path for suffix in _BUILD_SUFFIXES if (path := Path(f"{stem}{suffix}")).exists()]
    foreign += _files_in(stem, *_BUILD_SUFFIXES)
    hint = f"{foreign[0].name} is not a player for this system." if foreign else f"Looked for {candidates[0]}."
    raise UnityEnvironmentException(
        f"No Unity player found at {os.fspath(build)!r}. {hint} Built-in scenes are written 'scene:NAME'."
    )


def describe_exit(code: int, platform: str = sys.platform, has_connected: bool = False) -> str:
    """A player's exit code, with its meaning where the system gives it one."""
    if code in _WINDOWS_CRASHES:
        return f"0x{code:X} ({_WINDOWS_CRASHES[code]})"
    if platform == "darwin" and code == 128 + 9 and not has_connected:
        return f"{code} (macOS has killed it. If the build was downloaded, run xattr -dr com.apple.quarantine on it)"
    return f"0x{code:X}" if code >= 2**31 else str(code)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return "\n".join(file.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:])


def _set_aside(log: Path) -> None:
    """Rename an earlier player's ``Player-0.log`` to the next of ``Player-0.1.log``, ``Player-0.2.log`` and so on."""
    if not log.is_file() or not log.stat().st_size:
        return
    numbers = (path.name.split(".")[1] for path in log.parent.glob(f"{log.stem}.*.log"))
    number = max(map(int, filter(str.isdecimal, numbers)), default=0) + 1
    log.rename(log.with_suffix(f".{number}.log"))
    log.with_suffix(f".{number - _EARLIER_LOGS}.log").unlink(missing_ok=True)


def process_apart(platform: str = sys.platform) -> dict[str, Any]:
    """How to start a helper process so that Ctrl-C and a closed console reach only the trainer, which saves first."""
    if platform == "win32":
        return {"creationflags": 0x200 | 0x8000000}  # CREATE_NEW_PROCESS_GROUP and CREATE_NO_WINDOW.
    # The helper calls setsid itself. So Python can use posix_spawn, where a fork would make gRPC print a warning.
    return {"close_fds": False}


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
        self._scratch = ""
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115  # It goes away even if this process is killed.
        flags = ["-nographics", "-batchmode"] if no_graphics else []
        flags += ["--mlagents-port", str(port)]
        lowered = [argument.lower() for argument in arguments[:-1]]
        if "-logfile" in lowered:
            self._log = Path(arguments[lowered.index("-logfile") + 1])
        else:
            self._scratch = "" if log_file else tempfile.mkdtemp(prefix="unity_gym_ppo-")
            self._log = (log_file or Path(self._scratch, "Player.log")).absolute()
            self._log.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # On Windows, a viewer may hold it open.
                _set_aside(self._log)
            flags += ["-logFile", str(self._log)]
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_WATCHDOG), self._scratch, *command, *flags, *arguments],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            bufsize=0,
            **process_apart(),
        )

    @property
    def exit_code(self) -> int | None:
        return self._watchdog.poll()

    def log_tail(self) -> str:
        tails = []
        with contextlib.suppress(OSError), self._log.open("rb") as log:
            tails.append(_tail(log))
        return "\n".join(filter(None, [*tails, "" if self._output.closed else _tail(self._output)]))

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
            self._output.close()
            shutil.rmtree(self._scratch, ignore_errors=True)
