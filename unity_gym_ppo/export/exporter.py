"""Writing a model for Unity."""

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
from unity_gym_ppo.export.actor import Actor, StockActor, UnityActor, actor_of, has_float_sensors
from unity_gym_ppo.export.builder import MASKED_LOGITS, build_graph
from unity_gym_ppo.export.contract import check_contract, sensor_spec
from unity_gym_ppo.export.tracer import NotExportable, UnsupportedLayer
from unity_gym_ppo.export.verification import verify
from unity_gym_ppo.export.wrappers import normalizer_to_fold
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.spaces import DECIDING_KEY
from unity_gym_ppo.unity.layout import AS_DECLARED


def export_onnx(model: Any, path: str | os.PathLike[str], *, temperature: float = 1.0, value: bool = False) -> Path:
    """Write a model's actor as one ONNX file that Unity runs, with the normalizer, masks and action scaling inside.

    Before anything is written, the graph is held to Unity's contract and its numbers are compared with ``predict``.

    Args:
        model: A `UnityPPO`, `UnityPOCA` or `UnitySAC`; SB3's PPO or A2C; a MaskablePPO; or the policy of one. A
            ``VecNormalize`` around the model's env is folded into the graph.
        path: The file to write. It gets ``.onnx`` if it lacks that. A failure leaves an earlier file as it was.
        temperature: Above 1 the sampled actions are more random, and below 1 less. The deterministic ones stay.
        value: Add the outputs ``value_estimate`` and, with branches, ``discrete_action_probabilities``.

    Returns:
        The file's path.
    """
    if not 0.01 <= temperature <= 100:
        raise ValueError(f"temperature must be from 0.01 to 100, not {temperature!r}.")
    actor = actor_of(getattr(model, "policy", model), normalizer_to_fold(model))
    _warn_of_unknowns(model, actor)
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
    if value and getattr(model, "num_timesteps", None) == 0:
        warnings.warn(
            "This model is at step 0, as after distill. If its critic has not been trained, its value means nothing.",
            stacklevel=2,
        )
    target = Path(path) if Path(path).suffix.lower() == ".onnx" else Path(f"{os.fspath(path)}.onnx")
    with atomic_write(target) as file:
        file.write(exported.SerializeToString())
    return target


def _warn_of_unknowns(model: Any, actor: Actor) -> None:
    float_orders = model.training_state.float_orders if hasattr(model, "training_state") else {}
    if undecided := [key for key, order in float_orders.items() if order == AS_DECLARED]:
        warnings.warn(
            f"If {undecided} is an uncompressed sensor of a game with package 3.0 to 4.0.0, ML-Agents trained this "
            "model on a scrambled picture, which Unity will not give it. Pass the game as env (--env) to settle that. "
            "A compressed camera is not affected.",
            stacklevel=3,
        )
    if isinstance(actor, StockActor) and getattr(model, "env", None) is None:
        has_unity_keys = DECIDING_KEY in getattr(actor.policy.observation_space, "spaces", ())
        if model is actor.policy or not has_unity_keys:
            warnings.warn(
                "Without the model's env, its wrappers cannot be checked. The graph expects from Unity exactly what "
                "the policy saw, so export a model that has its env if any wrapper changed the observations.",
                stacklevel=3,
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
