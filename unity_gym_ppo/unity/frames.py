"""Storing images as bytes, where that loses nothing."""

import numpy as np

_WHITE = np.float32(255)


def as_bytes(images: np.ndarray) -> np.ndarray | None:
    """Float images as uint8, or None unless every value is exactly some k / 255."""
    scaled = images * _WHITE
    scaled += 0.5
    with np.errstate(invalid="ignore"):  # What does not fit a byte becomes some byte, and fails the comparison.
        levels = scaled.astype(np.uint8)
    return levels if np.array_equal(as_floats(levels), images) else None


def as_floats(levels: np.ndarray) -> np.ndarray:
    return np.divide(levels, _WHITE, dtype=np.float32)


def join(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate bytes and floats, giving up each part once it is copied, so that the whole is never held twice."""
    if len(parts) == 1:
        return parts.pop()
    all_bytes = all(part.dtype == np.uint8 for part in parts)
    whole = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), np.uint8 if all_bytes else np.float32)
    end = len(whole)
    while parts:
        part = parts.pop()
        whole[end - len(part) : end] = as_floats(part) if part.dtype != whole.dtype else part
        end -= len(part)
    return whole
