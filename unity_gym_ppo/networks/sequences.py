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


def shuffled_batches(
    count: int, per_batch: int, rng: np.random.Generator, clusters: np.ndarray | None = None
) -> np.ndarray:
    """[batches, per_batch] numbers below ``count``. A last, partial batch is left out, unless it is the only one.

    Numbers that share an entry in the [count] ``clusters``, which are below ``count`` too, stay next to each other.
    """
    per_batch, order = min(max(per_batch, 1), count), rng.permutation(count)
    if clusters is not None:
        order = order[clusters].argsort(kind="stable")
    return order[: count // per_batch * per_batch].reshape(-1, per_batch)
