"""From the ``reward_signals`` setting to signals and their value streams."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gymnasium import spaces
from torch import nn

from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo.config.settings import EXTRINSIC, ExtrinsicSettings, StreamSettings
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.rewards.built_in import BuiltInSignal, SignalContext
from unity_gym_ppo.rewards.curiosity import CuriositySignal
from unity_gym_ppo.rewards.extrinsic import ExtrinsicSignal, sensor_column
from unity_gym_ppo.rewards.gail import GailSignal
from unity_gym_ppo.rewards.rnd import RndSignal
from unity_gym_ppo.rewards.signal import RewardSignal

BUILT_IN = {EXTRINSIC: ExtrinsicSignal, "curiosity": CuriositySignal, "rnd": RndSignal, "gail": GailSignal}
Streams = Mapping[str, StreamSettings]


def read_streams(reward_signals: Mapping[str, Mapping[str, Any]], gamma: float) -> dict[str, StreamSettings]:
    """Check each entry, and fill in its class and that one's defaults. ``gamma`` is the extrinsic stream's default."""
    if not reward_signals:
        raise ValueError(f"reward_signals needs at least one entry, such as {{{EXTRINSIC!r}: {{}}}}.")
    streams = {}
    for name, entry in reward_signals.items():
        signal_class = entry.get("signal_class") or BUILT_IN.get(name, ExtrinsicSignal if "source" in entry else None)
        if signal_class is None:
            raise ValueError(
                f"The reward signal {name!r} needs a source or a signal_class, since it is not built in. "
                f"{describe_choices(name, BUILT_IN)}"
            )
        if not (isinstance(signal_class, type) and issubclass(signal_class, RewardSignal)):
            raise TypeError(
                f"The signal_class of {name!r} must subclass RewardSignal, which {signal_class!r} does not."
            )
        defaults = {"bootstrap_endings": signal_class.bootstrap_endings, "learning_rate": signal_class.learning_rate}
        filled = {**defaults, **({"gamma": gamma} if name == EXTRINSIC else {}), **entry, "signal_class": signal_class}
        streams[name] = validate(StreamSettings, filled, within=("reward_signals", name))
        _check_keys(name, streams[name])
    return streams


def hidden_columns(streams: Streams, observation_space: spaces.Space[Any]) -> list[tuple[str, int]]:
    """The sensor columns that carry a reward."""
    columns = []
    for name, settings in game_sources(streams, "sensor").items():
        with _blaming(name):
            columns.append(sensor_column(settings, observation_space))
    return columns


def game_sources(streams: Streams, source: str) -> dict[str, ExtrinsicSettings]:
    """By name, the streams that read this source."""
    game = {
        name: own_settings(name, stream) for name, stream in streams.items() if stream.signal_class is ExtrinsicSignal
    }
    return {name: settings for name, settings in game.items() if settings.source == source}


def build_signals(streams: Streams, context: SignalContext) -> nn.ModuleList:
    """A signal per stream, in their order."""
    signals = nn.ModuleList()
    for name, stream in streams.items():
        if issubclass(stream.signal_class, BuiltInSignal):
            settings = own_settings(name, stream)
            with _blaming(name):
                signals.append(stream.signal_class(context, settings))
        else:
            signals.append(
                stream.signal_class(context.observation_space, context.action_space, **stream.model_extra or {})
            )
    return signals


def own_settings(name: str, stream: StreamSettings) -> Any:
    return validate(stream.signal_class.settings_class, stream.model_extra, within=("reward_signals", name))


def _check_keys(name: str, stream: StreamSettings) -> None:
    if issubclass(stream.signal_class, BuiltInSignal):
        own = list(stream.signal_class.settings_class.model_fields)
    else:
        parameters = inspect.signature(stream.signal_class).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return
        # The first two are the spaces.
        own = [one.name for place, one in enumerate(parameters) if place >= 2 or one.kind is one.KEYWORD_ONLY]
    choices = [*StreamSettings.model_fields, *own]
    for key in (stream.model_extra or {}).keys() - choices:
        raise ValueError(f"reward_signals.{name}.{key} is not a setting here. {describe_choices(key, choices)}")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"reward_signals.{name}: {error}") from None
