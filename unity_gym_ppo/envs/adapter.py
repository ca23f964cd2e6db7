"""What the Gymnasium and PettingZoo envs share."""

from collections.abc import Mapping
from typing import Any, TypeVar

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo.envs.vec_env import UnityVecEnv

AdapterT = TypeVar("AdapterT", bound="VecEnvAdapter")


def public_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """A row's ``info`` without SB3's keys, which these APIs say otherwise and their wrappers add themselves."""
    return {"agent_id": info["agent_id"]} if "agent_id" in info else {}


class VecEnvAdapter:
    """Another API over a `UnityVecEnv`."""

    metadata: dict[str, Any]
    render_mode: str | None

    def _adopt(self, env: UnityVecEnv, render_mode: str | None) -> None:
        self.vec_env, self.render_mode = env, render_mode
        self.metadata = {**self.metadata, "render_modes": ["rgb_array"] if env.can_render else []}
        try:
            check_choice("render_mode", render_mode, ("rgb_array", None))
        except ValueError:
            env.close()
            raise

    @property
    def float_properties(self) -> dict[str, float]:
        """As in `UnityVecEnv`."""
        return self.vec_env.float_properties

    def set_environment_parameters(self, parameters: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """As in `UnityVecEnv`."""
        self.vec_env.set_environment_parameters(parameters, **more)

    def set_float_properties(self, properties: Mapping[str, float] | None = None, /, **more: float) -> None:
        """As in `UnityVecEnv`."""
        self.vec_env.set_float_properties(properties, **more)

    def render(self) -> Any:
        """A uint8 [H, W, 3] picture, or None without a ``render_mode``."""
        return self.vec_env.render() if self.render_mode else None

    def close(self, **_: Any) -> None:
        if hasattr(self, "vec_env"):  # Gymnasium also closes an env whose constructor failed.
            self.vec_env.close()

    def __enter__(self: AdapterT) -> AdapterT:
        return self

    def __exit__(self, *exception: object) -> Any:
        self.close()

    @property
    def _unity_parameters(self) -> dict[str, Any]:
        """For `present_conditions`, which can reach this env only through SB3's ``get_attr``."""
        return self.vec_env.player_pool.channels.parameter_values
