"""Given policies that play the behaviors which nobody is training."""

from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple, BehaviorSpec

from unity_gym_ppo.envs.roster import Roster, grown
from unity_gym_ppo.envs.spaces import ActionLayout, action_space_of, observation_of, observation_space_of
from unity_gym_ppo.unity.reports import Reports


class Predictor(Protocol):
    """Anything with SB3's ``predict``: a model, a policy, or an `OnnxPolicy`."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> Any:
        """Returns a batch of actions, and a state of [layers, batch, size] arrays or None."""


class Driver:
    """Answers one behavior of one player with a policy's sampled actions, keeping a memory per agent."""

    def __init__(self, policy: Predictor, behavior: str, spec: BehaviorSpec, deterministic: bool = False) -> None:
        self._policy, self._deterministic = policy, deterministic
        self._layout = ActionLayout(action_space_of(spec.action_spec))
        check_fit(policy, behavior, observation_space_of(spec), self._layout.space)
        self._roster = Roster()
        self._memory: list[np.ndarray] = []  # Each is [slots, layers, size].

    def answer(self, reports: Reports) -> ActionTuple:
        roll, count = self._roster.admit(reports), reports.n_deciding
        if not count:
            return self._layout.spec.empty_action(0)
        asking = slice(reports.n_ended, None)
        slots, starts = roll.slots[asking], ~np.isin(np.arange(len(reports)), roll.answers)[asking]
        self._memory = [grown(part, self._roster.n_slots) for part in self._memory]
        state = tuple(part[slots].swapaxes(0, 1) for part in self._memory) or None
        observation = observation_of([values[asking] for values in reports.observations], reports.masks[asking])
        # sb3-contrib's maskable models take their masks apart from the observation.
        masks = {"action_masks": reports.masks[asking]} if _takes_masks(self._policy) else {}
        actions, state = self._policy.predict(observation, state, starts, self._deterministic, **masks)
        if state is not None:
            parts = [np.swapaxes(part, 0, 1) for part in state]
            self._memory = self._memory or [grown(part[:0], self._roster.n_slots) for part in parts]
            for kept, part in zip(self._memory, parts, strict=True):
                kept[slots] = part
        return self._layout.from_space(actions, count, np.arange(count))


def _takes_masks(policy: Predictor) -> bool:
    code = getattr(policy.predict, "__code__", None)
    return code is not None and "action_masks" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def check_fit(policy: Any, behavior: str, observation_space: spaces.Dict, action_space: spaces.Space[Any]) -> None:
    """Compare a policy's spaces, if it tells them, with a behavior's."""
    own = getattr(policy, "observation_space", observation_space)
    shapes = {key: part.shape for key, part in observation_space.items()}
    fits = isinstance(own, spaces.Dict) and {key: part.shape for key, part in own.items()} == shapes
    if not fits or getattr(policy, "action_space", action_space) != action_space:
        raise ValueError(
            f"The policy for {behavior!r} observes {own} and acts in {getattr(policy, 'action_space', None)}, but that "
            f"behavior has {observation_space} and {action_space}."
        )
