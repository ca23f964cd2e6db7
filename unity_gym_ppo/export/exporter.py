"""Writing a model for Unity."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from mlagents_envs.base_env import BehaviorSpec
from onnx import numpy_helper
from stable_baselines3.common.policies import BasePolicy

from unity_gym_ppo._files import atomic_write
from unity_gym_ppo.envs.behavior_env import unity_env_in
from unity_gym_ppo.envs.conditions import conditions_of
from unity_gym_ppo.export.about import about_model
from unity_gym_ppo.export.actor import Actor, StockActor, UnityActor, actor_of, has_float_sensors
from unity_gym_ppo.export.builder import MASKED_LOGITS, build_graph
from unity_gym_ppo.export.contract import ABOUT, CONDITIONS, check_contract
from unity_gym_ppo.export.tracer import NotExportable, UnsupportedLayer
from unity_gym_ppo.export.verification import verify
from unity_gym_ppo.export.wrappers import normalizer_to_fold
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.spaces import DECIDING_KEY
from unity_gym_ppo.unity.layout import AS_DECLARED, sensor_spec


def export_onnx(model: Any, path: str | os.PathLike[str], *, temperature: float = 1.0, value: bool = False) -> Path:
    """Write a model's actor as one ONNX file that Unity runs, with the normalizer, masks and action scaling inside.

    Before anything is written, the graph is held to Unity's contract and its numbers are compared with ``predict``.

    Args:
        model: A `UnityPPO`, `UnityPOCA` or `UnitySAC`; its policy; SB3's PPO or A2C; or a MaskablePPO. A
            ``VecNormalize`` around the model's env is folded into the graph.
        path: The file to write. It gets ``.onnx`` if it lacks that. A failure leaves an earlier file as it was.
        temperature: Above 1 the sampled actions are more random, and below 1 less. The deterministic ones stay.
        value: Add the outputs ``value_estimate`` and, with branches, ``discrete_action_probabilities``. It needs
            a critic that has been trained.

    Returns:
        The file's path.
    """
    if not 0.01 <= temperature <= 100:
        raise ValueError(f"temperature must be from 0.01 to 100, not {temperature!r}.")
    actor = actor_of(getattr(model, "policy", model), normalizer_to_fold(model))
    _check_observations(model, actor)
    with _evaluating(actor.policy):
        graph = build_graph(actor, temperature, value)
        exported = graph.to_model([name for name in graph.outputs if name != MASKED_LOGITS])
        if not all(np.isfinite(numpy_helper.to_array(constant)).all() for constant in exported.graph.initializer):
            raise NotExportable("Not exporting, because the policy's weights hold NaN or infinity.")
        onnx.checker.check_model(exported)
        unity = unity_env_in(getattr(model, "env", None))
        own_spec = BehaviorSpec([sensor_spec(shape, key) for key, shape in actor.shapes.items()], actor.layout.spec)
        check_contract(exported, unity.behavior_spec if unity else own_spec, strict=True)
        verify(graph, actor)
    if value and hasattr(model, "training_state") and actor.value_stream not in model.training_state.valued_streams:
        raise NotExportable(
            "This model's critic has not been trained on the game's reward, so its value would mean nothing. Train "
            "the model first, or leave out value."
        )
    onnx.helper.set_model_props(exported, dict(_metadata(model, temperature)))
    target = Path(path) if Path(path).suffix.lower() == ".onnx" else Path(f"{os.fspath(path)}.onnx")
    with atomic_write(target) as file:
        file.write(exported.SerializeToString())
    return target


def _metadata(model: Any, temperature: float) -> Iterator[tuple[str, str]]:
    if (conditions := conditions_of(model)) is not None:
        yield CONDITIONS, json.dumps(conditions)
    if (about := about_model(model)) is not None:
        # At another temperature it is another bot, which has not played yet.
        yield ABOUT, json.dumps(about.model_dump(exclude=None if temperature == 1 else {"record", "rating"}))


def undecided_sensors(model: Any) -> list[str]:
    """The images that ML-Agents may have scrambled in training. Meeting the game settles them."""
    float_orders = model.training_state.float_orders if hasattr(model, "training_state") else {}
    return [key for key, order in float_orders.items() if order == AS_DECLARED]


def _check_observations(model: Any, actor: Actor) -> None:
    """Unity must feed the graph what the policy saw in training."""
    if undecided := undecided_sensors(model):
        raise NotExportable(
            "The file does not tell whether ML-Agents trained this model on a scrambled picture of "
            f"{', '.join(undecided)}. It did if that is an uncompressed sensor in a game with package 3.0 to 4.0.0. "
            f"Pass the game with --env, or state it: --scrambled {undecided[0]}, or --scrambled none for a camera "
            "with PNG compression. In Python, give from_mlagents the env, or scrambled_sensors in policy_kwargs."
        )
    if isinstance(actor, StockActor) and model is actor.policy:
        raise NotExportable(
            "A policy alone does not tell whether a wrapper, such as VecNormalize, changed its observations. Pass the "
            "model."
        )
    has_unity_keys = DECIDING_KEY in getattr(actor.policy.observation_space, "spaces", ())
    if isinstance(actor, StockActor) and not has_unity_keys and getattr(model, "env", None) is None:
        raise NotExportable(
            "This model's observations are not a Unity env's own, and without its env its wrappers cannot be checked. "
            "Load it with the env that it was trained in."
        )


def warn_if_not_exportable(policy: UnityPolicy) -> None:
    """Say before hours of training that a user's own layers could not go into Unity."""
    if not has_float_sensors(policy.observation_space):
        return
    try:
        with _evaluating(policy):
            build_graph(UnityActor(policy, None))
    except UnsupportedLayer as error:
        warnings.warn(f"{error} The model will train, but cannot go into Unity.", stacklevel=4)
    except NotExportable:
        pass  # Its spaces are not Unity's, so it is not meant for Unity.


@contextmanager
def _evaluating(policy: BasePolicy) -> Iterator[None]:
    """On the CPU, since a GPU's convolutions round too coarsely to be compared with the graph."""
    was_training, device = policy.training, policy.device
    policy.eval().cpu()
    try:
        yield
    finally:
        policy.train(was_training).to(device)
