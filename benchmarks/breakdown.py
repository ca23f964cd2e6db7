"""Where this trainer's time goes on the workloads of `benchmarks.throughput`, by the clock on its main thread."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import ROOT, measure
from benchmarks.workloads import WORKLOADS
from unity_gym_ppo.algorithms.ppo.trainer import PPOTrainer
from unity_gym_ppo.cli.main import main as run_command
from unity_gym_ppo.players.fixed_policy import FixedPolicy
from unity_gym_ppo.training.collector import Collector
from unity_gym_ppo.unity.codec import BehaviorCodec
from unity_gym_ppo.unity.wire_player import WirePlayer

# None of these calls another.
PARTS = {
    "player and wire": [(WirePlayer, "_send"), (WirePlayer, "_next_output")],
    "codec": [(BehaviorCodec, "decode"), (BehaviorCodec, "encode")],
    "acting": [(Collector, "act"), (FixedPolicy, "answer")],
    "values and GAE": [(PPOTrainer, "make_rollout")],
    "minibatches": [(PPOTrainer, "learn_from")],
}


def train_with_clocks(report):
    calls = []  # The part, the start and the end.

    def clocked(part, function):
        def call(*arguments):
            began = time.perf_counter()
            result = function(*arguments)
            calls.append((part, began, time.perf_counter()))
            return result

        return call

    for part, methods in PARTS.items():
        for owner, name in methods:
            setattr(owner, name, clocked(part, getattr(owner, name)))
    status = run_command()
    calls = calls[[part for part, *_ in calls].index("acting") :]  # Without the player's start.
    seconds = {name: sum(end - began for part, began, end in calls if part == name) for name in PARTS}
    whole = calls[-1][2] - calls[0][1]
    Path(report).write_text(json.dumps({**seconds, "the rest": whole - sum(seconds.values()), "all": whole}))
    return status


def seconds_by_part(name, seed):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "seconds.json")
        imports = f"import sys; sys.path[0] = {str(ROOT)!r}; from benchmarks.breakdown import train_with_clocks"
        trainer = [sys.executable, "-c", f"{imports}; sys.exit(train_with_clocks({str(report)!r}))", "train"]
        measure(trainer, name, WORKLOADS[name].config(), seed)
        return json.loads(report.read_text())


def main():
    names = [name for name, workload in WORKLOADS.items() if workload.trainer_type != "sac"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    for name in parser.parse_args().workloads:
        _, median, _ = sorted((seconds_by_part(name, seed) for seed in range(3)), key=lambda parts: parts["all"])
        parts = ", ".join(f"{part} {seconds:.1f}" for part, seconds in median.items())
        print(f"{WORKLOADS[name].title}, seconds of the median run of 3: {parts}", flush=True)


if __name__ == "__main__":
    main()
