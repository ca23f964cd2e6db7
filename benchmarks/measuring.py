"""Running one trainer on one workload, and reading what the player saw."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import yaml

ROOT = Path(__file__).parents[1]
OURS = [sys.executable, "-m", "unity_gym_ppo", "train"]
ZEROS = [sys.executable, str(ROOT / "benchmarks/answer_zeros.py")]


@dataclass(frozen=True)
class Measurement:
    rate: float  # Decisions per second, from the first exchange to the last but one.
    late_rate: float  # Likewise over the second half of the decisions, when updates have found their rhythm.
    to_target: float  # Seconds from the first exchange; infinite if it was not reached.
    start: float  # Seconds from the command to the first exchange.
    memory: float  # The peak in MB, over the trainer's own processes.
    updates: int
    waiting: float  # The share of the run that a player spends inside its calls to the trainer.


def measure(trainer, name, config, seed=0, flags=(), player_arguments=(), target=np.inf):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = shlex.join([sys.executable, "-m", "benchmarks.workloads", name])
        # Each player writes a timeline of its own, named by its process id.
        (folder / "player").write_text(
            f'#!/bin/sh\nexport PYTHONPATH={shlex.quote(str(ROOT))}\nexec {command} --timeline $$.txt "$@"\n'
        )
        (folder / "player").chmod(0o755)
        (folder / "run.yaml").write_text(yaml.safe_dump(config))
        arguments = ["run.yaml", "--env", folder / "player", "--seed", seed, *flags, "--env-args", *player_arguments]
        # Each trainer picks its own number of threads, as it would for a user.
        environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
        began, peaks = time.time(), {}
        with subprocess.Popen(
            [*trainer, *map(str, arguments)],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as run:
            threading.Thread(target=_watch_memory, args=(run, peaks), daemon=True).start()
            output = run.stdout.read()
        if run.returncode:
            sys.exit(f"{shlex.join(trainer)} failed:\n{output}")
        updates = sum(_count_updates(json.loads(path.read_text())) for path in folder.rglob("timers.json"))
        # A player's last call waits for the trainer to save and export, which a run does once, however long it is.
        timelines = [np.loadtxt(path, ndmin=2)[:-1] for path in folder.glob("*.txt")]
    timeline, waiting = np.concatenate(timelines), np.mean([one[1:, 3].sum() / np.ptp(one[:, 0]) for one in timelines])
    times, decisions, rewards, _ = timeline[timeline[:, 0].argsort()].T
    counted, earned = decisions.cumsum(), rewards.cumsum()
    back = np.searchsorted(counted, counted - counted[-1] // 8, side="right") - 1
    reached = (back >= 0) & (earned - earned[back] > target * (counted - counted[back]).clip(1))
    to_target = times[reached.argmax()] - times[0] if reached.any() else np.inf
    rates = [(counted[-1] - counted[first]) / (times[-1] - times[first]) for first in (0, len(times) // 2)]
    return Measurement(*rates, to_target, times[0] - began, sum(peaks.values()) / 1e6, updates, waiting)


def _count_updates(timer):
    """From the ``timers.json`` of either trainer."""
    return sum(
        child["count"] if name in ("update", "_update_policy") else _count_updates(child)
        for name, child in timer.get("children", {}).items()
    )


def _watch_memory(run, peaks):
    """The trainer's own peak, and what its workers hold beyond the pages that they share with it. Linux only."""
    while run.poll() is None:
        try:
            status = Path(f"/proc/{run.pid}/status").read_text()
            peaks["main"] = 1024 * int(status.partition("VmHWM:")[2].split()[0])
            for child in psutil.Process(run.pid).children():
                if "--mlagents-port" not in child.cmdline():
                    peaks[child.pid] = child.memory_full_info().uss
        except (OSError, IndexError, psutil.Error):
            pass
        time.sleep(0.5)
