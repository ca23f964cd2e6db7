"""One run of either trainer on a task that logs its episodes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from benchmarks import learning_curves as curves
from benchmarks.learning_tasks import LOG
from benchmarks.measuring import ROOT


def train_here(config, source, seed, n_steps, target=np.inf):
    """Returns the logged episodes, up to the ``target`` score. The schedules are those of the whole run."""
    from stable_baselines3.common.callbacks import ConvertCallback

    from unity_gym_ppo import train

    def goes_on(*_):
        step = stop.num_timesteps
        if step % curves.SPACING or target == np.inf or not Path(LOG).exists():
            return step < n_steps
        return step < min(n_steps, curves.steps_to(target, curves.curve_of(np.loadtxt(LOG, ndmin=2), step)))

    stop = ConvertCallback(goes_on)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(None):
        train(config, source, seed=seed, callback=stop)
        return np.loadtxt(LOG, ndmin=2)


def train_on_player(trainer, config, source, seed, n_steps, target=np.inf):
    """Likewise over the real protocol. Times count from the command's start."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("run.yaml").write_text(yaml.safe_dump(config))
        player = f'"{sys.executable}" -m unity_gym_ppo.scenes.player {source}'
        Path("player").write_text(f'#!/bin/sh\nexport PYTHONPATH="{ROOT}"\ncd "{folder}"\nexec {player} "$@"\n')
        Path("player").chmod(0o755)
        Path(LOG).touch()
        began, episodes = time.time(), np.zeros((1, 3))
        line = [*trainer, "run.yaml", "--env", os.path.abspath("player"), "--seed", str(seed)]
        with socket.create_server(("127.0.0.1", 0)) as free:  # So that runs can share the machine.
            line += ["--base-port", str(free.getsockname()[1])]
        with subprocess.Popen(line, stdout=subprocess.DEVNULL) as run:
            is_running, step = True, 0
            while is_running and step < n_steps and curves.steps_to(target, curves.curve_of(episodes, step)) > step:
                time.sleep(2)
                is_running, lines = run.poll() is None, Path(LOG).read_text().split("\n")[:-1]
                episodes = np.loadtxt(lines, ndmin=2) if lines else episodes
                step = int(episodes[-1, 1])
            run.send_signal(signal.SIGINT)
        if not is_running and run.returncode:
            sys.exit(f"{trainer[0]} failed.")
    return episodes - [began, 0, 0]
