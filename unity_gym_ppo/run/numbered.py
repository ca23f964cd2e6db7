"""A behavior's numbered checkpoints: what is recorded of them, and which go first."""

import contextlib
import time
from itertools import count, islice
from pathlib import Path
from typing import Any

from unity_gym_ppo.checkpoints.results import ResultsFolder, file_name


class NumberedCheckpoints:
    """They are pruned in the order in which training passed them. File times say nothing after a copy.

    Args:
        results: Where they are.
        behavior: Whose they are.
        step: Where training starts. It has gone back from any later ones, so those are left alone.
        recorded: Their entries in the status, if there is one.
    """

    def __init__(self, results: ResultsFolder, behavior: str, step: int, recorded: Any) -> None:
        self._folder, self._stem, self._first_step = results.behavior_folder(behavior), file_name(behavior), step
        entries = recorded if isinstance(recorded, list) else []
        known = {one["steps"]: one for one in entries if isinstance(one, dict) and isinstance(one.get("steps"), int)}
        zips = results.numbered(behavior, ".zip")
        #: Those of mlagents-learn, and those that training has gone back from.
        self._left = {one: known[one] for one in results.numbered(behavior, ".pt") if one in known}
        self._kept: dict[int, dict[str, Any]] = {}
        self._renamed: dict[int, Path] = {}
        places = {one: place for place, one in enumerate(known)}
        for one in sorted(zips, key=lambda one: (one == step, places.get(one, len(places)), one)):
            earlier = known.get(one, {})
            entry = self._entry(one, earlier.get("reward"), earlier.get("creation_time") or zips[one].stat().st_mtime)
            self._left.pop(one, None)
            (self._kept if one <= step else self._left)[one] = entry

    def __len__(self) -> int:
        return len(self._kept)

    def path(self, step: int) -> Path:
        return self._folder / f"{self._stem}-{step}.zip"

    def make_room(self, step: int) -> None:
        """A checkpoint that training has gone back from gets another name, and is then the user's."""
        if step in self._left and (path := self.path(step)).is_file():
            names = (path.with_suffix(f".old-{number}.zip") for number in count(1))
            self._renamed[step] = path.rename(next(name for name in names if not name.exists()))

    def add(self, step: int, reward: float | None) -> None:
        earlier = self._kept.pop(step, None) or self._left.pop(step, {})
        is_unchanged = reward is None and step <= self._first_step
        self._kept[step] = self._entry(step, earlier.get("reward") if is_unchanged else reward, time.time())

    def prune(self, keep: int, also_earlier_parts: bool, spreads: bool) -> None:
        """A resumed run spares the earlier parts' checkpoints until it has shown that it works."""
        surplus = max(len(self._kept) - keep, 0) if keep > 0 else 0
        for step in _most_crowded(sorted(self._kept), surplus) if spreads else list(islice(self._kept, surplus)):
            if also_earlier_parts or step > self._first_step:
                self._remove(step)

    def remove_later_than(self, step: int) -> None:
        for later in [one for one in self._kept if one > step]:
            self._remove(later)
            if later in self._renamed:
                self._renamed.pop(later).replace(self.path(later))

    def entries(self) -> list[dict[str, Any]]:
        """Their order is the order of pruning for the run's next part."""
        return [*self._left.values(), *self._kept.values()]

    def _remove(self, step: int) -> None:
        with contextlib.suppress(OSError):  # One that is held open goes the next time.
            for suffix in (".onnx", ".zip"):
                self.path(step).with_suffix(suffix).unlink(missing_ok=True)
            del self._kept[step]

    def _entry(self, step: int, reward: float | None, created: float) -> dict[str, Any]:
        path = self.path(step)
        return {
            "steps": step,
            "file_path": str(path.with_suffix(".onnx")),
            "reward": reward,
            "creation_time": created,
            "auxillary_file_paths": [str(path)],
        }


def _most_crowded(steps: list[int], count: int) -> list[int]:
    """In turn, the one whose going leaves the smallest gap. The latest stays."""
    steps, gone = [0, *steps], []
    for _ in range(count):
        gone.append(steps.pop(min(range(1, len(steps) - 1), key=lambda at: steps[at + 1] - steps[at - 1])))
    return gone
