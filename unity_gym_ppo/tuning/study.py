"""The record of a search, which suggests each trial's settings. Only this file knows Optuna."""

import sqlite3
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from unity_gym_ppo.tuning.search_space import Range, SearchSpace

try:
    import optuna
    from optuna.trial import TrialState
except ImportError as error:
    raise ImportError("tune needs Optuna. Install it with: pip install optuna") from error

_RANDOM_TRIALS = 5  # Then the sampler follows the results.
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)


class Trial(NamedTuple):
    number: int
    #: As ``--set`` takes them. The first trial has none.
    changes: dict[str, Any]
    #: What it scored, in words.
    outcome: str = ""


class Study:
    """Each change is a transaction in ``path``, so a kill loses only the trials that were running. Those come again.

    Args:
        path: An SQLite file, which may hold an earlier part of the search.
        space: What to vary.
        seed: Of the suggestions.
    """

    def __init__(self, path: Path, space: SearchSpace, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # Not in the address, where a folder's name would be read as a query.
        self._storage = optuna.storages.RDBStorage(
            "sqlite://", engine_kwargs={"creator": partial(sqlite3.connect, path)}
        )
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=4)
        self._study = optuna.create_study(
            storage=self._storage, pruner=pruner, study_name="tune", direction="maximize", load_if_exists=True
        )
        earlier = self._study.trials
        self._study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=(seed + len(earlier)) % 2**32
        )
        self._space, self._running = space, dict[int, optuna.Trial]()
        self._is_first = not any(one.state in _FINISHED and not one.params for one in earlier)
        for trial in (one for one in earlier if one.state == TrialState.RUNNING):
            if trial.params:
                self._study.enqueue_trial(trial.params)
            self._study.tell(trial.number, state=TrialState.FAIL)

    @property
    def notes(self) -> dict[str, Any]:
        return self._study.user_attrs

    def note(self, key: str, value: Any) -> None:
        self._study.set_user_attr(key, value)

    @property
    def n_finished(self) -> int:
        return len(self._study.get_trials(deepcopy=False, states=_FINISHED))

    def ranking(self) -> list[Trial]:
        """The trials that have trained to the end, best first."""
        trials = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        ranked = sorted(trials, key=lambda trial: -(trial.value or 0))
        return [Trial(one.number, one.user_attrs["changes"], one.user_attrs["outcome"]) for one in ranked]

    def ask(self) -> Trial:
        trial = self._study.ask()
        self._running[trial.number] = trial
        # A trial that was cut off comes with its settings, and must not be taken for the first.
        is_plain = self._is_first and "fixed_params" not in self._storage.get_trial_system_attrs(
            self._id_of(trial.number)
        )
        self._is_first &= not is_plain
        changes = {} if is_plain else {key: _suggest(trial, key, entry) for key, entry in self._space.items()}
        trial.set_user_attr("changes", changes)
        return Trial(trial.number, changes)

    def is_poor(self, number: int, tenth: int, value: float) -> bool:
        """Whether it is behind the median of the finished trials at the same share of their steps."""
        self._running[number].report(value, tenth)
        return self._running[number].should_prune()

    def tell(self, number: int, value: float | None, outcome: str) -> None:
        """Without a value, it was pruned or has failed."""
        (trial := self._running.pop(number)).set_user_attr("outcome", outcome)
        self._study.tell(trial, value, TrialState.PRUNED if value is None else TrialState.COMPLETE)

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _id_of(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(
            self._storage.get_study_id_from_name("tune"), number
        )


def _suggest(trial: optuna.Trial, key: str, entry: Range | list[Any]) -> Any:
    if isinstance(entry, list):  # By place, since a choice may be a list itself.
        return entry[trial.suggest_categorical(key, range(len(entry)))]
    if entry.whole:
        return trial.suggest_int(key, round(entry.min), round(entry.max), log=entry.log)
    return min(max(float(f"{trial.suggest_float(key, entry.min, entry.max, log=entry.log):.3g}"), entry.min), entry.max)
