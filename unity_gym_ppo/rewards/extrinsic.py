"""Rewards that the game itself gives."""

from gymnasium import spaces
from torch import Tensor

from unity_gym_ppo._arguments import check_choice, check_integer
from unity_gym_ppo.config.settings import ExtrinsicSettings
from unity_gym_ppo.players.spaces import sensor_spaces
from unity_gym_ppo.rewards.built_in import BuiltInSignal
from unity_gym_ppo.rewards.signal import Transitions


class ExtrinsicSignal(BuiltInSignal):
    settings_class = ExtrinsicSettings
    settings: ExtrinsicSettings

    def forward(self, transitions: Transitions) -> Tensor:
        key, column = str(self.settings.key), self.settings.column
        match self.settings.source:
            case "agent":
                return transitions.rewards
            case "group":
                return transitions.group_rewards
            case "info":
                return transitions.infos[key]
            case "sensor":
                return transitions.next_observations[key][:, column]
        return transitions.rewards + transitions.group_rewards


def sensor_column(settings: ExtrinsicSettings, observation_space: spaces.Space[object]) -> tuple[str, int]:
    """The key, and the column counted from 0, that a stream with a sensor as its source reads."""
    sensors = sensor_spaces(observation_space).items()
    sizes = {key: part.shape[0] for key, part in sensors if isinstance(part, spaces.Box) and len(part.shape) == 1}
    check_choice("vector sensor", key := str(settings.key), sizes)
    check_integer(f"The column of {key}", settings.column, -sizes[key], sizes[key] - 1)
    return key, (settings.column or 0) % sizes[key]
