"""The games between two contestants."""

import bisect
import itertools
import math
import warnings
from typing import NamedTuple

from unity_gym_ppo.players.behaviors import EXCHANGES_TO_APPEAR, team_of
from unity_gym_ppo.players.fixed_policy import FixedPolicy
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.players.scoreboard import Scoreboard
from unity_gym_ppo.tools.match.contestants import Contestant
from unity_gym_ppo.training.devices import playing


class Record(NamedTuple):
    """The games between two contestants, as the first of them sees the results."""

    wins: int
    draws: int
    losses: int


class _Lineup(NamedTuple):
    """The two teams whose results are compared, and who plays each."""

    own: int
    rival: int
    first: Contestant
    second: Contestant

    def contestant_of(self, team: int) -> Contestant:
        """Any further team goes to one contestant, and to the other when the two have changed places."""
        if team in (self.own, self.rival):
            return self.first if team == self.own else self.second
        return self.first if team % 2 == (self.own < self.rival) else self.second


class Referee:
    """Plays pairings in one game.

    Args:
        pool: The game.
        deterministic: Whether the models take their likeliest actions.
        max_steps: The decisions after which one side's games are given up.
    """

    def __init__(self, pool: PlayerPool, deterministic: bool, max_steps: int) -> None:
        self._pool, self._deterministic, self._max_steps = pool, deterministic, max_steps
        pool.reset()
        for _ in range(EXCHANGES_TO_APPEAR):
            if len(self._teams) > 1:
                return
            pool.step({})
        raise ValueError(
            f"A match needs at least two Team Ids, but the game has {list(pool.specs)}. To score one model, use eval."
        )

    @property
    def _teams(self) -> list[int]:
        return sorted(set(map(team_of, self._pool.specs)))

    @playing()
    def play(self, first: Contestant, second: Contestant, n_games: int) -> Record:
        """Play from both sides. If the teams have different behaviors, the models may fit only one way round."""
        sides, misfits = [], []
        for own, rival in itertools.permutations(self._teams, 2):
            lineup = _Lineup(own, rival, first, second)
            try:
                sides.append((lineup, {name: self._policy(lineup, name) for name in self._pool.specs}))
            except ValueError as error:
                misfits.append(error)
        if not sides:
            raise ValueError(f"{first.name} cannot play {second.name}. {misfits[0]}")
        if misfits:
            warnings.warn(f"{first.name} and {second.name} do not change sides. {misfits[0]}", stacklevel=2)
        counts = ((n_games + index) // len(sides) for index in range(len(sides)))
        scores = [score for side, count in zip(sides, counts, strict=True) for score in self._play_side(*side, count)]
        return Record(scores.count(1), scores.count(0.5), scores.count(0))

    def _policy(self, lineup: _Lineup, name: str) -> FixedPolicy:
        return lineup.contestant_of(team_of(name)).policy(name, self._pool, self._deterministic)

    def _play_side(self, lineup: _Lineup, policies: dict[str, FixedPolicy], n_games: int) -> list[float]:
        """Scores the first games to begin, since the first to end would be the short ones. A time limit is a draw.

        Those that begin with the reset are left out, since Unity plays their first step with actions that nobody chose.
        """
        pool, exchange, n_steps, n_left_out = self._pool, self._pool.reset(), 0, 0
        # Of each team's behaviors, the one whose rewards tell who has won.
        own, rival = (min(name for name in pool.specs if team_of(name) == team) for team in (lineup.own, lineup.rival))
        scoreboard, numbers, scores = Scoreboard(), list[int](), dict[int, float]()
        while (
            n_judged := bisect.bisect_left(numbers, min(scoreboard.unjudged(own, rival), default=math.inf))
        ) < n_games:
            if (n_steps := n_steps + sum(map(len, exchange.values()))) > self._max_steps:
                raise ValueError(
                    f"Only {n_judged} of {n_games} games ended within {self._max_steps} decisions. End each game for "
                    "all teams after a time limit, or raise --max-steps."
                )
            for verdict in scoreboard.update(exchange, [(own, rival)]):
                if verdict.number >= n_left_out:
                    bisect.insort(numbers, verdict.number)
                    scores[verdict.number] = 0.5 if verdict.score is None else verdict.score
            n_left_out = n_left_out or scoreboard.games[own].n_begun
            policies.update({name: self._policy(lineup, name) for name in exchange.keys() - policies.keys()})
            exchange = pool.step({name: policies[name].answer(reports) for name, reports in exchange.items()})
        return [scores[number] for number in numbers[:n_games]]
