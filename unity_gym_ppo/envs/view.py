"""One behavior of a pool that a whole run drives."""

from collections.abc import Sequence
from typing import Any, NoReturn

from stable_baselines3.common.vec_env import VecEnv

from unity_gym_ppo.envs.pool import PlayerPool
from unity_gym_ppo.envs.spaces import action_space_of, annotate, observation_space_of
from unity_gym_ppo.envs.vec_env import UnityVecEnv


class BehaviorView(UnityVecEnv):
    """A model's env in a run. It tells the spaces and takes parameters, and leaves the players to the run.

    Args:
        pool: The run's players.
        behavior: A full name that the pool has seen.
        n_agents: How many transitions count as one step for callbacks.
    """

    def __init__(self, pool: PlayerPool, behavior: str, n_agents: int) -> None:
        self._pool, self.behavior, self.render_mode, self.num_envs = pool, behavior, None, n_agents
        spec = self.behavior_spec
        space = annotate(observation_space_of(spec), spec, transformed=False)
        VecEnv.__init__(self, n_agents, space, action_space_of(spec.action_spec))

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        return [None] * self.num_envs

    def close(self) -> None:
        """The run closes its players."""

    def reset(self) -> NoReturn:
        raise ValueError(
            "This env belongs to a run of train. Open a UnityVecEnv to evaluate in, or to pass to set_env."
        )

    def step_async(self, actions: Any) -> NoReturn:
        self.reset()
