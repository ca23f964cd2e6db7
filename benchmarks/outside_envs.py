"""Tasks that other people wrote. Importing this registers each as ``Outside/NAME``. Needs the extra ``benchmarks``."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation

ENV_IDS = {
    "HalfCheetah": "HalfCheetah-v5",
    "Walker2d": "Walker2d-v5",
    "BipedalWalker": "BipedalWalker-v3",
    "LunarLander": "LunarLander-v3",
    "Acrobot": "Acrobot-v1",
    "Swimmer": "Swimmer-v5",
    "Breakout": "MinAtar/Breakout-v1",
    "Freeway": "MinAtar/Freeway-v1",
    "Asterix": "MinAtar/Asterix-v1",
    "DoorKey": "minigrid:MiniGrid-DoorKey-6x6-v0",
    "KeyCorridor": "minigrid:MiniGrid-KeyCorridorS3R2-v0",
}
_KINDS = (11, 6, 3)  # Of object, colour and state, which MiniGrid sends as three numbers for each cell in view.


def source_of(name):
    return f"gym:{__name__}:Outside/{name}"


def make(name):
    if (env_id := ENV_IDS[name]).startswith("MinAtar") and env_id not in gymnasium.registry:
        from minatar.gym import register_envs

        register_envs()
    env = gymnasium.make(env_id)
    return _with_flags(env) if env_id.startswith("minigrid") else env


def _with_flags(env):
    """A flag for each kind in each cell, as Unity's grid sensor would send them."""
    offsets, flags = np.cumsum([0, *_KINDS[:-1]]), np.eye(sum(_KINDS), dtype=np.float32)
    space = gymnasium.spaces.Box(0, 1, (*env.observation_space["image"].shape[:2], sum(_KINDS)))
    return TransformObservation(env, lambda seen: flags[seen["image"] + offsets].sum(axis=2), space)


for name in ENV_IDS:
    gymnasium.register(f"Outside/{name}", partial(make, name), order_enforce=False, disable_env_checker=True)
