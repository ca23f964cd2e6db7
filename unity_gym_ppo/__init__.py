"""Train Unity ML-Agents games with Gymnasium and Stable-Baselines3.

The names in ``__all__`` are the public API. They load on first use, so that a scene player or ``--help`` does not
pay for importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.ppo import UnityPPO
    from unity_gym_ppo.envs.vec_env import UnityVecEnv
    from unity_gym_ppo.export.exporter import export_onnx
    from unity_gym_ppo.export.onnx_policy import OnnxPolicy
    from unity_gym_ppo.networks.policy import UnityPolicy
    from unity_gym_ppo.rewards.signal import RewardSignal
    from unity_gym_ppo.unity.side_channel import IncomingMessage, OutgoingMessage, SideChannel

_HOMES = {
    "IncomingMessage": "unity.side_channel",
    "OnnxPolicy": "export.onnx_policy",
    "OutgoingMessage": "unity.side_channel",
    "RewardSignal": "rewards.signal",
    "SideChannel": "unity.side_channel",
    "UnityPPO": "algorithms.ppo",
    "UnityPolicy": "networks.policy",
    "UnityVecEnv": "envs.vec_env",
    "export_onnx": "export.exporter",
}
__all__ = [
    "IncomingMessage",
    "OnnxPolicy",
    "OutgoingMessage",
    "RewardSignal",
    "SideChannel",
    "UnityPPO",
    "UnityPolicy",
    "UnityVecEnv",
    "export_onnx",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
