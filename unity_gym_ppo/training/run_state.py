"""What a run keeps in a model's zip, so that one rename saves it together with the weights.

The names of the fields are the keys in the file, so renaming one takes a new format version.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import TypeAdapter

from unity_gym_ppo.envs.conditions import Conditions


@dataclass(frozen=True)
class Standing:
    """Why a model is the best so far."""

    measure: str  # "reward", or with self-play "elo" or "league".
    lesson: int  # The sum of all environment parameters' lesson numbers.
    score: float


@dataclass
class Snapshot:
    """An earlier actor, for self-play."""

    step: int
    elo: float
    weights: dict[str, Any]
    #: None if it is not known. False for a snapshot from before format 3, which has no such key.
    trained_under: Conditions | Literal[False] | None = False

    def __deepcopy__(self, memo: Any) -> "Snapshot":
        return replace(self)  # The weights never change, so copies share them.


@dataclass
class SelfPlayState:
    elo: float  # Of the latest weights.
    snapshots: list[Snapshot]
    saved_at: int  # The step of the latest snapshot.
    team_since: int  # The step at which the learning team last changed.
    ghost_steps: int  # The decisions that the present opponent has made.
    # The rest is the league's alone.
    #: By each member's step, the points that the latest weights have won and lost against it.
    results: dict[int, list[float]] = field(default_factory=dict)
    champion: int | None = None  # The step of a snapshot that is clearly stronger than the latest weights.
    #: The actor's averaged weights, while the policy has the learner's.
    average: dict[str, Any] = field(default_factory=dict)
    #: The learner's, while the policy has the average. That is how a run saves it.
    learner: Snapshot | None = None


@dataclass
class RunState:
    #: The run's id.
    name: str | None = None
    #: By environment parameter, the number of its lesson.
    lessons: dict[str, int] = field(default_factory=dict)
    #: For each summary: its step, the mean reward, and the rewards' spread.
    curve: list[list[int | float]] = field(default_factory=list)
    #: For each summary with self-play: its step and the ELO.
    ratings: list[list[int | float]] = field(default_factory=list)
    #: From when the model was last saved as the best.
    standing: Standing | None = None
    self_play: SelfPlayState | None = None

    def as_it_was_at(self, snapshot: Snapshot) -> "RunState":
        assert self.self_play is not None
        step, conditions = snapshot.step, snapshot.trained_under or {}
        earlier = [one for one in self.self_play.snapshots if one.step <= step]
        return replace(
            self,
            lessons={name: conditions.get(name, {}).get("lesson", now) for name, now in self.lessons.items()},
            curve=[point for point in self.curve if point[0] <= step],
            ratings=[point for point in self.ratings if point[0] <= step],
            self_play=SelfPlayState(snapshot.elo, earlier, saved_at=step, team_since=step, ghost_steps=0),
        )

    @classmethod
    def from_stored(cls, stored: Any) -> "RunState":
        return _ADAPTER.validate_python(stored)

    def stored(self) -> dict[str, Any]:
        """As tensors and plain data, without the parts that are empty."""
        return _ADAPTER.dump_python(self, exclude_defaults=True)


_ADAPTER = TypeAdapter(RunState)
