"""Whichever trainer plays these envs, each episode adds the steps so far and its return to a file.

Importing this registers each of the outside tasks as ``Logged/NAME``.
"""

from functools import partial

import gymnasium

from benchmarks import outside_envs

LOG = "episodes.txt"


def log_episode(steps, earned):
    with open(LOG, "a") as file:
        print(steps, earned, file=file)


class Logged(gymnasium.Wrapper):
    steps = 0  # Of all copies in this process.

    def __init__(self, name):
        super().__init__(outside_envs.make(name))
        Logged.steps = 0

    def reset(self, **arguments):
        self._return = 0.0
        return self.env.reset(**arguments)

    def step(self, action):
        _, reward, terminated, truncated, _ = outcome = self.env.step(action)
        Logged.steps += 1
        self._return += float(reward)
        if terminated or truncated:
            log_episode(Logged.steps, self._return)
        return outcome


for name in outside_envs.ENV_IDS:
    gymnasium.register(f"Logged/{name}", partial(Logged, name), order_enforce=False, disable_env_checker=True)
