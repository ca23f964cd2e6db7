"""Scores at equal steps from the training episodes, here and in mlagents-learn, or at two precisions.

It runs what ``benchmarks/curves`` lacks.
"""

import argparse
import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from stable_baselines3.common.callbacks import ConvertCallback

from benchmarks import learning_curves as curves
from benchmarks.episode_log import LOG
from benchmarks.learning_tasks import config_for
from benchmarks.measuring import ROOT
from benchmarks.workloads import WORKLOADS
from unity_gym_ppo import train

_SPACING, _LEAST_EPISODES, _FINAL_POINTS = 10_000, 32, 5
_TEAM_TASKS = ("spread", "foraging")
_POCA = {"trainer_type": "poca", "max_steps": 100_000, "reward_signals": {"extrinsic": {"gamma": 0.95}}}
# With ML-Agents' defaults, so few steps would give only nine updates.
_QUICKER = {"batch_size": 256, "buffer_size": 2048, "learning_rate": 1e-3}
_3D_BALL, _CRAWLER = config_for("unitys", "Walker2d")["default_settings"], WORKLOADS["crawler"]
#: A label that starts with ``mlagents`` is run by that trainer.
SETTINGS = {
    "3dball": _3D_BALL,
    "mlagents-3dball": _3D_BALL,
    "poca": {**_POCA, "hyperparameters": _QUICKER},
    "mlagents-poca": {**_POCA, "hyperparameters": _QUICKER},
    "poca-auto": {**_POCA, "preset": "auto"},
    "poca-bfloat16": {**_POCA, "hyperparameters": {**_QUICKER, "precision": "bfloat16"}},
    # Crawler's settings, since `precision: auto` leaves a small network in float32.
    **{
        f"crawler-{precision}": {
            "hyperparameters": {**_CRAWLER.hyperparameters, "precision": precision},
            "network_settings": _CRAWLER.network,
            "time_horizon": _CRAWLER.time_horizon,
            "max_steps": 1_000_000,
        }
        for precision in ("float32", "auto")
    },
}


def train_here(config, source, seed, n_steps):
    stop = ConvertCallback(lambda *_: stop.num_timesteps < n_steps)
    with contextlib.redirect_stdout(None):
        train(config, source, seed=seed, callback=stop)


def train_peer(program, config, source, seed, n_steps):
    Path("run.yaml").write_text(yaml.safe_dump(config))
    player = f'"{sys.executable}" -m unity_gym_ppo.scenes.player {source}'
    Path("player").write_text(f'#!/bin/sh\nexport PYTHONPATH="{ROOT}"\ncd "{os.getcwd()}"\nexec {player} "$@"\n')
    Path("player").chmod(0o755)
    Path(LOG).touch()
    line = [program, "run.yaml", "--env", os.path.abspath("player"), "--seed", str(seed)]
    with socket.create_server(("127.0.0.1", 0)) as free:  # So that runs can share the machine.
        line += ["--base-port", str(free.getsockname()[1])]
    # A shell starts a background job with Ctrl-C ignored, and the peer would inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, preexec_fn=heed_ctrl_c) as run:
        step = 0
        while step < n_steps and run.poll() is None:
            time.sleep(2)
            whole_lines = Path(LOG).read_text().split("\n")[:-1]
            step = int(whole_lines[-1].split()[0]) if whole_lines else 0
        if run.returncode:
            sys.exit(f"{program} failed.")
        run.send_signal(signal.SIGINT)


def curve_of(episodes, n_steps):
    """From rows of step and return, the mean since the previous score, or of the last 32 episodes if that is more."""
    ends = np.searchsorted(episodes[:, 0], np.arange(0, n_steps + 1, _SPACING), side="right")
    windows = (episodes[max(min(start, end - _LEAST_EPISODES), 0) : end, 1] for start, end in itertools.pairwise(ends))
    return [round(float(window.mean()), 2) if len(window) >= _LEAST_EPISODES else None for window in windows]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlagents-learn", type=os.path.abspath, help="that program's path")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, required=True)
    parser.add_argument("--tasks", nargs="+", default=_TEAM_TASKS, help="team tasks for POCA, or else outside tasks")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=_POCA["max_steps"], help="where to stop a run")
    options = parser.parse_args()
    if any(label.startswith("mlagents") for label in options.settings) and not options.mlagents_learn:
        parser.error("those settings need --mlagents-learn")
    n_points = options.steps // _SPACING
    for seed, task, label in itertools.product(options.seeds, options.tasks, options.settings):
        if len(curves.read(label).get((task, seed), ())) >= n_points:
            continue
        kind = "pettingzoo:benchmarks.team_tasks." if task in _TEAM_TASKS else "gym:benchmarks.episode_log:Logged/"
        run = {"default_settings": {"trainer_type": "ppo", **SETTINGS[label]}}, kind + task, seed, options.steps
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            train_peer(options.mlagents_learn, *run) if label.startswith("mlagents") else train_here(*run)
            curves.record(label, task, seed, curve_of(np.loadtxt(LOG, ndmin=2), options.steps))
    for task, label in itertools.product(options.tasks, options.settings):
        ends = (one[:n_points][-_FINAL_POINTS:] for one in curves.of_task(label, task) if len(one) >= n_points)
        print(f"{task}, {label}: {'; '.join(f'{np.nanmean(np.array(one, float)):.4g}' for one in ends)}")


if __name__ == "__main__":
    main()
