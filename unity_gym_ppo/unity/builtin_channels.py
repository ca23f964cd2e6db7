"""The side channels that every ML-Agents player has."""

import numbers
import uuid
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from unity_gym_ppo._arguments import check_choice, check_integer
from unity_gym_ppo.unity.reports import numbers_in
from unity_gym_ppo.unity.side_channel import IncomingMessage, OutgoingMessage, SideChannel

ENGINE_ID = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS_ID = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS_ID = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
FLOAT_PROPERTIES_ID = uuid.UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")

# sampler_type -> its sampler_parameters; the position is the sampler's number on the wire.
SAMPLERS = {"uniform": ("min_value", "max_value"), "gaussian": ("mean", "st_dev"), "multirangeuniform": ("intervals",)}
_HISTOGRAM_LENGTH = 10_000
_LARGEST_FLOAT, _LARGEST_INT = 3.4028234663852886e38, 2**31 - 1


def compose(*values: bool | int | float | str | list[float]) -> OutgoingMessage:
    """Write each value as the wire type that its Python type stands for."""
    message = OutgoingMessage()
    writers: dict[type, Any] = {
        bool: message.write_bool,
        int: message.write_int32,
        float: message.write_float32,
        str: message.write_string,
        list: message.write_float32_list,
    }
    for value in values:
        writers[type(value)](value)
    return message


def _finite(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not abs(float(value)) <= _LARGEST_FLOAT:
        raise ValueError(f"{name} must be a finite number that fits Unity's float, not {value!r}.")
    return float(value)


class _OutgoingChannel(SideChannel):
    def on_message_received(self, msg: IncomingMessage) -> None:
        """Unity never writes to this channel."""


class EngineChannel(_OutgoingChannel):
    """Window size, quality and the speed of game time."""

    def __init__(self) -> None:
        super().__init__(ENGINE_ID)

    def configure(
        self,
        *,
        width: int,
        height: int,
        quality_level: int,
        time_scale: float,
        target_frame_rate: int,
        capture_frame_rate: int,
    ) -> None:
        check_integer("width", width, 1, _LARGEST_INT)
        check_integer("height", height, 1, _LARGEST_INT)
        check_integer("quality_level", quality_level, 0, _LARGEST_INT)
        check_integer("target_frame_rate", target_frame_rate, -1, _LARGEST_INT)
        check_integer("capture_frame_rate", capture_frame_rate, 0, _LARGEST_INT)
        if _finite("time_scale", time_scale) <= 0:
            raise ValueError(f"time_scale must be above 0, not {time_scale!r}.")
        self.queue_message_to_send(compose(0, int(width), int(height)))
        self.queue_message_to_send(compose(1, int(quality_level)))
        self.queue_message_to_send(compose(2, float(time_scale)))
        self.queue_message_to_send(compose(3, int(target_frame_rate)))
        self.queue_message_to_send(compose(4, int(capture_frame_rate)))


class ParametersChannel(_OutgoingChannel):
    """What the game reads from ``Academy.Instance.EnvironmentParameters``."""

    def __init__(self) -> None:
        super().__init__(PARAMETERS_ID)

    def set(self, key: str, value: float | Mapping[str, Any], seed: int) -> None:
        """Send a constant, or a sampler written as in ML-Agents' YAML, which Unity seeds with ``seed``."""
        name = f"Environment parameter {key!r}"
        if not isinstance(value, Mapping):
            self.queue_message_to_send(compose(str(key), 0, _finite(name, value)))
            return
        sampler, given = value.get("sampler_type"), dict(value.get("sampler_parameters", {}))
        if (own_seed := given.pop("seed", -1)) != -1:
            check_integer(f"{name}: seed", seed := own_seed, 0, 2**31 - 1)
        check_choice(f"sampler_type of {key!r}:", sampler, SAMPLERS)
        expected = SAMPLERS[str(sampler)]
        if set(given) != set(expected):
            raise ValueError(
                f"{name}: a {sampler} sampler takes the sampler_parameters {expected}, not {tuple(given)}."
            )
        arguments: list[Any]
        if sampler == "multirangeuniform":
            if not given["intervals"] or any(len(pair) != 2 for pair in given["intervals"]):
                raise ValueError(f"{name}: intervals must be [min, max] pairs, not {given['intervals']!r}.")
            arguments = [[_finite(name, bound) for pair in given["intervals"] for bound in pair]]
        else:
            arguments = [_finite(name, given[argument]) for argument in expected]
        self.queue_message_to_send(compose(str(key), 1, seed, list(SAMPLERS).index(str(sampler)), *arguments))


class FloatPropertiesChannel(SideChannel):
    """Named floats that either side may set."""

    def __init__(self) -> None:
        super().__init__(FLOAT_PROPERTIES_ID)
        self.values: dict[str, float] = {}
        self._set_here: dict[str, float] = {}

    def set(self, key: str, value: float) -> None:
        self.queue_message_to_send(compose(str(key), _finite(f"Float property {key!r}", value)))
        self.values[key] = self._set_here[key] = float(value)

    def repeat(self) -> None:
        """Send again all that was set on this side, for a player that has just started."""
        for key, value in list(self._set_here.items()):
            self.set(key, value)

    def on_message_received(self, msg: IncomingMessage) -> None:
        key = msg.read_string()
        self.values[key] = msg.read_float32()


class Aggregation(IntEnum):
    """Unity's ``StatAggregationMethod``."""

    MEAN = 0
    LATEST = 1
    SUM = 2
    HISTOGRAM = 3


@dataclass
class Stat:
    """One of the game's statistics. It stays bounded in size even if nobody collects it."""

    aggregation: int
    count: int = 0
    total: float = 0.0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=_HISTOGRAM_LENGTH))

    def take_in(self, other: "Stat") -> None:
        self.count, self.total = self.count + other.count, self.total + other.total
        self.recent.extend(other.recent)

    @property
    def value(self) -> float:
        if self.aggregation == Aggregation.LATEST:
            return self.recent[-1]
        return self.total if self.aggregation == Aggregation.SUM else self.total / self.count


class StatsChannel(SideChannel):
    """What the game records with ``Academy.Instance.StatsRecorder``."""

    def __init__(self) -> None:
        super().__init__(STATS_ID)
        self._by_reader: dict[str, dict[str, Stat]] = {"": {}}

    def on_message_received(self, msg: IncomingMessage) -> None:
        key, value, aggregation = msg.read_string(), msg.read_float32(), msg.read_int32()
        self._add(key, [value], aggregation)

    def add_infos(self, infos: Iterable[Mapping[Any, Any]]) -> None:
        """The numbers in the ``info`` of a Gymnasium or PettingZoo game are its statistics."""
        by_key: dict[Any, list[float]] = {}
        for key, value in (pair for info in infos for pair in numbers_in(info)):
            by_key.setdefault(key, []).append(float(value))
        for key, values in by_key.items():
            self._add(str(key), values, Aggregation.MEAN)

    def _add(self, key: str, values: list[float], aggregation: int) -> None:
        for stats in self._by_reader.values():
            if key not in stats:
                stats[key] = Stat(aggregation)
            stat = stats[key]
            stat.count += len(values)
            stat.total += sum(values)
            stat.recent.extend(values)

    def collect(self, reader: str = "") -> dict[str, Stat]:
        """The statistics since that reader's previous call. Each behavior of a run logs them all."""
        stats, self._by_reader[reader] = self._by_reader.get(reader, {}), {}
        return stats
