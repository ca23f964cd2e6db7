"""This trainer, mlagents-learn and one that only answers, in turns, on the same player and YAML over the real protocol.

The player counts decisions and time, so updates count. Each ratio is of the medians over the seeds.
A time of inf means that the target was not reached.
"""

import argparse
import os
import statistics

from benchmarks.measuring import OURS, ZEROS, measure
from benchmarks.workloads import WORKLOADS

LARGE = ("crawler", "soccer", "pushblock")  # The workloads that `precision: auto` runs in bfloat16.


def medians(measurements):
    return {name: statistics.median(getattr(one, name) for one in measurements) for name in vars(measurements[0])}


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for offset, (trainer, colour) in enumerate({"peer": "0.6", "ours": "C0"}.items()):
        ratios = [result[trainer]["rate"] / result["peer"]["rate"] for result in results.values()]
        label = {"peer": "mlagents-learn", "ours": "unity-gym-ppo"}[trainer]
        bars = axes.barh([place + 0.4 * offset for place in range(len(ratios))], ratios, 0.4, color=colour, label=label)
        axes.bar_label(bars, [f"{result[trainer]['rate']:,.0f}/s" for result in results.values()], padding=3)
    axes.set_yticks([place + 0.2 for place in range(len(results))], [WORKLOADS[name].title for name in results])
    axes.set(xlabel="decisions per second, as a multiple of mlagents-learn's", xmargin=0.15)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlagents-learn", required=True, help="that program, in an environment of its own")
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--chart", help="a PNG to draw")
    parser.add_argument("--auto-precision", action="store_true", help="also run the large networks with that setting")
    options = parser.parse_args()
    trainers, results = {"ours": OURS, "peer": [os.path.abspath(options.mlagents_learn)], "zeros": ZEROS}, {}
    for name in options.workloads:
        workload, runs, lowered = WORKLOADS[name], {trainer: [] for trainer in trainers}, []
        for seed in range(options.seeds):
            for trainer, command in trainers.items():
                runs[trainer].append(measure(command, name, workload.config(), seed, target=workload.target))
            if options.auto_precision and name in LARGE:
                flags = ["--set", "hyperparameters.precision=auto"]
                lowered.append(measure(OURS, name, workload.config(), seed, flags, target=workload.target))
        ours, peer, zeros = (results.setdefault(name, {}).setdefault(one, medians(runs[one])) for one in trainers)
        ratios = [own.rate / other.rate for own, other in zip(runs["ours"], runs["peer"], strict=True)]
        print(f"{workload.title} (ours, mlagents-learn)")
        print(f"  decisions/s   {ours['rate']:,.0f}, {peer['rate']:,.0f}: {ours['rate'] / peer['rate']:.2f}x", end=" ")
        print(f"({min(ratios):.1f} to {max(ratios):.1f} by seed); only answering {zeros['rate']:,.0f}")
        if lowered:
            auto = medians(lowered)
            print(f"  auto precision {auto['rate']:,.0f}: {auto['rate'] / peer['rate']:.2f}x; {auto['memory']:.0f} MB")
        for title, field in {"s to target": "to_target", "updates": "updates"}.items():
            by_seed = (" ".join(f"{getattr(one, field):.3g}" for one in runs[trainer]) for trainer in ("ours", "peer"))
            print(f"  {title:13} {', '.join(by_seed)}: {peer[field] / ours[field]:.2f}x".replace(": nanx", ""))
        print(f"  peak MB       {ours['memory']:.0f}, {peer['memory']:.0f}")
        print(f"  s to start    {ours['start']:.1f}, {peer['start']:.1f}", flush=True)
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
