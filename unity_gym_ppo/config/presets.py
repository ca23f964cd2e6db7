"""The preset ``auto``: how to optimize, for any game."""

from typing import Annotated, Any, Literal

from unity_gym_ppo.config.validation import AnyCase

Preset = Annotated[Literal["auto"], AnyCase]

#: In a behavior's YAML keys. A model stores these values, not the name, so a later change leaves it as it is.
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
