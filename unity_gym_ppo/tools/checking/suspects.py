"""Finding the sensor that has changed.

A model that plays badly gets into other situations, so all its sensors move, and mirrored rays may not move at all.
So the spreads only suggest changes. The model then plays with each one undone, to see which brings its reward back.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unity_gym_ppo.diagnosis.columns import Columns
from unity_gym_ppo.players.fixed_policy import Predictor
from unity_gym_ppo.results.record import Record, Spread
from unity_gym_ppo.unity.rays import ray_angles

_MOST_MOVED, _LEAST_DISTANCE = 3, 0.2
_MOST_COLUMNS, _LONGEST_RUN = 24, 3  # Of a sensor, that a change may start at; and a Vector3's.
_LEAST_FACTOR = 1.4
_NOISE_AT_START = 0.1


class Suspect(NamedTuple):
    key: str
    finding: str
    #: From [N, *shape] values as the game sends them now, to the values that the model was trained on.
    undo: Callable[[np.ndarray], np.ndarray]
    #: How much closer to the record that brings the sensor, as episodes begin and in play.
    gains: tuple[float, float] = (0, math.inf)


class Undoing:
    """A policy that sees the game with one change undone."""

    def __init__(self, policy: Predictor, suspect: Suspect) -> None:
        self._policy, self._suspect = policy, suspect

    def predict(self, observation: Mapping[str, np.ndarray], *rest: Any, **more: Any) -> Any:
        key = self._suspect.key
        return self._policy.predict({**observation, key: self._suspect.undo(observation[key])}, *rest, **more)


def moved_columns(sensors: Sequence[Columns], then: Record, now: Record) -> list[str]:
    """The columns that have moved most. Those that differ even as an episode begins come first."""
    found = []
    for columns, pairs in _comparable(sensors, then, now):
        at_start, in_play = (_distances(*pair) for pair in pairs)
        for column in np.flatnonzero(in_play > _LEAST_DISTANCE).tolist():
            is_early = bool(at_start[column] > _LEAST_DISTANCE)
            was, has = (f"{one.mean[column]:.3g} +/- {one.std[column]:.3g}" for one in pairs[not is_early])
            when = "as an episode begins" if is_early else "in play"
            text = f"{columns.title}, {columns.describe(column)}: {when} it was {was}, and is {has}"
            found.append((is_early, (at_start if is_early else in_play)[column], text))
    return [text for *_, text in sorted(found, reverse=True)[:_MOST_MOVED]]


def suspects(sensors: Sequence[Columns], then: Record, now: Record) -> list[Suspect]:
    """The likeliest first. A change that the episodes' beginnings speak against is left out."""
    found = []
    for columns, pairs in _comparable(sensors, then, now):
        found += [*_mirrors(columns), *_changes_of_columns(columns, pairs)]
    found = [one for one in found if one.gains[0] > -_NOISE_AT_START]
    return sorted(found, key=lambda one: (round(one.gains[0] / (2 * _NOISE_AT_START)), one.gains[1]), reverse=True)


_Pairs = tuple[tuple[Spread, Spread], tuple[Spread, Spread]]  # Then and now: as episodes begin, and in play.


def _comparable(sensors: Sequence[Columns], then: Record, now: Record) -> Iterator[tuple[Columns, _Pairs]]:
    for columns, *spreads in zip(sensors, then.at_start, now.at_start, then.in_play, now.in_play, strict=False):
        if all(len(one.mean) == columns.n_recorded for one in spreads):
            yield columns, ((spreads[0], spreads[1]), (spreads[2], spreads[3]))


def _distances(then: Spread, now: Spread, order: Any = slice(None), factors: Any = 1.0) -> np.ndarray:
    """For each column, from 0 for the same spread to 1 for none in common, after ``now`` is reordered and scaled."""
    mean, std = np.array(then.mean), np.array(then.std)
    other_mean, other_std = np.array(now.mean)[order] * factors, np.array(now.std)[order] * np.abs(factors)
    shift = (mean - other_mean) ** 2
    # A rare flag may be missing from a small sample. The last term allows for the rounding to three digits.
    is_flag = np.isclose(std**2, mean * (1 - mean), 0.05) & np.isclose(
        other_std**2, other_mean * (1 - other_mean), 0.05
    )
    slack = is_flag * 10 / min(then.count, now.count) + 1e-3 * mean**2 + 1e-12
    return (shift + (std - other_std) ** 2) / (shift + std**2 + other_std**2 + slack)


def _mirrors(columns: Columns) -> Iterator[Suspect]:
    """Changes that leave each column's spread as it is."""
    key, title = columns.key, columns.title
    if columns.is_image:
        for axis, how in ((3, "mirrored"), (2, "upside down")):
            yield Suspect(key, f"{title} looks {how}", lambda values, axis=axis: np.flip(values, axis).copy())  # type: ignore[misc]
    elif columns.n_tags is not None and (count := columns.n_rays) > 1:
        places = ray_angles(count, 1, is_alternating=True).argsort()  # Of the rays from left to right.
        mirrored = places[::-1][places.argsort()]
        for how, order in (
            ("look mirrored, left for right", mirrored),
            ("look mirrored, left for right", np.arange(count)[::-1]),
            ("come in another order, as if Alternating Ray Order had been turned off", places.argsort()),
            ("come in another order, as if Alternating Ray Order had been turned on", places),
        ):
            yield Suspect(key, f"the rays of {title} {how}", _reordering_rays(columns, order))


def _reordering_rays(columns: Columns, order: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: values.reshape(-1, len(order), columns.width)[:, order].reshape(values.shape)


def _changes_of_columns(columns: Columns, pairs: _Pairs) -> Iterator[Suspect]:
    """Swaps, other signs and other scales, of single columns and of runs of them."""
    size, describe = columns.n_recorded, columns.describe
    before = [_distances(*pair) for pair in pairs]
    firsts = sorted(np.argsort(-(3 * before[0] + before[1]), kind="stable")[:_MOST_COLUMNS].tolist())
    lengths = range(1, _LONGEST_RUN + 1) if columns.n_tags is None else [1]

    def suspect(finding: str, order: np.ndarray, factors: np.ndarray) -> Suspect:
        def undo(values: np.ndarray) -> np.ndarray:
            view = columns.of(undone := values.copy())[..., :size]
            view[:] = view[..., order] * factors
            return undone

        at_start, in_play = (
            float((one - _distances(*pair, order, factors)).sum()) for one, pair in zip(before, pairs, strict=True)
        )
        return Suspect(columns.key, f"in {columns.title}, {finding}", undo, (at_start, in_play))

    n_swappable = size if columns.n_tags is None else min(columns.n_tags, size)
    for (first, second), length in itertools.product(itertools.combinations(firsts, 2), lengths):
        if first + length <= second <= n_swappable - length:
            order, places = np.arange(size), np.add.outer([first, second], np.arange(length))
            order[places] = places[::-1]
            pair = f"{describe(first, length)} and {describe(second, length)}"
            yield suspect(f"{pair} look swapped", order, np.ones(size))

    runs = {(first, length) for first in firsts for length in lengths if first + length <= size} | {(0, size)}
    for first, length in sorted(runs) if columns.n_tags is None else [(size - 1, 1)]:
        run, subject = slice(first, first + length), f"{describe(first, length)} look{'s' * (length == 1)}"
        changes = {} if columns.is_image or columns.n_tags is not None else {-1.0: "negated"}
        for factor in _growths(pairs, run):
            changes[1 / factor] = f"about {float(f'{factor:.2g}'):g} times as large"
        for undoing, how in changes.items():
            factors = np.ones(size)
            factors[run] = undoing
            yield suspect(f"{subject} {how}", np.arange(size), factors)


def _growths(pairs: _Pairs, run: slice) -> list[float]:
    """How many times as large these columns may have become."""
    at_start, in_play = ([math.hypot(*one.mean[run], *one.std[run]) for one in pair] for pair in pairs)
    then, now = at_start if all(at_start) else in_play  # A speed may be 0 as each episode begins.
    if not (then and now) or max(now / then, then / now) < _LEAST_FACTOR:
        return []
    # In play the change looks smaller than it is, since a model that sees too high a speed slows down.
    return [now / then * (2 if now > then else 0.5) ** step for step in range(1 if all(at_start) else 3)]
