"""How many steps, and how long, each trainer needs on tasks that other people wrote. Needs the extra ``benchmarks``.

``record`` adds the curves that ``benchmarks/curves`` lacks, ``report`` prints the tables, and ``time`` runs both
trainers on the same player until they reach the baseline's final score.
"""

import argparse
import itertools
import os
import sys

import numpy as np

from benchmarks import learning_curves as curves
from benchmarks import learning_report
from benchmarks.learning_report import baseline_of
from benchmarks.learning_runs import train_here, train_on_player
from benchmarks.learning_tasks import BASELINES, TASKS
from benchmarks.measuring import OURS
from benchmarks.workloads import WORKLOADS

_OFF = {
    "muon": False,
    "critic_layer_norm": False,
    "recompute_advantages": False,
    "desired_kl": 0,
    "scale_by_advantages": False,
    "joint_ratio": False,
    "normalize_value": False,
    "log_std_init": 0,
}
_PRESET = {"preset": "auto"}
ABLATIONS = {f"no-{key}": {**_PRESET, "hyperparameters": {key: value}} for key, value in _OFF.items()}
ABLATIONS["no-use_open_segments"] = {**_PRESET, "hyperparameters": {"use_open_segments": False}, "time_horizon": 64}
# Crawler's settings, since `precision: auto` leaves a small network in float32.
PRECISIONS = {
    f"crawler-{precision}": {
        "hyperparameters": {**WORKLOADS["crawler"].hyperparameters, "precision": precision},
        "network_settings": WORKLOADS["crawler"].network,
        "time_horizon": WORKLOADS["crawler"].time_horizon,
    }
    for precision in ("float32", "auto")
}
SETTINGS = {**BASELINES, "auto": _PRESET, **ABLATIONS, **PRECISIONS}


def config_for(label, task):
    own = {"max_steps": curves.STEPS, "reward_signals": {"extrinsic": {"gamma": TASKS[task].gamma}}}
    return {"default_settings": {"trainer_type": "ppo", **SETTINGS[label], **own}}


def target_of(task):
    return (baseline_of(task) or sys.exit(f"Record a whole run of the baselines on {task} first."))[0]


def record(options):
    for label, seed, task in itertools.product(options.settings, options.seeds, options.tasks):
        name = f"mlagents-{label}" if options.mlagents_learn else label
        target, known = target_of(task) if options.to_baseline else np.inf, curves.read(name).get((task, seed), ())
        if len(known) * curves.SPACING >= min(options.steps, curves.steps_to(target, known)):
            continue
        run = config_for(label, task), TASKS[task].source, seed, options.steps, target
        episodes = train_on_player([options.mlagents_learn], *run) if options.mlagents_learn else train_here(*run)
        curve = curves.curve_of(episodes, options.steps)
        curve = curve[: min(options.steps, curves.steps_to(target, curve)) // curves.SPACING]
        curves.record(name, task, seed, curve)
        print(name, task, seed, curve[1::2], flush=True)


def report(options):
    tasks = list(filter(baseline_of, options.tasks))
    learning_report.print_steps(tasks)
    learning_report.print_times(tasks)
    labels = (*SETTINGS, *(f"{prefix}mlagents-{label}" for prefix in ("", "timed-") for label in BASELINES))
    learning_report.print_scores(tasks, labels, options.steps)
    if options.chart:
        learning_report.draw(tasks, options.chart)


def time_to_score(options):
    """``mlagents-learn`` plays its whole run, which also shows whether its curve is this trainer's."""
    for seed, task in itertools.product(options.seeds, options.tasks):
        score, label, source = target_of(task), baseline_of(task)[1], TASKS[task].source
        runs = {
            "auto": train_on_player(OURS, config_for("auto", task), source, seed, curves.STEPS, score),
            f"mlagents-{label}": train_on_player(
                [options.mlagents_learn], config_for(label, task), source, seed, curves.STEPS
            ),
        }
        for name, episodes in runs.items():
            curve = curves.curve_of(episodes, min(int(episodes[-1, 1]) + curves.SPACING // 2, curves.STEPS))
            ends = np.searchsorted(episodes[:, 1], curves.SPACING * np.arange(1, len(curve) + 1)).clip(
                max=len(episodes) - 1
            )
            curves.record(f"timed-{name}", task, seed, curve, seconds=episodes[ends, 0].round(1).tolist())


def main():
    commands = {"record": record, "report": report, "time": time_to_score}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=[*BASELINES, "auto"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=curves.STEPS, help="where to stop a run, or to read its score")
    parser.add_argument("--chart", help="a PNG for report to draw")
    parser.add_argument("--to-baseline", action="store_true", help="also stop a run at the baseline's final score")
    parser.add_argument(
        "--mlagents-learn", type=os.path.abspath, help="its path; record then runs it, not this trainer"
    )
    options = parser.parse_args()
    if options.command == "time" and not options.mlagents_learn:
        parser.error("time needs --mlagents-learn")
    commands[options.command](options)


if __name__ == "__main__":
    main()
