"""One trial of a search: a run in a process of its own, which reports its score on the way."""

import contextlib
import math
import multiprocessing
import os
import statistics
import threading
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from unity_gym_ppo._logging import log
from unity_gym_ppo.config.run_config import RunConfig, load_config
from unity_gym_ppo.match.contestants import latest_lessons, read_contestants
from unity_gym_ppo.match.playing import Referee
from unity_gym_ppo.run.game import open_game
from unity_gym_ppo.run.hooks import BehaviorRun, EpisodeReturns, RunHook
from unity_gym_ppo.run.train import train

_MOST_MATCH_STEPS = 20_000_000


class Job(NamedTuple):
    settings: dict[str, Any]
    #: The one behavior to train, or None for all.
    behavior: str | None
    #: Runs first in the trial's process, to import the user's modules.
    prepare: Callable[[], None]
    n_threads: int
    #: With self-play, the run that this one is scored against.
    rival: Path | None
    n_games: int


class Report(NamedTuple):
    """What a trial sends. The search answers one that is not final with whether to give up."""

    tenth: int
    value: float | None
    outcome: str
    is_final: bool = False
    #: What the run has warned of.
    warnings: tuple[str, ...] = ()


def has_self_play(config: RunConfig) -> bool:
    return any(one and one.self_play for one in (config.default_settings, *config.behaviors.values()))


def run_trial(job: Job, search: Connection) -> None:
    """The whole of a trial's process. It sends reports, or an error."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    log.setLevel("ERROR")
    torch.set_num_threads(job.n_threads)
    with contextlib.suppress(KeyboardInterrupt), warnings.catch_warnings(record=True) as said:
        try:
            job.prepare()
            report = _train_and_score(job, search)
        except FloatingPointError:
            report = Report(0, None, "ran into NaN")
        except Exception as error:
            search.send(ValueError(str(error)))
            return
        search.send(report._replace(is_final=True, warnings=tuple(str(one.message) for one in said)))


def _end_with_parent() -> None:
    """Even if that was killed. The players then end by themselves."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


def _train_and_score(job: Job, search: Connection) -> Report:
    config = load_config(job.settings)
    is_staged = any(len(one.curriculum) > 1 for one in config.environment_parameters.values())
    hook: Any = _Reporting(None if has_self_play(config) else search, is_staged)
    result = train(config, callback=hook, behavior=job.behavior)
    if result.stopped_early:
        raise KeyboardInterrupt
    if not has_self_play(config):
        return hook.latest
    if job.rival is None:
        return Report(10, 0.5, "is the rival of the later trials")
    [(wins, draws, losses)] = play_matches(config, [result.folder, job.rival], job.n_games).values()
    value = (wins + draws / 2) / (wins + draws + losses)
    return Report(10, value, f"won {wins}, drew {draws} and lost {losses} against {job.rival.name}")


def play_matches(config: RunConfig, runs: Sequence[Path], n_games: int) -> dict[tuple[int, int], Any]:
    """By the places of each pair of runs, how the first's latest model has done."""
    seed = config.env_settings.seed
    contestants = read_contestants(runs, False, np.random.default_rng(seed), only_latest=True)
    with contextlib.closing(open_game(config, config.env_settings.env_path, seed)) as pool:
        if lessons := latest_lessons(contestants):
            pool.set_parameters({name: lesson.value.for_env() for name, lesson in lessons.items()})
        referee, places = Referee(pool, n_games, False, _MOST_MATCH_STEPS), range(len(runs))
        return {(a, b): referee.play(contestants[a], contestants[b]) for a in places for b in places[a + 1 :]}


class _Reporting(RunHook):
    """After each tenth of the steps, the mean over the behaviors of their mean reward in that tenth."""

    def __init__(self, search: Connection | None, is_staged: bool) -> None:
        self._search, self._is_staged = search, is_staged
        self._behaviors: list[tuple[BehaviorRun, EpisodeReturns]] = []
        self.latest = Report(0, None, "ended no episode")
        self._tenth, self._is_pruned = 0, False

    def on_behavior(self, behavior: BehaviorRun) -> None:
        self._behaviors.append((behavior, EpisodeReturns()))

    def on_step(self, behavior: BehaviorRun) -> None:
        next(own for one, own in self._behaviors if one is behavior).add([one["r"] for one in behavior.episodes])
        tenth = min(10 if one.is_done else 10 * one.step // one.settings.max_steps for one, _ in self._behaviors)
        if tenth <= self._tenth or self._is_pruned:
            return
        self._tenth, means = tenth, [mean for _, own in self._behaviors if (mean := own.mean) is not None]
        for _, own in self._behaviors:
            own.end_summary()
        if means:
            self.latest = self._score(statistics.fmean(means), sum(behavior.extras["lessons"].values()))
            if self._search is not None and tenth < 10:
                self._search.send(self.latest)
                if self._search.recv():
                    self._give_up()

    def _score(self, reward: float, lessons: int) -> Report:
        is_untrained = not any(behavior.has_updated for behavior, _ in self._behaviors)
        outcome = f"scored {reward:.3f}{' before any update' * is_untrained}"
        if not self._is_staged:
            return Report(self._tenth, reward, outcome)
        # A later lesson comes before any reward.
        return Report(self._tenth, lessons + math.atan(reward) / math.pi, f"{outcome} in lesson {lessons}")

    def _give_up(self) -> None:
        self._is_pruned, outcome = True, f"was stopped at {self._tenth}0%, where it {self.latest.outcome}"
        self.latest = Report(self._tenth, None, outcome)
        for behavior, _ in self._behaviors:
            behavior.must_stop = True
