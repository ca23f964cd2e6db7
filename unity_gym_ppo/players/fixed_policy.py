"""Given policies that play the behaviors which nobody is training."""

import inspect
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple, BehaviorSpec

from unity_gym_ppo.players.agent_slots import AgentSlots, grown
from unity_gym_ppo.players.spaces import (
    MASK_KEY,
    action_space_of,
    annotate,
    describe_sizes,
    is_transformed,
    observation_of,
    observation_space_of,
    require_same_layout,
    sensor_spaces,
)
from unity_gym_ppo.unity.action_layout import ActionLayout
from unity_gym_ppo.unity.reports import Reports, random_actions


class Predictor(Protocol):
    """Anything with SB3's ``predict``: a model, a policy, or an `OnnxPolicy`."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> Any:
        """Returns a batch of actions, and a state of [layers, batch, size] arrays or None."""


class RandomPlay:
    """The model that is named ``random``. It fits any behavior, so only a `FixedPolicy` can play it."""

    def __init__(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)

    def predict(self, *_: Any, **__: Any) -> Any:
        raise TypeError("Random play has no network. Name a model's file here.")


class FixedPolicy:
    """Answers one behavior with a policy's actions, keeping a memory per agent."""

    def __init__(self, policy: Predictor, behavior: str, spec: BehaviorSpec, deterministic: bool = False) -> None:
        self._policy, self._deterministic = policy, deterministic
        self._layout = ActionLayout(action_space_of(spec.action_spec))
        check_fit(policy, behavior, observation_space_of(spec), self._layout.space)
        self._unchecked_spec: BehaviorSpec | None = spec
        self.agent_slots = AgentSlots()
        self._memory: list[np.ndarray] = []  # Each is [slots, layers, size].

    def answer(self, reports: Reports) -> ActionTuple:
        self.agent_slots.forget_vanished()
        self.slot_update = slot_update = self.agent_slots.update(reports)
        count = reports.n_deciding
        if not count:
            return self._layout.spec.empty_action(0)
        if isinstance(self._policy, RandomPlay):
            return random_actions(self._layout.spec, reports.masks[reports.n_ended :], self._policy.rng)
        if self._unchecked_spec is not None:  # Only now, since only a ray sensor's values tell how they are laid out.
            space = annotate(
                observation_space_of(self._unchecked_spec), self._unchecked_spec, False, reports.observations
            )
            require_same_layout(getattr(self._policy, "policy_kwargs", {}), space)
            self._unchecked_spec = None
        asking = slice(reports.n_ended, None)
        slots, starts = slot_update.slots[asking], ~np.isin(np.arange(len(reports)), slot_update.answers)[asking]
        self._memory = [grown(part, self.agent_slots.n_slots) for part in self._memory]
        state = tuple(part[slots].swapaxes(0, 1) for part in self._memory) or None
        observation = observation_of([values[asking] for values in reports.observations], reports.masks[asking])
        actions, state = self._policy.predict(
            observation, state, starts, self._deterministic, **mask_arguments(self._policy, observation)
        )
        if state is not None:
            parts = [np.swapaxes(part, 0, 1) for part in state]
            self._memory = self._memory or [grown(part[:0], self.agent_slots.n_slots) for part in parts]
            for kept, part in zip(self._memory, parts, strict=True):
                kept[slots] = part
        return self._layout.from_space(actions, count, np.arange(count))


def mask_arguments(policy: Predictor, observation: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """sb3-contrib's maskable models take their masks apart from the observation."""
    takes_masks = MASK_KEY in observation and "action_masks" in inspect.signature(policy.predict).parameters
    return {"action_masks": observation[MASK_KEY].astype(bool)} if takes_masks else {}


def describe_spaces(model: Any) -> str:
    return _describe(model.observation_space, model.action_space)


def _describe(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> str:
    shapes = [space.shape or () for space in sensor_spaces(observation_space).values()]
    return describe_sizes(shapes, ActionLayout(action_space).spec)


def trained_wrappers(model: Any) -> list[str] | None:
    """What changed a model's observations in training. Only this library's models know."""
    return model.training_state.trained_wrappers if hasattr(model, "training_state") else None


def check_fit(policy: Any, behavior: str, observation_space: spaces.Dict, action_space: spaces.Space[Any]) -> None:
    """Compare a policy's spaces, if it tells them, with a behavior's."""
    changes = trained_wrappers(policy) or ()
    was_normalized = getattr(policy, "_last_original_obs", None) is not None
    if changes or was_normalized or is_transformed(getattr(policy, "observation_space", None)):
        raise ValueError(
            f"The policy for {behavior!r} was trained through {', '.join(changes) or 'a wrapper or transform'}, but "
            "would see the game's own observations. Pass an object whose predict makes the same change, or for "
            "VecNormalize an OnnxPolicy of its export."
        )
    own = getattr(policy, "observation_space", observation_space)
    shapes = {key: part.shape for key, part in observation_space.items()}
    fits = isinstance(own, spaces.Dict) and {key: part.shape for key, part in own.items()} == shapes
    if not fits or getattr(policy, "action_space", action_space) != action_space:
        has = _describe(own, getattr(policy, "action_space", action_space))
        needs = _describe(observation_space, action_space)
        if has == needs:
            raise ValueError(
                f"The policy for {behavior!r} has that behavior's sizes, but not the spaces of a UnityVecEnv. Train it "
                "on one, with no wrapper that changes its observations or actions."
            )
        raise ValueError(
            f"The policy for {behavior!r} observes and acts otherwise than the game. It was trained with {has}, but "
            f"that behavior has {needs}. Use the build that it was trained in, or train it on in this one with "
            "--initialize-from."
        )
