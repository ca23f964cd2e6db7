"""The base of reward signals, and the game's own reward as one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gymnasium import spaces
from torch import Tensor, nn


@dataclass
class Transitions:
    """A batch of B decisions, each with what followed it. Observations are gathered only if a signal asks."""

    continuous_actions: Tensor  # [B, size], as the game got them: from -1 to 1
    discrete_actions: Tensor  # int64 [B, branches]
    rewards: Tensor  # [B]
    group_rewards: Tensor  # [B]
    terminated: Tensor  # bool [B]: the episode ended, and not by a time limit
    _gather: Callable[[bool], dict[str, Tensor]]

    @cached_property
    def observations(self) -> dict[str, Tensor]:
        """Floats by sensor key, not normalized."""
        return self._gather(False)

    @cached_property
    def next_observations(self) -> dict[str, Tensor]:
        """What each agent reported next; at an ending, its final observation."""
        return self._gather(True)


class RewardSignal(nn.Module, ABC):
    """Subclass this, and name the class as ``signal_class`` in an entry of ``reward_signals``.

    The entry's other keys, apart from ``gamma``, ``strength`` and ``bootstrap_endings``, go to the constructor.
    Parameters and buffers are saved with the model.
    """

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space

    @abstractmethod
    def forward(self, transitions: Transitions) -> Tensor:
        """[B] rewards, before ``strength``. It sees each transition once, before an update, without gradients."""


class ExtrinsicSignal(RewardSignal):
    """What the game pays the agent and its group."""

    def forward(self, transitions: Transitions) -> Tensor:
        return transitions.rewards + transitions.group_rewards
