"""Opening a model file without knowing which algorithm trained it."""

import os
from pathlib import Path
from typing import Any

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.checkpoints.mlagents import Checkpoint
from unity_gym_ppo.checkpoints.model_file import ModelFile
from unity_gym_ppo.config.registry import TRAINER_TYPES, model_class


def open_model(path: str | os.PathLike[str], env: Any = None) -> UnityAlgorithm:
    """A zip, or a checkpoint of mlagents-learn, on the CPU."""
    if Path(path).suffix.lower() in (".pt", ".onnx"):  # The latter, to be told what to pass instead.
        return model_class(Checkpoint(path).trainer_type).from_mlagents(path, env, device="cpu")
    file = ModelFile(path)
    check_choice(f"algorithm in {path}:", file.algorithm, TRAINER_TYPES)
    return model_class(file.algorithm).load(file, env, "cpu")
