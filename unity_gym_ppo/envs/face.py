"""What the Gymnasium and PettingZoo envs share."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo.envs.vec_env import UnityVecEnv

FaceT = TypeVar("FaceT", bound="Face")


def public_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """A row's ``info`` without SB3's keys, which these APIs say otherwise and their wrappers add themselves."""
    return {"agent_id": info["agent_id"]} if info else {}


class Face:
    """Another API over a `UnityVecEnv`."""

    metadata: dict[str, Any]
    render_mode: str | None

    def _adopt(self, env: UnityVecEnv, render_mode: str | None) -> None:
        self._env, self.render_mode = env, render_mode
        self.metadata = {**self.metadata, "render_modes": ["rgb_array"] if env._can_render else []}
        try:
            check_choice("render_mode", render_mode, ("rgb_array", None))
        except ValueError:
            env.close()
            raise

    @property
    def float_properties(self) -> dict[str, float]:
        """As in `UnityVecEnv`."""
        return self._env.float_properties

    def set_environment_parameters(self, parameters: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """As in `UnityVecEnv`."""
        self._env.set_environment_parameters(parameters, **more)

    def set_float_properties(self, properties: Mapping[str, float] | None = None, /, **more: float) -> None:
        """As in `UnityVecEnv`."""
        self._env.set_float_properties(properties, **more)

    def close(self, **_: Any) -> None:
        if hasattr(self, "_env"):  # Gymnasium also closes an env whose constructor failed.
            self._env.close()

    def __enter__(self: FaceT) -> FaceT:
        return self

    def __exit__(self, *exception: object) -> Any:
        self.close()

    def _picture(self) -> np.ndarray | None:
        return self._env.render() if self.render_mode else None
