"""A second training state, on which an update runs while the first one plays."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from unity_gym_ppo._signals import holding_signals
from unity_gym_ppo.training.fast.path import has_weight_hooks, runs_own_code_only
from unity_gym_ppo.training.finite import copy_state
from unity_gym_ppo.training.optimizers import has_step_hooks
from unity_gym_ppo.training.state import TrainingState


def is_all_in_state_dicts(state: TrainingState) -> bool:
    """Whether none of a user's code is among its parts. Such code may keep anything, anywhere."""
    networks, optimizers = [state.policy, state.rewards.signals], state.optimizers.values()
    return (
        not state.user_parts
        and runs_own_code_only(networks)
        and not has_weight_hooks(networks)
        and all(type(one).__module__.startswith("torch.optim.") and not has_step_hooks(one) for one in optimizers)
    )


class WorkingCopy:
    """Carries the ``state`` to its deep ``copy`` before an update, and the results back after it."""

    def __init__(self, state: TrainingState, copy: TrainingState) -> None:
        self._state, self._copy, self._members = state, copy, self._list_members(state)

    @property
    def fits(self) -> bool:
        """Whether the state still has the parts and weights that were copied, and trains the same ones."""
        is_same = list(map(id, self._list_members(self._state))) == list(map(id, self._members))
        return is_same and self._state.policy.input_settings == self._copy.policy.input_settings

    @property
    def is_overtaken(self) -> bool:
        """Whether any part has been changed since `catch_up`, as a callback may do."""
        return not (self.fits and _are_equal(self._state.state_dicts(), self._began))

    def catch_up(self) -> None:
        state, copy = self._state, self._copy
        self._began = copy_state(state.state_dicts())
        for name, part in copy.parts.items():
            # A module copies what it loads, but an optimizer goes on to change those very tensors.
            began = self._began[name]
            part.load_state_dict(began if isinstance(part, torch.nn.Module) else copy_state(began))
        self._progress, copy.progress = asdict(state.progress), replace(state.progress)
        copy.trained_streams, copy.rng = state.trained_streams, np.random.default_rng(state.rng.integers(2**62))

    def hand_back(self) -> None:
        """The steps have been counted in the state meanwhile, so it takes only the progress that has changed."""
        state, own, progress = self._state, self._state.parts, asdict(self._copy.progress)
        changed = {name: value for name, value in progress.items() if value != self._progress[name]}
        with holding_signals():  # Otherwise a model might be saved with half of an update.
            for name, trained in self._copy.state_dicts().items():
                own[name].load_state_dict(trained)
            state.progress = replace(state.progress, **changed)

    @staticmethod
    def _list_members(state: TrainingState) -> list[Any]:
        weights = [*state.policy.parameters(), *state.rewards.signals.parameters()]
        return [*state.parts.values(), *weights, *(weight.requires_grad for weight in weights)]


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_are_equal(part, second[key]) for key, part in first.items())
    return torch.equal(first, second) if isinstance(first, torch.Tensor) else bool(np.array_equal(first, second))


class Double(NamedTuple):
    """A copy of a model, on which a user's own loss finds its attributes, and what trains that copy."""

    model: Any
    trainer: Any
    working_copy: WorkingCopy
