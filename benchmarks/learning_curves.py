"""The files in ``benchmarks/curves``. Each has the learning curves of one setting, a line for each task and seed."""

import json
from pathlib import Path

FOLDER = Path(__file__).with_name("curves")


def read(label):
    """By task and seed. A later line replaces an earlier one."""
    path = FOLDER / f"{label}.jsonl"
    runs = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(run["task"], run["seed"]): run["curve"] for run in runs}


def of_task(label, task):
    return [curve for (name, _), curve in sorted(read(label).items()) if name == task]


def record(label, task, seed, curve):
    (path := FOLDER / f"{label}.jsonl").parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps({"task": task, "seed": seed, "curve": curve}, separators=(",", ":")), file=file)
