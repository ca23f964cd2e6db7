"""The critic's memory over an update's sequences."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from unity_gym_ppo.networks.memory import Memory
from unity_gym_ppo.networks.sequences import spans


def unroll_critic(
    memory: Memory,
    features: Tensor,
    rows: np.ndarray,
    lengths: np.ndarray,
    next_rows: np.ndarray,
    states: np.ndarray,
    to_tensor: Callable[[np.ndarray], Tensor],
) -> Tensor:
    """Run the critic's memory along each agent's episode. It does not run while agents act.

    Args:
        memory: The critic's memory.
        features: [N, size] from the critic's body, for ``rows``.
        rows: [N] rows of the experience, in sequences that lie end to end.
        lengths: [Q], of those sequences.
        next_rows: The experience's links from a row to its agent's next.
        states: The experience's critic states, zero at an episode's start. The state behind each sequence is written
            to the row that follows it, which may belong to a later update.
        to_tensor: Moves an array to the device.

    Returns:
        The memory's [N, size / 2] outputs.
    """
    starts = np.cumsum(lengths) - lengths
    following_rows = next_rows[rows[starts + lengths - 1]]
    sequence_at = np.full(len(states), -1)
    sequence_at[rows[starts]] = np.arange(len(starts))
    successors = sequence_at[following_rows]
    outputs = features.new_empty(len(rows), states.shape[1] // 2)
    # In waves: first the sequences that follow none of the others, then those behind them, and so on.
    wave = np.setdiff1d(np.arange(len(starts)), successors)
    while len(wave):
        places = to_tensor(spans(starts[wave], lengths[wave]))
        before = to_tensor(states[rows[starts[wave]]])
        outputs[places], after = memory.unroll_with_states(features[places], before, torch.from_numpy(lengths[wave]))
        states[following_rows[wave]] = after.cpu().numpy()
        wave = successors[wave][successors[wave] >= 0]
    return outputs
