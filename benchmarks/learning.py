"""The steps that the preset and the baselines need on each task, scored by their frozen exports.

``record`` adds the curves that ``benchmarks/curves`` lacks, and ``report`` prints the tables.
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
import warnings

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks import learning_curves as curves
from benchmarks import learning_report
from benchmarks.learning_report import MARKS, USUAL_AGENTS, file_of
from benchmarks.learning_tasks import BASELINES, OUTSIDE_TASKS, RAY_TASKS, SETTINGS, TASKS, config_for
from unity_gym_ppo import UnityVecEnv, train
from unity_gym_ppo.export.onnx_policy import OnnxPolicy, import_onnxruntime
from unity_gym_ppo.tools.evaluation import play_episodes

_PRESETS_STEPS = 100_000


class Scorer(BaseCallback):
    """At each of the `MARKS`, the export plays fresh episodes with sampled actions."""

    def __init__(self, task, seed, n_steps):
        super().__init__()
        self.scores, self._task, self._seed, self._marks = [], task, seed, [one for one in MARKS if one <= n_steps]

    def _on_step(self):
        if self.num_timesteps >= self._marks[len(self.scores)]:
            import_onnxruntime().set_seed(seed := 1000 * (1 + self._seed) + len(self.scores))
            policy, count = OnnxPolicy(self.model.export_onnx("frozen.onnx")), self._task.n_episodes
            with UnityVecEnv(self._task.source, seed=seed, env_args=["--agents", str(count)]) as env:
                self.scores.append(round(np.mean(play_episodes(policy, env, count, False, 10**7, 0).returns), 3))
        return len(self.scores) < len(self._marks)


def record(options):
    for seed, name, label in itertools.product(options.seeds, options.tasks, options.settings):
        task, file = TASKS[name], file_of(label, options.agents)
        n_steps = options.steps or (task.n_steps if label in BASELINES else _PRESETS_STEPS)
        if len(curves.read(file).get((name, seed), ())) > MARKS.index(n_steps):
            continue
        scorer, agents = Scorer(task, seed, n_steps), ["--agents", str(options.agents)]
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(None):
            train(config_for(label, name), task.source, seed=seed, callback=scorer, env_args=agents)
        if len(scorer.scores) <= MARKS.index(n_steps):
            sys.exit(f"With {label}, {name} reaches its max_steps before step {n_steps}.")
        curves.record(file, name, seed, scorer.scores)
        print(label, name, seed, *scorer.scores, flush=True)


def report(options):
    learning_report.print_scores(options.tasks, options.settings, options.agents)
    learning_report.print_steps(options.tasks, options.agents)
    if options.chart:
        learning_report.draw(options.tasks, options.chart)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "report"])
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=[*BASELINES, "auto"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[*RAY_TASKS, *OUTSIDE_TASKS])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--agents", type=int, default=USUAL_AGENTS)
    parser.add_argument("--steps", type=int, choices=MARKS, help="where to stop a run")
    parser.add_argument("--chart", help="a PNG for report to draw")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    {"record": record, "report": report}[options.command](options)


if __name__ == "__main__":
    main()
