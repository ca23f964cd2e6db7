"""What a run writes for people: TensorBoard's files, the reward curve, and where the time went."""

import contextlib
import io
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import FileWriter, SummaryWriter

from unity_gym_ppo import __version__


class _Events(FileWriter):
    """Collects events in memory. TensorBoard's own writer has a thread, and blocks for ever once that has failed."""

    def __init__(self) -> None:
        self.pending = io.BytesIO()

    def add_event(self, event: Any, step: int | None = None, walltime: float | None = None) -> None:
        event.wall_time, event.step = walltime or time.time(), int(step or 0)
        RecordWriter(self.pending).write(event.SerializeToString())


class _Summaries(SummaryWriter):
    def __init__(self, folder: Path) -> None:
        self.events = _Events()
        super().__init__(str(folder))

    def _get_file_writer(self) -> FileWriter:
        return self.events


class _Board(TensorBoardOutputFormat):
    """TensorBoard's files. A full disk costs some summaries, not the run."""

    writer: _Summaries

    def __init__(self, folder: Path, step: int) -> None:
        self.writer, self._is_closed, self._folder = _Summaries(folder), False, folder
        self._file: Path | None = None
        self._purge_from = step + 1

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        events = self.writer.events
        if self._file is None:
            self._file = self._folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
            events.add_event(Event(file_version="brain.Event:2"))
            # A killed run has logged beyond its last checkpoint, and TensorBoard should drop that.
            events.add_event(Event(session_log=SessionLog(status=SessionLog.START)), self._purge_from)
        super().write(key_values, key_excluded, step)
        data, events.pending, self._purge_from = events.pending.getvalue(), io.BytesIO(), step + 1
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab") as file:
                file.write(data)
        except OSError as error:
            self._file = None  # It may end in half a record.
            warnings.warn(f"Could not write a summary, at step {step}, in {self._folder}. {error}", stacklevel=2)


def board_logger(folder: Path, step: int) -> Logger:
    return Logger(str(folder), [_Board(folder, step)])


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

    @contextlib.contextmanager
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
