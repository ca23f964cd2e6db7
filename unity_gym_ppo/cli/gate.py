"""``eval --check`` and ``--min-reward``: what is said about a model, and whether it passes."""

import argparse
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from unity_gym_ppo.cli.tables import cell, print_table


def can_compare(path: Path, min_reward: float | None) -> bool:
    """Before the game starts. A model that cannot be compared is an error, unless ``min_reward`` can judge it."""
    from unity_gym_ppo.algorithms.opening import may_need_game, open_policy
    from unity_gym_ppo.export.about import about_model
    from unity_gym_ppo.tools.checking.verdict import why_no_comparison

    if (reason := why_no_comparison(None if may_need_game(path) else about_model(open_policy(path)))) is None:
        return True
    if min_reward is None:
        raise ValueError(f"{path} cannot be checked. {reason}. Judge it with --min-reward.")
    warnings.warn(f"Only --min-reward judges {path}. {reason}.", stacklevel=1)
    return False


def judge(options: argparse.Namespace, model: Any, env: Any, play: Callable[..., Any]) -> dict[str, Any]:
    """Returns what ``--json`` shows. ``play`` takes the sensors to record, and gives the scores."""
    from unity_gym_ppo.export.about import about_model
    from unity_gym_ppo.tools.checking.verdict import columns_of_model, shape_changes
    from unity_gym_ppo.tools.evaluation import EndlessEpisodes

    def ending(failures: list[str], result: dict[str, Any], least: float = -math.inf) -> dict[str, Any]:
        _say(options, f"FAILED: {'; '.join(failures)}." if failures else f"Passed. It would fail below {least:.3f}.")
        return {**result, "passed": not failures, "failures": failures}

    about = about_model(model)
    if hasattr(model, "observation_space") and (changes := list(shape_changes(model, about, env))):
        return ending([f"the model does not fit the game any more, since {changes[0]}", *changes[1:]], {})
    then = about.record if about and options.check else None
    sensors = columns_of_model(model, about) if then else []
    try:
        scores = play(sensors)
    except EndlessEpisodes:
        if then is None or 4 * then.mean_length * options.episodes > options.max_steps:  # The limit is too low to tell.
            raise
        return ending([f"its episodes took {then.mean_length:.1f} decisions, and now hardly end"], {})
    result, mean, bounds = scores.summary(), scores.record.mean_reward, {}
    if then is not None:
        result |= _compare(options, model, env, sensors, then, scores)
        bounds["the least that chance explains"] = result["least_reward"]
    if options.min_reward is not None:
        bounds["the --min-reward"] = options.min_reward
    failures = [f"the mean reward is below {least:.3f}, {name}" for name, least in bounds.items() if mean < least]
    return ending(failures, result, max(bounds.values()))


def _compare(
    options: argparse.Namespace, model: Any, env: Any, sensors: list[Any], then: Any, scores: Any
) -> dict[str, Any]:
    from unity_gym_ppo.tools.checking.suspects import moved_columns
    from unity_gym_ppo.tools.checking.trials import find_cause
    from unity_gym_ppo.tools.checking.verdict import margin

    now, cause = scores.record, None
    moved, allowed, change = moved_columns(sensors, then, now), margin(then, now), now.mean_reward - then.mean_reward
    if not options.json:
        print_table(("When saved", "Now", ""), _rows(then, now))
    if moved:
        _say(options, "\n  ".join(["These inputs have moved most:", *moved]))
    if change > allowed:
        warnings.warn(
            "It earns more than when it was saved. If you have changed the rewards, the check cannot tell whether it "
            "plays worse, so compare the other figures.",
            stacklevel=1,
        )
    elif change < -allowed:
        _say(options, "Looking for a sensor that has changed...")
        cause = find_cause(model, env, sensors, then, scores)
        hints = ", ".join(_other_causes(options, env, bool(moved)))
        _say(options, f"Found: {cause}." if cause else f"No single change of a sensor explains it. Look at {hints}.")
    least = then.mean_reward - allowed
    return {"when_saved": then.summary(), "least_reward": least, "moved": moved, "cause": cause}


def _rows(then: Any, now: Any) -> Iterator[list[str]]:
    yield [f"{then.mean_reward:.3f}", f"{now.mean_reward:.3f}", "Mean reward"]
    yield [f"{then.mean_length:.1f}", f"{now.mean_length:.1f}", "Mean length"]
    yield [f"{then.timed_out:.0%}", f"{now.timed_out:.0%}", "Timed out"]
    for key in sorted({*then.statistics, *now.statistics}):
        yield [cell(then.statistics, key), cell(now.statistics, key), key]


def _other_causes(options: argparse.Namespace, env: Any, has_moved: bool) -> Iterator[str]:
    pool = env.player_pool
    for name in (name for name in pool.specs if name != env.behavior and pool.policy_for(name) is None):
        yield f"{name}, which had no model (give it one with --other)"
    yield from ["your --parameter"] * bool(options.parameter) + ["the inputs that have moved"] * has_moved
    yield "the game's rules, physics and rewards"


def _say(options: argparse.Namespace, text: str) -> None:
    if not options.json:
        print(text, flush=True)
