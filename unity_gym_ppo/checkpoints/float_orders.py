"""Remembering how a model's image sensors were read, and noticing when an env reads them otherwise."""

import warnings

from unity_gym_ppo.envs.behavior_env import unity_env_in
from unity_gym_ppo.training.state import TrainingState
from unity_gym_ppo.unity.layout import AS_DECLARED


def reconcile_float_orders(state: TrainingState, env: object) -> None:
    """Compare the state's record with the env, and bring the record up to date."""
    if (unity := unity_env_in(env)) is None:
        return
    layouts = unity.player_pool.float_layouts(unity.behavior)
    for key, layout in layouts.items():
        trained, title = state.float_orders.get(key, layout.float_order), f"{key} ({layout.spec.name!r})"
        if trained == AS_DECLARED and layout.declares_channel_first and layout.float_order == "hwc":
            state.policy.scramble_sensor(key)
            warnings.warn(
                f"ML-Agents trained this model on a scrambled view of the sensor {title}: Unity writes its floats as "
                "H,W,C, and they were read as C,H,W. The model, and any .onnx exported from it, now scramble that "
                "sensor the same way. A new model would see the real picture, and may learn better.",
                stacklevel=4,
            )
        elif trained not in (AS_DECLARED, layout.float_order):
            warnings.warn(
                f"This model was trained reading the floats of {title} as {trained!r}, and this env reads them as "
                f"{layout.float_order!r}. That is right if the game's ML-Agents package has changed. Otherwise pass "
                f"float_order={{{key!r}: {trained!r}}} to the env, or, if it was trained on a scrambled picture, "
                "list the sensor in the policy's scrambled_sensors, which an export obeys too.",
                stacklevel=4,
            )
    state.float_orders = {key: layout.float_order for key, layout in layouts.items()}
