"""What a scene needs to serve copies of a Gymnasium or PettingZoo env as a Unity behavior."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple, BehaviorSpec, ObservationSpec

from unity_gym_ppo.scenes.scene import Scene, vector_sensor
from unity_gym_ppo.unity.action_layout import ActionLayout
from unity_gym_ppo.unity.layout import sensor_spec

_MASK_KEY, _PICTURES = "action_mask", "rgb_array"
_SMALLEST_PICTURE = 20  # What ML-Agents' default image encoder takes.


def _is_picture(space: spaces.Space[Any]) -> bool:
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) >= _SMALLEST_PICTURE


def _sensor(name: str | None, space: spaces.Space[Any]) -> ObservationSpec:
    if _is_picture(space):
        height, width, channels = space.shape or ()
        return sensor_spec((channels, height, width), name or "Camera")
    try:
        return vector_sensor(spaces.flatdim(space), name)
    except (NotImplementedError, ValueError):  # The first is for a space that a library has made up, such as a text.
        raise ValueError(f"A Unity sensor is a fixed count of numbers, so it cannot hold {space}.") from None


def class_fields(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> dict[str, Any]:
    """For a subclass of `EnvScene`. Each entry of a Dict is a sensor: a camera if it is a picture, or else a vector."""
    parts: dict[Any, Any] = {None: observation_space}
    if isinstance(observation_space, spaces.Dict):
        parts = {key: space for key, space in observation_space.spaces.items() if key != _MASK_KEY}
    layout, sensors = ActionLayout(action_space), [_sensor(key, space) for key, space in parts.items()]
    return {"parts": parts, "action_layout": layout, "spec": BehaviorSpec(sensors, layout.spec)}


class EnvScene(Scene):
    """Each seat shows the observation and the mask that it was given last."""

    #: The space of each sensor, by its key in an observation. None stands for the whole observation.
    parts: ClassVar[dict[Any, spaces.Space[Any]]]
    action_layout: ClassVar[ActionLayout]

    #: The copy that is filmed.
    filmed: Any = None
    infos: np.ndarray

    @property
    def can_render(self) -> bool:
        return self.filmed is not None and _PICTURES in self.filmed.metadata.get("render_modes", ())

    def render(self) -> np.ndarray | None:
        """The env has a render mode only meanwhile, since with one, some draw at every step or need a display."""
        if not self.can_render:
            return None
        env = getattr(self.filmed, "unwrapped", self.filmed)
        mode, env.render_mode = getattr(env, "render_mode", None), _PICTURES
        try:
            return np.array(env.render(), np.uint8)
        finally:
            env.render_mode = mode

    def build(self) -> None:
        self.infos = np.full(self.n_agents, {}, object)
        self._sensors = [np.zeros((self.n_agents, *one.shape), np.float32) for one in self.spec.observation_specs]
        self._masks = np.ones((self.n_agents, sum(self.spec.action_spec.discrete_branches)), bool)

    def reset(self) -> None:
        super().reset()
        self.is_fresh = True

    def take_actions(self, actions: ActionTuple | None) -> None:
        super().take_actions(actions)
        self.is_fresh = False

    def tick(self) -> None:
        if not self.is_fresh:  # Unity plays on after a reset, but an env must not get an action that nobody chose.
            super().tick()

    def show(self, seat: int, observation: Any, info: Mapping[str, Any]) -> None:
        self.infos[seat] = dict(info)  # An env may fill the same dict again.
        for (key, space), sensor in zip(self.parts.items(), self._sensors, strict=True):
            values = observation if key is None else observation[key]
            if sensor.ndim == 4:
                sensor[seat] = np.moveaxis(values, 2, 0) / np.float32(255)
            else:
                sensor[seat] = np.ravel(values) if isinstance(space, spaces.Box) else spaces.flatten(space, values)
        mask = observation.get(_MASK_KEY) if isinstance(observation, dict) else None
        if self._masks.size and (mask := info.get(_MASK_KEY) if mask is None else mask) is not None:
            self._masks[seat] = np.hstack(mask) if isinstance(mask, tuple) else mask  # A tuple has one for each branch.

    def env_actions(self) -> Any:
        """The action in force for each seat."""
        return self.action_layout.for_vec_env(ActionTuple(self.continuous.clip(-1, 1), self.discrete))

    def observe(self, seats: np.ndarray) -> list[np.ndarray]:
        return [sensor[seats] for sensor in self._sensors]

    def allowed(self, seats: np.ndarray) -> np.ndarray:
        return self._masks[seats]
