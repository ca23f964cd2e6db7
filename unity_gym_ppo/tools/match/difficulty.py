"""Finding the temperature at which an exported bot wins a given share of the decided games against its own model."""

import itertools
import math
import operator
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from unity_gym_ppo._logging import log
from unity_gym_ppo.algorithms.opening import open_policy
from unity_gym_ppo.players.behaviors import team_of, without_team
from unity_gym_ppo.tools.match.contestants import Contestant
from unity_gym_ppo.tools.match.playing import Record, Referee
from unity_gym_ppo.tools.match.ratings import describe_record

_TEMPERATURES = np.array([float(f"{one:.3g}") for one in np.geomspace(0.1, 100, 150)])  # Short enough to type again.
_N_TRIES, _SHARE_OF_A_TRY, _N_CHECKS = 10, 0.2, 5
_MOST_ERROR = 0.02
_MOST_GAMES_PER_DECIDED = 20
_MOST_GAMES_AT_ONCE = 200  # So that a check needs no higher limit on steps than a try.


def find_temperature(play: Callable[[float, int], Record], win_rate: float, n_games: int) -> float:
    """Returns one that has passed a check, in games that did not go into choosing it.

    Args:
        play: From a temperature and a number of decided games to the bot's results.
        win_rate: The share of the decided games that the bot is to win.
        n_games: The decided games of a check.
    """
    curves = _plausible_curves()
    log_likelihoods, shares = np.zeros(len(curves)), []
    # With few games, chance alone gives a larger error.
    most_error = max(_MOST_ERROR, math.sqrt(win_rate * (1 - win_rate) / n_games))
    for count in [math.ceil(_SHARE_OF_A_TRY * n_games)] * _N_TRIES + [n_games] * _N_CHECKS:
        # The temperature that comes nearest on the mean of the curves, each weighted by how well it fits the tries.
        weights = np.exp(log_likelihoods - log_likelihoods.max(), dtype=np.float32)
        place = np.abs(weights @ curves / weights.sum() - win_rate).argmin()
        wins, _, losses = record = play(temperature := float(_TEMPERATURES[place]), count)
        log.info(f"At temperature {temperature:g}: {describe_record(*record)}")
        log_likelihoods += wins * np.log(curves[:, place]) + losses * np.log1p(-curves[:, place])
        if count < n_games:
            continue
        if wins + losses < n_games:
            raise ValueError("Nearly all games are drawn, so such a bot cannot be measured. Try a lower --win-rate.")
        shares.append(wins / (wins + losses))
        if abs(shares[-1] - win_rate) <= most_error * (1 + (len(shares) - 1) / _N_CHECKS):  # Rather near than none.
            return temperature
    raise ValueError(
        f"No bot was found that wins {win_rate:.0%} of the decided games, so nothing was written. The nearest won "
        f"{min(shares, key=lambda share: abs(share - win_rate)):.0%}. A bot's strength lies between that of random "
        "play and that of the model's likeliest actions."
    )


def _plausible_curves() -> np.ndarray:
    """[N, temperatures]: shares that fall in an S, from any height to any lower one, anywhere and at any slope."""
    heights = np.array([0.001, 0.03, 0.07, 0.12, 0.2, 0.3, 0.4, 0.46, 0.5, 0.54, 0.65, 0.8, 0.98], np.float32)
    lows, highs = np.transpose(list(itertools.combinations(heights, 2)))[..., None, None]
    ratios = _TEMPERATURES / _TEMPERATURES[::2, None]
    falls = np.concatenate([1 / (1 + ratios**slope) for slope in (1, 2, 3, 5, 8)], dtype=np.float32)
    return (lows + (highs - lows) * falls).reshape(-1, len(_TEMPERATURES))


class Sparring:
    """Plays exports of one behavior's model against all the ``full`` models. Its mates of other behaviors play in full.

    ``behavior`` is None if one model plays all of the game's full ``names``. With ``value``, each export has that
    output, so that a refusal comes before the games.
    """

    def __init__(
        self,
        referee: Referee,
        full: Contestant,
        behavior: str | None,
        names: Collection[str],
        rng: np.random.Generator,
        value: bool,
    ) -> None:
        self._referee, self._full, self._behavior, self._rng, self._value = referee, full, behavior, rng, value
        teams = {team_of(name) for name in names if without_team(name) == behavior}
        mates = {without_team(name) for name in names if team_of(name) in teams}
        self._mates: dict[Any, Any] = {name: full.models[name] for name in full.models.keys() & mates}

    def play(self, temperature: float, n_decided: int) -> Record:
        model = self._full.models[self._behavior]
        with tempfile.TemporaryDirectory() as folder:
            path = model.export_onnx(Path(folder, "bot"), temperature=temperature, value=self._value)
            exported = open_policy(path, rng=self._rng)
        bot, total = Contestant("The bot", {**self._mates, self._behavior: exported}), Record(0, 0, 0)
        while (known := total.wins + total.losses) < n_decided and sum(total) < _MOST_GAMES_PER_DECIDED * n_decided:
            count = math.ceil((n_decided - known) * (sum(total) + 1) / (known + 1))
            record = self._referee.play(bot, self._full, min(count + count % 2, _MOST_GAMES_AT_ONCE))
            total = Record(*map(operator.add, total, record))
        return total
