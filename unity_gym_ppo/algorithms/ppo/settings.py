"""PPO's settings: under their Python names, and as ML-Agents' YAML has them. Nothing here imports torch."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import model_validator

from unity_gym_ppo.config.hyperparameters import Hyperparameters
from unity_gym_ppo.config.presets import Preset
from unity_gym_ppo.config.settings import AlgorithmSettings, LogStd, Scheduled, ScheduleKind
from unity_gym_ppo.config.validation import AnyCase, Count, Fraction, NonNegative, Positive

DEFAULT_BUFFER_SIZE = 10_240
Precision = Annotated[Literal["float32", "bfloat16", "auto"], AnyCase]


class PPOSettings(AlgorithmSettings):
    clip_range: Scheduled
    clip_range_schedule: ScheduleKind
    ent_coef: Scheduled
    ent_coef_schedule: ScheduleKind
    clip_range_vf: Scheduled | None
    buffer_size: Count | None
    n_steps: Count | None
    n_epochs: Count
    gae_lambda: Fraction
    vf_coef: NonNegative
    normalize_advantage: bool
    max_grad_norm: Positive | None
    target_kl: Positive | None
    preset: Preset | None
    use_open_segments: bool
    desired_kl: NonNegative
    scale_by_advantages: bool
    joint_ratio: bool
    normalize_value: bool
    muon: bool
    recompute_advantages: bool
    precision: Precision


class OnPolicyHyperparameters(Hyperparameters):
    """Those that POCA has too."""

    own_keys = (
        "use_open_segments",
        "desired_kl",
        "scale_by_advantages",
        "joint_ratio",
        "normalize_value",
        "muon",
        "recompute_advantages",
        "critic_layer_norm",
        "log_std_init",
        "precision",
    )
    python_names: ClassVar = {
        "epsilon": "clip_range",
        "epsilon_schedule": "clip_range_schedule",
        "beta": "ent_coef",
        "beta_schedule": "ent_coef_schedule",
        "num_epoch": "n_epochs",
        "lambd": "gae_lambda",
    }

    batch_size: Count = 1024
    buffer_size: Count = DEFAULT_BUFFER_SIZE
    learning_rate: NonNegative = 3e-4
    beta: NonNegative = 5e-3
    epsilon: NonNegative = 0.2
    lambd: Fraction = 0.95
    num_epoch: Count = 3
    learning_rate_schedule: ScheduleKind = "linear"
    beta_schedule: ScheduleKind = "linear"
    epsilon_schedule: ScheduleKind = "linear"
    use_open_segments: bool = False
    desired_kl: NonNegative = 0.0
    scale_by_advantages: bool = False
    joint_ratio: bool = False
    normalize_value: bool = False
    muon: bool = False
    recompute_advantages: bool = False
    critic_layer_norm: bool = False
    log_std_init: LogStd = 0.0
    precision: Precision = "float32"

    @model_validator(mode="before")
    @classmethod
    def _follow_the_rates_schedule(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or not (schedule := data.get("learning_rate_schedule")):
            return data
        return {**data, **{key: data.get(key) or schedule for key in ("beta_schedule", "epsilon_schedule")}}


class YamlHyperparameters(OnPolicyHyperparameters):
    shared_critic: bool = False
