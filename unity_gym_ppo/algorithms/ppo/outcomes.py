"""Telling the steps at which something happened from those that only paid the usual, such as a cost for time."""

import numpy as np

from unity_gym_ppo.rewards.extrinsic import ExtrinsicSignal
from unity_gym_ppo.rewards.registry import Streams
from unity_gym_ppo.training.experience import Experience

# After so many, rewards count as rare no longer.
_ENOUGH_OUTCOMES = 100
# Held noise lasts longer. It also keeps a policy from settling on the first clumsy way to a reward that it finds.
_OUTCOMES_WITH_HELD_NOISE, _STEPS_OF_FADING = 2000, (100_000, 200_000)


def of_game(streams: Streams) -> list[bool]:
    """For each stream, whether its rewards are the game's."""
    return [stream.signal_class is ExtrinsicSignal for stream in streams.values()]


def rarity(n_outcomes: int | None) -> float:
    """From 1 while nothing has been found, down to 0. It is 0 too while outcomes have not been counted."""
    return 0.0 if n_outcomes is None else max(1 - n_outcomes / _ENOUGH_OUTCOMES, 0)


def share_of_hold(n_outcomes: int | None, n_steps: int) -> float:
    """Likewise, but it falls to two thirds over the first 75 outcomes, and then ever more slowly.

    An agent that has learned not to fail meets no more outcomes. So once they have not been rare, steps end it too.
    """
    if n_outcomes is None:
        return 0.0
    by_steps = np.interp(n_steps, _STEPS_OF_FADING, (1, rarity(n_outcomes)))
    return float(by_steps * max(1 - (n_outcomes / _OUTCOMES_WITH_HELD_NOISE) ** (1 / 3), 0))


def count_outcomes(experience: Experience, rows: np.ndarray, rewards: np.ndarray) -> int:
    """Among these N rows, which have earned the [N, streams] rewards."""
    usual = np.median(rewards, axis=0) if len(rows) else 0.0
    timed_out, ended = (experience.columns[name][rows, None] for name in ("truncated", "terminated"))
    # An episode that runs out between two decisions pays for only a part of its last step.
    is_part = timed_out & (not timed_out.all()) & (rewards * usual >= 0) & (np.abs(rewards) <= np.abs(usual))
    is_usual = is_part | np.isclose(rewards, usual, rtol=1e-5, atol=0)
    # An ending is an outcome by itself, since the usual pay or cost stops with it.
    return int((~is_usual | (ended & (usual != 0))).any(axis=1).sum())
