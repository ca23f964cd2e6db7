"""Remembering how a model's image sensors were read, and noticing when an env reads them otherwise."""

import warnings
from typing import TYPE_CHECKING

from unity_gym_ppo.envs.lockstep import unity_env_in
from unity_gym_ppo.unity.layout import AS_DECLARED

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm


def reconcile_float_orders(model: "UnityAlgorithm") -> None:
    """Compare the model's record with its env, and bring the record up to date."""
    if (unity := unity_env_in(model.env)) is None:
        return
    layouts = unity._pool.float_layouts(unity.behavior)
    for key, layout in layouts.items():
        trained, title = model._float_orders.get(key, layout.float_order), f"{key} ({layout.spec.name!r})"
        if trained == AS_DECLARED and layout.declares_channel_first and layout.float_order == "hwc":
            model.policy._scramble(key)
            model.policy_kwargs = {**model.policy_kwargs, "scrambled_sensors": model.policy.settings.scrambled_sensors}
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
    model._float_orders = {key: layout.float_order for key, layout in layouts.items()}
