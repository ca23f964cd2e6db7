"""A Gymnasium env and a PettingZoo env whose every report can be foreseen."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Pays its throttle, which goes from 2 to 4. Choice 1 ends the episode, and is masked in the first step."""

    observation_space = spaces.Dict(
        count=spaces.Discrete(4), screen=spaces.Box(0, 255, (20, 24, 3), np.uint8), level=spaces.Box(0, 9, (1, 1))
    )
    action_space = spaces.Dict(throttle=spaces.Box(2, 4, (1,)), choice=spaces.Discrete(2))

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 1}

    def __init__(self, render_mode=None):
        self.render_mode, self.info = render_mode, {"name": "no number"}

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((6, 8, 3), 50 * self.count, np.uint8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.level = 0, (options or {}).get("level", self.np_random.uniform(0, 9))
        return self.observe(), {}

    def step(self, action):
        assert self.render_mode is None, "some games would draw at every step"
        self.count += 1
        self.info["bonus"] = np.float32(7)
        return self.observe(), action["throttle"][0], bool(action["choice"]), False, self.info

    def observe(self):
        screen = np.zeros((20, 24, 3), np.uint8)
        screen[1, 2, 0] = 255
        return {"count": self.count, "screen": screen, "level": np.float32([[self.level]])}

    def action_masks(self):
        return [True, self.count > 0]


gymnasium.register("Tests/Counter-v0", Counter, max_episode_steps=3)


class Pack:
    """``wolf_1`` is born in the first step, and ``wolf_0`` dies in the second. The third is the last."""

    metadata: ClassVar = {}
    possible_agents = ("wolf_0", "wolf_1", "sheep")

    def observation_space(self, name):
        return spaces.Box(0, 3, (1,))

    def action_space(self, name):
        return spaces.Discrete(2 if name == "sheep" else 3)

    def reset(self, seed=None, options=None):
        self.clock, self.agents = 0, ["wolf_0", "sheep"]
        return {name: np.zeros(1) for name in self.agents}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.clock += 1
        present = self.agents + ["wolf_1"] * (self.clock == 1)
        dead = {name: (name, self.clock) == ("wolf_0", 2) for name in present}
        self.agents = [name for name in present if not dead[name] and self.clock < 3]
        infos = {name: {"group_reward": 10, "action_mask": [0, 1, 1]} for name in present if name != "sheep"}
        observations, rewards = dict.fromkeys(present, np.full(1, self.clock)), dict.fromkeys(actions, 1)
        return observations, rewards, dead, dict.fromkeys(present, self.clock == 3), infos

    def close(self):
        pass


parallel_env = Pack
