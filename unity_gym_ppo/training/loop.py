"""The one loop between a stream and its learners."""

from collections.abc import Callable, Mapping
from typing import Protocol

from mlagents_envs.base_env import ActionTuple

from unity_gym_ppo.players.stream import Stream
from unity_gym_ppo.unity.reports import Reports


class Learner(Protocol):
    """Trains one behavior. It is handed reports and returns actions; it never touches the stream."""

    finished: bool

    @property
    def waits_for_all(self) -> bool:
        """Whether every player must have answered before the next step, so that timing changes nothing."""

    def observe(self, reports: Reports) -> None:
        """Take in an exchange, and learn if it is time to."""

    def act(self) -> ActionTuple:
        """Answer the decisions of the exchange observed last."""

    def meanwhile(self) -> None:
        """Use the time that the game takes for its step."""

    def cut(self, player: int | None = None) -> None:
        """Give up on the open decisions of one player or of all, whose outcome will never be reported."""


class TrainingLoop:
    """Drives a learner per behavior. It can be run again, and then goes on from the exchange at which it stopped."""

    def __init__(self, stream: Stream, learners: Mapping[str, Learner]) -> None:
        self.stream, self.learners = stream, learners
        #: The learner that is at work, or was when an error ended `run`.
        self.working: str | None = None
        self._clock: int | None = None  # The stream's clock at the exchange observed last.

    def run(self, goes_on: Callable[[], bool] | None = None) -> None:
        """Until every learner is finished, or while ``goes_on``, which is asked between exchanges and may add some."""
        stream = self.stream
        while goes_on() if goes_on else not all(learner.finished for learner in self.learners.values()):
            if stream.clock == self._clock and stream.reports is not None:
                asking = [
                    name for name, reports in stream.reports.items() if reports.n_deciding and name in self.learners
                ]
                actions = {name: self._turn_to(name).act() for name in asking}
                exchange = stream.advance(
                    actions, all(one.waits_for_all for one in self.learners.values()), self._meanwhile
                )
            else:
                # This is the start, or somebody else has moved the stream, such as an evaluation in a callback.
                for learner in self.learners.values():
                    learner.cut()
                exchange = stream.reset()
            self._clock = stream.clock
            for player in stream.lost_players:
                for learner in self.learners.values():
                    learner.cut(player)
            for name, reports in exchange.items():
                if name in self.learners:
                    self._turn_to(name).observe(reports)
            self.working = None

    def _meanwhile(self) -> None:
        for name in self.learners:
            self._turn_to(name).meanwhile()

    def _turn_to(self, name: str) -> Learner:
        self.working = name
        return self.learners[name]
