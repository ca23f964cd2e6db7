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
from mlagents_envs.exception import UnityException

from unity_gym_ppo._logging import log
from unity_gym_ppo.config.run_config import RunConfig, load_config
from unity_gym_ppo.run.game import open_game
from unity_gym_ppo.run.hooks.base import BehaviorRun, EpisodeReturns, RunHook
from unity_gym_ppo.run.train import run_training
from unity_gym_ppo.tools.evaluation import read_images_as_trained
from unity_gym_ppo.tools.match.contestants import latest_lessons, read_contestants
from unity_gym_ppo.tools.match.playing import Referee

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
    return any(one.self_play for one in config.all_behaviors)


def run_trial(job: Job, search: Connection) -> None:
    """The whole of a trial's process. It sends reports, or an error, which is an OSError if no setting is to blame."""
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
            is_outside = isinstance(error, UnityException | OSError | ImportError)
            search.send((OSError if is_outside else ValueError)(str(error)))
            return
        search.send(report._replace(is_final=True, warnings=tuple(str(one.message) for one in said)))


def _end_with_parent() -> None:
    """End this process when the search's ends, even if that is killed. The players then end by themselves."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


def _train_and_score(job: Job, search: Connection) -> Report:
    config = load_config(job.settings)
    is_staged = any(len(one.curriculum) > 1 for one in config.environment_parameters.values())
    hook = _Reporting(None if has_self_play(config) else search, is_staged)
    result = run_training(config, hooks=[hook], behavior=job.behavior)
    if result.stopped_early:
        raise KeyboardInterrupt
    if not has_self_play(config):
        return hook.final_report()
    if untrained := [one.behavior.name for one in hook.scores if not one.behavior.has_updated]:
        return Report(10, None, f"has no score, since {untrained[0]} made no update")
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
        if lessons := latest_lessons(one.lessons for one in contestants):
            pool.set_parameters({name: lesson.value.for_env() for name, lesson in lessons.items()})
        referee, places = Referee(pool, False, _MOST_MATCH_STEPS), range(len(runs))
        read_images_as_trained((model for one in contestants for model in one.models.values()), pool)
        return {(a, b): referee.play(contestants[a], contestants[b], n_games) for a in places for b in places[a + 1 :]}


class _Scores:
    """One behavior's mean reward in each tenth of its steps."""

    def __init__(self, behavior: BehaviorRun) -> None:
        self.behavior, self.returns = behavior, EpisodeReturns()
        #: One for each tenth that is over. It is None if too few episodes had ended.
        self.means: list[float | None] = []
        self.has_updated_in_time = False

    def on_step(self) -> None:
        behavior = self.behavior
        self.returns.add([episode["r"] for episode in behavior.episodes])
        if len(self.means) < 9:  # An update in the last tenth comes too late to show in the score.
            self.has_updated_in_time = behavior.has_updated
        tenth = 10 if behavior.is_done else 10 * behavior.step // behavior.settings.max_steps
        if tenth > len(self.means):
            self.means += [self.returns.mean] * (tenth - len(self.means))
            self.returns.end_summary()


class _Reporting(RunHook):
    """After each tenth of the steps, the mean over the behaviors of their mean reward in that tenth."""

    def __init__(self, search: Connection | None, is_staged: bool) -> None:
        self._search, self._is_staged = search, is_staged
        self.scores: list[_Scores] = []
        self._tenth = self._lessons = 0
        self._stopped: Report | None = None

    def on_behavior(self, behavior: BehaviorRun) -> None:
        self.scores.append(_Scores(behavior))

    def on_step(self, behavior: BehaviorRun) -> None:
        if (lessons := sum(behavior.state.lessons.values())) != self._lessons:
            self._lessons = lessons
            for own in self.scores:  # The rewards so far are those of an easier lesson.
                own.returns = EpisodeReturns()
        next(own for own in self.scores if own.behavior is behavior).on_step()
        tenth = min(len(own.means) for own in self.scores)
        if self._search is None or self._stopped or not self._tenth < tenth < 10:
            return
        self._tenth = tenth
        if (report := self._report(tenth)).value is not None:
            self._search.send(report)
            if self._search.recv():
                self._stopped = Report(tenth, None, f"was stopped at {tenth}0%, where it {report.outcome}")
                for own in self.scores:
                    own.behavior.must_stop = True

    def final_report(self) -> Report:
        if late := [own.behavior.name for own in self.scores if not own.has_updated_in_time]:
            outcome = f"has no score, since {late[0]} made no update before the last tenth of its steps"
            return self._stopped or Report(10, None, outcome)
        return self._stopped or self._report(10)

    def _report(self, tenth: int) -> Report:
        means = {own.behavior.name: own.means[tenth - 1] for own in self.scores}
        known = [mean for mean in means.values() if mean is not None]
        if len(known) == len(means):
            reward = statistics.fmean(known)
            outcome = f"scored {reward:.3f}"
        elif self._lessons:
            reward, outcome = -math.inf, "had only just arrived"
        else:  # The mean of only some behaviors would not compare with that of all.
            silent = next(name for name, mean in means.items() if mean is None)
            return Report(tenth, None, f"has no score, since too few episodes of {silent} have ended")
        if not self._is_staged:
            return Report(tenth, reward, outcome)
        # A later lesson comes before any reward.
        return Report(tenth, self._lessons + math.atan(reward) / math.pi, f"{outcome} in lesson {self._lessons}")
