"""Level-based foraging: two agents collect two pieces of food, some of which take both."""

from typing import ClassVar

import gymnasium
from pettingzoo import ParallelEnv

from benchmarks.team_tasks import Team


class Foraging(ParallelEnv):
    metadata: ClassVar = {}
    possible_agents = ("agent_0", "agent_1")

    def __init__(self):
        self._env = gymnasium.make("lbforaging:Foraging-5x5-2p-2f-v3", disable_env_checker=True).unwrapped

    def observation_space(self, name):
        return self._env.observation_space[0]

    def action_space(self, name):
        return self._env.action_space[0]

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._by_name(self._env.reset(seed=seed)[0]), {}

    def step(self, actions):
        observations, rewards, is_over, _, _ = self._env.step([int(actions[name]) for name in self.agents])
        has_food = bool(self._env.field.any())  # Then it is the time limit that has ended it.
        self.agents = [] if is_over else self.agents
        endings = ([is_over and not has_food] * 2, [is_over and has_food] * 2)
        return *map(self._by_name, (observations, rewards, *endings)), {}

    def _by_name(self, values):
        return dict(zip(self.possible_agents, values, strict=True))


def parallel_env():
    return Team(Foraging())
