"""Playing a game with random actions, to see what it reports."""

import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from unity_gym_ppo.config.mlagents_schema import Behavior
from unity_gym_ppo.diagnosis.game import huge_inputs, lasting_faults
from unity_gym_ppo.diagnosis.statistics import ReportStatistics
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.unity.reports import random_actions


def play_randomly(pool: PlayerPool, seconds: float) -> tuple[dict[str, ReportStatistics], dict[str, set[int]]]:
    """Play until every behavior has shown enough, or the time is up. Also returns how many agents asked at once."""
    statistics: dict[str, ReportStatistics] = {}
    asking, rng, exchange = defaultdict(set), np.random.default_rng(0), pool.reset()
    deadline = time.monotonic() + seconds
    while True:
        actions = {}
        for name, reports in exchange.items():
            if name not in statistics:
                statistics[name] = ReportStatistics(pool.specs[name], with_images=True)
            statistics[name].add(reports)
            if reports.n_deciding:
                asking[name].add(reports.n_deciding)
                actions[name] = random_actions(pool.specs[name].action_spec, reports.masks[reports.n_ended :], rng)
        if not time.monotonic() < deadline or (statistics and all(one.has_seen_enough for one in statistics.values())):
            break
        exchange = pool.step(actions)
    for own in statistics.values():
        own.flush()
    return statistics, asking


def describe(statistics: ReportStatistics, settings: Behavior) -> Iterator[str]:
    """Its rewards, its episodes, and the findings that a run with these settings would warn of."""
    (low, high), count = statistics.rewards, statistics.n_episodes
    if low <= high:
        yield f"  rewards: {low:.3g} to {high:.3g} a step, over {statistics.n_decisions:,} decisions"
    if count:
        length, total = statistics.total_length / count, statistics.total_return / count
        yield f"  episodes: the first {count:,} have a mean reward of {total:.3g} and {length:.1f} decisions"
    findings = list(huge_inputs(statistics, settings))
    if statistics.has_seen_enough:
        findings += lasting_faults(statistics, settings)
        yield from [] if findings else ["  Nothing looks wrong."]
    else:
        yield "  That was too little play to judge its inputs, rewards and episodes. Raise --seconds."
    yield from (f"  Finding: {finding}" for finding in findings)
