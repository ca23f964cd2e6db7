"""What the games' results say about strength."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

_Z = 1.96  # For 95%.
_MEAN_RATING, _POINTS_PER_LOG_ODDS = 1200, 400 / math.log(10)


def win_interval(wins: int, losses: int) -> tuple[float, float]:
    """Wilson's 95% interval for the share of decided games that are won."""
    count = wins + losses
    spread = _Z * math.sqrt(wins * losses / max(count, 1) + _Z**2 / 4)
    low, high = ((wins + _Z**2 / 2 + sign * spread) / (count + _Z**2) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def describe_record(wins: int, draws: int, losses: int) -> str:
    (low, high), counts = win_interval(wins, losses), f"{wins} won, {draws} drawn, {losses} lost"
    if not wins + losses:
        return f"{counts}; no game was decided"
    return f"{counts}; {wins / (wins + losses):.0%} of decided games (95% interval: {low:.0%} to {high:.0%})"


def find_circles(records: Mapping[tuple[int, int], Sequence[int]]) -> list[tuple[int, int, int]]:
    """Each three of whom the first beats the second, that one the third, and that one the first, all beyond chance."""
    beaten: dict[int, set[int]] = defaultdict(set)
    for (first, second), (wins, _, losses) in records.items():
        low, high = win_interval(wins, losses)
        beaten[first] |= {second} if low > 0.5 else set()
        beaten[second] |= {first} if high < 0.5 else set()
    chains = ((a, b, c) for a in beaten for b in beaten[a] for c in beaten[b])
    return sorted((a, b, c) for a, b, c in chains if a in beaten[c] and a < min(b, c))


def fit_ratings(count: int, records: Mapping[tuple[int, int], Sequence[int]]) -> list[float]:
    """The Elo ratings that best explain each pair's wins, draws and losses, whatever their order."""
    points = np.zeros((count, count))
    for (first, second), (wins, draws, losses) in records.items():
        # With one more draw, so that a model which never loses has a finite rating.
        points[first, second], points[second, first] = wins + (draws + 1) / 2, losses + (draws + 1) / 2
    games, strengths = points + points.T, np.zeros(count)
    for _ in range(100):  # Newton's method.
        chances = 1 / (1 + np.exp(strengths - strengths[:, None]))
        weights = games * chances * (1 - chances)
        curvature = np.diag(weights.sum(axis=1)) - weights
        strengths += np.linalg.lstsq(curvature, (points - games * chances).sum(axis=1), rcond=None)[0].clip(-1, 1)
    return (_MEAN_RATING + _POINTS_PER_LOG_ODDS * (strengths - strengths.mean())).tolist()
