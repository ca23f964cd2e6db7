"""In which games a member of the league stands in for the present model, and how those games end.

Unity does not say who plays whom. So only one team at a time gets a member, and whoever it meets is the present model.
It gets that member for the games that it begins during a *visit*, and keeps it until they end. A *round* is a member's
visit to each team in turn, so that the advantage of a side cancels out.
"""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from unity_gym_ppo.players.behaviors import team_of, without_team
from unity_gym_ppo.players.scoreboard import Scoreboard, Verdict
from unity_gym_ppo.unity.reports import Reports

_PATIENCE = 20  # A visit's game is given up once so many later ones have begun in each area.


@dataclass
class _Visit:
    team: int
    #: By each full name of the team, the numbers of the member's games.
    numbers: dict[str, range]
    is_open: bool = True
    # The points that the present model has won and lost against the member, and the games that these come from.
    won: float = 0.0
    lost: float = 0.0
    n_games: float = 0.0


class Matchmaker:
    """``latest_share`` of the games are left to the present model on all sides."""

    def __init__(self, latest_share: float) -> None:
        self._latest_share, self._scoreboard = latest_share, Scoreboard()
        self._sides: dict[int, str] = {}  # By team, the full name whose rewards tell who has won.
        self._visit: _Visit | None = None
        self._round: dict[int, _Visit] = {}  # By team, the visits that are over.
        self._margins, self._n_decided = 0.0, 0

    def update(self, exchange: Mapping[str, Reports]) -> dict[str, np.ndarray]:
        """Returns, for each full name that is being visited, bool [N]: which of its reports are the member's."""
        for verdict in self._scoreboard.update(exchange, itertools.permutations(self._sides.values(), 2)):
            self._count(verdict, 1 / (len(self._sides) - 1))
        if (visit := self._visit) is None:
            return {}
        if visit.is_open:
            visit.numbers = {name: range(own.start, self._n_begun(name)) for name, own in visit.numbers.items()}
        numbers = {name: self._scoreboard.games[name].of_reports for name in visit.numbers.keys() & exchange.keys()}
        return {
            name: (visit.numbers[name].start <= own) & (own < visit.numbers[name].stop) for name, own in numbers.items()
        }

    def move_on(self, names: Collection[str]) -> tuple[float, float] | None:
        """Between exchanges. If a round has ended, returns the points that the present model has won and lost."""
        if (visit := self._visit) is not None and self._is_over(visit):
            self._round[visit.team], self._visit = visit, None
        if self._visit is not None or len(set(map(team_of, names))) < 2 or self._latest_share >= 1:
            return None
        self._choose_sides(names)
        if waiting := sorted(self._sides.keys() - self._round.keys()):
            own = (name for name in names if team_of(name) == waiting[0])
            self._visit = _Visit(waiting[0], {name: range(self._n_begun(name), 0) for name in own})
            return None
        visits, self._round = list(self._round.values()), {}
        if not (n_games := min(visit.n_games for visit in visits)):
            return None
        # Each side counts as many games.
        won, lost = np.sum([np.multiply([one.won, one.lost], n_games / one.n_games) for one in visits], axis=0).tolist()
        return won, lost

    def forget(self, player: int | None = None) -> None:
        """The open games of one player, or of all, will never end."""
        self._scoreboard.forget(player)

    def _n_begun(self, name: str) -> int:
        return self._scoreboard.games[name].n_begun

    def _choose_sides(self, names: Collection[str]) -> None:
        """A team may have bystanders. Its players end their episodes, and most often have their like on other teams."""

        def fitness(name: str) -> tuple[bool, int, str]:
            games = self._scoreboard.games[name]
            return games.n_begun > games.n_open, list(map(without_team, names)).count(without_team(name)), name

        self._sides = {team_of(name): name for name in sorted(names, key=fitness)}

    def _is_over(self, visit: _Visit) -> bool:
        busiest = max(sorted(visit.numbers), key=lambda name: len(visit.numbers[name]))
        own, n_areas = visit.numbers[busiest], max(self._scoreboard.games[busiest].n_open, 1)
        visit.is_open &= len(own) < n_areas * (1 - self._latest_share) or not own
        n_later = max(self._n_begun(name) - numbers.stop for name, numbers in visit.numbers.items())
        if visit.is_open or n_later < self._latest_share * (n_later + len(own)):
            return False
        side = self._sides[visit.team]
        unjudged = (number for rival in self._sides.values() for number in self._scoreboard.unjudged(side, rival))
        return not any(number in visit.numbers[side] for number in unjudged) or n_later > _PATIENCE * n_areas

    def _count(self, verdict: Verdict, weight: float) -> None:
        """A game counts by its margin. In poker, a player who wins most hands may still lose money."""
        margin = abs(verdict.margin)
        self._margins, self._n_decided = self._margins + margin, self._n_decided + bool(margin)
        if (visit := self._visit) is not None and verdict.number in visit.numbers.get(verdict.own, ()):
            stake = weight * (margin * self._n_decided / self._margins if margin else 1)
            lost = stake * (0.5 if verdict.score is None else verdict.score)
            visit.won, visit.lost, visit.n_games = visit.won + stake - lost, visit.lost + lost, visit.n_games + weight
