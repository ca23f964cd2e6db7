"""The steps that the preset and Unity's own settings need on the ray scenes, scored by their frozen exports.

``record`` adds the curves that ``benchmarks/curves`` lacks, and ``report`` prints the tables.
"""

import argparse
import contextlib
import itertools
import tempfile
import warnings
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks import learning_curves as curves
from tests.scoring import expert_play, mean_return, random_play
from unity_gym_ppo import UnityVecEnv, train
from unity_gym_ppo.config.section import merged
from unity_gym_ppo.export.onnx_policy import OnnxPolicy, import_onnxruntime
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.tools.evaluation import play_episodes

#: The steps at which every run is scored.
MARKS = [1000 * one for one in (10, 20, 30, 40, 60, 80, 100, 150, 200, 300, 400, 600, 800, 1000, 1500, 2000)]
EPISODES = 64


class Game(NamedTuple):
    unitys: dict  # Unity's own settings for this kind of game, where they differ from ML-Agents' defaults.
    needs_memory: bool = False
    is_held_out: bool = False


_SMALL_BATCHES = {"batch_size": 128, "buffer_size": 2048, "beta": 0.01}
_PUSH_BLOCK = {"hyperparameters": _SMALL_BATCHES, "network_settings": {"hidden_units": 256}, "max_steps": 2_000_000}
_CURIOSITY = {"strength": 0.02, "network_settings": {"hidden_units": 256}}
GAMES = {
    "push": Game(_PUSH_BLOCK),
    "collect": Game({"network_settings": {"hidden_units": 256, "num_layers": 1}, "max_steps": 2_000_000}),
    "pyramids": Game(
        {
            "hyperparameters": _SMALL_BATCHES,
            "network_settings": {"hidden_units": 512},
            "reward_signals": {"extrinsic": {}, "curiosity": _CURIOSITY},
            "time_horizon": 128,
            "max_steps": 10_000_000,
        }
    ),
    "hallway": Game(
        {"hyperparameters": {"batch_size": 128, "buffer_size": 1024, "beta": 0.03}, "max_steps": 10_000_000},
        needs_memory=True,
        is_held_out=True,
    ),
    "car": Game(_PUSH_BLOCK, is_held_out=True),  # Unity has no example of a car.
}
catalog.SCENES.update({f"rays-{name}": f"benchmarks.ray_scenes.{name}:{name.title()}" for name in GAMES})
_INGREDIENTS = ("reused_buffers", "hold_noise", "self_imitation", "muon")
_PRESET = {"preset": "auto"}
BASELINES = {"unitys": None, "defaults": {"max_steps": 2_000_000}}
SETTINGS = {
    **BASELINES,
    "auto": _PRESET,
    "with-critic_layer_norm": {**_PRESET, "hyperparameters": {"critic_layer_norm": True}},
    "no-ray_sensors": {
        **_PRESET,
        "network_settings": {"ray_sensors": {}},
        "hyperparameters": {"critic_layer_norm": False},
    },
    **{f"no-{key}": {**_PRESET, "hyperparameters": {key: 0}} for key in _INGREDIENTS},
}


class Scorer(BaseCallback):
    """At each of the `MARKS`, the export plays fresh episodes with sampled actions."""

    def __init__(self, game, seed, n_steps):
        super().__init__()
        self.scores, self._game, self._seed, self._marks = [], game, seed, [one for one in MARKS if one <= n_steps]

    def _on_step(self):
        if self.num_timesteps >= self._marks[len(self.scores)]:
            import_onnxruntime().set_seed(seed := 1000 * (1 + self._seed) + len(self.scores))
            policy = OnnxPolicy(self.model.export_onnx("frozen.onnx"))
            with contextlib.closing(UnityVecEnv(self._game, seed=seed, env_args=["--agents", str(EPISODES)])) as env:
                self.scores.append(round(np.mean(play_episodes(policy, env, EPISODES, False, 10**7, 0).returns), 3))
        return len(self.scores) < len(self._marks)


def record(options):
    for label, seed, name in itertools.product(options.settings, options.seeds, options.games):
        if MARKS[: len(curves.read(f"rays-{label}").get((name, seed), ()))][-1:] >= [options.steps]:
            continue
        game, source = GAMES[name], f"scene:rays-{name}"
        behavior = merged(
            SETTINGS[label] or game.unitys, {"network_settings": {"memory": {}} if game.needs_memory else {}}
        )
        scorer = Scorer(source, seed, options.steps)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(None):
            train({"default_settings": behavior}, source, seed=seed, callback=scorer)
        curves.record(f"rays-{label}", name, seed, scorer.scores)
        print(label, name, seed, *scorer.scores, flush=True)


def report(options):
    """A run has learned at the first mark where it closes 90% of the gap from random play to the expert."""
    for name in options.games:
        chance, best = (mean_return(f"rays-{name}", play, 10) for play in (random_play, expert_play))
        print(f"\n{name}: random play {chance:.2f}, the expert {best:.2f}. Steps are in thousands.")
        for label in options.settings:
            if not (runs := curves.of_task(f"rays-{label}", name)):
                continue
            medians = (f"{mark // 1000}: {np.median(one):.3g}" for mark, *one in zip(MARKS, *runs, strict=False))
            learned = (first_crossing(run, chance + 0.9 * (best - chance)) / 1000 for run in runs)
            print(f"  {label}, {len(runs)} seeds. Learned at {', '.join(f'{one:g}' for one in learned)}.")
            print(f"    Median scores at {'; '.join(medians)}")


def first_crossing(scores, target):
    return next((mark for mark, score in zip(MARKS, scores, strict=False) if score >= target), np.inf)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "report"])
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--steps", type=int, choices=MARKS, default=100_000, help="where to stop a run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    {"record": record, "report": report}[options.command](options)


if __name__ == "__main__":
    main()
