"""The results folder, laid out as ``mlagents-learn`` does it, and finding models in it."""

import contextlib
import filecmp
import json
import os
import re
import socket
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from unity_gym_ppo import __version__
from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo._files import INSTEAD, WrittenElsewhere, atomic_write
from unity_gym_ppo._hub import is_on_hub, local_path
from unity_gym_ppo.config.run_config import RunConfig, load_config
from unity_gym_ppo.players.behaviors import without_team
from unity_gym_ppo.results.files import LOGS, Found, RunFile, trainers_files

FORMAT_VERSION = 3
_READABLE = range(1, FORMAT_VERSION + 1)
#: Format 1's `INSTEAD`, which is also how Windows names a user's own copy.
INSTEAD_IN_FORMAT_1 = r" \(\d+\)"
_UNSAFE = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|[. ]$')
_RESERVED = re.compile(rf"(con|prn|aux|nul|com\d|lpt\d|{LOGS})(\..*)?|configuration\.yaml", re.IGNORECASE)


def file_name(text: str) -> str:
    """A user's text as one file name that every system accepts. Only what would not do is changed, to ``%XX``."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match.group()):02X}", text)
    return f"%{ord(name[0]):02X}{name[1:]}" if _RESERVED.fullmatch(name) else name or "%00"


def newest_copy(path: Path) -> Path:
    """``path``, unless a later write had to go to another name beside it."""
    markers = [marker for folder in path.absolute().parents[:2] if (marker := folder / RunFile.FORMAT.value).is_file()]
    is_format_1 = any(re.search(rb'"format_version": 1\b', marker.read_bytes()) for marker in markers)
    instead = f"{INSTEAD}|{INSTEAD_IN_FORMAT_1}" if is_format_1 else INSTEAD
    pattern = re.compile(f"{re.escape(path.stem)}({instead})?{re.escape(path.suffix)}")
    copies = [other for other in path.parent.iterdir() if pattern.fullmatch(other.name)] if path.parent.is_dir() else []
    return max(copies, key=lambda other: other.stat().st_mtime_ns, default=path)


def written_to(path: Path, write: Callable[[Path], Any]) -> Path:
    """Write a file of the run. Returns where it went, which is elsewhere if another program holds ``path`` open."""
    try:
        write(path)
    except WrittenElsewhere as error:
        warnings.warn(str(error), stacklevel=2)
        return error.path
    return path


def write_bytes(path: Path, data: bytes) -> Path:
    def write(target: Path) -> None:
        with atomic_write(target) as file:
            file.write(data)

    return written_to(path, write)


def recorded_checkpoints(entries: Any) -> dict[int, dict[str, Any]]:
    """By step, a behavior's ``checkpoints`` in a status, which a user may have edited."""
    entries = entries if isinstance(entries, list) else []
    return {one["steps"]: one for one in entries if isinstance(one, dict) and isinstance(one.get("steps"), int)}


def recorded_steps(status: Mapping[str, Any]) -> dict[str, set[int]]:
    """By the file name of each behavior in a status, the steps of its numbered checkpoints."""
    return {
        file_name(name): set(recorded_checkpoints(entry["checkpoints"]))
        for name, entry in status.items()
        if isinstance(entry, dict) and "checkpoints" in entry
    }


def describe_missing(folder: Path) -> str:
    """Name the first part of a folder's path that is not there, and the folders that are."""
    missing = [one for one in (folder, *folder.parents) if not one.is_dir()][-1]
    others = sorted(entry.name for entry in missing.parent.glob("[!.]*") if entry.is_dir())
    place = missing.absolute().parent
    return f"{place} has no folder {missing.name!r}. {describe_choices(missing.name, others)}".rstrip()


def run_around(folder: Path) -> Path | None:
    """The run's folder, if ``folder`` is that or a behavior's folder in it. Either may be a link."""
    places = (folder, folder.absolute().parent, folder.resolve().parent)
    return next((place for place in places if folder.is_dir() and (place / LOGS).is_dir()), None)


def run_of(model: Path) -> Path | None:
    """The folder of the run that a model's file or folder belongs to."""
    path = model.expanduser()
    return run_around(path.parent if path.is_file() else path)


class ResultsFolder:
    """Where one run's files are, whichever trainer wrote them."""

    #: Whether torchrun has started this very run again, after a process died. It then resumes, whatever its flags say.
    is_restart = False

    def __init__(self, results_dir: str, run_id: str, must_exist: bool = False, path: Path | None = None) -> None:
        if not run_id.strip():
            raise ValueError(f"The run id must not be blank, as {run_id!r} is.")
        root = Path(results_dir).expanduser()
        self.path = path or root / file_name(run_id)
        # ML-Agents takes an id with a slash for nested folders.
        if must_exist and not self.path.exists() and (nested := root / run_id.replace("\\", "/")).is_dir():
            self.path = nested
        if must_exist and not self.path.is_dir():
            if not root.is_dir():
                raise FileNotFoundError(f"There is no run {run_id!r}. {describe_missing(root)}")
            runs = sorted(entry.name for entry in root.iterdir() if entry.is_dir())
            raise FileNotFoundError(f"There is no run {run_id!r} in {root}. {describe_choices(run_id, runs)}")
        self.logs = self.path / LOGS
        self.configuration, self.status = self.file(RunFile.CONFIGURATION), self.file(RunFile.STATUS)
        if (version := self.read_json(self.file(RunFile.FORMAT)).get("format_version", 1)) not in _READABLE:
            raise ValueError(
                f"{self.path} has format {version}, but this is {__version__}, which reads up to {FORMAT_VERSION}."
            )

    @classmethod
    def around(cls, folder: Path) -> "ResultsFolder":
        """From a run's folder, or a behavior's folder in it."""
        folder = Path(os.path.abspath(folder)) if folder.name in ("", "..") else folder
        folder = run_around(folder) or folder
        return cls(str(folder.parent), unquote(folder.name), path=folder)

    def file(self, kind: RunFile, behavior: str = "", step: int | None = None, stamp: str = "") -> Path:
        return self.path / kind.value.format(behavior=file_name(behavior), step=step, stamp=stamp)

    def trainers_files(self, expected: Iterable[str] = ()) -> list[Found]:
        """As `trainers_files`, with the behaviors that a configuration or a game names."""
        paths = (path for pattern in ("*", "*/*") for path in self.path.glob(pattern) if not path.is_dir())
        names = [path.relative_to(self.path).as_posix() for path in paths]
        return trainers_files(names, self.recorded_steps(), set(map(file_name, expected)))

    def recorded_steps(self) -> dict[str, set[int]]:
        with contextlib.suppress(ValueError):  # A damaged status records nothing.
            return recorded_steps(self.read_json(self.status))
        return {}

    def recorded_config(self) -> RunConfig | None:
        """The settings of the run's latest part. None if their file is missing or damaged."""
        with contextlib.suppress(OSError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They were shown when the run started.
            return load_config(newest_copy(self.configuration))
        return None

    def behavior_folder(self, behavior: str) -> Path:
        """Holds the behavior's checkpoints and TensorBoard files."""
        return self.path / file_name(behavior)

    def best_export(self, behavior: str, others: Iterable[str]) -> Path:
        """It makes way for the export of a behavior that is named like it."""
        name = f"{behavior}-best"
        is_taken = name.casefold() in map(str.casefold, others) or self.behavior_folder(name).is_dir()
        return self.file(RunFile.BEST_EXPORT_INSIDE if is_taken else RunFile.BEST_EXPORT, behavior)

    def behaviors(self) -> list[str]:
        """The behaviors that have a checkpoint."""
        return list(filter(self.checkpoints, (unquote(entry.name) for entry in sorted(self.path.iterdir()))))

    def numbered(self, behavior: str, *suffixes: str) -> dict[int, Path]:
        """By rising step, the checkpoints such as ``Behavior-500.zip``. Of a step's .pt and .zip, it takes the .zip."""
        folder, pattern = self.behavior_folder(behavior), rf"{re.escape(file_name(behavior))}-(\d+)(\.\w+)"
        matches = (re.fullmatch(pattern, path.name) for path in folder.iterdir()) if folder.is_dir() else ()
        wanted = (match for match in matches if match and match[2] in (suffixes or (".pt", ".zip")))
        return dict(sorted((int(match[1]), folder / match[0]) for match in wanted))

    @property
    def is_from_mlagents(self) -> bool:
        """Whether only mlagents-learn has trained it."""
        return any(self.path.glob("*/*.pt")) and not any(self.path.glob("*/*.zip"))

    def behavior_of(self, model: Path) -> str | None:
        """Of a model's file or folder in this run."""
        files = {
            (self.path / one.name).resolve(): unquote(one.behavior) for one in self.trainers_files() if one.behavior
        }
        folders = {self.behavior_folder(name).resolve(): name for name in files.values()}
        return (files | folders).get(model.expanduser().resolve())

    @property
    def was_trained_here(self) -> bool:
        """Whether this computer has trained it. TensorBoard's files are named after theirs."""
        return any(f".{socket.gethostname()}." in path.name for path in self.path.glob("*/events.out.tfevents.*"))

    def checkpoints(self, behavior: str) -> list[Path]:
        """What a behavior could go on from, best first: ours before ML-Agents', and the latest before numbered ones.

        A numbered one that the status does not record may be a user's copy from another run, so those come last.
        """
        found: list[Path] = []
        unrecorded: list[Path] = []
        recorded = self.recorded_steps().get(file_name(behavior))
        for kind in (RunFile.CHECKPOINT, RunFile.MLAGENTS_CHECKPOINT):
            found.append(newest_copy(latest := self.file(kind, behavior)))
            for step, path in reversed(self.numbered(behavior, latest.suffix).items()):
                (found if recorded is None or step in recorded else unrecorded).append(path)
        return [path for path in found + unrecorded if path.is_file()]

    @staticmethod
    def read_json(path: Path) -> dict[str, Any]:
        try:
            content = json.loads(newest_copy(path).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except ValueError as error:
            content = error
        if not isinstance(content, dict):
            raise ValueError(f"{path} is damaged ({content}). Repair it, or delete it to go on without it.")
        return content


def find_models(source: str | os.PathLike[str], numbered: bool = False) -> dict[str | None, list[Path]]:
    """The models that a user means by a path or an ``hf://`` address, by behavior. A single file is under None.

    A run's folder has the latest checkpoint of each behavior, and a behavior's folder only its own. With ``numbered``,
    a behavior that has numbered checkpoints gives those instead, oldest first.
    """
    if not (path := local_path(source).expanduser()).is_dir():
        return {None: [path]}
    run = ResultsFolder.around(path)
    names = [name for name in run.behaviors() if path.samefile(run.path) or path.samefile(run.behavior_folder(name))]
    if not names:
        raise ValueError(f"{path} has no checkpoint. Name a model's file, or results/RUN_ID.")
    return {name: (numbered and list(run.numbered(name).values())) or run.checkpoints(name)[:1] for name in names}


def find_model(source: str | os.PathLike[str], behavior: str | None = None) -> Path:
    """One of `find_models`. If there are several behaviors, one must be named, with or without its team."""
    found, behavior = find_models(source), behavior and without_team(behavior)
    if len(found) > 1 and behavior not in found:
        choices = describe_choices(behavior, list(map(str, found)))
        raise ValueError(f"{source} has several behaviors. Name one, or its folder. {choices}")
    return found.get(behavior, next(iter(found.values())))[0]


def find_best_model(source: str | os.PathLike[str], behavior: str | None = None) -> Path:
    run, name = _find_behavior(source, behavior, "a best model")
    if not (best := newest_copy(run.file(RunFile.BEST, name))).is_file():
        raise FileNotFoundError(f"{source} has no best model. A run of this trainer keeps one once episodes end.")
    return best


def find_checkpoints(source: str | os.PathLike[str], behavior: str | None = None) -> list[Path]:
    """All the models of one behavior that a run has kept. The latest is left out if it has a numbered copy."""
    run, name = _find_behavior(source, behavior, "checkpoints")
    paths, latest = list(run.numbered(name).values()), run.checkpoints(name)[0]
    if not any(filecmp.cmp(path, latest, shallow=False) for path in paths):
        paths.append(latest)
    return [*paths, *filter(Path.is_file, [newest_copy(run.file(RunFile.BEST, name))])]


def _find_behavior(source: str | os.PathLike[str], behavior: str | None, wanted: str) -> tuple[ResultsFolder, str]:
    if not local_path(source).expanduser().is_dir():
        raise ValueError(f"Only a run's folder has {wanted}, and there is no folder {source}.")
    folder = find_model(source, behavior).parent
    return ResultsFolder.around(folder), unquote(folder.name)


def find_run_or_file(name: str, results_dir: str) -> ResultsFolder | Path:
    """What ``--initialize-from`` names. A run id comes before a path."""
    path = local_path(name).expanduser()
    if ResultsFolder(results_dir, name).path.is_dir() or not (path.exists() or path.suffix in (".zip", ".pt")):
        return ResultsFolder(results_dir, name, must_exist=True)
    if not path.exists():
        raise FileNotFoundError(f"There is no {path} to initialize from (looked from {Path.cwd()}).")
    return ResultsFolder.around(path) if path.is_dir() else path


def find_init_path(init_path: str, behavior: str = "", run: ResultsFolder | None = None) -> Path:
    """What an ``init_path`` names. As in ML-Agents, a bare file name is in the behavior's folder of ``run``."""
    if is_on_hub(init_path):
        return find_model(init_path, behavior or None)
    path = Path(init_path if os.path.exists(init_path) else init_path.replace("\\", "/")).expanduser()
    if run is not None and path.parent == Path():
        path = run.behavior_folder(behavior) / path
    # A .zip beside the .pt is newer: this trainer has gone on from ML-Agents' checkpoint.
    for candidate in (newest_copy(path.with_suffix(".zip")) if path.suffix == ".pt" else path, path):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"init_path names {path}, but there is no such .pt or .zip (looked from {Path.cwd()}).")
