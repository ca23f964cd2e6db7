"""The time to a score beside mlagents-learn, on the ray scenes, with games that cost what users' games do.

The trainers take turns on a player that speaks the real protocol. It sleeps, which stands for work on its own cores.
A time to a score is a measured time for each step, times the steps that ``benchmarks/curves`` has recorded. Those are
of 16 agents and each side's own network, so for the costs ``alone`` and ``large`` it is only an estimate.
"""

import argparse
import math
import os
import statistics
from typing import NamedTuple

from benchmarks.learning_report import steps_to_aim
from benchmarks.learning_tasks import RAY_TASKS, config_for, location_of
from benchmarks.measuring import OURS, ZEROS, measure
from unity_gym_ppo.config.section import merged


class Cost(NamedTuple):
    n_agents: int
    seconds: float  # Of an exchange.
    network: dict


_STEPS = 12_800  # Enough for an update with each baseline's buffer.
COSTS = {
    "usual": Cost(10, 0.007, {}),
    "alone": Cost(1, 0.003, {}),
    "large": Cost(15, 0.011, {"hidden_units": 512, "num_layers": 3}),
}


def milliseconds_a_step(trainer, label, scene, cost, seed):
    """And the share of the run in which the game waits for a reply."""
    changes = {"trainer_type": "ppo", "max_steps": _STEPS, "network_settings": cost.network}
    config = merged(config_for(label, scene), {"default_settings": changes})
    arguments = ["--agents", cost.n_agents, "--delay", cost.seconds]
    measured = measure(trainer, location_of(scene), config, seed, player_arguments=arguments)
    return 1000 / measured.rate, measured.waiting


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlagents-learn", required=True, help="that program, in an environment of its own")
    parser.add_argument("--costs", nargs="+", choices=COSTS, default=list(COSTS))
    parser.add_argument("--scenes", nargs="+", choices=RAY_TASKS, default=list(RAY_TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--all-trainers", action="store_true", help="not only the preset and mlagents-learn")
    options = parser.parse_args()
    trainers = {"mlagents-learn": ([os.path.abspath(options.mlagents_learn)], "unitys"), "the preset": (OURS, "auto")}
    if options.all_trainers:
        trainers["Unity's settings"], trainers["only answering"] = (OURS, "unitys"), (ZEROS, "unitys")
        trainers["no overlap_updates"] = OURS, "no-overlap_updates"
    for name in options.costs:
        speedups = []
        for scene in options.scenes:
            runs = [
                {title: milliseconds_a_step(*one, scene, COSTS[name], seed) for title, one in trainers.items()}
                for seed in range(options.seeds)
            ]
            times = {}
            for title in trainers:
                times[title], waits = map(statistics.median, zip(*(run[title] for run in runs), strict=True))
                print(f"{name}, {scene}, {title}: {times[title]:.3f} ms a step; the game waits {waits:.1%}", flush=True)
            aim, *steps = steps_to_aim(scene, "auto")
            theirs, ours = (count * time / 1000 for count, time in zip(steps, times.values(), strict=False))
            speedups.append(theirs / ours)
            print(
                f"  Seconds to a score of {aim:.3g}: {theirs:.0f}, and with the preset {ours:.0f}: {theirs / ours:.1f}x"
            )
        print(f"{name}: the geometric mean is {math.prod(speedups) ** (1 / len(speedups)):.1f}x\n")


if __name__ == "__main__":
    main()
