"""What a run's hooks see of it, and when they are called."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
from mlagents_envs.base_env import BehaviorSpec
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.config.mlagents_schema import Behavior
from unity_gym_ppo.results.record import LEAST_EPISODES
from unity_gym_ppo.run.average import ActorAverage
from unity_gym_ppo.run.last_good import LastGoodState
from unity_gym_ppo.run.scoring_player import ScoringPlayer
from unity_gym_ppo.training.collector import Collector
from unity_gym_ppo.training.run_state import RunState
from unity_gym_ppo.unity.reports import Reports


class EpisodeReturns:
    """The returns of one behavior's latest episodes, for its summaries and to judge its model."""

    def __init__(self) -> None:
        self.since_summary: list[float] = []
        self._recent: deque[float] = deque(maxlen=LEAST_EPISODES)
        self._n_in_lesson = 0  # How many of `since_summary`, counted from its end, are of the present lesson.
        self._summarized: list[float] = []  # The present lesson's returns in the latest summary that had any.

    @property
    def mean(self) -> float | None:
        """In this lesson: since the latest summary, or over the latest episodes if that is more of them."""
        returns = self._in_lesson if self._n_in_lesson > len(self._recent) else self._recent
        return float(np.mean(returns)) if returns else None

    def steady_mean(self, least: int = 1) -> float | None:
        """As `mean`, but soon after a summary it counts that summary's episodes too, if they make ``least``."""
        returns = self._summarized + self._in_lesson
        is_soon_after = self._n_in_lesson < len(self._summarized) and len(returns) >= least
        return float(np.mean(returns)) if is_soon_after else self.mean

    @property
    def _in_lesson(self) -> list[float]:
        return self.since_summary[len(self.since_summary) - self._n_in_lesson :]

    @property
    def are_enough(self) -> bool:
        return len(self._recent) == LEAST_EPISODES

    def add(self, returns: list[float]) -> None:
        self.since_summary += returns
        self._recent.extend(returns)
        self._n_in_lesson += len(returns)

    def end_summary(self) -> None:
        self._summarized = self._in_lesson or self._summarized
        self.since_summary, self._n_in_lesson = [], 0

    def start_lesson(self) -> None:
        self._recent.clear()
        self._n_in_lesson, self._summarized = 0, []


@dataclass
class BehaviorRun:
    """One behavior that a run trains."""

    name: str
    settings: Behavior
    model: UnityAlgorithm
    #: Whether it began with the weights of another run.
    is_initialized: bool
    returns: EpisodeReturns = field(default_factory=EpisodeReturns)
    collector: Collector = field(init=False)  # Set once the hooks' `on_behavior` has run.
    last_good: LastGoodState = field(init=False)  # Set at the same point.
    #: Whether an error has ended the run before this behavior learned anything to keep.
    has_failed_to_start = False
    has_diverged = False
    #: A hook sets this to end the behavior's training before its ``max_steps``.
    must_stop = False
    #: A hook sets this to have another model play for a while. The learner counts no steps meanwhile.
    stand_in: ScoringPlayer | None = None
    #: A league sets this, to be saved in the learner's place.
    average: ActorAverage | None = None

    def __post_init__(self) -> None:
        self.first_step, self._first_updates = self.step, self.n_updates

    @property
    def learner(self) -> Collector | ScoringPlayer:
        return self.stand_in or self.collector

    @property
    def spec(self) -> BehaviorSpec:
        env: Any = self.model.env
        return env.behavior_spec

    @property
    def starts_untrained(self) -> bool:
        return not (self.is_initialized or self.first_step)

    @property
    def n_updates(self) -> int:
        return self.model.training_state.progress.n_updates

    @property
    def has_updated(self) -> bool:
        return self.n_updates > self._first_updates

    @property
    def has_proved_itself(self) -> bool:
        """Whether this part of the run has finished, or has trained for long enough to replace what was there."""
        return self.last_good.is_past_start or (self.is_done and self.has_updated)

    @property
    def is_done(self) -> bool:
        return self.must_stop or self.step >= self.settings.max_steps

    @property
    def step(self) -> int:
        return self.model.num_timesteps

    @property
    def state(self) -> RunState:
        return self.model.training_state.run

    @property
    def elo(self) -> float | None:
        return self.state.self_play.elo if self.settings.self_play and self.state.self_play else None

    @property
    def score(self) -> float | None:
        return self.returns.steady_mean(LEAST_EPISODES) if self.elo is None else self.elo

    @property
    def episodes(self) -> list[dict[str, Any]]:
        """The episodes that the latest step has added to the mean reward, in Monitor's form. All hooks use these."""
        return self.collector.episodes

    @contextmanager
    def as_shipped(self) -> Iterator[None]:
        """Within it, the model has the weights that are to be saved and exported."""
        try:
            if self.average:
                self.average.show()
            yield
        finally:
            if self.average:
                self.average.hide()

    def start_lesson(self) -> None:
        """The game has changed, so the episodes that began earlier say nothing about the model in it."""
        self.collector.skip_earlier_episodes()
        self.returns.start_lesson()
        self.model.training_state.stop_recording()

    @property
    def own_returns(self) -> list[float]:
        """The returns of `episodes`. For a trainer with groups, they leave out the group's rewards."""
        return [episode["r"] - episode.get("group_r", 0) for episode in self.episodes]

    @property
    def group_returns(self) -> list[float]:
        """The group's return for each of `episodes` that lasted as long as its group. Empty without groups."""
        return [episode["group_r"] for episode in self.episodes if episode.get("ends_group")]

    @property
    def summary_is_due(self) -> bool:
        return self.model.training_state.progress.has_just_passed(self.settings.summary_freq)


class Request(Enum):
    RESET = auto()  # Reset the game. Open episodes are cut.
    CHANGE_LEARNERS = auto()  # Open episodes are cut, and the game is reset if that plays no masked action.
    SAVE = auto()  # Write each behavior's latest checkpoint, and the status.


class RunHook:
    """The controller calls its hooks in a fixed order, and `on_stop` in the reverse of that."""

    def on_start(self, behaviors: Sequence[str]) -> None:
        """The game has answered, and its first behaviors have models. Until now, no file has been changed."""

    def on_behavior(self, behavior: BehaviorRun) -> None:
        """A behavior has appeared in the game, and is about to train."""

    def on_game_changed(self) -> None:
        """Play has been pressed again in the Editor, so the game's rules and rewards may be others."""

    def on_step(self, behavior: BehaviorRun) -> None:
        """A behavior has counted a step. The exchange with the game is not over yet."""

    def on_update(self, behavior: BehaviorRun, is_over: bool) -> None:
        """Before and after an update."""

    def after_exchange(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> list[Request]:
        """All learners have seen an exchange, whose keys are `TeamRouter`'s roles. Returns what the hook wants done."""
        return []

    def before_exchange(self, requests: list[Request]) -> None:
        """The game is about to step. ``requests`` are what all hooks together have returned from `after_exchange`."""

    def on_ranks_synchronized(self) -> None:
        """With several ranks, all have just counted their steps together, and all call this."""

    def on_stop(self) -> None:
        """Write what a stop leaves behind. The run may go on, if it is only the Editor that has stopped."""

    def on_failed_start(self) -> None:
        """In place of `on_stop`, if an error came before anything was learned. Undo what was written."""


class HookCallback(BaseCallback):
    """Calls the hooks from one behavior's model, and stops that when it is done."""

    def __init__(self, behavior: BehaviorRun, hooks: Sequence[RunHook]) -> None:
        super().__init__()
        self._behavior, self._hooks = behavior, hooks

    def _on_step(self) -> bool:
        behavior = self._behavior
        behavior.returns.add([episode["r"] for episode in behavior.episodes])
        for hook in self._hooks:
            hook.on_step(behavior)
        if behavior.summary_is_due:
            behavior.returns.end_summary()
        return not behavior.is_done

    def _on_rollout_end(self) -> None:
        self._behavior.last_good.before_update()
        for hook in self._hooks:
            hook.on_update(self._behavior, is_over=False)

    def _on_rollout_start(self) -> None:
        for hook in self._hooks:
            hook.on_update(self._behavior, is_over=True)
