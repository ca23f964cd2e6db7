"""What the wrappers around a model's env mean for its export."""

from typing import Any

from stable_baselines3.common import vec_env

from unity_gym_ppo.envs.spaces import is_transformed
from unity_gym_ppo.export.tracer import NotExportable

_TRANSFORM = "transform_observation"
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
        [_TRANSFORM] if is_transformed(getattr(getattr(env, "unwrapped", None), "observation_space", None)) else []
    )
    return [type(wrapper).__name__ for wrapper in changing_wrappers(env)] + transform


def normalizer_to_fold(model: Any) -> vec_env.VecNormalize | None:
    """The model's ``VecNormalize``, if it has one. Any other wrapper that matters is refused."""
    env: Any = getattr(model, "env", None)
    changes = (*changes_to_observations(env), *getattr(model, "_trained_wrappers", ()))
    if _TRANSFORM in changes or is_transformed(getattr(model, "observation_space", None)):
        raise NotExportable(
            f"The model observes through {_TRANSFORM}, which Unity would not apply. Make that change in the game's "
            "sensor, or in the policy's make_body."
        )
    wrappers = changing_wrappers(env)
    for index, wrapper in enumerate(wrappers):
        if index or type(wrapper) is not vec_env.VecNormalize:
            hint = (
                " Stack frames in Unity instead, on the sensor." if isinstance(wrapper, vec_env.VecFrameStack) else ""
            )
            raise NotExportable(
                f"The model's env is wrapped in {type(wrapper).__name__}, which Unity would not apply. Only one "
                f"VecNormalize can be folded into the graph.{hint}"
            )
    # A saved model keeps no wrapper, only a sign of it: ours their names, SB3's the raw copy of an observation.
    was_normalized = (
        getattr(model, "_last_original_obs", None) is not None and vec_env.unwrap_vec_normalize(env) is None
    )
    lost = {*getattr(model, "_trained_wrappers", ["VecNormalize"] * was_normalized)} - {
        type(one).__name__ for one in wrappers
    }
    if lost:
        raise NotExportable(
            f"The model was trained through {', '.join(sorted(lost))}, which its env now lacks. Load it with the env "
            "wrapped as in training; for VecNormalize, with VecNormalize.load."
        )
    return vec_env.unwrap_vec_normalize(wrappers[0]) if wrappers else None
