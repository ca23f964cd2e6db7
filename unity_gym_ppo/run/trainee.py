"""One behavior in a run: what happens as its steps are counted."""

import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm
from unity_gym_ppo.config.mlagents_schema import Behavior
from unity_gym_ppo.run.curriculum import Curriculum
from unity_gym_ppo.run.keeper import Keeper
from unity_gym_ppo.run.records import Timers

_LEAST_EPISODES = 20  # A model is judged on at least this many.


def summary_line(behavior: str, step: int, seconds: float, returns: list[float]) -> str:
    outcome = f"mean reward {np.mean(returns):.3f} +/- {np.std(returns):.3f}" if returns else "no episode ended"
    return f"{behavior}  step {step}  {seconds:.1f} s  {outcome}"


class Trainee(BaseCallback):
    """Prints summaries, reports to the curriculum, tells when a checkpoint is due, and stops at ``max_steps``."""

    model: UnityAlgorithm

    def __init__(
        self,
        behavior: str,
        settings: Behavior,
        model: UnityAlgorithm,
        keeper: Keeper,
        curriculum: Curriculum,
        timers: Timers,
    ) -> None:
        super().__init__()
        self.behavior, self.settings, self.model, self.keeper = behavior, settings, model, keeper
        self._curriculum, self._timers = curriculum, timers
        self.checkpoint_is_due = False
        self._returns: list[float] = []
        self._recent: deque[float] = deque(maxlen=_LEAST_EPISODES)
        self._to_pass_over = 0
        self._in_this_lesson = 0  # Of `_returns`.
        self._update_began: float | None = None

    @property
    def curve(self) -> list[list[float]]:
        return self.model._run_state.setdefault("curve", [])

    @property
    def elo(self) -> float | None:
        return self.model._run_state["self_play"]["elo"] if self.settings.self_play else None

    @property
    def recent_reward(self) -> float | None:
        returns = self._returns[-self._in_this_lesson :] if self._in_this_lesson > len(self._recent) else self._recent
        return float(np.mean(returns)) if returns else None

    def start_lesson(self) -> None:
        self._recent.clear()
        # The episodes that are open now began under the earlier lesson.
        self._in_this_lesson, self._to_pass_over = (
            0,
            self.model._training[1].n_open_episodes if self.model._training else 0,
        )

    def offer_best(self, is_last: bool = False) -> None:
        """A few lucky episodes count only at the end, and only if the lesson has no best model yet."""
        lesson, score = sum(self._curriculum.lessons.values()), self.recent_reward if self.elo is None else self.elo
        is_sure = self.elo is not None or len(self._recent) == _LEAST_EPISODES
        if self._curriculum.advanced:  # The score is of the lesson before.
            return
        if score is not None and (is_sure or (is_last and not self.keeper.has_best_of(lesson))):
            self.keeper.offer_best("reward" if self.elo is None else "elo", lesson, score)

    def _on_step(self) -> bool:
        step, settings = self.model.num_timesteps, self.settings
        ended = (
            [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
            if self.locals["dones"].any()
            else []
        )
        self._returns += ended
        own, self._to_pass_over = ended[self._to_pass_over :], max(self._to_pass_over - len(ended), 0)
        self._recent.extend(own)
        self._in_this_lesson += len(own)
        if self._just_passed(settings.summary_freq):
            self._summarize()
        self._curriculum.report(self.behavior, step / settings.max_steps, ended)
        self.checkpoint_is_due |= self._just_passed(settings.checkpoint_interval) or step >= settings.max_steps
        return step < settings.max_steps

    def _on_rollout_end(self) -> None:
        self._update_began = self._timers.elapsed

    def _on_rollout_start(self) -> None:
        if self._update_began is not None:
            self._timers.add("update", self._update_began)

    def _just_passed(self, interval: int) -> bool:
        return self.model.num_timesteps % interval < self.model.n_envs

    def _summarize(self) -> None:
        step, returns = self.model.num_timesteps, self._returns
        line = summary_line(self.behavior, step, self._timers.elapsed, returns)
        print(line if self.elo is None else f"{line}  ELO {self.elo:.1f}", flush=True)
        for name, number in self._curriculum.lessons.items():
            self.logger.record(f"Environment/Lesson Number/{name}", number)
        if self.elo is not None:
            self.logger.record("Self-play/ELO", self.elo)
        if returns:
            self.curve.append([step, float(np.mean(returns)), float(np.std(returns))])
            riding_out_a_full_disk(self.offer_best)
        self._returns, self._in_this_lesson = [], 0


def riding_out_a_full_disk(write: Callable[[], Any]) -> None:
    """In mid-run, a write that fails has changed no file, and the next one may work."""
    try:
        write()
    except OSError as error:
        warnings.warn(
            f"Could not save, and will try again. Earlier checkpoints are intact. {time.strftime('%X')}: {error}",
            stacklevel=2,
        )
