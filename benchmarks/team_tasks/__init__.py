"""Team tasks that other people wrote, each as a module for the source ``pettingzoo:``."""

from pettingzoo.utils import BaseParallelWrapper

from benchmarks.episode_log import log_episode


class Team(BaseParallelWrapper):
    """Pays the sum of the agents' rewards to the group, and logs each episode as `Logged` does."""

    steps = 0  # Of all agents in this process.

    def __init__(self, env):
        super().__init__(env)
        Team.steps = 0

    def reset(self, seed=None, options=None):
        self._return = 0.0
        return self.env.reset(seed, options)

    def step(self, actions):
        observations, rewards, terminated, truncated, _ = self.env.step(actions)
        earned = float(sum(rewards.values()))
        Team.steps, self._return = Team.steps + len(actions), self._return + earned
        if not self.env.agents:
            log_episode(Team.steps, self._return)
        return observations, {}, terminated, truncated, {name: {"group_reward": earned} for name in rewards}
