"""Learning curves, and the files in ``benchmarks/curves`` that keep them."""

import itertools
import json
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("curves")
STEPS, SPACING = 1_000_000, 10_000
_LEAST_EPISODES, _FINAL_POINTS = 32, 5


def curve_of(episodes, n_steps):
    """From rows of time, step and return, a score for each `SPACING` steps.

    It is the mean return since the previous score, or of the last 32 episodes if that is more of them.
    """
    ends = np.searchsorted(episodes[:, 1], np.arange(0, n_steps + 1, SPACING), side="right")
    windows = (episodes[max(min(start, end - _LEAST_EPISODES), 0) : end, 2] for start, end in itertools.pairwise(ends))
    return [round(float(window.mean()), 2) if len(window) >= _LEAST_EPISODES else None for window in windows]


def is_whole(curve):
    return len(curve) * SPACING >= STEPS


def final_score(curve):
    return float(np.nanmean(np.array(curve[-_FINAL_POINTS:], float)))


def steps_to(score, curve):
    """Infinite if the curve does not get there."""
    return next((SPACING * place for place, one in enumerate(curve, 1) if one is not None and one >= score), np.inf)


def read(label, column="curve"):
    """By task and seed. A later line replaces an earlier one."""
    path = FOLDER / f"{label}.jsonl"
    runs = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(run["task"], run["seed"]): run[column] for run in runs}


def of_task(label, task):
    return [curve for (name, _), curve in sorted(read(label).items()) if name == task]


def record(label, task, seed, curve, **columns):
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"{label}.jsonl").open("a") as file:
        print(json.dumps({"task": task, "seed": seed, "curve": curve, **columns}, separators=(",", ":")), file=file)
