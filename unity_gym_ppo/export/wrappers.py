"""What the wrappers around a model's env mean for its export."""

from typing import Any

from stable_baselines3.common import vec_env

from unity_gym_ppo.envs.wrappers import TRANSFORM, changes_to_observations, changing_wrappers
from unity_gym_ppo.export.tracer import NotExportable
from unity_gym_ppo.players.fixed_policy import trained_wrappers
from unity_gym_ppo.players.spaces import is_transformed


def normalizer_to_fold(model: Any) -> vec_env.VecNormalize | None:
    """The model's ``VecNormalize``, if it has one. Any other wrapper that matters is refused."""
    env: Any = getattr(model, "env", None)
    changes = (*changes_to_observations(env), *(trained_wrappers(model) or ()))
    if TRANSFORM in changes or is_transformed(getattr(model, "observation_space", None)):
        raise NotExportable(
            f"The model observes through {TRANSFORM}, which Unity would not apply. Make that change in the game's "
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
    lost = {*(trained_wrappers(model) or ["VecNormalize"] * was_normalized)} - {type(one).__name__ for one in wrappers}
    if lost:
        raise NotExportable(
            f"The model was trained through {', '.join(sorted(lost))}, which its env now lacks. Load it with the env "
            "wrapped as in training; for VecNormalize, with VecNormalize.load."
        )
    return vec_env.unwrap_vec_normalize(wrappers[0]) if wrappers else None
