"""Which of an env's wrappers stand between what the game sends and what a policy sees."""

from typing import Any

from stable_baselines3.common import vec_env

from unity_gym_ppo.players.spaces import is_transformed

TRANSFORM = "transform_observation"
# These change neither observations nor actions.
_TRANSPARENT = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


def changing_wrappers(env: Any) -> list[vec_env.VecEnvWrapper]:
    """The wrappers that may stand between what Unity sends and what the policy sees."""
    found = []
    while isinstance(env, vec_env.VecEnvWrapper):
        rewards_only = type(env) is vec_env.VecNormalize and not env.norm_obs
        if type(env) not in _TRANSPARENT and not rewards_only:
            found.append(env)
        env = env.venv
    return found


def changes_to_observations(env: Any) -> list[str]:
    """The names of those wrappers, and of the env's own transform if it has one."""
    transform = (
        [TRANSFORM] if is_transformed(getattr(getattr(env, "unwrapped", None), "observation_space", None)) else []
    )
    return [type(wrapper).__name__ for wrapper in changing_wrappers(env)] + transform
