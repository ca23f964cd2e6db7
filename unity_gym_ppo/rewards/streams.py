"""From the ``reward_signals`` setting to signals and their value streams."""

import inspect
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from torch import nn

from unity_gym_ppo._arguments import check_choice, describe_choices
from unity_gym_ppo.config.settings import EXTRINSIC, StreamSettings
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.rewards.signal import ExtrinsicSignal, RewardSignal

_BUILT_IN: dict[str, type[RewardSignal]] = {EXTRINSIC: ExtrinsicSignal}


def read_streams(reward_signals: Mapping[str, Mapping[str, Any]], gamma: float) -> dict[str, StreamSettings]:
    """Check each entry. ``gamma`` is the extrinsic stream's, unless its entry has one."""
    if not reward_signals:
        raise ValueError(f"reward_signals needs at least one entry, such as {{{EXTRINSIC!r}: {{}}}}.")
    return {
        name: validate(
            StreamSettings, {"gamma": gamma, **entry} if name == EXTRINSIC else entry, within=("reward_signals", name)
        )
        for name, entry in reward_signals.items()
    }


def build_signals(
    streams: Mapping[str, StreamSettings], observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
) -> nn.ModuleList:
    """A signal per stream, in their order."""
    signals = nn.ModuleList()
    for name, stream in streams.items():
        if stream.signal_class is None:
            check_choice("reward signal (without a signal_class)", name, _BUILT_IN)
        signal_class = stream.signal_class or _BUILT_IN[name]
        if not issubclass(signal_class, RewardSignal):
            raise TypeError(
                f"The signal_class of {name!r} must subclass RewardSignal, which {signal_class!r} does not."
            )
        arguments = stream.model_extra or {}
        own = list(inspect.signature(signal_class).parameters.values())[2:]
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own):
            choices = [*StreamSettings.model_fields, *(parameter.name for parameter in own)]
            for key in arguments.keys() - choices:
                raise ValueError(f"reward_signals.{name}.{key} is not a setting here. {describe_choices(key, choices)}")
        signals.append(signal_class(observation_space, action_space, **arguments))
    return signals
