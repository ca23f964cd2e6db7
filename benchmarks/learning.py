"""How many steps, and how long, each trainer needs on tasks that other people wrote."""

import contextlib
import os
import tempfile

import numpy as np

from benchmarks import learning_curves as curves
from benchmarks.learning_tasks import LOG, TASKS

SETTINGS = {
    "defaults": {},
    "3dball": {
        "hyperparameters": {"batch_size": 64, "buffer_size": 12_000, "beta": 0.001, "lambd": 0.99},
        "network_settings": {"normalize": True},
        "time_horizon": 1000,
    },
}


def config_for(settings, task):
    own = {"max_steps": curves.STEPS, "reward_signals": {"extrinsic": {"gamma": TASKS[task].gamma}}}
    return {"default_settings": {"trainer_type": "ppo", **settings, **own}}


def train_here(settings, task, seed, n_steps):
    """Returns the curve. The schedules are those of the whole run, wherever it is stopped."""
    from stable_baselines3.common.callbacks import ConvertCallback

    from unity_gym_ppo import train

    stop = ConvertCallback(lambda *_: stop.num_timesteps < n_steps)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), open(os.devnull, "w") as quiet:
        with contextlib.redirect_stdout(quiet):
            train(config_for(settings, task), TASKS[task].source, seed=seed, callback=stop)
        return curves.curve_of(np.loadtxt(LOG, ndmin=2), n_steps)
