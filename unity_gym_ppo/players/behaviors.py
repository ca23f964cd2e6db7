"""Choosing among a game's behaviors, and who plays the rest."""

import warnings
from collections.abc import Callable, Collection, Mapping

from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo.players.fixed_policy import Predictor
from unity_gym_ppo.players.pool import PlayerPool

EXCHANGES_TO_APPEAR = 2000


def without_team(behavior: str) -> str:
    return behavior.rpartition("?team=")[0] or behavior


def team_of(behavior: str) -> int:
    team = behavior.rpartition("?team=")[2]
    return int(team) if "?team=" in behavior and team.removeprefix("-").isdecimal() else 0


def _matches(wanted: str | None, pool: PlayerPool) -> list[str]:
    if wanted is None:
        return [name for name in pool.specs if pool.policy_for(name) is None]
    named = [name for name in pool.specs if wanted in (name, without_team(name))]
    return [name for name in named if pool.policy_for(name) is None] or named


def set_other_policies(pool: PlayerPool, policies: Mapping[str, Predictor]) -> None:
    """Let the policies play the behaviors that they are listed under, with or without a team."""
    for name, policy in policies.items():
        if not callable(getattr(policy, "predict", None)):
            raise TypeError(
                f"other_policies[{name!r}] needs a predict method, as a model or an OnnxPolicy has, not {policy!r}."
            )
    pool.policy_for = lambda name: policies.get(name, policies.get(without_team(name)))


def warn_of_absent(pool: PlayerPool, names: Collection[str]) -> None:
    for name in names:
        if not _matches(name, pool):
            warnings.warn(
                f"other_policies names {name!r}, which has not appeared so far. {describe_choices(name, pool.specs)}",
                stacklevel=3,
            )


def wait_for_behavior(pool: PlayerPool, wanted: str | None) -> str:
    """Play on until the wanted behavior has been seen. Returns its full name."""
    matches = every_behavior(pool, wanted)
    if len(matches) > 1:
        raise ValueError(
            f"The game has several behaviors; pass one as behavior, and models for the others in other_policies (in a "
            f"command, --behavior NAME and --other NAME MODEL). Choices: {', '.join(map(repr, matches))}."
        )
    return matches[0]


def every_behavior(pool: PlayerPool, wanted: str | None = None) -> list[str]:
    """Play on until a behavior matches. Returns all that do; for None, those without a policy."""
    for _ in range(EXCHANGES_TO_APPEAR):
        if matches := _matches(wanted, pool):
            break
        pool.step({})
    else:
        missing = repr(wanted) + " " if wanted is not None else "without a policy " if pool.specs else ""
        raise ValueError(
            f"No behavior {missing}appeared in the first {EXCHANGES_TO_APPEAR} steps. "
            f"{describe_choices(wanted, pool.specs)}"
        )
    return matches


def watch_unplayed(pool: PlayerPool, is_played: Callable[[str], bool]) -> None:
    """Warn of each behavior that nobody plays, now or as it appears. A score against one means little."""
    policy_for = pool.policy_for

    def check(name: str) -> None:
        if not is_played(name) and policy_for(name) is None:
            warnings.warn(
                f"The behavior {name!r} has appeared, and acts with zeros, so it may just stand still. Give it a "
                f"model: in other_policies, or in a command with --other {name!r} MODEL.",
                stacklevel=2,
            )

    pool.on_new_behavior = check
    for name in pool.specs:
        check(name)
