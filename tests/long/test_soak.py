import gc
import threading

import numpy as np
import psutil
import pytest

from tests.helpers import quick_model
from unity_gym_ppo import UnityVecEnv

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]


def resources():
    gc.collect()
    process = psutil.Process()
    return np.array(
        [
            process.memory_info().rss / 2**20,
            len(process.net_connections()),
            len(process.open_files()),
            threading.active_count(),
        ]
    )


def test_a_long_run_with_ever_new_agents_and_restarted_players_leaks_nothing():
    with UnityVecEnv("player:forage", n_players=2, seed=0, env_args=["--agents", "64"]) as env:
        model, readings = quick_model(env, buffer_size=2048, batch_size=256, learning_rate=3e-3), []
        for seed in range(15):
            env.seed(seed)
            model.learn(20_000)
            readings.append(resources())
    growth = readings[-1] - readings[2]
    print(f"growth in MiB, connections, files and threads: {growth}")
    assert (growth <= [10, 0, 0, 0]).all()
