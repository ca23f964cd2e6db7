"""The results folder, laid out as ``mlagents-learn`` does it."""

import json
import re
import shutil
from pathlib import Path

from unity_gym_ppo import __version__
from unity_gym_ppo._files import atomic_write

FORMAT_VERSION = 1
_LOGS = "run_logs"
_UNSAFE = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|[. ]$')
_RESERVED = re.compile(rf"(con|prn|aux|nul|com\d|lpt\d|{_LOGS})(\..*)?", re.IGNORECASE)


def file_name(text: str) -> str:
    """A user's text as one file name that every system accepts. Only what would not do is changed, to ``%XX``."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match.group()):02X}", text)
    return f"%{ord(name[0]):02X}{name[1:]}" if _RESERVED.fullmatch(name) else name or "%00"


class ResultsFolder:
    """One run's files. Nothing is touched before `create`, so a run that cannot start costs no earlier results."""

    def __init__(self, results_dir: str, run_id: str, force: bool) -> None:
        if not run_id.strip():
            raise ValueError(f"The run id must not be blank, as {run_id!r} is.")
        self.path = Path(results_dir).expanduser() / file_name(run_id)
        self.logs = self.path / _LOGS
        # Player logs alone are what a run leaves that never started.
        self._earlier = [entry for entry in self.path.iterdir() if entry != self.logs] if self.path.exists() else []
        if self._earlier and not force:
            raise FileExistsError(
                f"{self.path} holds an earlier run. Choose another --run-id, or replace it with --force."
            )
        if self._earlier and not self.logs.is_dir():
            raise FileExistsError(
                f"{self.path} has no {_LOGS} folder, so it is not a run, and --force will not empty it."
            )

    def create(self) -> None:
        for entry in self._earlier:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        with atomic_write(self.logs / "format.json") as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION, "library_version": __version__}).encode())

    def behavior_folder(self, behavior: str) -> Path:
        """Holds the behavior's checkpoints and TensorBoard files."""
        return self.path / file_name(behavior)

    def onnx_file(self, behavior: str) -> Path:
        return self.path / f"{file_name(behavior)}.onnx"

    def latest_checkpoint(self, behavior: str) -> Path:
        return self.behavior_folder(behavior) / "checkpoint.zip"

    def numbered_checkpoint(self, behavior: str, step: int) -> Path:
        return self.behavior_folder(behavior) / f"{file_name(behavior)}-{step}.zip"
