"""Who has won a game, which only a comparison of the sides' results can tell.

One game pays 1 and -1, another 1 and 0, and a third -0.01 and -1. In each, the winner gets more.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from unity_gym_ppo.players.games import Game, Games
from unity_gym_ppo.unity.reports import Reports

_MOST_WAITING = 100  # For each open game. With more, the other side's games do not end.


class Verdict(NamedTuple):
    own: str
    rival: str
    number: int  # Of the own side's game.
    score: float | None  # 1, 0.5 or 0 for the own side. None if both have reached a time limit.
    margin: float  # How much more than its rival the own side has got.


class Scoreboard:
    """Judges the games between pairs of sides, which are the keys of an exchange.

    Unity does not say who has played whom. Games that both sides end in one exchange belong together. Where the sides
    end at different times, or have different numbers of agents, their games wait until each area may have had one.
    """

    def __init__(self) -> None:
        self.games: dict[str, Games] = defaultdict(Games)
        self._waiting: dict[tuple[str, str], tuple[list[Game], list[Game]]] = {}

    def update(self, exchange: Mapping[str, Reports], pairs: Iterable[tuple[str, str]]) -> list[Verdict]:
        """Each pair is an own side and a rival."""
        ended = {side: self.games[side].update(reports) for side, reports in exchange.items()}
        return [
            Verdict(own, rival, *judged)
            for own, rival in pairs
            if ended.get(own) or ended.get(rival)
            for judged in self._judge(own, rival, ended.get(own, []), ended.get(rival, []))
        ]

    def unjudged(self, own: str, rival: str) -> list[int]:
        """The numbers of the own side's games that are open or wait for their verdicts."""
        waiting = self._waiting.get((own, rival), ([], []))[0]
        return [*self.games[own].open_numbers, *(game.number for game in waiting)]

    def forget(self, player: int | None = None) -> None:
        """The open games of one player, or of all, will never end."""
        self._waiting.clear()
        for games in self.games.values():
            games.forget(player)

    def _judge(
        self, own: str, rival: str, of_own: list[Game], of_rival: list[Game]
    ) -> Iterable[tuple[int, float | None, float]]:
        waiting = self._waiting.pop((own, rival), None)
        if waiting is None and len(of_own) == len(of_rival):
            return _compare(of_own, of_rival)
        if waiting is not None:
            of_own, of_rival = waiting[0] + of_own, waiting[1] + of_rival
        n_open = [max(self.games[side].n_open, 1) for side in (own, rival)]
        if min(len(of_own), len(of_rival)) >= min(n_open):
            return _compare(of_own, of_rival)
        if max(len(of_own), len(of_rival)) > _MOST_WAITING * max(n_open):
            warnings.warn(
                f"Of {own} and {rival}, only one ends its episodes, so no winner can be told. When a game is over, "
                "call EndEpisode for every side.",
                stacklevel=2,
            )
        else:
            self._waiting[own, rival] = of_own, of_rival
        return ()


def _compare(own: list[Game], rival: list[Game]) -> Iterator[tuple[int, float | None, float]]:
    """One side's best result belongs with the other's worst. The side with more games gives an even sample of them."""
    count = min(len(own), len(rival))
    own, rival = (_evenly_spaced(sorted(games, key=_rank), count) for games in (own, rival))
    n_decided = count - min(sum(game.interrupted for game in games) for games in (own, rival))
    yield from ((game.number, None, 0) for game in own[n_decided:])
    own, rival = (sorted(games[:n_decided], key=lambda game: game.result) for games in (own, rival))
    for game, other in zip(own, reversed(rival), strict=True):
        margin = game.result - other.result
        yield game.number, float(margin > 0) if margin else 0.5, margin


def _rank(game: Game) -> tuple[bool, float]:
    return game.interrupted, game.result


def _evenly_spaced(games: list[Game], count: int) -> list[Game]:
    return [games[(2 * index + 1) * len(games) // (2 * count)] for index in range(count)]
