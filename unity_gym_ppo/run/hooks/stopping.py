"""Ending a behavior's training at a reward, or when it has stopped improving."""

import warnings

from unity_gym_ppo._logging import log
from unity_gym_ppo.run.hooks.base import BehaviorRun, RunHook
from unity_gym_ppo.run.hooks.curriculum import Curriculum


class StoppingHook(RunHook):
    """It judges at each summary, by the mean reward or the rating."""

    def __init__(self, curriculum: Curriculum) -> None:
        self._curriculum = curriculum
        self._best: dict[str, tuple[tuple[int, float], int]] = {}  # Each behavior's lesson and score, and their step.

    def on_game_changed(self) -> None:
        self._best.clear()

    def on_step(self, behavior: BehaviorRun) -> None:
        is_judged = behavior.summary_is_due and not behavior.is_done and not self._curriculum.advanced
        if is_judged and (reason := self._reason(behavior)):
            behavior.must_stop = True
            log.info(f"{behavior.name} stops at step {behavior.step}, since {reason}.")

    def warn_if_short(self, behavior: BehaviorRun) -> None:
        goal, mean = behavior.settings.stop_at_reward, behavior.returns.mean
        if (
            goal is None
            or behavior.step == behavior.first_step
            or (mean is not None and mean >= goal and not self._curriculum.waiting())
        ):
            return
        outcome = "It has no mean reward yet" if mean is None else f"Its mean reward is {mean:.3f}"
        warnings.warn(
            f"{behavior.name} has ended short of its stop_at_reward of {goal:g}. {outcome}"
            f"{', and the last lesson has not begun' * bool(self._curriculum.waiting())}.",
            stacklevel=2,
        )

    def _reason(self, behavior: BehaviorRun) -> str | None:
        settings, returns = behavior.settings, behavior.returns
        score = (returns.mean if returns.are_enough else None) if behavior.elo is None else behavior.elo
        if score is None:
            return None
        criteria = self._curriculum.waiting().values()
        waiting = [one.measure for one in criteria if one.behavior == behavior.name]
        if settings.stop_at_reward is not None and score >= settings.stop_at_reward and not criteria:
            return f"its mean reward has reached the stop_at_reward of {settings.stop_at_reward:g}"
        standing = self._curriculum.total, score
        if behavior.name not in self._best or standing > self._best[behavior.name][0]:
            self._best[behavior.name] = standing, behavior.step
        stalled = behavior.step - self._best[behavior.name][1]
        if settings.stop_after_stall and stalled >= settings.stop_after_stall and "progress" not in waiting:
            return f"it has not improved for {stalled} steps, and stop_after_stall is {settings.stop_after_stall}"
        return None
