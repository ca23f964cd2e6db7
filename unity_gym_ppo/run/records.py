"""What a run writes for people: TensorBoard's files, the reward curve, and where the time went."""

import io
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from torch.utils.tensorboard import SummaryWriter

from unity_gym_ppo import __version__


class _ResumedBoard(TensorBoardOutputFormat):
    def __init__(self, folder: Path, step: int) -> None:
        # A killed run has logged beyond its last checkpoint, and TensorBoard should drop that.
        self.writer, self._is_closed = SummaryWriter(str(folder), purge_step=step + 1), False


def board_logger(folder: Path, step: int) -> Logger:
    return Logger(str(folder), [_ResumedBoard(folder, step)])


def draw_curve(behavior: str, points: Sequence[Sequence[float]]) -> bytes:
    """A PNG of each summary's step, mean reward and spread."""
    from matplotlib.figure import Figure

    steps, means, spreads = zip(*points, strict=True)
    figure, file = Figure(figsize=(7, 4), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    low, high = ([mean + sign * spread for mean, spread in zip(means, spreads, strict=True)] for sign in (-1, 1))
    axes.fill_between(steps, low, high, alpha=0.2)
    axes.plot(steps, means, marker=".")
    axes.set(xlabel="steps", ylabel="mean reward per episode, with its spread")
    axes.set_title(behavior, parse_math=False)
    figure.savefig(file, format="png")
    return file.getvalue()


class Timers:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._totals: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def add(self, name: str, since: float) -> None:
        self._totals[name] += self.elapsed - since
        self._counts[name] += 1

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        since = self.elapsed
        try:
            yield
        finally:
            self.add(name, since)

    def tree(self) -> dict[str, Any]:
        """In the form of ML-Agents' ``timers.json``. The root's own time is playing: the game, the wire and acting."""
        children = {
            name: {"total": total, "count": self._counts[name], "self": total} for name, total in self._totals.items()
        }
        total, metadata = self.elapsed, {"timer_format_version": "0.1.0", "unity_gym_ppo_version": __version__}
        return {
            "name": "root",
            "metadata": metadata,
            "total": total,
            "count": 1,
            "self": total - sum(self._totals.values()),
            "children": children,
        }
