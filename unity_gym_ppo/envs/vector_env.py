"""A Unity game as a ``gymnasium.vector.VectorEnv``."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo.envs.adapter import VecEnvAdapter, public_info
from unity_gym_ppo.envs.vec_env import UnityVecEnv
from unity_gym_ppo.players.sources import Source, with_agents
from unity_gym_ppo.scenes.catalog import scene_name


class UnityVectorEnv(VecEnvAdapter, VectorEnv[Any, Any, Any]):
    """A row per agent, as in `UnityVecEnv`.

    The autoreset mode is ``SAME_STEP``: Unity starts an agent's next episode at once and cannot hold one agent back.

    Args:
        source: As for `UnityVecEnv`.
        render_mode: ``"rgb_array"`` or None.
        options: `UnityVecEnv`'s other arguments.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, source: Source, *, render_mode: str | None = None, **options: Any) -> None:
        self._adopt(env := UnityVecEnv(source, **options), render_mode)
        self.behavior, self.behavior_spec, self.num_envs = env.behavior, env.behavior_spec, env.num_envs
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.observation_space = batch_space(env.observation_space, env.num_envs)
        self.action_space = batch_space(env.action_space, env.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options and not np.all(options.get("reset_mask", True)):
            raise ValueError("Unity resets a whole game, so reset_mask cannot leave rows out.")
        if seed is not None:
            self.vec_env.seed(seed)
        super().reset(seed=seed)
        return self.vec_env.reset(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        observations, rewards, dones, row_infos = self.vec_env.step(actions)
        truncations, infos = np.zeros_like(dones), {}  # type: ignore[var-annotated]
        for row in np.flatnonzero(dones).tolist():
            info = row_infos[row]
            truncations[row] = info["TimeLimit.truncated"]
            final_info = {**public_info(info), "episode": info["episode"]}
            self._add_info(infos, {"final_obs": info["terminal_observation"], "final_info": final_info}, row)
        return observations, rewards, dones & ~truncations, truncations, infos

    def render(self) -> tuple[Any, ...] | None:
        return tuple(self.vec_env.get_images()) if self.render_mode else None

    def close(self, **kwargs: Any) -> None:
        super().close()
        self.closed = True

    def action_masks(self) -> np.ndarray:
        """bool [rows, sum of branches], True where an action is allowed."""
        return self.vec_env.action_masks()


def make_vector_env(source: Source, num_envs: int = 1, **options: Any) -> UnityVectorEnv:
    """For ``gym.make_vec``, whose ``num_envs`` counts a simulated scene's agents, and any other source's players."""
    check_integer("num_envs", num_envs, 1)
    if num_envs == 1:  # Also Gymnasium's default, so it stands for the game as it is.
        return UnityVectorEnv(source, **options)
    if "n_players" in options:
        raise ValueError(f"Pass num_envs ({num_envs}) or n_players ({options['n_players']}), not both.")
    if scene_name(source) is None:
        return UnityVectorEnv(source, n_players=num_envs, **options)
    return UnityVectorEnv(source, **with_agents(source, options, num_envs))
