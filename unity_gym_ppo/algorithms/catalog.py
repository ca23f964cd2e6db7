"""The algorithms, by ML-Agents' ``trainer_type``."""

import os
from pathlib import Path
from typing import Any

from unity_gym_ppo.algorithms.persistence import load_either
from unity_gym_ppo.algorithms.ppo import UnityPPO
from unity_gym_ppo.algorithms.sac import UnitySAC
from unity_gym_ppo.export.mlagents_checkpoint import Checkpoint

ALGORITHMS: dict[str, type[UnityPPO] | type[UnitySAC]] = {"ppo": UnityPPO, "sac": UnitySAC}


def open_model(path: str | os.PathLike[str], env: Any = None) -> UnityPPO | UnitySAC:
    """A zip, or a checkpoint of mlagents-learn, on the CPU and as the algorithm that trained it."""
    if Path(path).suffix.lower() in (".pt", ".onnx"):  # The latter, to be told what to pass instead.
        return ALGORITHMS[Checkpoint(path).trainer_type].from_mlagents(path, env, device="cpu")
    classes: Any = ALGORITHMS
    return load_either(classes, path, env, "cpu")
