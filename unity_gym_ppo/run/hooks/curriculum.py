"""Which lesson each environment parameter is in."""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from unity_gym_ppo._logging import log
from unity_gym_ppo.config.parameter_schema import CompletionCriteria, Lesson, Parameter
from unity_gym_ppo.run.hooks.base import BehaviorRun, Request, RunHook
from unity_gym_ppo.unity.reports import Reports

_EPISODES_IF_UNSET = 10  # ML-Agents would let one lucky episode end a lesson.
_SMOOTHING = 0.25
_IN_WORDS = {"group_reward": "group reward", "elo": "rating"}


class Curriculum:
    """Moves each parameter on by its own history, which no other parameter's progress clears.

    Attributes:
        lessons: By name, the present lesson's number from 0. The argument gives the lessons to start in.
        advanced: The parameters that have moved on since somebody emptied this.
        needs_reset: Whether one of their criteria asked for a reset.
    """

    def __init__(self, parameters: Mapping[str, Parameter], lessons: Mapping[str, int]) -> None:
        self._curricula = {name: parameter.curriculum for name, parameter in parameters.items()}
        self.lessons = {name: min(lessons.get(name, 0), len(steps) - 1) for name, steps in self._curricula.items()}
        for name, number in self.lessons.items():
            if number < lessons.get(name, 0):
                warnings.warn(f"{name} was in lesson {lessons[name]}, but now its last is {number}.", stacklevel=2)
        self.advanced: list[str] = []
        self.needs_reset = False
        # As in ML-Agents, a behavior's mean is over as many episodes as any of its lessons asks for.
        self._windows: dict[str, int] = defaultdict(int)
        for criteria in filter(
            None, (lesson.completion_criteria for steps in self._curricula.values() for lesson in steps)
        ):
            self._windows[criteria.behavior] = max(self._windows[criteria.behavior], _least_episodes(criteria), 1)
        self._returns: dict[str, deque[float]] = {}
        self._smoothed: dict[str, float] = {}

    @property
    def total(self) -> int:
        """The sum of all parameters' lesson numbers, which rises with each new lesson."""
        return sum(self.lessons.values())

    @property
    def last_total(self) -> int:
        return sum(len(steps) - 1 for steps in self._curricula.values())

    def forget_returns(self) -> None:
        self._returns.clear()
        self._smoothed.clear()

    def values(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        return {name: self.lesson(name).value.for_env() for name in (self.lessons if names is None else names)}

    def lesson(self, name: str) -> Lesson:
        return self._curricula[name][self.lessons[name]]

    def is_staged(self, name: str) -> bool:
        return len(self._curricula[name]) > 1

    def waiting(self) -> dict[str, CompletionCriteria]:
        """By parameter, what would move it on."""
        unfinished = (name for name, steps in self._curricula.items() if self.lessons[name] + 1 < len(steps))
        return {name: criteria for name in unfinished if (criteria := self.lesson(name).completion_criteria)}

    def report(
        self,
        behavior: str,
        progress: float,
        returns: Sequence[float],
        group_returns: Sequence[float] = (),
        elo: float | None = None,
    ) -> None:
        """Take in a behavior's share of its ``max_steps``, its rating, and the returns of episodes that now count."""
        if behavior not in self._windows:
            return
        # Each episode counts with the rating that it has led to, so a lucky peak does not end a lesson.
        by_measure = {"group_reward": group_returns, "elo": [] if elo is None else [elo] * len(returns)}
        for name, criteria in self.waiting().items():
            # Until the game has heard of a new lesson, episodes are still of the earlier one.
            if (
                criteria.behavior == behavior
                and name not in self.advanced
                and self._is_met(name, criteria, progress, by_measure.get(criteria.measure, returns))
            ):
                self.lessons[name] += 1
                del self._returns[name]
                self._smoothed.pop(name, None)
                self.advanced.append(name)
                self.needs_reset |= criteria.require_reset

    def describe_waiting(self, behavior: str, progress: float) -> Iterator[str]:
        """How far each parameter that this behavior moves on is from its next lesson."""
        for name, criteria in self.waiting().items():
            if criteria.behavior == behavior and name not in self.advanced:
                history, least = self._returns.get(name, ()), _least_episodes(criteria)
                mean = self._smoothed.get(name, sum(history) / len(history)) if history else None
                measure = progress if criteria.measure == "progress" else mean
                episodes = f", after {len(history)} of at least {least} episodes" if len(history) < least else ""
                yield (
                    f"The next lesson of {name} needs a {_IN_WORDS.get(criteria.measure, criteria.measure)} above "
                    f"{criteria.threshold:g}. It is {'unknown' if measure is None else f'{measure:.3f}'}{episodes}."
                )

    def _is_met(self, name: str, criteria: CompletionCriteria, progress: float, returns: Sequence[float]) -> bool:
        history = self._returns.setdefault(name, deque(maxlen=self._windows[criteria.behavior]))
        history.extend(returns)
        if len(history) < _least_episodes(criteria):
            return False
        if criteria.measure == "progress":
            return progress > criteria.threshold
        if not returns:
            return False
        measure = sum(history) / len(history)
        if criteria.signal_smoothing:
            # From the first mean. ML-Agents starts from 0, with which a mean of -1 passes a threshold of -0.8.
            measure = self._smoothed[name] = measure + _SMOOTHING * (self._smoothed.get(name, measure) - measure)
        return measure > criteria.threshold


def _least_episodes(criteria: CompletionCriteria) -> int:
    return criteria.min_lesson_length or (0 if criteria.measure == "progress" else _EPISODES_IF_UNSET)


class CurriculumHook(RunHook):
    """Tells the game of each new lesson, through ``set_parameters``."""

    def __init__(self, curriculum: Curriculum, set_parameters: Callable[[Mapping[str, Any]], None]) -> None:
        self._curriculum, self._set_parameters = curriculum, set_parameters
        self._behaviors: list[BehaviorRun] = []
        if curriculum.lessons:
            set_parameters(curriculum.values())

    def on_start(self, behaviors: Sequence[str]) -> None:
        self._log_lessons(list(self._curriculum.lessons))

    def on_behavior(self, behavior: BehaviorRun) -> None:
        self._behaviors.append(behavior)
        behavior.state.lessons = self._curriculum.lessons

    def on_game_changed(self) -> None:
        self._curriculum.forget_returns()
        for behavior in self._behaviors:
            behavior.start_lesson()

    def on_step(self, behavior: BehaviorRun) -> None:
        for name, number in self._curriculum.lessons.items() if behavior.summary_is_due else ():
            behavior.model.logger.record(f"Environment/Lesson Number/{name}", number)
        progress = behavior.step / behavior.settings.max_steps
        self._curriculum.report(behavior.name, progress, behavior.own_returns, behavior.group_returns, behavior.elo)
        for line in self._curriculum.describe_waiting(behavior.name, progress) if behavior.summary_is_due else ():
            log.info(f"  {line}")

    def after_exchange(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> list[Request]:
        curriculum = self._curriculum
        if not curriculum.advanced:
            return []
        names, needs_reset = curriculum.advanced, curriculum.needs_reset
        curriculum.advanced, curriculum.needs_reset = [], False
        self._set_parameters(curriculum.values(names))
        self._log_lessons(names)
        for behavior in self._behaviors:
            behavior.start_lesson()
        # Saving now, so that a run never resumes in a lesson that its weights have not earned.
        return [Request.SAVE, Request.RESET] if needs_reset else [Request.SAVE]

    def _log_lessons(self, names: list[str]) -> None:
        curriculum = self._curriculum
        for name in filter(curriculum.is_staged, names):
            lesson = curriculum.lesson(name)
            log.info(f"{name} is in lesson {curriculum.lessons[name]}, {lesson.name!r}: {lesson.value.describe()}")
