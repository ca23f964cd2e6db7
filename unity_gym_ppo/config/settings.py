"""The settings of the network and the algorithm, under their Python names and with ML-Agents' defaults."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, WrapValidator

from unity_gym_ppo.config.validation import AnyCase, Count, Fraction, NonNegative, Number, Positive, Settings

ScheduleKind = Annotated[Literal["constant", "linear"], AnyCase]
Schedule = Callable[[float], float]
# A number, or as in SB3 a function of the share of training that remains.
Scheduled = Annotated[NonNegative, WrapValidator(lambda value, check: value if callable(value) else check(value))]
EXTRINSIC = "extrinsic"


def _even(size: int) -> int:
    if size % 2:
        raise ValueError(
            f"should be even, such as {size + 1}, since it holds the LSTM's hidden and cell state in equal halves"
        )
    return size


MemorySize = Annotated[Count, AfterValidator(_even)]
VisualEncoder = Annotated[Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"], AnyCase]
GoalConditioning = Annotated[Literal["hyper", "none"], AnyCase]


class NetworkSettings(Settings):
    hidden_units: Count = 128
    num_layers: Count = 2
    normalize: bool = False
    shared_critic: bool = False
    vis_encode_type: VisualEncoder = "simple"
    goal_conditioning_type: GoalConditioning = "hyper"
    memory_size: MemorySize | None = None
    sequence_length: Count = 64
    conditional_sigma: bool = False
    tanh_squash: bool = False
    features_extractor_class: type | None = None
    features_extractor_kwargs: dict[str, Any] | None = None
    # Observation keys. On a Unity env, `UnityPPO` fills in the first two from the behavior's spec.
    goal_sensors: tuple[str, ...] = ()
    entity_sensors: tuple[str, ...] = ()
    scrambled_sensors: tuple[str, ...] = ()


class StreamSettings(Settings):
    """One entry of ``reward_signals``. Any further keys are the arguments of ``signal_class``."""

    model_config = ConfigDict(extra="allow")

    signal_class: type | None = None
    gamma: Fraction = 0.99
    strength: Number = 1.0
    bootstrap_endings: bool = False


class PPOSettings(Settings):
    learning_rate: Scheduled
    learning_rate_schedule: ScheduleKind
    clip_range: Scheduled
    clip_range_schedule: ScheduleKind
    ent_coef: Scheduled
    ent_coef_schedule: ScheduleKind
    clip_range_vf: Scheduled | None
    buffer_size: Count | None
    n_steps: Count | None
    batch_size: Count
    n_epochs: Count
    time_horizon: Count
    gamma: Fraction
    gae_lambda: Fraction
    vf_coef: NonNegative
    normalize_advantage: bool
    max_grad_norm: Positive | None
    target_kl: Positive | None
    max_steps: Count | None
    summary_freq: Count | None
    reward_signals: dict[str, dict[str, Any]]
