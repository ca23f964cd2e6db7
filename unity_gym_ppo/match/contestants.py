"""From the paths that a user names to those who play, and the lessons that they trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from unity_gym_ppo._hub import local_path
from unity_gym_ppo.checkpoints.results import LOGS, ResultsFolder, newest_copy
from unity_gym_ppo.config.parameter_schema import Lesson
from unity_gym_ppo.config.run_config import load_config
from unity_gym_ppo.run.evaluation import read_model
from unity_gym_ppo.run.self_play import playing_copy
from unity_gym_ppo.run.status import TrainingStatus

MOST_CONTESTANTS = 32


@dataclass
class Contestant:
    name: str
    #: By behavior. The model under None plays any behavior that it fits.
    models: dict[str | None, Any]
    #: By environment parameter, the number of its lesson, and that lesson.
    lessons: dict[str, tuple[int, Lesson]] = field(default_factory=dict)


def read_contestants(
    paths: Sequence[Path], with_snapshots: bool, rng: np.random.Generator, only_latest: bool = False
) -> list[Contestant]:
    """A file is one contestant, and a run's folder has one for each checkpoint that it has kept."""
    entries = [entry for path in paths for entry in _files_in(path, with_snapshots or only_latest)]
    if len(entries) > MOST_CONTESTANTS:
        raise ValueError(
            f"That is {len(entries)} models, and a match takes at most {MOST_CONTESTANTS}. Name fewer files."
        )
    contestants = []
    for name, files in entries:
        models = {behavior: read_model(file, rng=rng) for behavior, file in files.items()}
        own = Contestant(name, models, lessons_of(next(iter(files.values())), next(iter(models.values()))))
        contestants += [*_snapshots_of(own, MOST_CONTESTANTS // len(entries) - 1 if with_snapshots else 0, rng), own]
    if len(contestants) < 2:
        raise ValueError("A match takes two models or more. Name another, or add --snapshots for a self-play run.")
    return contestants


def latest_lessons(contestants: Sequence[Contestant]) -> dict[str, Lesson]:
    """For each parameter, the furthest lesson that any of them has trained on."""
    known = [(number, name, lesson) for one in contestants for name, (number, lesson) in one.lessons.items()]
    return {name: lesson for _, name, lesson in sorted(known, key=lambda entry: entry[0])}


def _files_in(path: Path, only_latest: bool) -> list[tuple[str, dict[str | None, Path]]]:
    title, path = path, local_path(path)
    if not path.is_dir():
        return [(str(title), {None: path})]
    results = ResultsFolder.around(path.resolve())
    folders = [path] if path.resolve() != results.path else sorted(results.path.iterdir())
    files = {}
    for behavior in (unquote(folder.resolve().name) for folder in folders):
        if latest := results.checkpoints(behavior)[:1]:
            numbered = {**results.numbered(behavior, ".pt"), **results.numbered(behavior, ".zip")}
            files[behavior] = latest if only_latest or not numbered else [numbered[step] for step in sorted(numbered)]
    if not files:
        raise ValueError(f"{path} has no checkpoint. Name a .zip, .pt or .onnx, or results/RUN_ID.")
    # The behaviors' steps differ, so their checkpoints are paired from the latest backwards.
    rounds = list(zip(*map(reversed, files.values()), strict=False))[::-1]
    return [(str(title / "+".join(file.stem for file in own)), dict(zip(files, own, strict=True))) for own in rounds]


def _run_of(path: Path) -> ResultsFolder | None:
    """The run whose folder holds this file, beside its behaviors' folders or in one."""
    return next(
        (ResultsFolder.around(folder) for folder in path.resolve().parents[:2] if (folder / LOGS).is_dir()), None
    )


def _extras(model: Any) -> dict[str, Any]:
    return model.training_state.extras if hasattr(model, "training_state") else {}


def lessons_of(file: Path, model: Any) -> dict[str, tuple[int, Lesson]]:
    """By environment parameter, the lesson that a run's model trained on, with its number."""
    if (results := _run_of(file)) is None or not (path := newest_copy(results.configuration)).is_file():
        return {}
    # Only a zip knows its own lesson. Any other file gets the run's latest.
    numbers = TrainingStatus(results, resumes=True).lessons() | _extras(model).get("lessons", {})
    curricula = {name: parameter.curriculum for name, parameter in load_config(path).environment_parameters.items()}
    reached = {name: min(numbers.get(name, 0), len(lessons) - 1) for name, lessons in curricula.items()}
    return {name: (number, curricula[name][number]) for name, number in reached.items()}


def _snapshots_of(contestant: Contestant, most: int, rng: np.random.Generator) -> Iterator[Contestant]:
    """Evenly spread, if it has more than ``most``."""
    kept = [_extras(model).get("self_play", {}).get("snapshots", []) for model in contestant.models.values()]
    rounds = list(zip(*map(reversed, kept), strict=False))[::-1]
    for snapshots in (rounds[round(place)] for place in np.linspace(0, len(rounds) - 1, min(most, len(rounds)))):
        policies = {}
        for (behavior, model), snapshot in zip(contestant.models.items(), snapshots, strict=True):
            policies[behavior] = playing_copy(model.policy, int(rng.integers(2**31)))
            policies[behavior].load_state_dict(snapshot["weights"], strict=False)
        yield Contestant(f"{contestant.name}@{'+'.join(str(one['step']) for one in snapshots)}", policies)
