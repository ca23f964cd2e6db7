"""The algorithms, by ML-Agents' ``trainer_type``. They are named as text, so that reading YAML loads no torch."""

from importlib import import_module
from typing import Any

#: The folder holds ``model.py`` with this class, and ``settings.py`` with a ``YamlHyperparameters``.
TRAINER_TYPES = {
    "ppo": ("unity_gym_ppo.algorithms.ppo", "UnityPPO"),
    "sac": ("unity_gym_ppo.algorithms.sac", "UnitySAC"),
    "poca": ("unity_gym_ppo.algorithms.poca", "UnityPOCA"),
}


def model_class(trainer_type: str) -> Any:
    folder, name = TRAINER_TYPES[trainer_type]
    return getattr(import_module(f"{folder}.model"), name)


def hyperparameters_class(trainer_type: str) -> Any:
    return import_module(f"{TRAINER_TYPES[trainer_type][0]}.settings").YamlHyperparameters
