"""Opening a model file without knowing which algorithm trained it."""

import os
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo.checkpoints.mlagents.checkpoint import Checkpoint
from unity_gym_ppo.checkpoints.mlagents.importing import FurtherTrainingWarning
from unity_gym_ppo.checkpoints.model_file import ModelFile
from unity_gym_ppo.config.registry import TRAINER_TYPES
from unity_gym_ppo.players.fixed_policy import RandomPlay
from unity_gym_ppo.rewards.extrinsic import ExtrinsicSignal


def model_class(trainer_type: str) -> Any:
    """An algorithm's folder has its name, and is imported only once it is needed."""
    return getattr(
        import_module(f"unity_gym_ppo.algorithms.{trainer_type}.model"), TRAINER_TYPES[trainer_type].class_name
    )


def open_model(path: str | os.PathLike[str], env: Any = None) -> Any:
    """A zip, or a checkpoint of mlagents-learn, on the CPU, to play or export."""
    if Path(path).suffix.lower() in (".pt", ".onnx"):  # `Checkpoint` refuses an .onnx with good advice.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FurtherTrainingWarning)
            return model_class(Checkpoint(path).trainer_type).from_mlagents(path, env, device="cpu")
    file = ModelFile(path)
    check_choice(f"algorithm in {path}:", file.algorithm, TRAINER_TYPES)
    return model_class(file.algorithm).load(file, env, "cpu")


def open_policy(path: Path, env: Any = None, rng: np.random.Generator | None = None) -> Any:
    """As `open_model`, but an ``.onnx`` and ``random`` open too, so the result is only sure to suit a `FixedPolicy`.

    Models that meet in a game need ``rng``. Without it, a run's files and all ``.onnx`` files draw the same noise.
    """
    seed = None if rng is None else int(rng.integers(2**31))
    if names_random_play(path):
        return RandomPlay(seed or 0)
    if path.suffix.lower() == ".onnx":
        # Training imports this module, and should not wait for onnx to load.
        from unity_gym_ppo.export.onnx_policy import OnnxPolicy, import_onnxruntime

        if seed is not None:
            import_onnxruntime().set_seed(seed)
        return OnnxPolicy(path)
    model = open_model(path, env)
    if seed is not None:
        model.policy.generator.manual_seed(seed)
    return model


def names_random_play(path: Path) -> bool:
    return path == Path("random") and not path.exists()


def may_need_game(path: Path) -> bool:
    """Whether it may take an env to open the file. A checkpoint of mlagents-learn lacks its sensors' shapes."""
    return path.suffix.lower() == ".pt" and path.is_file()


def open_to_take_from(path: Path, model: Any) -> Any:
    """As `open_model`, for ``model`` to start from. The game may have changed since."""
    if path.suffix.lower() != ".pt":
        return open_model(path)
    checkpoint = Checkpoint(path)
    # The .onnx beside a checkpoint tells the sensors that it trained with. The game's may have changed since.
    env = None if checkpoint.exported_spec(whole_run=True) else model.env
    # Only the value heads are taken, and not the reward signals. So a plain signal stands in for each stream.
    streams = {name: {"signal_class": ExtrinsicSignal} for name in checkpoint.streams} or None
    # What was trained with groups may go on with any trainer of the same settings, since the actor is the same.
    theirs, own = TRAINER_TYPES[checkpoint.trainer_type], TRAINER_TYPES[model.trainer_type]
    trainer_type = own.name if theirs.has_groups and theirs.settings is own.settings else theirs.name
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # What starts fresh is listed afterwards.
        return model_class(trainer_type).from_mlagents(path, env, reward_signals=streams, device="cpu", seed=model.seed)
