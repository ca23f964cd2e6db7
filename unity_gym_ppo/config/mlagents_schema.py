"""The keys of ML-Agents' YAML, under their own names."""

import warnings
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, model_validator

from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo.config.settings import (
    EXTRINSIC,
    CloningSettings,
    DemoSource,
    ExtrinsicSettings,
    GoalConditioning,
    MemorySize,
    ScheduleKind,
    VisualEncoder,
)
from unity_gym_ppo.config.validation import (
    AnyCase,
    Count,
    Fraction,
    Integer,
    KeyProblem,
    NonNegative,
    Number,
    Positive,
    Settings,
)


class _Section(Settings):
    #: Keys of ML-Agents that ask for something this library lacks. They pass only while they are off.
    lacking: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_what_is_off(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        for key in cls.lacking:
            if data.get(key) not in (None, False):
                raise KeyProblem(key, "is not supported. Remove it, or use mlagents-learn for this run.")
        # A key with nothing behind it means its default.
        return {key: value for key, value in data.items() if key not in cls.lacking and value is not None}


class Hyperparameters(_Section):
    batch_size: Count = 1024
    buffer_size: Count = 10240
    learning_rate: NonNegative = 3e-4
    beta: NonNegative = 5e-3
    epsilon: NonNegative = 0.2
    lambd: Fraction = 0.95
    num_epoch: Count = 3
    shared_critic: bool = False
    learning_rate_schedule: ScheduleKind = "linear"
    beta_schedule: ScheduleKind | None = None
    epsilon_schedule: ScheduleKind | None = None


class Memory(_Section):
    memory_size: MemorySize = 128
    sequence_length: Count = 64


class Network(_Section):
    lacking = ("deterministic",)

    normalize: bool = False
    hidden_units: Count = 128
    num_layers: Count = 2
    vis_encode_type: VisualEncoder = "simple"
    goal_conditioning_type: GoalConditioning = "hyper"
    memory: Memory | None = None


class _Signal(_Section):
    gamma: Fraction = 0.99
    strength: Number = 1.0
    bootstrap_endings: bool | None = None
    network_settings: Network | None = None  # mlagents-learn also writes it for a signal that has no network.

    def entry(self) -> dict[str, Any]:
        """Its entry in `UnityPPO`'s ``reward_signals``."""
        return self.model_dump(exclude={"network_settings", "encoding_size"}, exclude_none=True)


class Extrinsic(_Signal, ExtrinsicSettings):
    pass


class Novelty(_Signal):
    learning_rate: NonNegative | None = None
    encoding_size: Count | None = None  # The older name of hidden_units.

    def entry(self) -> dict[str, Any]:
        network = self.network_settings or Network(hidden_units=self.encoding_size)  # type: ignore[arg-type]
        if network.memory is not None:
            warnings.warn("A reward signal's network has no memory, so that setting is ignored.", stacklevel=2)
        return {**super().entry(), "network_settings": network.model_dump(exclude={"memory"})}


class Gail(Novelty, DemoSource):
    use_actions: bool = False
    use_vail: bool = False


class RewardSignals(Settings):
    """Any other key names a further reward from the game, and has a ``source``."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Extrinsic] = Field(init=False)

    extrinsic: Extrinsic | None = None
    curiosity: Novelty | None = None
    rnd: Novelty | None = None
    gail: Gail | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        for name, entry in data.items():
            if name not in cls.model_fields and not (isinstance(entry, Mapping) and "source" in entry):
                raise KeyProblem(
                    name, f"is not built in, and has no source. {describe_choices(name, cls.model_fields)}"
                )
        return {name: {} if entry is None else entry for name, entry in data.items()} or {EXTRINSIC: {}}


class Cloning(_Section, CloningSettings):
    pass


class Behavior(_Section):
    lacking = ("self_play", "init_path", "even_checkpoints")

    trainer_type: Annotated[Literal["ppo"], AnyCase] = "ppo"
    hyperparameters: Hyperparameters = Field(default_factory=Hyperparameters)
    network_settings: Network = Field(default_factory=Network)
    reward_signals: RewardSignals = Field(default_factory=RewardSignals)
    behavioral_cloning: Cloning | None = None
    max_steps: Count = 500_000
    time_horizon: Count = 64
    summary_freq: Count = 50_000
    checkpoint_interval: Count = 500_000
    keep_checkpoints: Integer = 5
    threaded: bool = False

    def ppo_arguments(self) -> dict[str, Any]:
        """The same settings as arguments of `UnityPPO`. This is the one table between the two sets of names."""
        given, network = self.hyperparameters, self.network_settings
        signals = {name: signal.entry() for name, signal in self.reward_signals if signal is not None}
        return {
            "learning_rate": given.learning_rate,
            "learning_rate_schedule": given.learning_rate_schedule,
            "clip_range": given.epsilon,
            "clip_range_schedule": given.epsilon_schedule or given.learning_rate_schedule,
            "ent_coef": given.beta,
            "ent_coef_schedule": given.beta_schedule or given.learning_rate_schedule,
            "buffer_size": given.buffer_size,
            "batch_size": given.batch_size,
            "n_epochs": given.num_epoch,
            "gae_lambda": given.lambd,
            "gamma": signals.get(EXTRINSIC, {}).pop("gamma", 0.99),
            "reward_signals": signals,
            "behavioral_cloning": self.behavioral_cloning and self.behavioral_cloning.model_dump(),
            "time_horizon": self.time_horizon,
            "max_steps": self.max_steps,
            "summary_freq": self.summary_freq,
            "policy_kwargs": {
                **network.model_dump(exclude={"memory"}),
                **dict(network.memory or {}),
                "shared_critic": given.shared_critic,
            },
        }


class EnvSettings(_Section):
    env_path: str | None = None
    env_args: list[str] = Field(default_factory=list)
    base_port: Count | None = None
    num_envs: Count = 1
    num_areas: Count = 1
    timeout_wait: Positive = 60
    seed: Annotated[Integer, Field(ge=-1)] = -1
    max_lifetime_restarts: Integer = 10
    restarts_rate_limit_n: Integer = 1
    restarts_rate_limit_period_s: Integer = 60


class EngineSettings(_Section):
    lacking = ("no_graphics_monitor",)

    width: Count = 84
    height: Count = 84
    quality_level: Integer = 5
    time_scale: Positive = 20
    target_frame_rate: Integer = -1
    capture_frame_rate: Integer = 60
    no_graphics: bool = False


class CheckpointSettings(_Section):
    lacking = ("initialize_from", "load_model", "resume", "inference")

    run_id: str = "ppo"
    results_dir: str = "results"
    force: bool = False
    train_model: bool = False  # Has no effect in ML-Agents either.


class TorchSettings(_Section):
    device: str | None = None


class RunFile(_Section):
    default_settings: dict[str, Any] | None = None
    behaviors: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    environment_parameters: dict[str, Any] = Field(default_factory=dict)
    env_settings: EnvSettings = Field(default_factory=EnvSettings)
    engine_settings: EngineSettings = Field(default_factory=EngineSettings)
    checkpoint_settings: CheckpointSettings = Field(default_factory=CheckpointSettings)
    torch_settings: TorchSettings = Field(default_factory=TorchSettings)
    debug: bool = False


class SamplerParameters(_Section):
    min_value: Number | None = None
    max_value: Number | None = None
    mean: Number | None = None
    st_dev: NonNegative | None = None
    intervals: list[tuple[Number, Number]] | None = None


class Parameter(_Section):
    """An environment parameter: a constant ``value``, or a sampler."""

    lacking = ("curriculum",)

    value: Number | None = None
    sampler_type: Annotated[Literal["uniform", "gaussian", "multirangeuniform"], AnyCase] | None = None
    sampler_parameters: SamplerParameters | None = None
