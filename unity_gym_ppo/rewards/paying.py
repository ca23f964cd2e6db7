"""Showing stored experience to the reward signals, and collecting what they pay."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.rewards.signal import RewardSignal, Transitions
from unity_gym_ppo.rewards.streams import Streams


def transitions_of(
    policy: UnityPolicy,
    column: Callable[[str], Tensor],
    observations: Callable[[bool], dict[str, Tensor]],
    actions: Sequence[Tensor],
    info_keys: Sequence[str],
) -> Transitions:
    """Some rows of an experience.

    Args:
        policy: The one that acted.
        column: Gives the rows' part of a column.
        observations: Gives their observations as stored, or with True those that followed.
        actions: The continuous and the discrete ones, as the game got them.
        info_keys: The experience's.
    """
    return Transitions(
        continuous_actions=actions[0],
        discrete_actions=actions[1].long(),
        **{name: column(name) for name in ("rewards", "group_rewards", "terminated", "truncated")},
        _samples=column("actions")[:, : policy.action_spec.continuous_size],
        _infos=dict(zip(info_keys, column("infos").unbind(dim=1), strict=True)) if info_keys else {},
        _gather=lambda following: policy.inputs.as_floats(observations(following)),
    )


def watching_signals(signals: Any) -> list[RewardSignal]:
    """Those that keep statistics of the experience."""
    return [signal for signal in signals if signal._overrides("update_statistics")]


def pay(streams: Streams, signals: Any, transitions: Transitions) -> Tensor:
    """[B, streams] rewards, scaled by strength."""
    rewards = []
    for (name, stream), signal in zip(streams.items(), signals, strict=True):
        paid = signal(transitions)
        if not isinstance(paid, Tensor):
            raise TypeError(f"The reward signal {name!r} must give a tensor, not {type(paid).__name__}.")
        if paid.shape != transitions.rewards.shape:
            raise ValueError(
                f"The reward signal {name!r} must give the shape {tuple(transitions.rewards.shape)}, "
                f"not {tuple(paid.shape)}."
            )
        rewards.append((stream.strength * paid).to(transitions.rewards))
        if not rewards[-1].isfinite().all():
            raise FloatingPointError(f"The reward signal {name!r} gave a NaN or infinite reward.")
    return torch.stack(rewards, dim=1)
