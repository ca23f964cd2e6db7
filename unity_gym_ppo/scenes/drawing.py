"""A small canvas for the scenes' pictures: a grid of square panels, one per agent."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

Colour = tuple[int, int, int]
BACKGROUND, FLOOR, WHITE = (24, 26, 34), (58, 64, 82), (235, 235, 240)
BLUE, GREEN, RED, YELLOW = (80, 160, 250), (90, 200, 110), (235, 85, 80), (240, 195, 70)
_MOST_PANELS = 16


class Canvas:
    """Each panel spans -1 to 1 on both axes, y upwards. Only the first agents get one."""

    def __init__(self, n_agents: int, panel_size: int = 96) -> None:
        self.seats = range(min(n_agents, _MOST_PANELS))
        self._size = panel_size
        self._columns = math.ceil(math.sqrt(len(self.seats)))
        rows = math.ceil(len(self.seats) / self._columns)
        self._image = Image.new("RGB", (self._columns * panel_size, rows * panel_size), BACKGROUND)
        self._draw = ImageDraw.Draw(self._image)

    def _pixel(self, seat: int, x: float, y: float) -> tuple[float, float]:
        row, column = divmod(seat, self._columns)
        return (column + (1 + x) / 2) * self._size, (row + (1 - y) / 2) * self._size

    def polygon(self, seat: int, corners: Iterable[tuple[float, float]], colour: Colour) -> None:
        self._draw.polygon([self._pixel(seat, x, y) for x, y in corners], fill=colour)

    def square(self, seat: int, x: float, y: float, half: float, colour: Colour) -> None:
        self._draw.rectangle(
            [self._pixel(seat, x - half, y + half), self._pixel(seat, x + half, y - half)], fill=colour
        )

    def disc(self, seat: int, x: float, y: float, radius: float, colour: Colour) -> None:
        box = [self._pixel(seat, x - radius, y + radius), self._pixel(seat, x + radius, y - radius)]
        self._draw.ellipse(box, fill=colour)

    def pixels(self) -> np.ndarray:
        return np.array(self._image)
