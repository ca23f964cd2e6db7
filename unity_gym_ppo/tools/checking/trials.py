"""Trying out suspects, by playing with each one undone."""

import math
from typing import Any

from unity_gym_ppo.diagnosis.columns import Columns
from unity_gym_ppo.envs.vec_env import UnityVecEnv
from unity_gym_ppo.results.record import Record
from unity_gym_ppo.tools.checking.suspects import Suspect, Undoing, suspects
from unity_gym_ppo.tools.evaluation import EndlessEpisodes, Scores, play_episodes

_MOST_SUSPECTS, _BUDGET = 30, 5  # The search may play so many times the decisions of the check,
_LEAST_STEPS = 10_000  # which counts as at least this many, since a quick game can afford more.
# Shares of the lost reward: what earns a suspect a full trial, what convicts it, and what ends the search.
_HALF, _MOST, _NEARLY_ALL = 0.5, 0.75, 0.9


def find_cause(policy: Any, env: UnityVecEnv, sensors: list[Columns], then: Record, scores: Scores) -> str | None:
    """The change of a sensor whose undoing brings most of the reward back, if one is found."""
    now = scores.record
    loss, steps = then.mean_reward - now.mean_reward, max(scores.n_steps, then.mean_length * now.episodes, _LEAST_STEPS)
    # A first look takes only the episodes that a loss of this size needs to show.
    few = min(max(math.ceil((3 * max(then.std_reward, now.std_reward) / loss) ** 2), 5), now.episodes)
    left = _BUDGET * steps

    def recovery(suspect: Suspect, n_episodes: int) -> float:
        nonlocal left
        try:
            played = play_episodes(Undoing(policy, suspect), env, n_episodes, False, int(2 * steps))
        except EndlessEpisodes:
            left -= 2 * steps
            return 0
        left -= played.n_steps
        return (played.record.mean_reward - now.mean_reward) / loss

    best, finding = _MOST, None
    for suspect in suspects(sensors, then, now)[:_MOST_SUSPECTS]:
        if left <= 0 or best > _NEARLY_ALL:
            break
        if recovery(suspect, few) > _HALF and (share := recovery(suspect, now.episodes)) > best:
            best, finding = share, suspect.finding
    return finding and f"{finding}. With that undone, the mean reward is {now.mean_reward + best * loss:.3f}"
