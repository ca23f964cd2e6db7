"""Train unity_ppo and Zoo's tuned PPO through Zoo, with their shipped settings, and score both on the same episodes."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from unity_gym_ppo import zoo

ENVS, SEEDS, EPISODES = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1"), (0, 1, 2), 200


def score(algo, env_id, seed, folder):
    from rl_zoo3.utils import ALGOS, create_test_env, get_saved_hyperparams

    run = folder / f"seed{seed}" / algo / f"{env_id}_1"
    if not (run / f"{env_id}.zip").exists():
        flags = ["--algo", algo, "--env", env_id, "--seed", seed, "--eval-freq", -1, "--num-threads", 1, "--verbose", 0]
        command = [sys.executable, "-m", "unity_gym_ppo", "zoo", "train", *flags, "-f", run.parents[1]]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    settings, statistics = get_saved_hyperparams(str(run / env_id), test_mode=True)
    env = create_test_env(env_id, 20, statistics, 1000, None, False, settings, vec_env_cls=DummyVecEnv)
    return evaluate_policy(ALGOS[algo].load(run / f"{env_id}.zip", device="cpu"), env, EPISODES)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs go; finished ones are not trained again")
    folder = parser.parse_args().folder
    zoo.register()
    for env_id in ENVS:
        for algo in ("unity_ppo", "ppo"):
            scores = [score(algo, env_id, seed, folder) for seed in SEEDS]
            print(f"{env_id} {algo}: mean {np.mean(scores):.1f} of {np.round(scores, 1).tolist()}", flush=True)
