"""Playing an ``.onnx`` model in Python."""

import os
import warnings
from typing import Any

import numpy as np
import onnx
from mlagents_envs.base_env import ActionTuple

from unity_gym_ppo._hub import local_path
from unity_gym_ppo.export.contract import (
    MASKS,
    MEMORY_IN,
    MEMORY_OUT,
    BrokenContract,
    ModelInterface,
    check_contract,
    read_onnx,
)
from unity_gym_ppo.networks.prediction import State, predict_with
from unity_gym_ppo.players.spaces import MASK_KEY, action_space_of, observation_space_of
from unity_gym_ppo.unity.action_layout import ActionLayout


def import_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise ImportError("Playing an .onnx needs onnxruntime: pip install onnxruntime, or the extra [onnx].") from None
    return onnxruntime


def open_session(model: onnx.ModelProto) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Older exports declare a batch of 1 for their memory, which it would log each step.
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


class OnnxPolicy:
    """A model for Unity, from this library or from ML-Agents, with SB3's ``predict``.

    Attributes:
        observation_space: That of a `UnityVecEnv` which the model fits.
        action_space: Likewise.
        trained_under: Internal: the environment parameters that the file carries.
        about: Internal: what else the file says about the model.
        policy_kwargs: Internal: what it says about the sensors, as a model has that.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        model = read_onnx(local_path(path))
        try:
            check_contract(model)
        except BrokenContract as error:
            raise BrokenContract(f"{path}: {error}") from None
        self._path, self._interface = path, ModelInterface(model)
        if self._interface.is_legacy:
            raise ValueError(f"{path} has the older version 2. Unity still runs it, but it cannot be played here.")
        self._session = open_session(model)
        spec, self._memory_size = self._interface.spec, self._interface.memory_size
        self.observation_space, self.action_space = observation_space_of(spec), action_space_of(spec.action_spec)
        self._layout, self.trained_under = ActionLayout(self.action_space), self._interface.trained_under
        self.about = self._interface.about
        self.policy_kwargs = self.about.model_dump(include={"sensor_names", "ray_tags"}) if self.about else {}
        self._kinds = [
            kind for kind, present in zip(("continuous", "discrete"), spec.action_spec, strict=True) if present
        ]
        self._rng = np.random.default_rng()

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, State | None]:
        """As `UnityPolicy.predict`. The sampling happens inside onnxruntime, and no seed reaches it."""
        if deterministic and f"deterministic_{self._kinds[0]}_actions" not in self._interface.outputs:
            warnings.warn(f"{self._path} predates deterministic outputs, so its actions are sampled.", stacklevel=2)
            deterministic = False
        names = [f"{'deterministic_' * deterministic}{kind}_actions" for kind in self._kinds]

        def step(batch: dict[str, np.ndarray], memory: np.ndarray) -> tuple[ActionTuple, np.ndarray]:
            offered = {**batch, MASKS: batch.get(MASK_KEY), MEMORY_IN: memory[:, None]}
            if "epsilon" in self._interface.inputs:
                offered["epsilon"] = self._rng.standard_normal((len(memory), self._layout.continuous_size))
            feed = {name: np.asarray(offered[name], np.float32) for name in self._interface.inputs}
            outputs = self._session.run(names + [MEMORY_OUT] * bool(self._memory_size), feed)
            actions = ActionTuple(**dict(zip(self._kinds, outputs, strict=False)))
            return actions, outputs[-1][:, 0] if self._memory_size else memory

        return predict_with(
            step, self.observation_space, self._layout, self._memory_size, observation, state, episode_start
        )
