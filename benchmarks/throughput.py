"""Decisions per second over the wire: this trainer against mlagents-learn, on the same player and YAML.

The player counts the decisions and the time, from its first exchange to its last, so updates count and start-up does
not. The trainers take turns, and each figure is the median of the rounds.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml


def write_player(folder, scene):
    """An executable that both trainers take for a Unity build."""
    player = folder / "player"
    command = shlex.join([sys.executable, "-m", "unity_gym_ppo.scenes.player", scene])
    player.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    player.chmod(0o755)
    return player


def write_config(folder, config, steps):
    settings = yaml.safe_load(config.read_text())
    for behavior in settings["behaviors"].values():
        behavior["max_steps"] = steps
    shortened = folder / "config.yaml"
    shortened.write_text(yaml.safe_dump(settings))
    return shortened


def measure(trainer, config, player, seed):
    timeline = player.with_name("timeline.txt")
    timeline.unlink(missing_ok=True)
    flags = ["--env", player, "--force", "--seed", str(seed), "--env-args", "--timeline", timeline]
    run = subprocess.run([*trainer, config, *flags], cwd=player.parent, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"{trainer[0]} failed:\n{run.stdout}{run.stderr}")
    times, decisions = np.loadtxt(timeline).T
    return decisions[1:].sum() / (times[-1] - times[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="an ML-Agents YAML file for the scene's behavior")
    parser.add_argument("--mlagents-learn", required=True, help="that program, in an environment of its own")
    parser.add_argument("--scene", default="ball")
    parser.add_argument("--steps", type=int, default=120_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    trainers = {
        "unity-gym-ppo": [sys.executable, "-m", "unity_gym_ppo", "train"],
        "mlagents-learn": [os.path.abspath(options.mlagents_learn)],
    }
    rates = {name: [] for name in trainers}
    with tempfile.TemporaryDirectory() as scratch:
        player = write_player(Path(scratch), options.scene)
        config = write_config(Path(scratch), options.config, options.steps)
        for seed in range(options.rounds):
            for name, trainer in trainers.items():
                rates[name].append(measure(trainer, config, player, seed))
                print(f"round {seed}: {name} {rates[name][-1]:,.0f} decisions/s", flush=True)
    ours, theirs = (statistics.median(rates[name]) for name in trainers)
    print(f"unity-gym-ppo {ours:,.0f}, mlagents-learn {theirs:,.0f} decisions/s: {ours / theirs:.2f} times as many")


if __name__ == "__main__":
    main()
