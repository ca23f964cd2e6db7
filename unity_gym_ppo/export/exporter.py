"""Writing a model for Unity."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from unity_gym_ppo._files import atomic_write
from unity_gym_ppo.export.actor import Actor
from unity_gym_ppo.export.builder import build_graph
from unity_gym_ppo.export.tracer import NotExportable
from unity_gym_ppo.networks.policy import UnityPolicy


def export_onnx(model: Any, path: str | os.PathLike[str]) -> Path:
    """Write a model's actor as one ONNX file that Unity runs, with the normalizer, masks and action scaling inside.

    Args:
        model: A `UnityPPO` or a `UnityPolicy`.
        path: The file to write. Without a suffix it gets ``.onnx``. A failure leaves an earlier file as it was.

    Returns:
        The file's path.
    """
    policy = getattr(model, "policy", model)
    if not isinstance(policy, UnityPolicy):
        raise TypeError(f"Cannot export {type(model).__name__}. Choices: UnityPPO, UnityPolicy.")
    was_training = policy.training
    policy.set_training_mode(False)
    try:
        graph = build_graph(Actor(policy))
    finally:
        policy.set_training_mode(was_training)
    exported = graph.to_model(list(graph.outputs))
    if not all(np.isfinite(numpy_helper.to_array(constant)).all() for constant in exported.graph.initializer):
        raise NotExportable("Not exporting, because the policy's weights hold NaN or infinity.")
    onnx.checker.check_model(exported, full_check=True)
    target = Path(path) if Path(path).suffix else Path(path).with_suffix(".onnx")
    with atomic_write(target) as file:
        file.write(exported.SerializeToString())
    return target
