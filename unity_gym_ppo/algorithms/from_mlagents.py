"""A model from a checkpoint of ``mlagents-learn``."""

import os
import warnings
from typing import TYPE_CHECKING, Any, TypeVar

from unity_gym_ppo.algorithms.float_orders import AS_DECLARED, reconcile_float_orders
from unity_gym_ppo.config.settings import EXTRINSIC
from unity_gym_ppo.envs.spaces import action_space_of, observation_space_of, sensor_roles
from unity_gym_ppo.export.mlagents_checkpoint import Checkpoint
from unity_gym_ppo.export.mlagents_weights import copy_weights
from unity_gym_ppo.networks.policy import UnityPolicy

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.ppo import UnityPPO

ModelT = TypeVar("ModelT", bound="UnityPPO")


def import_checkpoint(
    model_class: type[ModelT], path: str | os.PathLike[str], env: Any, settings: dict[str, Any]
) -> ModelT:
    checkpoint = Checkpoint(path)
    policy_kwargs = {**checkpoint.network_settings(), **(settings.pop("policy_kwargs", None) or {})}
    model = model_class(
        settings.pop("policy", UnityPolicy), env, policy_kwargs=policy_kwargs, _init_setup_model=False, **settings
    )
    if env is None:
        spec = checkpoint.spec_from_onnx()
        model.observation_space, model.action_space = observation_space_of(spec), action_space_of(spec.action_spec)
        model.n_envs, model.policy_kwargs = 1, {**sensor_roles(spec), **policy_kwargs}
    model._setup_model()
    copy_weights(checkpoint, model.policy)
    model.num_timesteps = model._lifetime_steps = checkpoint.steps
    model._normalizer_stage = "trained"
    model._float_orders = {key: AS_DECLARED for key, shape in model.policy.inputs.shapes.items() if len(shape) == 3}
    reconcile_float_orders(model)

    if EXTRINSIC not in checkpoint.streams:
        warnings.warn(
            f"{path} has no PPO critic for the game's reward, so further training starts with a new one.", stacklevel=3
        )
    if left_out := [name for name in checkpoint.streams if name not in model.policy.streams]:
        warnings.warn(f"Further training goes on without the reward signals {left_out} of {path}.", stacklevel=3)
    return model
