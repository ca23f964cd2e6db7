"""Storing images as bytes, where that loses nothing."""

import numpy as np

_WHITE = np.float32(255)


def as_bytes(images: np.ndarray) -> np.ndarray | None:
    """Float images as uint8, or None unless every value is exactly some k / 255."""
    levels = np.rint(images * _WHITE).clip(0, 255).astype(np.uint8)
    return levels if np.array_equal(as_floats(levels), images) else None


def as_floats(levels: np.ndarray) -> np.ndarray:
    return np.divide(levels, _WHITE, dtype=np.float32)
