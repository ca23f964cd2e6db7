"""A model from a checkpoint of ``mlagents-learn``."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gymnasium import spaces
from mlagents_envs.base_env import BehaviorSpec

from unity_gym_ppo.algorithms.float_orders import reconcile_float_orders
from unity_gym_ppo.config.settings import EXTRINSIC
from unity_gym_ppo.envs.spaces import action_space_of, observation_space_of, sensor_roles, sensor_spaces
from unity_gym_ppo.export.mlagents_checkpoint import Checkpoint
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.networks.visual import ImageTooSmall
from unity_gym_ppo.unity.layout import AS_DECLARED

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm

ModelT = TypeVar("ModelT", bound="UnityAlgorithm")


def import_checkpoint(
    model_class: type[ModelT], path: str | os.PathLike[str], env: Any, settings: dict[str, Any]
) -> ModelT:
    checkpoint = Checkpoint(path)
    policy_kwargs = {**checkpoint.network_settings(), **(settings.pop("policy_kwargs", None) or {})}
    model = model_class(
        settings.pop("policy", UnityPolicy), env, policy_kwargs=policy_kwargs, _init_setup_model=False, **settings
    )
    exported = checkpoint.exported_spec(whole_run=env is None)
    if env is None:
        if exported is None:
            raise ValueError(
                f"{path} does not tell its sensors' shapes, and has no .onnx of ML-Agents beside it. Pass an env."
            )
        spec = exported[1]
        model.observation_space, model.action_space = observation_space_of(spec), action_space_of(spec.action_spec)
        model.n_envs, model.policy_kwargs = 1, {**sensor_roles(spec), **policy_kwargs}
    elif exported is not None:
        _check_sensors(path, model.observation_space, *exported)
    try:
        model._setup_model()
    except ImageTooSmall as error:
        raise _misfit(path, error.problem) from None
    try:
        streams = model._copy_checkpoint(checkpoint)
    except ValueError as error:
        raise _misfit(path, f"{error}{f' (as {exported[0]} has it)' if exported and env is None else ''}") from None
    model.num_timesteps = model._lifetime_steps = checkpoint.steps
    model._normalizer_stage = "trained"
    images = [key for key, shape in model.policy.inputs.shapes.items() if len(shape) == 3 and shape[0] > 1]
    model._float_orders = {key: AS_DECLARED for key in images if key not in model.policy.settings.scrambled_sensors}
    reconcile_float_orders(model)

    if EXTRINSIC not in streams:
        warnings.warn(
            f"{path} has no {model.trainer_type.upper()} critic for the game's reward, so further training starts "
            f"with a new one.",
            stacklevel=3,
        )
    if left_out := [name for name in streams if name not in model.policy.streams]:
        warnings.warn(f"Further training goes on without the reward signals {left_out} of {path}.", stacklevel=3)
    return model


def _misfit(path: str | os.PathLike[str], problem: str) -> ValueError:
    return ValueError(
        f"{path} does not fit: {problem}. Pass an env with the sensors and actions that it was trained with, or train "
        "a new model."
    )


def _check_sensors(path: str | os.PathLike[str], space: spaces.Space[Any], onnx_file: Path, spec: BehaviorSpec) -> None:
    """Weights alone cannot tell sensors apart whose sizes add up to the same."""
    trained = {sensor.name: sensor.shape for sensor in spec.observation_specs}
    given = {key: part.shape for key, part in sensor_spaces(space).items()}
    if list(trained.values()) != list(given.values()):
        raise _misfit(path, f"its sensors are {trained}, as {onnx_file.name} shows, but the env's are {given}")
