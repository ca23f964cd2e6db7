"""Compressed observations: RGB PNG files back to back, and a mapping from their channels to the sensor's."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_FRAME = 12  # A chunk's length, type and checksum.


def _split_files(data: bytes) -> Iterator[bytes]:
    # Walk the chunks, since the signature's bytes can also occur inside compressed pixels.
    start = 0
    while data.startswith(_SIGNATURE, start):
        end, chunk_type = start + len(_SIGNATURE), b""
        while chunk_type != b"IEND":
            if end + _CHUNK_FRAME > len(data):
                raise ValueError("a PNG file is cut short")
            chunk_type = data[end + 4 : end + 8]
            end += _CHUNK_FRAME + int.from_bytes(data[end : end + 4], "big")
        yield data[start:end]
        start = end
    if start == 0:
        raise ValueError("the compressed data is not a PNG file")


def _read_planes(data: bytes, height: int, width: int) -> np.ndarray:
    """Returns uint8 [3 * files, H, W]."""
    planes = []
    for file in _split_files(data):
        try:
            image = Image.open(io.BytesIO(file), formats=["PNG"])
            if image.size != (width, height):
                raise ValueError(
                    f"its PNG is {image.height} high and {image.width} wide, but it declares {height} by {width} "
                    "(Unity's grid sensor swaps the two, so keep grids square)"
                )
            planes.append(np.asarray(image if image.mode == "RGB" else image.convert("RGB")).transpose(2, 0, 1))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError(f"a PNG file is damaged ({error})") from error
    return np.concatenate(planes)


def decode_png(data: bytes, shape: tuple[int, ...], mapping: Sequence[int], stacked: bool) -> np.ndarray:
    """Decode one observation to float32 [C, H, W] in [0, 1].

    Args:
        data: The PNG files.
        shape: The sensor's channel-first shape.
        mapping: Each decoded channel's target; -1 drops it and equal targets are averaged. May be empty.
        stacked: Whether the sensor stacks frames.
    """
    channels, height, width = shape
    planes = _read_planes(data, height, width)
    if stacked and len(planes) < len(mapping):
        # Before package 4.1, each blank frame at an episode's start is one PNG, however many a real frame takes.
        planes = np.concatenate([np.zeros((len(mapping) - len(planes), height, width), np.uint8), planes])
    if not mapping:
        kept = [0, 0, 0] if channels == 1 else list(range(min(channels, len(planes))))
        mapping = kept + [-1] * (len(planes) - len(kept))
    targets = [target for target in mapping if target >= 0]
    if len(mapping) != len(planes) or set(targets) != set(range(channels)):
        raise ValueError(f"the mapping {list(mapping)} does not turn {len(planes)} PNG channels into {channels}")
    pixels = np.divide(planes, np.float32(255), dtype=np.float32)
    if list(mapping[:channels]) == targets == list(range(channels)):
        return pixels[:channels]
    return np.stack([pixels[np.equal(mapping, channel)].mean(axis=0) for channel in range(channels)])


def encode_png(image: np.ndarray) -> tuple[bytes, list[int]]:
    """Compress float [C, H, W] in [0, 1] as Unity does. Returns the files and their channel mapping."""
    channels = len(image)
    planes = np.zeros((-(-channels // 3) * 3, *image.shape[1:]), np.uint8)
    planes[:channels] = np.rint(image * 255)
    files = io.BytesIO()
    for first in range(0, len(planes), 3):
        Image.fromarray(planes[first : first + 3].transpose(1, 2, 0)).save(files, "PNG", compress_level=1)
    return files.getvalue(), [*range(channels), *[-1] * (len(planes) - channels)]
