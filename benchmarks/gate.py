"""How well ``eval --check`` tells a changed game from the same: ``python -m benchmarks.gate FOLDER [SCENE...]``.

It trains five models for each simulated scene, and keeps them in FOLDER. It also times what recording costs them.
"""

import contextlib
import io
import json
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

from benchmarks.ray_scenes import car, collect
from unity_gym_ppo import train
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.diagnosis.recorder import Recorder
from unity_gym_ppo.scenes import ball, catalog, gridworld, seeker

N_MODELS, N_SEEDS = 5, 20
FIRST_SEED = 20  # The check's limits were set on models of lower seeds.
SCENES = {  # Each one's class, and the steps that it trains for with the preset. None takes its own settings.
    "ball": (ball.Ball, 80_000),
    "seeker": (seeker.Seeker, 30_000),
    "gridworld": (gridworld.GridWorld, None),
    "car": (car.Car, 80_000),
    "collect": (collect.Collect, 100_000),
}
catalog.SCENES.update(car=f"{car.__name__}:Car", collect=f"{collect.__name__}:Collect")


def seeing(scene, sensor, change):
    observe = scene.observe

    def changed(self, seats):
        observations = observe(self, seats)
        observations[sensor] = np.ascontiguousarray(change(observations[sensor]), np.float32)
        return observations

    return f"obs_{sensor}", mock.patch.object(scene, "observe", changed)


def physics(owner, name, value):
    return None, mock.patch.object(owner, name, value)


def rays(n_rays, change):
    return lambda values: change(values.reshape(len(values), n_rays, -1)).reshape(values.shape)


CHANGES = {
    "ball": {
        "the two tilts swapped": seeing(ball.Ball, 0, lambda x: x[:, [1, 0, 2, 3, 4, 5, 6, 7]]),
        "tilt in degrees": seeing(ball.Ball, 0, lambda x: x * ([115] * 2 + [1] * 6)),
        "tilts a twentieth as fast": physics(ball, "_TILT_PER_TICK", ball._TILT_PER_TICK / 20),
    },
    "seeker": {
        "x and z of the target swapped": seeing(seeker.Seeker, 0, lambda x: x[:, [0, 1, 3, 2]]),
        "own place 5 times as large": seeing(seeker.Seeker, 0, lambda x: x * [5, 5, 1, 1]),
        "walks half as fast": physics(seeker, "_STRIDE", seeker._STRIDE / 2),
    },
    "gridworld": {
        "camera mirrored": seeing(gridworld.GridWorld, 0, lambda x: x[..., ::-1]),
        "camera a fifth as bright": seeing(gridworld.GridWorld, 0, lambda x: x / 5),
        "moves two cells": physics(gridworld, "_MOVES", 2 * gridworld._MOVES),
    },
    "car": {
        "rays mirrored": seeing(car.Car, 0, rays(9, lambda x: x[:, [0, 2, 1, 4, 3, 6, 5, 8, 7]])),
        "speed 10 times as large": seeing(car.Car, 1, lambda x: 10 * x),
        "a third of the grip": physics(car, "_GRIP", car._GRIP / 3),
    },
    "collect": {
        "tags of good and bad food swapped": seeing(
            collect.Collect, 0, rays(7, lambda x: x[..., [3, 1, 2, 0, 4, 5, 6]])
        ),
        "velocity 10 times as large": seeing(collect.Collect, 1, lambda x: x * [10, 10, 1, 1]),
        "walks half as fast": physics(collect.Collect, "speed", 0.5),
    },
}


def train_timed(name, seed, folder):
    """Returns the recorder's share of the run's time, with the cost of reading the clock."""
    spent = [0.0]

    def timed(method):
        def call(*arguments):
            began = time.perf_counter()
            result = method(*arguments)
            spent[0] += time.perf_counter() - began
            return result

        return call

    steps = SCENES[name][1]
    config = steps and {"default_settings": {"preset": "auto", "max_steps": steps, "summary_freq": 5000}}
    with mock.patch.multiple(Recorder, add=timed(Recorder.add), record=timed(Recorder.record)):
        began = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            train(config, f"scene:{name}", run_id=f"{name}-{seed}", results_dir=folder, seed=FIRST_SEED + seed)
    return spent[0] / (time.perf_counter() - began)


def check(model, name, seed, *flags):
    with contextlib.redirect_stdout(output := io.StringIO()):
        code = main(["eval", str(model), "--check", "--json", f"--env=scene:{name}", f"--seed={seed}", *flags])
    assert code in (0, 3)
    return code, json.loads(output.getvalue())


def measure(name, folder):
    runs, behavior = [Path(folder, f"{name}-{index}") for index in range(N_MODELS)], SCENES[name][0].behavior
    shares = [f"{train_timed(name, seed, folder):.2%}" for seed, run in enumerate(runs) if not run.exists()]
    size = sum(len(entry.value) for entry in onnx.load(runs[0] / f"{behavior}.onnx").metadata_props)
    print(f"{name}: the record has {size} bytes, and took {', '.join(shares) or 'unmeasured shares'} of the time")
    for title, (key, patch) in CHANGES[name].items():
        with patch:
            results = [check(run / f"{behavior}.onnx", name, seed) for seed, run in enumerate(runs)]
        causes = [result["cause"] or "" for _, result in results]
        listed = sum(
            bool(key) and key in "".join([cause, *one["moved"]])
            for cause, (_, one) in zip(causes, results, strict=True)
        )
        right = sum(bool(key) and f"({key})" in cause for cause in causes)
        print(
            f"  {title}: {sum(code == 3 for code, _ in results)} of {N_MODELS} fail. The sensor is named for {listed}, "
            f"and as the cause for {right}. Wrong causes: {sum(map(bool, causes)) - right}."
        )
        for _, one in results:
            rewards = one["when_saved"]["mean_reward"], one["mean_reward"], one["least_reward"]
            print(
                "    {:.3f} -> {:.3f}, against {:.3f}. {}".format(*rewards, one["cause"] or one["moved"][:1]),
                flush=True,
            )
    for file, n_seeds in ((f"{behavior}.onnx", N_SEEDS), (f"{behavior}-best.onnx", N_SEEDS // 4)):
        # With an agent for each episode, this takes a fraction of the time.
        failed = [
            sum(
                check(run / file, name, 1000 * at + seed, "--env-args", "--agents=100")[0] == 3
                for seed in range(n_seeds)
            )
            for at, run in enumerate(runs, 1)
        ]
        print(f"  unchanged, {file}: {sum(failed)} of {N_MODELS * n_seeds} fail. By model: {failed}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for scene in sys.argv[2:] or SCENES:
        measure(scene, sys.argv[1])
