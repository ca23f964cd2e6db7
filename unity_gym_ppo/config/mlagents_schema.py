"""A behavior's keys in ML-Agents' YAML, under their own names."""

import warnings
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, ConfigDict, Field, PlainValidator, ValidationInfo, field_validator, model_validator

from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo.config.hyperparameters import Hyperparameters
from unity_gym_ppo.config.registry import TRAINER_TYPES, preset_takers
from unity_gym_ppo.config.section import Section, imported_class, written, written_fields
from unity_gym_ppo.config.settings import (
    EXTRINSIC,
    Activation,
    ChangedSensors,
    CloningSettings,
    DemoSource,
    ExtrinsicSettings,
    MemorySize,
    Names,
    NetArch,
    Preset,
    RaySensors,
    SignalNetwork,
)
from unity_gym_ppo.config.trainers.spec import TrainerSpec
from unity_gym_ppo.config.validation import (
    AnyCase,
    Count,
    Fraction,
    Integer,
    KeyProblem,
    NonNegative,
    Number,
    Settings,
    StrayKey,
)
from unity_gym_ppo.config.yaml_file import with_numbers


class Memory(Section):
    tolerates_strays = True

    memory_size: MemorySize = 128
    sequence_length: Count = 64


class Network(Section, SignalNetwork):
    tolerates_strays = True

    memory: Memory | None = None
    deterministic: bool = False


class PolicyNetwork(Network):
    own_keys = ("net_arch", "activation_fn", "ray_sensors", "critic_only_sensors", "changed_sensors")

    net_arch: NetArch | None = None
    activation_fn: Activation = "swish"
    ray_sensors: RaySensors | None = None
    critic_only_sensors: Names = ()
    changed_sensors: ChangedSensors = Field(default_factory=dict)


class _Signal(Section):
    own_keys: ClassVar[tuple[str, ...]] = ("bootstrap_endings",)

    gamma: Fraction = 0.99
    strength: Number = 1.0
    bootstrap_endings: bool | None = None
    network_settings: Network = Field(default_factory=Network)  # Also on a signal that has no network.

    def entry(self) -> dict[str, Any]:
        """Its entry in a model's ``reward_signals``."""
        return self.model_dump(exclude={"network_settings", "encoding_size"}, exclude_none=True)


class Extrinsic(_Signal, ExtrinsicSettings):
    own_keys = ("bootstrap_endings", "source", "key", "column")


class Custom(_Signal):
    """Its other keys are the arguments of its class."""

    model_config = ConfigDict(extra="allow")

    signal_class: str

    @model_validator(mode="before")
    @classmethod
    def _read_numbers(cls, data: Any) -> Any:
        return with_numbers(data)  # A user's class has no schema that would convert them.

    def entry(self) -> dict[str, Any]:
        return {**super().entry(), "signal_class": imported_class(self.signal_class)}


class Curiosity(_Signal):
    learning_rate: NonNegative = 3e-4
    encoding_size: Count | None = None  # The older name of hidden_units.

    @model_validator(mode="before")
    @classmethod
    def _take_encoding_size(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and data.get("encoding_size") and "network_settings" not in data:
            return {**data, "network_settings": {"hidden_units": data["encoding_size"]}}
        return data

    def entry(self) -> dict[str, Any]:
        network = self.network_settings
        if network.memory is not None:
            warnings.warn("A reward signal's network has no memory, so that setting is ignored.", stacklevel=2)
        if self.encoding_size not in (None, network.hidden_units):
            warnings.warn("A reward signal's encoding_size is ignored, since it has network_settings.", stacklevel=2)
        return {**super().entry(), "network_settings": network.model_dump(exclude={"memory", "deterministic"})}


class Rnd(Curiosity):
    learning_rate: NonNegative = 1e-4


class Gail(Curiosity, DemoSource):
    own_keys = ("bootstrap_endings", "shift_actions", "float_order")

    use_actions: bool = False
    use_vail: bool = False


def _game_or_custom(entry: Any) -> _Signal:
    return (Custom if "signal_class" in entry else Extrinsic).model_validate(entry)


class RewardSignals(Settings):
    """Any other key has a ``source`` and names a further reward from the game, or has a ``signal_class``."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[_Signal, PlainValidator(_game_or_custom)]] = Field(init=False)

    extrinsic: Extrinsic | None = None
    curiosity: Curiosity | None = None
    rnd: Rnd | None = None
    gail: Gail | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        for name, entry in data.items():
            if name not in cls.model_fields and not (
                isinstance(entry, Mapping) and {"source", "signal_class"} & set(entry)
            ):
                choices = describe_choices(name, cls.model_fields)
                raise KeyProblem(name, f"is not built in, and has no source or signal_class. {choices}")
        return {name: {} if entry is None else entry for name, entry in data.items()} or {EXTRINSIC: {}}

    def as_written(self) -> dict[str, Any]:
        named = {name: written(signal) for name, signal in self if signal is not None}
        return {
            name: entry if name in type(self).model_fields or "signal_class" in entry else {"source": "total", **entry}
            for name, entry in named.items()
        }


class Cloning(Section, CloningSettings):
    tolerates_strays = True
    own_keys = ("shift_actions", "float_order")


class SelfPlay(Section):
    tolerates_strays = True
    own_keys = ("league",)

    league: bool | None = None  # A preset chooses it unless it is given.
    save_steps: Count = 20_000
    team_change: Count = Field(default_factory=lambda given: 5 * given.get("save_steps", 1))
    swap_steps: Count = 2000
    window: Count = 10
    play_against_latest_model_ratio: Number = 0.5
    initial_elo: Number = 1200.0


def _known_trainer(trainer_type: str) -> str:
    if trainer_type not in TRAINER_TYPES:
        raise ValueError(f"should be {' or '.join(map(repr, TRAINER_TYPES))}")
    return trainer_type


class Behavior(Section):
    own_keys = ("policy", "preset", "stop_at_reward", "stop_after_stall", "spread_checkpoints")

    trainer_type: Annotated[str, AfterValidator(_known_trainer), AnyCase] = "ppo"
    hyperparameters: Hyperparameters = Field(default={}, validate_default=True)
    network_settings: PolicyNetwork = Field(default_factory=PolicyNetwork)
    reward_signals: RewardSignals = Field(default_factory=RewardSignals)
    behavioral_cloning: Cloning | None = None
    self_play: SelfPlay | None = None
    init_path: str | None = None
    max_steps: Count = 500_000
    time_horizon: Count = 64
    summary_freq: Count = 50_000
    keep_checkpoints: Integer = 5
    even_checkpoints: bool = False
    spread_checkpoints: bool = False
    checkpoint_interval: Count = Field(default=500_000, validate_default=True)
    threaded: bool = False
    policy: str | None = None  # A subclass of UnityPolicy, as module.Class.
    preset: Preset | None = None  # `load_config` fills in what it chooses.
    stop_at_reward: Number | None = None
    stop_after_stall: Count | None = None  # Steps.

    @model_validator(mode="before")
    @classmethod
    def _check_trainer(cls, data: Any) -> Any:
        spec = TRAINER_TYPES.get(str(data.get("trainer_type")).lower()) if isinstance(data, Mapping) else None
        if spec and not spec.takes_preset and data.get("preset"):
            raise KeyProblem("preset", f"is for {preset_takers()}, and cannot be used with trainer_type: {spec.name}.")
        if isinstance(data, Mapping) and "framework" in data:
            raise StrayKey("framework", "is ignored, as in ML-Agents: there is only PyTorch.")
        return data

    @model_validator(mode="after")
    def _check_stopping(self) -> "Behavior":
        if self.self_play and self.stop_at_reward is not None:
            raise KeyProblem(
                "stop_at_reward", "cannot be used with self_play, whose reward stays near 0. Use stop_after_stall."
            )
        return self

    @field_validator("hyperparameters", mode="plain")
    @classmethod
    def _of_its_trainer(cls, data: Any, info: ValidationInfo) -> Any:
        if "trainer_type" not in info.data:  # The trainer_type is wrong, and gets its own error.
            return data
        own = TRAINER_TYPES[info.data["trainer_type"]].hyperparameters
        for key in data if isinstance(data, Mapping) else ():
            owners = [name for name, spec in TRAINER_TYPES.items() if key in spec.hyperparameters.model_fields]
            if owners and key not in own.model_fields and data[key] is not None:
                raise KeyProblem(key, f"is a setting of trainer_type: {owners[0]}, which this behavior does not have.")
        return own.model_validate(data)

    @property
    def spec(self) -> TrainerSpec:
        return TRAINER_TYPES[self.trainer_type]

    def as_written(self) -> dict[str, Any]:
        """Beside a preset, a key that is left out would be read as the preset's choice."""
        own = written_fields(self)
        return {**own, "hyperparameters": dict(self.hyperparameters)} if self.preset else own

    @property
    def saves_replay_buffer(self) -> bool:
        return getattr(self.hyperparameters, "save_replay_buffer", False) is not False

    @property
    def asks_for_replay_buffer(self) -> bool:
        """Whether the user has said to save it. By default it is saved too, but only up to a limit."""
        return getattr(self.hyperparameters, "save_replay_buffer", False) is True

    @field_validator("checkpoint_interval")
    @classmethod
    def _spread_evenly(cls, interval: int, info: ValidationInfo) -> int:
        known = info.data
        if known.get("even_checkpoints") and known.get("keep_checkpoints", 0) > 0 and "max_steps" in known:
            return max(known["max_steps"] // known["keep_checkpoints"], 1)
        return interval

    def arguments(self) -> dict[str, Any]:
        """The same settings as arguments of its trainer's class."""
        network = {"shared_critic": False, **written(self.network_settings)}
        del network["deterministic"]  # The collector reads this one. It is no argument of the policy.
        network.update(network.pop("memory") or {})
        signals = {name: signal.entry() for name, signal in self.reward_signals if signal is not None}
        return {
            **({} if self.policy is None else {"policy": imported_class(self.policy)}),
            **({} if self.preset is None else {"preset": self.preset}),
            **self.hyperparameters.as_arguments(written(self)["hyperparameters"], network),
            "gamma": signals.get(EXTRINSIC, {}).pop("gamma", 0.99),
            "reward_signals": signals,
            "behavioral_cloning": self.behavioral_cloning and self.behavioral_cloning.model_dump(),
            "threaded": self.threaded,
            "time_horizon": self.time_horizon,
            "max_steps": self.max_steps,
            "summary_freq": self.summary_freq,
        }
