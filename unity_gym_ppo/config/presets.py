"""The preset ``auto``: how to optimize, for any game."""

import math
from typing import Annotated, Any, Literal

from unity_gym_ppo.config.validation import AnyCase

Preset = Annotated[Literal["auto"], AnyCase]

#: In a behavior's YAML keys, for a gamma up to 0.99. A model stores the values, so a later change leaves it as it is.
AUTO: dict[str, Any] = {
    "hyperparameters": {
        "batch_size": 256,
        "buffer_size": 1024,
        "learning_rate": 1e-3,
        "learning_rate_schedule": "linear",
        "beta": 0.01,
        "beta_schedule": "linear",
        "epsilon": 0.2,
        "epsilon_schedule": "constant",
        "lambd": 0.95,
        "num_epoch": 10,
        "use_open_segments": True,
        "desired_kl": 0.03,
        "scale_by_advantages": True,
        "joint_ratio": True,
        "normalize_value": True,
        "muon": True,
        "recompute_advantages": True,
        "critic_layer_norm": True,
        "log_std_init": 0.4,
    },
    "network_settings": {"normalize": True},
    "time_horizon": 2048,
}


def for_gamma(gamma: float) -> dict[str, Any]:
    """The hyperparameters that grow as gamma goes from 0.99 to 0.999.

    The critic knows less about rewards that lie far ahead, so advantages lean on it less. That makes them noisier,
    so an update takes more of them.
    """
    usual, reach = AUTO["hyperparameters"], math.log10(0.01 / min(max(1 - gamma, 0.001), 0.01))  # From 0 to 1.
    n_batches = round(usual["buffer_size"] * 4**reach / usual["batch_size"])
    return {"buffer_size": n_batches * usual["batch_size"], "lambd": round(1 - (1 - usual["lambd"]) * 0.4**reach, 3)}
