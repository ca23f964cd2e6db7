"""The base of every simulated scene: what Unity's ``Agent`` does, for a whole crowd at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from mlagents_envs.base_env import ActionTuple, BehaviorSpec, ObservationSpec

from unity_gym_ppo.unity.builtin_channels import Aggregation
from unity_gym_ppo.unity.layout import sensor_spec
from unity_gym_ppo.unity.reports import Reports


def vector_sensor(size: int, name: str | None = None, goal: bool = False) -> ObservationSpec:
    return sensor_spec((size,), name or f"VectorSensor_size{size}", goal)


class Scene(ABC):
    """The agents of one behavior, each in a numbered seat, and the rules that they play by.

    A subclass holds its state in arrays over seats. Methods take ``seats``, an array of seat numbers.

    Args:
        rng: The source of all randomness.
        ids: Hands out agent ids, which all scenes of a player share.
        n_agents: The number of seats, or None for the scene's own.
    """

    behavior: ClassVar[str]
    spec: ClassVar[BehaviorSpec]
    team: ClassVar[int] = 0
    default_agents: ClassVar[int] = 1
    decision_period: ClassVar[int] = 1
    #: The ticks after which an episode is interrupted; 0 for never.
    max_step: ClassVar[int] = 0
    #: The names of the sensors that go over the wire as PNG.
    compressed: ClassVar[tuple[str, ...]] = ()

    def __init__(self, rng: np.random.Generator, ids: Iterator[int], n_agents: int | None = None) -> None:
        self.rng, self._new_ids = rng, ids
        self.n_agents = n = n_agents or self.default_agents
        self.seats = np.arange(n)
        self.ids = np.zeros(n, np.int64)
        self.enabled = np.zeros(n, bool)
        self.ticks = np.zeros(n, np.int64)
        self.group_ids = np.zeros(n, np.int32)
        # Earned since each agent's last report.
        self.rewards = np.zeros(n, np.float32)
        self.group_rewards = np.zeros(n, np.float32)
        # The actions in force, which last until the agent's next decision.
        self.continuous = np.zeros((n, self.spec.action_spec.continuous_size), np.float32)
        self.discrete = np.zeros((n, self.spec.action_spec.discrete_size), np.int32)
        #: Environment parameters and float properties, as the trainer set them.
        self.parameters: dict[str, float] = {}
        self.stats: list[tuple[str, float, Aggregation]] = []
        #: For another library's env, object [n]: each seat's latest ``info``.
        self.infos: np.ndarray | None = None
        self._ending_reported = np.zeros(n, bool)
        self._queued: list[Reports] = []
        #: The seats that asked in the latest exchange, in the order of their reports.
        self.waiting = self.seats[:0]
        self._waiting_masks = np.empty((0, 0), bool)
        self.build()

    # What a scene defines.

    @abstractmethod
    def build(self) -> None:
        """Allocate the state."""

    @abstractmethod
    def begin_episode(self, seats: np.ndarray) -> None:
        """Put these seats in a starting state."""

    @abstractmethod
    def observe(self, seats: np.ndarray) -> list[np.ndarray]:
        """A new float32 [len(seats), *shape] array per sensor."""

    @abstractmethod
    def simulate(self) -> None:
        """Play one tick with the actions in force: pay ``rewards``, and end episodes."""

    def render(self) -> np.ndarray | None:
        """A uint8 [H, W, 3] picture, if it can draw itself."""
        return None

    @property
    def can_render(self) -> bool:
        return type(self).render is not Scene.render

    def release(self) -> None:  # noqa: B027
        """Free what the scene holds, since its player is closing."""

    def meet(self, scenes: Sequence["Scene"]) -> None:  # noqa: B027
        """Get to know all the scenes of the player, before the first reset."""

    def allowed(self, seats: np.ndarray) -> np.ndarray:
        """bool [len(seats), sum of branches]."""
        return np.ones((len(seats), sum(self.spec.action_spec.discrete_branches)), bool)

    def asking(self, tick: int) -> np.ndarray:
        """The seats that ask for a decision in this tick of the academy."""
        return self.seats[self.enabled] if tick % self.decision_period == 0 else self.seats[:0]

    # What a scene calls.

    def spawn(self, seats: np.ndarray) -> None:
        self.ids[seats] = [next(self._new_ids) for _ in seats]
        self.enabled[seats] = True
        self._ending_reported[seats] = False
        self.rewards[seats] = self.group_rewards[seats] = 0
        self._restart(seats)

    def end_episode(self, seats: np.ndarray, interrupted: bool = False) -> None:
        if len(seats):
            self._report_ending(seats, interrupted)
            self._restart(seats)

    def destroy(self, seats: np.ndarray, interrupted: bool = False) -> None:
        self._report_ending(seats, interrupted)
        self.enabled[seats] = False

    # What the academy calls.

    def reset(self) -> None:
        """Restart every episode. As in Unity, no ending is reported and unsent reward survives."""
        self._restart(self.seats[self.enabled])
        self.spawn(self.seats[~self.enabled])
        self.waiting = self.seats[:0]

    def collect_reports(self, tick: int) -> Reports | None:
        self.waiting = self.asking(tick)
        if len(self.waiting):
            self._waiting_masks = self.allowed(self.waiting)
            self._queue(self.waiting, self._waiting_masks, ended=False, interrupted=False)
            self._ending_reported[self.waiting] = False
        queued, self._queued = self._queued, []
        return Reports.join(queued) if queued else None

    def take_actions(self, actions: ActionTuple | None) -> None:
        seats = self.waiting
        if actions is None:
            actions = self.spec.action_spec.empty_action(len(seats))
        if (
            actions.continuous.shape != self.continuous[seats].shape
            or actions.discrete.shape != self.discrete[seats].shape
        ):
            raise ValueError(f"{len(seats)} agents of {self.behavior} asked, but the actions have another shape.")
        self.continuous[seats], self.discrete[seats] = actions.continuous, actions.discrete
        if len(seats) and self.discrete.shape[1]:
            starts = np.cumsum([0, *self.spec.action_spec.discrete_branches[:-1]])
            # Unity carries out a masked action like any other. Counting them shows whether a trainer obeys.
            if forbidden := (~np.take_along_axis(self._waiting_masks, actions.discrete + starts, axis=1)).sum():
                self.stats.append(("Scene/Masked Actions", float(forbidden), Aggregation.SUM))

    def tick(self) -> None:
        self.ticks += 1
        self.simulate()
        if self.max_step and self.ticks.max() >= self.max_step:
            self.end_episode(np.flatnonzero(self.enabled & (self.ticks >= self.max_step)), interrupted=True)

    def _restart(self, seats: np.ndarray) -> None:
        self.ticks[seats] = self.continuous[seats] = self.discrete[seats] = 0
        self.begin_episode(seats)

    def _report_ending(self, seats: np.ndarray, interrupted: bool) -> None:
        # Unity drops a second ending with no decision between; its reward stays for the next report.
        seats = seats[~self._ending_reported[seats]]
        if len(seats):
            self._queue(seats, np.ones_like(self.allowed(seats)), ended=True, interrupted=interrupted)
            self._ending_reported[seats] = True

    def _queue(self, seats: np.ndarray, masks: np.ndarray, ended: bool, interrupted: bool) -> None:
        reports = Reports(
            agents=self.ids[seats],
            observations=self.observe(seats),
            rewards=self.rewards[seats],
            group_ids=self.group_ids[seats],
            group_rewards=self.group_rewards[seats],
            masks=masks,
            interrupted=np.full(len(seats), interrupted),
            n_ended=len(seats) if ended else 0,
            infos=None if self.infos is None else self.infos[seats],
        )
        self._queued.append(reports)
        self.rewards[seats] = self.group_rewards[seats] = 0
