"""One file's records as arrays, before they are paired into transitions."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from mlagents_envs.base_env import ActionSpec
from mlagents_envs.exception import UnityObservationException

from unity_gym_ppo.unity import frames
from unity_gym_ppo.unity.codec import BehaviorCodec, read_action_spec
from unity_gym_ppo.unity.demo_file import DemoReader
from unity_gym_ppo.unity.reports import sensor_key

# A damaged size field must not decide how much memory is taken.
_MOST_VALUES, _MOST_ACTIONS = 2**24, 2**14
_VALUES_PER_CHUNK = 2**22


class Records:
    """A row per record. Images that declare C,H,W and have no entry in ``float_order`` are still as they arrived.

    Attributes:
        actions: float32 [R, continuous size + branches]; NaN where a record has none.
        loss: What was left out of the file and why, if anything.
    """

    def __init__(self, reader: DemoReader, float_order: Mapping[str, str]) -> None:
        stream = iter(reader)
        if (first := next(stream, None)) is None:
            raise ValueError("it has no whole record")
        _check_sensors(first.agent_info)
        _check_actions(read_action_spec(reader.parameters))
        self.codec = BehaviorCodec(
            reader.parameters.brain_name, reader.parameters, first.agent_info, "chw", float_order
        )
        self._shapes = [tuple(sensor.shape) for sensor in first.agent_info.observations]
        self._fault: str | None = None
        per_chunk = _VALUES_PER_CHUNK // (
            1 + sum(math.prod(sensor.shape) for sensor in self.codec.spec.observation_specs)
        )
        chunks = list(self._decode(itertools.chain([first], stream), min(max(per_chunk, 1), 256)))
        if not chunks:
            raise ValueError(self._fault)
        columns = {key: [chunk.pop(key) for chunk in chunks] for key in list(chunks[0])}
        keys = map(sensor_key, range(len(self.codec.layouts)))
        self.sensors = {key: frames.join(columns.pop(key)) for key in keys}
        self.actions, self.masks, self.rewards, self.dones, self.agents, self.finite = map(
            np.concatenate, columns.values()
        )
        self.loss = reader.loss
        if self._fault is not None:
            self.loss = f"is damaged: only its first {len(self.dones)} records are read. {self._fault}"

    def _decode(self, stream: Iterator[Any], per_chunk: int) -> Iterator[dict[str, np.ndarray]]:
        while self._fault is None and (records := list(itertools.islice(stream, per_chunk))):
            try:
                yield self._decode_chunk(records)
            except (UnityObservationException, ValueError) as error:
                if per_chunk == 1:
                    self._fault = str(error).rstrip(".")
                else:
                    yield from self._decode(iter(records), 1)  # To keep those before the fault.

    def _decode_chunk(self, records: list[Any]) -> dict[str, np.ndarray]:
        infos = [record.agent_info for record in records]
        for info in infos:
            if [tuple(sensor.shape) for sensor in info.observations] != self._shapes:
                raise ValueError("A record has other sensors than the first")
            _check_sensors(info)
        reports = self.codec.decode_rows(infos, 0)
        rewards = reports.rewards + reports.group_rewards
        columns, finite = {}, np.ones(len(infos), bool)
        for index, values in enumerate(reports.observations):
            finite &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
            levels = frames.as_bytes(values) if values.ndim == 4 else None
            columns[sensor_key(index)] = values if levels is None else levels
        return {
            **columns,
            "actions": np.stack([_action(record.action_info, self.codec.spec.action_spec) for record in records]),
            "masks": reports.masks,
            "rewards": rewards,
            "dones": np.array([info.done for info in infos]),
            "agents": reports.agents,
            "finite": finite,
        }


def _check_sensors(info: Any) -> None:
    values = 0
    for sensor in info.observations:
        shape, mapped = list(sensor.shape), len(sensor.compressed_channel_mapping)
        if not 1 <= len(shape) <= 3 or min(shape) < 0 or len(sensor.dimension_properties) not in (0, len(shape)):
            raise ValueError(
                f"it declares a sensor of shape {shape} and properties {list(sensor.dimension_properties)}"
            )
        sides = sorted(max(side, 1) for side in shape)
        # A PNG sensor takes room for every channel that it maps, and a channel is at most its two longest sides.
        values += max(math.prod(sides), mapped * math.prod(sides[-2:]) // 3)
    if values > _MOST_VALUES:
        raise ValueError(f"it declares {values} values per observation, and the limit is {_MOST_VALUES}")


def _check_actions(actions: ActionSpec) -> None:
    size, branches = actions
    if size < 0 or min(branches, default=1) < 1 or not 0 < size + sum(branches) <= _MOST_ACTIONS:
        raise ValueError(f"it declares {size} continuous actions and the branches {list(branches)}")


def _action(message: Any, spec: ActionSpec) -> np.ndarray:
    continuous, discrete = np.frombuffer(message.continuous_actions, "<f4"), list(message.discrete_actions)
    if (len(continuous), len(discrete)) == (spec.continuous_size, spec.discrete_size):
        return np.concatenate([continuous, np.array(discrete, np.float32)])
    legacy, width = np.frombuffer(message.vector_actions_deprecated, "<f4"), spec.continuous_size + spec.discrete_size
    return legacy if len(legacy) == width else np.full(width, np.nan, np.float32)
