"""Choosing one of a game's behaviors."""

import warnings
from collections.abc import Collection

from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo.envs.pool import PlayerPool

_EXCHANGES_TO_APPEAR = 2000


def without_team(behavior: str) -> str:
    return behavior.rpartition("?team=")[0] or behavior


def _matches(wanted: str | None, names: Collection[str]) -> list[str]:
    return [name for name in names if wanted in (None, name, without_team(name))]


def wait_for_behavior(pool: PlayerPool, wanted: str | None) -> str:
    """Play on with zero actions until the wanted behavior has been seen. Returns its full name."""
    for _ in range(_EXCHANGES_TO_APPEAR):
        if _matches(wanted, pool.specs):
            break
        pool.step({})
    matches = _matches(wanted, pool.specs)
    if not matches:
        raise ValueError(
            f"No behavior {'' if wanted is None else repr(wanted) + ' '}appeared in the first {_EXCHANGES_TO_APPEAR} "
            f"steps. {describe_choices(wanted, pool.specs)}"
        )
    if len(matches) > 1:
        raise ValueError(
            f"The game has several behaviors; pass one as behavior. Choices: {', '.join(map(repr, matches))}."
        )
    if wanted is None:
        pool.on_new_behavior = _warn_of_undriven
    return matches[0]


def _warn_of_undriven(name: str) -> None:
    warnings.warn(
        f"The behavior {name!r} has appeared, and acts with zeros. Pass it as behavior to train it.", stacklevel=2
    )
