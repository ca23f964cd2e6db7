"""An SB3 features extractor in place of ML-Agents' sensor encoders."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from torch import Tensor, nn

from unity_gym_ppo.config.settings import NetworkSettings
from unity_gym_ppo.networks.layers import hidden_layers
from unity_gym_ppo.players.spaces import sensor_spaces


class ExtractorBody(nn.Module):
    """The extractor sees the sensors as SB3 would show them, without the mask and ``deciding``. The layers follow."""

    def __init__(self, observation_space: spaces.Space[Any], settings: NetworkSettings, for_critic: bool) -> None:
        super().__init__()
        extractor_class, arguments = settings.features_extractor_class, dict(settings.features_extractor_kwargs or {})
        if extractor_class is None or not issubclass(extractor_class, BaseFeaturesExtractor):
            raise TypeError(
                f"features_extractor_class must subclass BaseFeaturesExtractor, unlike {extractor_class!r}."
            )
        sensors = sensor_spaces(observation_space)
        self._takes_dict = isinstance(observation_space, spaces.Dict)
        if self._takes_dict and issubclass(extractor_class, NatureCNN) and len(sensors) == 1:
            self._takes_dict = False
        if extractor_class in (NatureCNN, CombinedExtractor):
            arguments.setdefault("normalized_image", True)  # Or SB3 would not take Unity's float images for images.
        self._key = next(iter(sensors))
        self.extractor = extractor_class(
            spaces.Dict(list(sensors.items())) if self._takes_dict else sensors[self._key], **arguments
        )
        self.layers = hidden_layers(self.extractor.features_dim, settings.widths(for_critic), settings.activation_fn)
        self.features_dim = settings.widths(for_critic)[-1]

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.layers(self.extractor(inputs if self._takes_dict else inputs[self._key]))
