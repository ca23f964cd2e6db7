"""Cutting runs of steps into sequences, and those into minibatches."""

import numpy as np


def cut_into_sequences(segment_lengths: np.ndarray, sequence_length: int) -> np.ndarray:
    """The lengths of the sequences: each segment gives whole ones, then a shorter one for what is left."""
    counts = -(-segment_lengths // sequence_length)
    lengths = np.full(counts.sum(), sequence_length, np.intp)
    lengths[np.cumsum(counts) - 1] = segment_lengths - (counts - 1) * sequence_length
    return lengths


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """``range(start, start + length)`` for each pair, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def shuffled_batches(count: int, per_batch: int, rng: np.random.Generator) -> np.ndarray:
    """[batches, per_batch] numbers below ``count``. A last, partial batch is left out, unless it is the only one."""
    per_batch = min(max(per_batch, 1), count)
    return rng.permutation(count)[: count // per_batch * per_batch].reshape(-1, per_batch)
