"""A model's reward signals: computing their rewards, and training those that learn."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unity_gym_ppo.config.settings import DemoSource
from unity_gym_ppo.rewards.built_in import BuiltInSignal, SignalContext
from unity_gym_ppo.rewards.demo_buffer import DemoLoader
from unity_gym_ppo.rewards.registry import Streams, build_signals, game_sources, own_settings, read_streams
from unity_gym_ppo.rewards.signal import RewardSignal, Transitions


class RewardStreams:
    """A signal for each value head.

    Attributes:
        signals: In the order of the value heads.
        optimizer: For the signals that learn, if there are any.
        info_keys: The ``info`` values that the streams read.
    """

    def __init__(self, streams: Streams, context: SignalContext) -> None:
        self._names = list(streams)
        self.signals: Any = build_signals(streams, context)
        self._learning = self._overriding("compute_loss")
        groups = [
            {"params": [weight for weight in signal.parameters() if weight.requires_grad]}
            for signal in self._learning.values()
        ]
        self.optimizer = torch.optim.Adam(groups, fused=True) if groups else None
        self.info_keys = [str(settings.key) for settings in game_sources(streams, "info").values()]
        self._losses: dict[str, list[Tensor]] = defaultdict(list)
        self._last_read: tuple[str, Streams] = "", {}

    def read_settings(self, reward_signals: Mapping[str, Mapping[str, Any]], gamma: float) -> Streams:
        """Checking them would take a good part of a small update's time, so that waits until they change."""
        if (text := repr((gamma, reward_signals))) != self._last_read[0]:
            streams = read_streams(reward_signals, gamma)
            if set(streams) != set(self._names):
                raise ValueError(
                    f"reward_signals names {list(streams)}, but the model has value heads for {self._names}. "
                    "To add or drop one, save the model, and pass reward_signals to load."
                )
            self._last_read = text, {name: streams[name] for name in self._names}
        return self._last_read[1]

    def prepare(self, streams: Streams, demos: DemoLoader) -> None:
        """Take up the present settings before training, and open the recordings that they name."""
        if game_sources(streams, "sensor"):
            demos.warn_of_changes("A reward stream reads a sensor")
        for (name, stream), signal in zip(streams.items(), self.signals, strict=True):
            if isinstance(signal, BuiltInSignal):
                signal.settings = _changed_settings(name, signal.settings, own_settings(name, stream))
                signal.prepare(stream.strength, demos.open)
        if self.optimizer is not None:
            for name, group in zip(self._learning, self.optimizer.param_groups, strict=True):
                group["lr"] = streams[name].learning_rate

    @property
    def with_statistics(self) -> list[RewardSignal]:
        """The signals that want to see each transition once."""
        return list(self._overriding("update_statistics").values())

    def compute(self, streams: Streams, transitions: Transitions) -> Tensor:
        """[B, streams] rewards, scaled by strength."""
        rewards = []
        for (name, stream), signal in zip(streams.items(), self.signals, strict=True):
            given = signal(transitions)
            if not isinstance(given, Tensor):
                raise TypeError(f"The reward signal {name!r} must give a tensor, not {type(given).__name__}.")
            if given.shape != transitions.rewards.shape:
                raise ValueError(
                    f"The reward signal {name!r} must give the shape {tuple(transitions.rewards.shape)}, "
                    f"not {tuple(given.shape)}."
                )
            rewards.append((stream.strength * given).to(transitions.rewards))
            if not rewards[-1].isfinite().all():
                raise FloatingPointError(f"The reward signal {name!r} gave a NaN or infinite reward.")
        return torch.stack(rewards, dim=1)

    def take_gradients(self, transitions: Transitions | None) -> None:
        assert self.optimizer is not None
        self.optimizer.zero_grad()
        for name, signal in self._learning.items() if transitions else ():
            result = signal.compute_loss(transitions)
            if not (isinstance(result, tuple) and len(result) == 2):
                raise TypeError(f"compute_loss of the reward signal {name!r} must return a loss and a dict of scalars.")
            loss, terms = result
            loss.backward()
            for tag, value in terms.items():
                self._losses[tag].append(torch.as_tensor(value).detach())

    def pop_losses(self) -> dict[str, float]:
        """By TensorBoard tag, the means over the minibatches since the previous call."""
        losses, self._losses = self._losses, defaultdict(list)
        return {tag: float(sum(values) / len(values)) for tag, values in losses.items()}

    def _overriding(self, method: str) -> dict[str, Any]:
        signals = zip(self._names, self.signals, strict=True)
        return {name: one for name, one in signals if getattr(type(one), method) is not getattr(RewardSignal, method)}


def _changed_settings(name: str, built: Any, present: Any) -> Any:
    """Only a signal's recording can change once it is built."""
    changed = [key for key, value in present if value != getattr(built, key) and key not in DemoSource.model_fields]
    if changed:
        raise ValueError(
            f"reward_signals.{name} cannot change {changed} in a live model. Save it, and pass them to load."
        )
    return present
