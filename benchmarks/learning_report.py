"""The learning benchmark's tables and chart, from the recorded curves."""

import numpy as np

from benchmarks import learning_curves as curves
from benchmarks.learning_tasks import BASELINES, TASKS


def baseline_of(task):
    """The better baseline's label, its median final score and its seeds; None if there is no curve yet."""
    whole = {label: [one for one in curves.of_task(label, task) if curves.is_whole(one)] for label in BASELINES}
    finals = {label: list(map(curves.final_score, own)) for label, own in whole.items()}
    found = [(float(np.median(scores)), label, len(scores)) for label, scores in finals.items() if scores]
    return max(found, default=None)


def _row(*cells):
    print(f"| {' | '.join(map(str, cells))} |")


def _steps_by_seed(label, task):
    return [curves.steps_to(baseline_of(task)[0], curve) for curve in curves.of_task(label, task)]


def print_steps(tasks):
    _row("Task", "Baseline", "Seeds", "Its final score", "Its own steps to that", "The preset's, by seed", "Median")
    medians = {}
    for task in tasks:
        score, label, n_seeds = baseline_of(task)
        own, theirs = _steps_by_seed("auto", task), np.median(_steps_by_seed(label, task))
        medians[task] = np.median(own or np.nan), theirs
        _row(task, label, n_seeds, f"{score:,.1f}", f"{theirs:,.0f}", own, f"{medians[task][0]:,.0f}")
    for title, is_held_out in (("tuning", False), ("held-out", True)):
        if pairs := [pair for task, pair in medians.items() if TASKS[task].is_held_out == is_held_out]:
            steps, share = np.median([own for own, _ in pairs]), np.median([own / theirs for own, theirs in pairs])
            print(f"The median {title} task takes {steps:,.0f} steps, and {share:.2f} of the baseline's own.")


def print_times(tasks):
    print()
    _row("Seconds", "The preset, to the score", "mlagents-learn, to the score", "mlagents-learn, whole run")
    ratios = []
    for task in tasks:
        score, label, _ = baseline_of(task)
        own, peer = (_seconds(f"timed-{name}", task, score) for name in ("auto", f"mlagents-{label}"))
        if own and peer:
            (own_time, _), peer_times = np.median(own, axis=0), np.median(peer, axis=0)
            ratios.append(peer_times / own_time)
            _row(task, f"{own_time:.0f}", *(f"{one:.0f} ({one / own_time:.1f}x)" for one in peer_times))
    if ratios:
        _row("Geometric mean", "", *(f"{one:.1f}x" for one in np.exp(np.log(ratios).mean(axis=0))))


def _seconds(label, task, score):
    """For each seed, to the score and to the end. A run that never gets there counts its whole time."""
    times = curves.read(label, "seconds")
    return [
        (
            times[key][min(curves.steps_to(score, curve), len(curve) * curves.SPACING) // curves.SPACING - 1],
            times[key][-1],
        )
        for key, curve in curves.read(label).items()
        if key[0] == task
    ]


def _score(value):
    return f"{value:,.{2 if abs(value) < 10 else 1}f}"


def print_scores(tasks, labels, steps):
    """Each is the mean of the five scores up to that step."""
    print()
    _row(f"Scores at step {steps:,}, by seed", *tasks)
    count = steps // curves.SPACING
    for label in labels:
        long_enough = ([one[:count] for one in curves.of_task(label, task) if len(one) >= count] for task in tasks)
        if any(cells := ["; ".join(_score(curves.final_score(one)) for one in own) for own in long_enough]):
            _row(label, *cells)


def draw(tasks, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.2 * -(-len(tasks) // 3)), layout="constrained")
    for task, axes in zip(tasks, figure.subplots(-(-len(tasks) // 3), 3, sharex=True).flat, strict=False):
        score, baseline, _ = baseline_of(task)
        for label, title, colour in ((baseline, "ML-Agents' settings", "0.6"), ("auto", "--preset auto", "C0")):
            for seed, curve in enumerate(curves.of_task(label, task)):
                steps = curves.SPACING / 1000 * np.arange(1, len(curve) + 1)
                axes.plot(steps, np.array(curve, float), color=colour, linewidth=1, label=None if seed else title)
        axes.axhline(score, color="0.3", linestyle=":", linewidth=1)
        axes.set_title(f"{task}{', held out' * TASKS[task].is_held_out}", fontsize=10)
    figure.axes[0].legend(fontsize=8)
    figure.supxlabel("thousands of steps; a line for each seed", fontsize=10)
    figure.supylabel("return", fontsize=10)
    figure.savefig(path, dpi=90)
