"""The games between two contestants."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from unity_gym_ppo.match.contestants import Contestant
from unity_gym_ppo.players.behaviors import EXCHANGES_TO_APPEAR, team_of, without_team
from unity_gym_ppo.players.fixed_policy import FixedPolicy
from unity_gym_ppo.players.games import Games
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.training.devices import playing


class Record(NamedTuple):
    """Of the first of two contestants."""

    wins: int
    draws: int
    losses: int


class Referee:
    """Plays pairings in one game.

    Args:
        pool: The game.
        n_games: For each pairing, shared between its sides.
        deterministic: Whether the models take their likeliest actions.
        max_steps: The decisions after which one side's games are given up.
    """

    def __init__(self, pool: PlayerPool, n_games: int, deterministic: bool, max_steps: int) -> None:
        self._pool, self._n_games, self._deterministic, self._max_steps = pool, n_games, deterministic, max_steps
        pool.reset()
        for _ in range(EXCHANGES_TO_APPEAR):
            if len(teams := sorted(set(map(team_of, pool.specs)))) > 1:
                break
            pool.step({})
        if len(teams) != 2:
            raise ValueError(
                f"A match needs two Team Ids, but the game has {list(pool.specs)}. To score one model, use eval."
            )
        self._teams = teams

    @playing()
    def play(self, first: Contestant, second: Contestant) -> Record:
        """On each side that their models fit. Where the sides have different behaviors, that may be only one."""
        sides, misfits = [], []
        for own, other in (self._teams, self._teams[::-1]):
            lineup = {own: first, other: second}
            try:
                sides.append((own, lineup, {name: self._policy(lineup, name) for name in self._pool.specs}))
            except ValueError as error:
                misfits.append(error)
        if not sides:
            raise ValueError(f"{first.name} cannot play {second.name}. {misfits[0]}")
        if misfits:
            warnings.warn(f"{first.name} and {second.name} do not change sides. {misfits[0]}", stacklevel=2)
        records = [self._play_side(*side, (self._n_games + index) // len(sides)) for index, side in enumerate(sides)]
        return Record(*map(sum, zip(*records, strict=True)))

    def _policy(self, lineup: Mapping[int, Contestant], name: str) -> FixedPolicy:
        if (contestant := lineup.get(team_of(name))) is None:
            raise ValueError(f"A match needs two Team Ids, but {name!r} has appeared with a third.")
        if (model := contestant.models.get(without_team(name), contestant.models.get(None))) is None:
            raise ValueError(f"{contestant.name} has no model for the behavior {without_team(name)!r}.")
        return FixedPolicy(model, name, self._pool.specs[name], self._deterministic)

    def _play_side(
        self, team: int, lineup: Mapping[int, Contestant], policies: dict[str, FixedPolicy], n_games: int
    ) -> Record:
        """Counts the first games to begin, since the first to end would be the short ones. A time limit is a draw."""
        pool, exchange, n_steps = self._pool, self._pool.reset(), 0
        # Of each team's behaviors, the one whose rewards tell who has won.
        judged = [min(name for name in pool.specs if (team_of(name) == team) == is_own) for is_own in (True, False)]
        games, scores = [Games(), Games()], [Counter[float](), Counter[float]()]
        while (n_ended := min(one.total() for one in scores)) < n_games:
            if (n_steps := n_steps + sum(map(len, exchange.values()))) > self._max_steps:
                raise ValueError(
                    f"Only {n_ended} of {n_games} games ended within {self._max_steps} decisions. End each game for "
                    "both teams after a time limit, or raise --max-steps."
                )
            for name, own_games, own_scores in zip(judged, games, scores, strict=True):
                ended = own_games.update(exchange[name]) if name in exchange else ()
                own_scores.update(0.5 if game.interrupted else game.score for game in ended if game.number < n_games)
            policies.update({name: self._policy(lineup, name) for name in exchange.keys() - policies.keys()})
            exchange = pool.step({name: policies[name].answer(reports) for name, reports in exchange.items()})
        return _agree(*scores)


def _agree(own: Counter[float], other: Counter[float]) -> Record:
    """A game may pay only its winner, or only its loser. One that both sides claim is a draw."""
    count, wins, losses = own.total(), max(own[1.0], other[0.0]), max(own[0.0], other[1.0])
    if (disputed := max(wins + losses - count, 0)) > count / 5:
        warnings.warn(
            "In many games both teams' last rewards have the same sign, so those count as draws. End a game with a "
            "reward above 0 for the winner alone.",
            stacklevel=2,
        )
    return Record(wins - disputed, count - wins - losses + 2 * disputed, losses - disputed)
