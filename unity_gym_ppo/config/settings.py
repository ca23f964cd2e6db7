"""The settings of the network and the algorithm, under their Python names and with ML-Agents' defaults."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WrapValidator, model_validator
from pydantic.fields import FieldInfo

from unity_gym_ppo.config.validation import (
    AnyCase,
    Count,
    Fraction,
    Integer,
    KeyProblem,
    NonNegative,
    Number,
    Settings,
)

ScheduleKind = Annotated[Literal["constant", "linear"], AnyCase]
Preset = Annotated[Literal["auto"], AnyCase]
Schedule = Callable[[float], float]
# A number, or as in SB3 a function of the share of training that remains.
Scheduled = Annotated[NonNegative, WrapValidator(lambda value, check: value if callable(value) else check(value))]
EXTRINSIC = "extrinsic"
#: The network's settings that add no weights, but decide how weights see their inputs. So they go with the weights.
INPUT_SETTINGS = ("normalize", "critic_layer_norm", "scrambled_sensors", "ray_inputs")


def _even(size: int) -> int:
    if size % 2:
        raise ValueError(
            f"should be even, such as {size + 1}, since it holds the LSTM's hidden and cell state in equal halves"
        )
    return size


# As in ML-Agents, a body has a first layer whatever this says.
Layers = Annotated[Integer, Field(ge=0, le=1000), AfterValidator(lambda count: max(count, 1))]
LogStd = Annotated[Number, Field(ge=-20, le=2)]
MemorySize = Annotated[Count, AfterValidator(_even)]
VisualEncoder = Annotated[Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"], AnyCase]
GoalConditioning = Annotated[Literal["hyper", "none"], AnyCase]
Activation = Annotated[Literal["swish", "relu", "leaky_relu", "elu", "tanh"], AnyCase]
Widths = Annotated[tuple[Count, ...], Field(min_length=1, max_length=1000)]


def _by_network(net_arch: Any) -> Any:
    """A list is for both, and SB3's SAC calls the critics ``qf``."""
    if isinstance(net_arch, Mapping):
        return {"vf" if key == "qf" else key: widths for key, widths in net_arch.items()}
    if not isinstance(net_arch, list | tuple):
        raise ValueError("should be a list of sizes such as [256, 128], or a list for each of pi and vf")
    return {"pi": net_arch, "vf": net_arch}


NetArch = Annotated[dict[Literal["pi", "vf"], Widths], BeforeValidator(_by_network)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda names: (names,) if isinstance(names, str) else names)]


_Place = Annotated[Integer, Field(ge=0)]
_Degrees = Annotated[Number, Field(ge=0, le=180)]


class SensorStatement(Settings):
    """What Unity does not tell about a changed sensor. Each pair is the earlier value and the present one."""

    was: str | None = None  # The earlier sensor's key or name, or "new".
    stacks: tuple[Count, Count] | None = None
    tags: tuple[_Place, _Place] | None = None
    max_ray_degrees: tuple[_Degrees, _Degrees] | None = None
    alternating_ray_order: tuple[bool, bool] | None = None
    ray_sensor: bool | None = None
    # Places among a ray's tags, or else among a frame's values.
    added: tuple[_Place, ...] = ()
    removed: tuple[_Place, ...] = ()


def _as_plain_data(entry: Any) -> dict[str, Any]:
    return SensorStatement.model_validate(entry).model_dump(exclude_defaults=True)


#: By sensor, the fields of a `SensorStatement`. They stay plain data, since a model's file stores them.
ChangedSensors = dict[str, Annotated[dict[str, Any], BeforeValidator(_as_plain_data)]]


#: With "auto" it is on unless the network reads rays. It is for what helps with other sensors, and harms with rays.
UnlessRays = bool | Literal["auto"]
#: Those found by their values, or by each one's key or name its number of tags.
RaySensors = Literal["auto"] | dict[str, _Place]


class SignalNetwork(Settings):
    hidden_units: Count = 128
    num_layers: Layers = 2
    normalize: bool = False
    vis_encode_type: VisualEncoder = "simple"
    goal_conditioning_type: GoalConditioning = "hyper"


class NetworkSettings(SignalNetwork):
    net_arch: NetArch | None = None
    # A name, or as in SB3 a module's class.
    activation_fn: Annotated[
        Activation, WrapValidator(lambda one, check: one if isinstance(one, type) else check(one))
    ] = "swish"
    shared_critic: bool = False
    memory_size: MemorySize | None = None
    sequence_length: Count = 64
    conditional_sigma: bool = False
    tanh_squash: bool = False
    log_std_init: LogStd = 0.0
    critic_layer_norm: UnlessRays = False
    features_extractor_class: type | None = None
    features_extractor_kwargs: dict[str, Any] | None = None
    # Observation keys. On a Unity env, `UnityPPO` fills in the first two from the behavior's spec.
    goal_sensors: tuple[str, ...] = ()
    entity_sensors: tuple[str, ...] = ()
    scrambled_sensors: tuple[str, ...] = ()
    # (key, column) pairs. `UnityPPO` adds those that a reward stream reads.
    hidden_columns: tuple[tuple[str, int], ...] = ()
    sensor_names: tuple[str, ...] = ()  # Unity's, in order. They come from the behavior's spec too.
    ray_tags: tuple[tuple[str, int], ...] = ()  # (key, number of tags) for each sensor whose first values were rays.
    ray_sensors: RaySensors = Field(default_factory=dict)  # Those that the network gets as `RayFeatures`.
    ray_inputs: tuple[tuple[str, int], ...] | None = None  # What `ray_sensors` has come to, in the form of `ray_tags`.
    critic_only_sensors: Names = ()  # Keys, or Unity's names.
    changed_sensors: ChangedSensors = Field(default_factory=dict)  # Since the model that this one is initialized from.

    def widths(self, for_critic: bool = False) -> tuple[int, ...]:
        """Of the actor's hidden layers, or the critic's."""
        return (self.net_arch or {}).get("vf" if for_critic else "pi", (self.hidden_units,) * self.num_layers)


class StreamSettings(Settings):
    """One entry of ``reward_signals``. Any further keys are the arguments of ``signal_class``."""

    model_config = ConfigDict(extra="allow")

    signal_class: Any
    gamma: Fraction = 0.99
    strength: Number = 1.0
    bootstrap_endings: bool
    learning_rate: NonNegative


class ExtrinsicSettings(Settings):
    source: Annotated[Literal["total", "agent", "group", "info", "sensor"], AnyCase] = "total"
    key: str | None = None
    column: Integer | None = None

    @model_validator(mode="after")
    def _fits_its_source(self) -> "ExtrinsicSettings":
        for name, sources in (("key", ("info", "sensor")), ("column", ("sensor",))):
            if (getattr(self, name) is None) == (self.source in sources):
                raise KeyProblem(
                    name, f"is {'needed' if self.source in sources else 'of no use'} with the source {self.source!r}."
                )
        return self


class NoveltySettings(Settings):
    network_settings: SignalNetwork = Field(default_factory=SignalNetwork)


class DemoSource(Settings):
    demo_path: Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]
    shift_actions: bool | None = None
    float_order: dict[str, Annotated[Literal["chw", "hwc"], AnyCase]] = Field(default_factory=dict)


class GailSettings(NoveltySettings, DemoSource):
    use_actions: bool = False
    use_vail: bool = False


class CloningSettings(DemoSource):
    strength: NonNegative = 1.0
    steps: Annotated[Integer, Field(ge=0)] = 0
    samples_per_update: Annotated[Integer, Field(ge=0)] = 0
    num_epoch: Count | None = None
    batch_size: Count | None = None


_SignalEntry = Annotated[dict[str, Any], BeforeValidator(lambda entry: {} if entry is None else entry)]


class YamlKey(NamedTuple):
    """The ``yaml`` and ``yaml_default`` of a `setting`."""

    name: str | bool = False
    default: Any = None


def setting(default: Any, doc: str, *, yaml: str | bool = True, yaml_default: Any = None) -> Any:
    """Declare a setting of an algorithm. Its keyword, attribute, YAML key, check, help and saved form all follow.

    Args:
        default: The keyword's default.
        doc: What `help` and the reference pages say of it.
        yaml: Its key under ``hyperparameters``, if ML-Agents has that key too. True gives it a key of its own name,
            which is not written while it has its default, so that ML-Agents can read the file. False gives it none.
        yaml_default: The key's default, where it differs. It may be a function of the keys before it.
    """
    extra: Any = {"yaml": YamlKey(yaml, yaml_default)}
    return Field(default, description=doc, json_schema_extra=extra)


def yaml_key(field: FieldInfo) -> YamlKey:
    extra: Any = field.json_schema_extra or {}
    return extra.get("yaml", YamlKey())


class AlgorithmSettings(Settings):
    """What every algorithm has. In YAML, those with ``yaml=False`` stand elsewhere in a behavior."""

    batch_size: Count = setting(1024, "The transitions in a minibatch.", yaml="batch_size")
    learning_rate: Scheduled = setting(
        3e-4, "A number, or a function of the share of training that remains.", yaml="learning_rate"
    )
    learning_rate_schedule: ScheduleKind = setting(
        "constant",
        "`constant`, or `linear` for a decay to 1e-10.",
        yaml="learning_rate_schedule",
        yaml_default="linear",
    )
    time_horizon: Count = setting(64, "The steps after which an agent's segment is cut and bootstrapped.", yaml=False)
    gamma: Fraction = setting(0.99, "The discount of the extrinsic stream.", yaml=False)
    max_steps: Count | None = setting(
        None, "The length of the schedules, over all calls of `learn`. By default, the total of each call.", yaml=False
    )
    summary_freq: Count | None = setting(None, "Write the logs every this many steps.", yaml=False)
    reward_signals: dict[str, _SignalEntry] = setting(
        None,
        "Settings by stream name: `extrinsic`, `curiosity`, `rnd` and `gail` with ML-Agents' keys, a name with a "
        "`source` for another reward from the game, or one with a `signal_class` for a `RewardSignal` of your own. By "
        "default, the extrinsic stream alone.",
        yaml=False,
    )
    threaded: bool = setting(False, "Let no player wait for another. A seed then no longer fixes the run.", yaml=False)
    behavioral_cloning: dict[str, Any] | None = setting(
        None, "Clone a recording after each update: `demo_path`, and ML-Agents' other keys.", yaml=False
    )
