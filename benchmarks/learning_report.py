"""The learning benchmark's tables and chart, from the recorded curves."""

import functools
import itertools

import numpy as np

from benchmarks import learning_curves as curves
from benchmarks.learning_tasks import BASELINES, RAY_TASKS, TASKS
from tests.scoring import expert_play, mean_return, random_play

#: The steps at which every run is scored.
MARKS = [1000 * one for one in (10, 20, 30, 40, 60, 80, 100, 150, 200, 300, 400, 600, 800, 1000, 1500, 2000)]
USUAL_AGENTS = 16


def file_of(label, n_agents):
    return f"frozen/{label}" + f"-{n_agents}-agents" * (n_agents != USUAL_AGENTS)


def median_curve(runs):
    """As far as every run goes."""
    return [float(np.median(scores)) for scores in zip(*runs, strict=False)]


def first_crossing(curve, target):
    """The steps at which a straight line between the marks first reaches the target. Infinite if it never does."""
    for index, score in enumerate(curve):
        if score >= target:
            pair = slice(max(index - 1, 0), index + 1)
            return float(np.interp(target, curve[pair], MARKS[pair]))
    return np.inf


def baseline_of(name, n_agents):
    """The label and the median curve of the baseline that ends highest, from its whole runs. None if there is none."""
    length, found = MARKS.index(TASKS[name].n_steps) + 1, {}
    for label in BASELINES:
        if whole := [run[:length] for run in curves.of_task(file_of(label, n_agents), name) if len(run) >= length]:
            found[label] = median_curve(whole)
    return max(found.items(), key=lambda one: one[1][-1], default=None)


@functools.cache
def yardstick_of(name):
    """A ray scene's scores of random play, of having learned it, and of its expert."""
    chance, best = (mean_return(f"rays-{name}", play, 10) for play in (random_play, expert_play))
    return chance, chance + 0.9 * (best - chance), best


def steps_to_aim(name, label):
    """A score, and the steps at which the median curves of Unity's settings and of ``label`` first reach it.

    It is that of having learned the scene, or the final score of Unity's settings if that is lower.
    """
    theirs, ours = (median_curve(curves.of_task(file_of(one, USUAL_AGENTS), name)) for one in ("unitys", label))
    aim = min(yardstick_of(name)[1], theirs[-1])
    return aim, first_crossing(theirs, aim), first_crossing(ours, aim)


def print_scores(names, labels, n_agents):
    for name in names:
        print(f"\n{name}. Steps are in thousands.")
        if name in RAY_TASKS:
            chance, enough, best = yardstick_of(name)
            print(f"  Random play scores {chance:.2f}, and the expert {best:.2f}.")
        for label in labels:
            if runs := curves.of_task(file_of(label, n_agents), name):
                medians = (f"{mark // 1000}: {one:.4g}" for mark, one in zip(MARKS, median_curve(runs), strict=False))
                print(f"  {label}, median of {len(runs)} seeds at {'; '.join(medians)}")
            if runs and name in RAY_TASKS and n_agents == USUAL_AGENTS:
                aim, _, steps = steps_to_aim(name, label)
                print(f"    The median reaches {aim:.3g} at {steps / 1000:.1f}")
            if runs and name in RAY_TASKS:
                learned = (first_crossing(run, enough) / 1000 for run in runs)
                print(f"    Learned at {', '.join(f'{one:.0f}' for one in learned)}")


def print_steps(names, n_agents):
    """The steps at which each side's median curve first reaches the end of the baseline's."""
    print("\n| Task | Baseline | Its final score | Its own steps to that | The preset's | Share |")
    shares = {}
    for name in names:
        own = median_curve(curves.of_task(file_of("auto", n_agents), name))
        if not (own and (baseline := baseline_of(name, n_agents))):
            continue
        label, curve = baseline
        theirs, ours = first_crossing(curve, curve[-1]), first_crossing(own, curve[-1])
        if theirs == MARKS[0]:
            cells = f"it has not learned | {own[-1]:.4g} at {MARKS[len(own) - 1]:,} |"
        else:
            shares[name], more = ours / theirs, "over " * (ours == np.inf)
            least = min(ours, MARKS[len(own) - 1])
            cells = f"{theirs:,.0f} | {more}{least:,.0f} | {more}{least / theirs:.0%}"
        print(f"| {name} | {label} | {curve[-1]:.4g} | {cells} |")
    for has_rays, is_held_out in itertools.product((True, False), (False, True)):
        if group := [one for one in shares if (one in RAY_TASKS, TASKS[one].is_held_out) == (has_rays, is_held_out)]:
            median = np.median([shares[one] for one in group])
            print(f"The median share of {', '.join(group)}: {f'{median:.0%}' if median < np.inf else 'not reached'}")


def draw(names, path):
    from matplotlib.figure import Figure

    names = [name for name in names if baseline_of(name, USUAL_AGENTS)]
    n_rows = -(-len(names) // 3)
    figure = Figure(figsize=(9, 2.2 * n_rows + 0.4), layout="constrained")
    for place, name in enumerate(names, 1):
        axes, (baseline, median) = figure.add_subplot(n_rows, 3, place), baseline_of(name, USUAL_AGENTS)
        for label, title, colour in ((baseline, "the baseline", "0.6"), ("auto", "the preset", "C0")):
            for seed, curve in enumerate(curves.of_task(file_of(label, USUAL_AGENTS), name)):
                axes.semilogx(MARKS[: len(curve)], curve, color=colour, linewidth=1, label=None if seed else title)
        axes.axhline(median[-1], color="0.3", linestyle=":", linewidth=1)
        axes.set_title(f"{name}{', held out' * TASKS[name].is_held_out}", fontsize=10)
    figure.axes[0].legend(fontsize=8)
    figure.supxlabel("steps; a line for each seed", fontsize=10)
    figure.supylabel("return", fontsize=10)
    figure.savefig(path, dpi=90)
