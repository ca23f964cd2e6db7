"""From the paths that a user names to those who play, and the lessons that they trained on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from unity_gym_ppo.algorithms.opening import open_policy
from unity_gym_ppo.checkpoints.conditions import conditions_in_run
from unity_gym_ppo.config.parameter_schema import Sampler
from unity_gym_ppo.config.section import Section
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.envs.conditions import conditions_of
from unity_gym_ppo.players.behaviors import without_team
from unity_gym_ppo.players.fixed_policy import FixedPolicy
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.results.folder import find_models
from unity_gym_ppo.run.hooks.self_play.base import playing_copy
from unity_gym_ppo.training.run_state import Snapshot

MOST_CONTESTANTS = 32


class Condition(Section):
    """The value of an environment parameter that a model has trained under, and the number of that lesson."""

    value: Sampler
    lesson: int


class _Record(Section):
    """A file may come from anyone, so what it says is checked as a configuration is."""

    environment_parameters: dict[str, Condition]


@dataclass
class Contestant:
    name: str
    #: By behavior, with or without its team. The model under None plays any behavior that it fits.
    models: dict[str | None, Any]
    #: By environment parameter.
    lessons: dict[str, Condition] = field(default_factory=dict)

    def policy(self, name: str, pool: PlayerPool, deterministic: bool) -> FixedPolicy:
        """To play a full name. It is a ``ValueError`` if no model fits."""
        if not (keys := [key for key in (name, without_team(name), None) if key in self.models]):
            raise ValueError(f"{self.name} has no model for the behavior {without_team(name)!r}.")
        return FixedPolicy(self.models[keys[0]], name, pool.specs[name], deterministic)


def read_contestants(
    paths: Sequence[Path], with_snapshots: bool, rng: np.random.Generator, only_latest: bool = False
) -> list[Contestant]:
    """A file is one contestant, and a run's folder has one for each checkpoint that it has kept."""
    by_path = [_entries(path, numbered=not (with_snapshots or only_latest)) for path in paths]
    entries = [(*entry, entry is own[-1]) for own in by_path for entry in own]
    if len(entries) > MOST_CONTESTANTS:
        raise ValueError(
            f"That is {len(entries)} models, and a match takes at most {MOST_CONTESTANTS}. Name fewer files."
        )
    contestants = []
    for name, files, is_latest in entries:
        models = {behavior: open_policy(file, rng=rng) for behavior, file in files.items()}
        # A run's latest checkpoint sets the game for all of its earlier ones.
        lessons = [lessons_of(files[behavior], model) for behavior, model in models.items() if is_latest]
        own = Contestant(name, models, latest_lessons(lessons))
        contestants += [*_snapshots_of(own, MOST_CONTESTANTS // len(entries) - 1 if with_snapshots else 0, rng), own]
    return contestants


def latest_lessons(several: Iterable[dict[str, Condition]]) -> dict[str, Condition]:
    """For each environment parameter, the furthest lesson among those of several models."""
    return dict(sorted((entry for lessons in several for entry in lessons.items()), key=lambda entry: entry[1].lesson))


def _entries(path: Path, numbered: bool) -> list[tuple[str, dict[str | None, Path]]]:
    """Each contestant's name, and its file for each behavior."""
    if None in (files := find_models(path, numbered)):
        return [(str(path), {None: files[None][0]})]
    # The behaviors' steps differ, so their checkpoints are paired from the latest backwards.
    rounds = list(zip(*map(reversed, files.values()), strict=False))[::-1]
    return [(str(path / "+".join(file.stem for file in own)), dict(zip(files, own, strict=True))) for own in rounds]


def lessons_of(file: Path, model: Any) -> dict[str, Condition]:
    """By environment parameter, what a file's model has trained under."""
    if (conditions := conditions_of(model)) is None:
        conditions = conditions_in_run(file, {}) or {}
    try:
        return validate(_Record, {"environment_parameters": conditions}).environment_parameters
    except ValueError as error:
        raise ValueError(f"{file} cannot be played as it was trained: {error}") from None


def _snapshots_of(contestant: Contestant, most: int, rng: np.random.Generator) -> Iterator[Contestant]:
    """Evenly spread, if it has more than ``most``."""
    states = (hasattr(one, "training_state") and one.training_state.run.self_play for one in contestant.models.values())
    kept: list[list[Snapshot]] = [state.snapshots if state else [] for state in states]
    rounds = list(zip(*map(reversed, kept), strict=False))[::-1]
    for snapshots in (rounds[round(place)] for place in np.linspace(0, len(rounds) - 1, min(most, len(rounds)))):
        policies = {}
        for (behavior, model), snapshot in zip(contestant.models.items(), snapshots, strict=True):
            policies[behavior] = playing_copy(model.policy, int(rng.integers(2**31)))
            policies[behavior].load_state_dict(snapshot.weights, strict=False)
        yield Contestant(f"{contestant.name}@{'+'.join(str(one.step) for one in snapshots)}", policies)
