"""From observations, as envs and storage hold them, to the float tensors that a body takes."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from unity_gym_ppo._arguments import check_choice, check_integer
from unity_gym_ppo.config.settings import NetworkSettings, UnlessRays
from unity_gym_ppo.networks.normalizer import Normalizer
from unity_gym_ppo.networks.rays import RayFeatures
from unity_gym_ppo.players.spaces import sensor_spaces
from unity_gym_ppo.unity.rays import AFTER_TAGS, bare_name


def _is_image(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def _category_sizes(space: spaces.Space[Any]) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


class SensorInputs(nn.Module):
    """One-hot encodes categories, scales 8-bit images, normalizes vectors and recasts rays. All bodies share it.

    Attributes:
        shapes: The shape of each prepared sensor, without the batch axis, in sensor order.
    """

    def __init__(self, observation_space: spaces.Space[Any], settings: NetworkSettings) -> None:
        super().__init__()
        self.spaces = sensor_spaces(observation_space)
        self._categories = {key: sizes for key, space in self.spaces.items() if (sizes := _category_sizes(space))}
        self._images = {key for key, space in self.spaces.items() if _is_image(space)}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for key, space in self.spaces.items():
            shape = tuple(space.shape or ())
            flat = (sum(self._categories.get(key, [math.prod(shape)])),)
            self.shapes[key] = shape if isinstance(space, spaces.Box) and len(shape) > 1 else flat
        self._normalized = [
            key
            for key, space in self.spaces.items()
            if settings.normalize and isinstance(space, spaces.Box) and len(self.shapes[key]) == 1
        ]
        self._check_keys(settings)
        #: By key, Unity's name for each sensor that has one.
        self.names = {
            key: name for key, name in zip(self.shapes, settings.sensor_names, strict=False) if name not in ("", key)
        }
        #: By key, the number of tags of each sensor that the network gets as `RayFeatures`.
        self.ray_inputs = self._rays_among(settings) if settings.ray_inputs is None else dict(settings.ray_inputs)
        #: Likewise, with those that were only seen to send rays.
        self.ray_tags = dict(settings.ray_tags) | self.ray_inputs
        #: The keys of the sensors that the actor does not see.
        self.critic_only = self._keys_of(settings.critic_only_sensors)
        #: Images that the network knows only as ML-Agents misread them: H,W,C floats taken for C,H,W.
        self.scrambled = settings.scrambled_sensors
        # A list, since a sensor's key need not be a valid module name.
        self.normalizers = nn.ModuleList(
            Normalizer(self.shapes[key][0], key in self.ray_inputs) for key in self._normalized
        )
        self.rays = nn.ModuleList(RayFeatures(self.shapes[key][0], tags) for key, tags in self.ray_inputs.items())
        #: The sensors with columns that the network gets as 0. They keep their size, as Unity will feed them.
        self.partly_hidden = list(dict.fromkeys(key for key, _ in settings.hidden_columns))
        for index, key in enumerate(self.partly_hidden):
            shown = [(key, column) not in settings.hidden_columns for column in range(self.shapes[key][0])]
            self.register_buffer(f"shown_{index}", torch.tensor(shown).float(), persistent=False)

    def forward(self, observations: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.prepare(self.as_floats(observations))

    def is_on(self, setting: UnlessRays) -> bool:
        return not self.ray_inputs if setting == "auto" else setting

    def shapes_for(self, critic: bool) -> dict[str, tuple[int, ...]]:
        return {key: shape for key, shape in self.shapes.items() if critic or key not in self.critic_only}

    def prepare(self, floats: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Everything that follows `as_floats`."""
        inputs = dict(floats)
        for key, normalizer in zip(self._normalized, self.normalizers, strict=True):
            inputs[key] = normalizer(inputs[key])
        for index, key in enumerate(self.partly_hidden):
            inputs[key] = inputs[key] * self.get_buffer(f"shown_{index}")
        for key, features in zip(self.ray_inputs, self.rays, strict=True):
            inputs[key] = features(inputs[key])
        for key in self.scrambled:
            inputs[key] = inputs[key].permute(0, 2, 3, 1).reshape(-1, *self.shapes[key])
        return inputs

    @property
    def normalizers_by_key(self) -> dict[str, Any]:
        return dict(zip(self._normalized, self.normalizers, strict=True))

    @property
    def has_statistics(self) -> bool:
        return any(normalizer.get_extra_state()[0].gt(1).any() for normalizer in self.normalizers)

    def as_floats(self, observations: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """One-hot encode and scale."""
        return {key: self._as_floats(key, observations[key]) for key in self.shapes}

    def forget(self) -> None:
        for normalizer in self.normalizers:
            assert isinstance(normalizer, Normalizer)
            normalizer.forget()

    def update_statistics(self, observations: Mapping[str, Any], rows: Any, restart: bool = False) -> None:
        """Move the normalizers by the given rows, after forgetting everything if ``restart``."""
        if restart:
            self.forget()
        for key, normalizer in zip(self._normalized, self.normalizers, strict=True):
            assert isinstance(normalizer, Normalizer)
            normalizer.update(self._as_floats(key, torch.as_tensor(observations[key][rows])))

    def _check_keys(self, settings: NetworkSettings) -> None:
        fitting = {
            "entity_sensors": [key for key, shape in self.shapes.items() if len(shape) == 2],
            "goal_sensors": [key for key in self.shapes if key not in settings.entity_sensors],
            "scrambled_sensors": sorted(self._images),
        }
        for key, column in settings.hidden_columns:
            check_choice(
                "vector sensor in hidden_columns:", key, [key for key, shape in self.shapes.items() if len(shape) == 1]
            )
            check_integer(f"A hidden column of {key}", column, 0, self.shapes[key][0] - 1)
        for setting, keys in fitting.items():
            for key in getattr(settings, setting):
                check_choice(f"or unsuitable key in {setting}:", key, keys)

    def _rays_among(self, settings: NetworkSettings) -> dict[str, int]:
        vectors = {key: shape[0] for key, shape in self.shapes.items() if len(shape) == 1}
        if settings.ray_sensors == "auto":
            return {key: tags for key, tags in settings.ray_tags if key in vectors}
        names = {key: self.names.get(key, key) for key in vectors}
        keys = {one: key for key, name in names.items() for one in (bare_name(name), name, key)}
        for name, tags in settings.ray_sensors.items():
            check_choice("vector sensor in ray_sensors:", name, keys)
            if (size := vectors[keys[name]]) % (tags + AFTER_TAGS):
                raise ValueError(
                    f"ray_sensors gives {name} {tags} tags, so each ray has {tags + AFTER_TAGS} values. That does not "
                    f"fit the sensor's {size}. Count the Detectable Tags in its Inspector."
                )
        return {keys[name]: tags for name, tags in settings.ray_sensors.items()}

    def _keys_of(self, names: Collection[str]) -> list[str]:
        for name in names:
            check_choice("sensor in critic_only_sensors:", name, [*self.names.values(), *self.shapes])
        keys = [key for key in self.shapes if key in names or self.names.get(key) in names]
        if len(keys) == len(self.shapes):
            raise ValueError("critic_only_sensors names every sensor, so the actor would see nothing.")
        return keys

    def _as_floats(self, key: str, values: Tensor) -> Tensor:
        if key in self._categories:
            first = torch.as_tensor(np.ravel(getattr(self.spaces[key], "start", 0)), device=values.device)
            indices = (values.reshape(len(values), -1).long() - first).unbind(dim=1)
            return torch.cat(list(map(functional.one_hot, indices, self._categories[key])), dim=1).float()
        if key in self._images and (values.dtype == torch.uint8 or self.spaces[key].dtype == np.uint8):
            return values.to(torch.float32, copy=True).div_(255)  # `values / 255` would allocate twice.
        if values.shape[1:] != self.shapes[key]:
            values = values.reshape(len(values), *self.shapes[key])
        return values.float()
