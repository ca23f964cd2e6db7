"""POCA's scores at equal steps, here and in mlagents-learn. It runs what ``benchmarks/curves`` lacks."""

import argparse
import itertools
import os

from benchmarks import learning_curves as curves
from benchmarks import learning_report
from benchmarks.learning_runs import train_here, train_on_player

TASKS, STEPS = ("spread", "foraging"), 100_000
_COMMON = {"trainer_type": "poca", "max_steps": STEPS, "reward_signals": {"extrinsic": {"gamma": 0.95}}}
# With ML-Agents' defaults, so few steps would give only nine updates.
_PLAIN = {"hyperparameters": {"batch_size": 256, "buffer_size": 2048, "learning_rate": 1e-3}}
SETTINGS = {
    "poca": _PLAIN,
    "mlagents-poca": _PLAIN,
    "poca-auto": {"preset": "auto"},
    "poca-bfloat16": {"hyperparameters": {**_PLAIN["hyperparameters"], "precision": "bfloat16"}},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlagents-learn", type=os.path.abspath, required=True, help="that program's path")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for seed, task, label in itertools.product(options.seeds, options.tasks, options.settings):
        if (task, seed) not in curves.read(label):
            config = {"default_settings": {**_COMMON, **SETTINGS[label]}}
            run = config, f"pettingzoo:benchmarks.team_tasks.{task}", seed, STEPS
            episodes = train_on_player([options.mlagents_learn], *run) if "mlagents" in label else train_here(*run)
            curves.record(label, task, seed, curves.curve_of(episodes, STEPS))
    learning_report.print_scores(TASKS, SETTINGS, STEPS)


if __name__ == "__main__":
    main()
