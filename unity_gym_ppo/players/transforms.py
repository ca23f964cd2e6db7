"""Users' changes to observations and rewards, made before anything else reads a report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mlagents_envs.base_env import BehaviorSpec, DimensionProperty

from unity_gym_ppo.unity.reports import Reports, sensor_key

ObservationTransform = Callable[[dict[str, np.ndarray]], Mapping[str, Any]]
RewardTransform = Callable[[np.ndarray, dict[str, np.ndarray]], Any]


@dataclass
class ReportTransform:
    """Applies the two functions to one behavior's reports. The first batch fixes the shapes in ``spec``."""

    observation: ObservationTransform | None
    reward: RewardTransform | None
    spec: BehaviorSpec
    _has_shapes: bool = False

    def __call__(self, reports: Reports) -> Reports:
        sensors = {sensor_key(index): values for index, values in enumerate(reports.observations)}
        if self.reward is not None:
            rewards = self.reward(reports.rewards, dict(sensors))
            reports = replace(reports, rewards=_checked("transform_reward", rewards, reports.rewards.shape))
        if self.observation is not None:
            changed = self.observation(dict(sensors))
            if not isinstance(changed, Mapping) or set(changed) != set(sensors):
                found = list(changed) if isinstance(changed, Mapping) else type(changed).__name__
                raise ValueError(
                    f"transform_observation must return a dict with the keys {list(sensors)}, not {found}."
                )
            if not self._has_shapes:
                self._take_shapes([np.shape(changed[key])[1:] for key in sensors])
            observations = [
                _checked(f"transform_observation's {key}", changed[key], (len(reports), *sensor.shape))
                for key, sensor in zip(sensors, self.spec.observation_specs, strict=True)
            ]
            reports = replace(reports, observations=observations)
        return reports

    def _take_shapes(self, shapes: list[tuple[int, ...]]) -> None:
        sensors = []
        for sensor, shape in zip(self.spec.observation_specs, shapes, strict=True):
            if not 1 <= len(shape) <= 3:
                raise ValueError(f"transform_observation must keep a batch axis and 1 to 3 more, but gave {shape}.")
            if len(shape) != len(sensor.shape):
                sensor = sensor._replace(dimension_property=(DimensionProperty.UNSPECIFIED,) * len(shape))
            sensors.append(sensor._replace(shape=shape))
        self.spec, self._has_shapes = BehaviorSpec(sensors, self.spec.action_spec), True


def _checked(title: str, result: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(result, np.float32)
    if values.shape != shape:
        raise ValueError(f"{title} has the shape {values.shape}, but must have {shape}: an entry per report.")
    if not np.isfinite(values).all():
        raise ValueError(f"{title} holds NaN or infinity.")
    return values
