"""The memory that a buffer of 10,240 camera frames of 3x84x84 adds, here and in SB3's PPO.

Each figure is a process's peak resident memory after an update, less the peak of a run with a buffer of 256, which
takes out the network's own work.
"""

import argparse
import json
import resource
import subprocess
import sys

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo import UnityPPO, UnityVecEnv
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.gridworld import GridWorld

FRAMES, BATCH, AGENTS = 10_240, 256, 16


class LargeCamera(GridWorld):
    """Its episodes are short, and each one's final frame is stored too."""

    default_agents = AGENTS
    camera, goal_sensor = GridWorld.spec.observation_specs
    spec = GridWorld.spec._replace(observation_specs=[camera._replace(shape=(3, 84, 84)), goal_sensor])

    def observe(self, seats):
        images, goals = super().observe(seats)
        return [np.pad(images.repeat(2, axis=2).repeat(2, axis=3), [(0, 0), (0, 0), (2, 2), (2, 2)]), goals]


class Peaks(BaseCallback):
    def __init__(self):
        super().__init__()
        self.megabytes = []

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        self.megabytes.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)  # Linux gives KiB.

    _on_training_end = _on_rollout_start


def measure(trainer, frames, updates):
    catalog.SCENES["large"] = f"{__name__}:LargeCamera"
    env, shared = UnityVecEnv("scene:large", seed=0), {"batch_size": BATCH, "n_epochs": 1, "seed": 0, "device": "cpu"}
    if trainer == "UnityPPO":
        model = UnityPPO("MultiInputPolicy", env, buffer_size=frames, policy_kwargs={"hidden_units": 32}, **shared)
    else:
        model = PPO(
            "MultiInputPolicy", env, n_steps=frames // AGENTS, policy_kwargs={"normalize_images": False}, **shared
        )
    model.learn(FRAMES * updates, peaks := Peaks())
    print(json.dumps(peaks.megabytes[1:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=6)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure[0], int(options.measure[1]), options.updates)

    def peaks(trainer, frames, updates):
        command = [sys.executable, __file__, "--updates", str(updates), "--measure", trainer, str(frames)]
        return np.array(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))

    added = {}
    for trainer, updates in (("UnityPPO", options.updates), ("SB3 PPO", 1)):
        added[trainer] = peaks(trainer, FRAMES, updates) - peaks(trainer, BATCH, 1)[-1]
        print(f"{trainer}: {', '.join(f'{size:.0f}' for size in added[trainer])} MB after each update", flush=True)
    print(f"UnityPPO adds {added['UnityPPO'][-1] / added['SB3 PPO'][-1]:.2f} times as much")


if __name__ == "__main__":
    main()
