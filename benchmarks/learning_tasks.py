"""The learning benchmark's tasks, which other people wrote. Importing this registers each as ``Logged/NAME``.

Whichever trainer plays them, each episode adds its end's time, the steps so far and its return to ``episodes.txt``.
"""

import time
from typing import NamedTuple

import gymnasium

LOG = "episodes.txt"


class Task(NamedTuple):
    env_id: str
    gamma: float = 0.99
    is_held_out: bool = False

    @property
    def source(self):
        return f"gym:{__name__}:Logged/{self.env_id.rpartition('/')[2]}"


TASKS = {
    "HalfCheetah": Task("HalfCheetah-v5"),
    "Walker2d": Task("Walker2d-v5"),
    "BipedalWalker": Task("BipedalWalker-v3"),
    "LunarLander": Task("LunarLander-v3", 0.999),
    "Breakout": Task("MinAtar/Breakout-v1"),
    "Freeway": Task("MinAtar/Freeway-v1"),
    "Swimmer": Task("Swimmer-v5", 0.999, is_held_out=True),
    "Acrobot": Task("Acrobot-v1", is_held_out=True),
    "Asterix": Task("MinAtar/Asterix-v1", is_held_out=True),
}

#: Those of ML-Agents, and of Unity's 3DBall.yaml.
BASELINES = {
    "defaults": {},
    "3dball": {
        "hyperparameters": {"batch_size": 64, "buffer_size": 12_000, "beta": 0.001, "lambd": 0.99},
        "network_settings": {"normalize": True},
        "time_horizon": 1000,
    },
}


class Logged(gymnasium.Wrapper):
    steps = 0  # Of all copies in this process.

    def __init__(self, env_id):
        if env_id.startswith("MinAtar") and env_id not in gymnasium.registry:
            from minatar.gym import register_envs

            register_envs()
        super().__init__(gymnasium.make(env_id))
        Logged.steps = 0

    def reset(self, **arguments):
        self._return = 0.0
        return self.env.reset(**arguments)

    def step(self, action):
        _, reward, terminated, truncated, _ = outcome = self.env.step(action)
        Logged.steps += 1
        self._return += float(reward)
        if terminated or truncated:
            with open(LOG, "a") as file:
                print(time.time(), Logged.steps, self._return, file=file)
        return outcome


for task in TASKS.values():
    gymnasium.register(
        task.source.rpartition(":")[2],
        lambda env_id=task.env_id: Logged(env_id),
        order_enforce=False,
        disable_env_checker=True,
    )
