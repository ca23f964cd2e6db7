"""The source ``gym:ID``."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

from unity_gym_ppo.scenes.env_scene import EnvScene, class_fields


class GymScene(EnvScene):
    """Each agent plays a copy of its own."""

    env_id: ClassVar[str]
    default_agents = 16

    def build(self) -> None:
        super().build()
        self._envs = [make_env(self.env_id) for _ in self.seats]
        self.filmed = self._envs[0]
        self._seeds: list[int | None] = self.rng.integers(2**31, size=self.n_agents).tolist()
        self._has_mask_method = self._envs[0].has_wrapper_attr("action_masks")

    def begin_episode(self, seats: np.ndarray) -> None:
        for seat in seats.tolist():
            seed, self._seeds[seat] = self._seeds[seat], None
            self._show(seat, *self._envs[seat].reset(seed=seed, options=dict(self.parameters) or None))

    def simulate(self) -> None:
        ended, interrupted = [], []
        for seat, (env, action) in enumerate(zip(self._envs, self.env_actions(), strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            self._show(seat, observation, info)
            self.rewards[seat] += reward
            if terminated:
                ended.append(seat)
            elif truncated:
                interrupted.append(seat)
        self.end_episode(self.seats[ended])
        self.end_episode(self.seats[interrupted], interrupted=True)

    def release(self) -> None:
        for env in self._envs:
            env.close()

    def _show(self, seat: int, observation: Any, info: dict[str, Any]) -> None:
        if self._has_mask_method:  # As sb3-contrib asks for them.
            info = {**info, "action_mask": self._envs[seat].get_wrapper_attr("action_masks")()}
        self.show(seat, observation, info)


def make_env(env_id: str) -> gymnasium.Env[Any, Any]:
    try:
        return gymnasium.make(env_id)
    except gymnasium.error.Error as error:
        raise ValueError(f"Cannot make gym:{env_id}. {error}") from None
    except ModuleNotFoundError as error:
        hint = f"If it is a file in this folder, add --import {env_id.partition(':')[0]}." * (":" in env_id)
        raise ModuleNotFoundError(f"Cannot make gym:{env_id}. {error} {hint}") from None


def gym_scenes(env_id: str) -> tuple[type[EnvScene], ...]:
    """The behavior has the env's name, without its module and namespace."""
    with make_env(env_id) as env:
        fields = class_fields(env.observation_space, env.action_space)
    behavior = env_id.rpartition(":")[2].rpartition("/")[2]
    return (type("GymScene", (GymScene,), {**fields, "env_id": env_id, "behavior": behavior}),)
