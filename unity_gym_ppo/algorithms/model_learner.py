"""A model's side of the training loop."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mlagents_envs.base_env import ActionTuple
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo.algorithms.experience import Experience
from unity_gym_ppo.algorithms.steps import StepGrouper
from unity_gym_ppo.envs.roster import Roll, Roster
from unity_gym_ppo.envs.spaces import MASK_KEY
from unity_gym_ppo.envs.stream import Stream
from unity_gym_ppo.unity.builtin_channels import Stat
from unity_gym_ppo.unity.reports import Reports

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm
    from unity_gym_ppo.algorithms.numpy_policy import NumpyPolicy


class ModelLearner(ABC):
    """Acts, stores experience, and calls the callbacks. A subclass has the model update."""

    def __init__(self, model: "UnityAlgorithm", stream: Stream, experience: Experience, stats_reader: str) -> None:
        self._model, self._stream, self._policy, self.experience = model, stream, model.policy, experience
        self._sensor_keys = list(model.policy.inputs.shapes)
        self._roster = Roster()
        self._steps = StepGrouper(model.n_envs, model.policy.action_layout)
        self._unseen_info_keys = set(model._teachers.info_keys)
        self.finished, self.deterministic = True, False
        self.collect_stats: Callable[[], dict[str, Stat]] = partial(stream.collect_stats, stats_reader)
        #: Whether callbacks get each step's actions, rewards and observations. Set it before the first exchange.
        self.gives_details = True
        self._shortcut: NumpyPolicy | None = None
        self._reports: Any = None

    def start(self, callback: BaseCallback, log_interval: int | None) -> None:
        """Begin a call of ``learn``."""
        self.callback, self._log_interval = callback, log_interval
        self._device = self._policy.device
        self._iteration = 0
        self.finished = self._model.num_timesteps >= self._model._total_timesteps
        if not self.finished:
            self._start_rollout()

    def observe(self, reports: Reports) -> None:
        model = self._model
        roll = self._roster.admit(reports)
        closed = self.experience.add(reports, roll, self._roster.n_slots, model.time_horizon)
        if self.experience.info_keys and (step := self._stream.last_step) is not None:
            self._store_infos(closed, [step["infos"][row] for row in reports.agents[roll.answers]])
        self._reports, self._deciding_slots = reports, roll.slots[reports.n_ended :]
        self._learn_from(reports, roll, closed)

    @property
    def has_observed(self) -> bool:
        return self._reports is not None

    @property
    def n_open_episodes(self) -> int:
        return self._roster.n_playing

    @property
    def waits_for_all(self) -> bool:
        return not self._model.threaded

    def meanwhile(self) -> None:  # noqa: B027
        """Use the time that the game takes for its step. Callbacks must wait, since they may use the env."""

    def abandon_update(self) -> None:  # noqa: B027
        """Give up any update that runs beside play."""

    def act(self) -> ActionTuple:
        reports, spec = self._reports, self._policy.action_spec
        arrays = self._sensors(reports)
        if spec.discrete_branches:
            arrays[MASK_KEY] = reports.masks
        asking = {key: values[reports.n_ended :] for key, values in arrays.items()}
        memory = self.experience.actor_states(self._deciding_slots) if self._policy.memory_size else None
        actions, log_probs, states = (
            self._shortcut.act(asking, self._model._rng, memory)
            if self._shortcut and not self.deterministic
            else self._sample(asking)
        )
        if not np.isfinite(actions + log_probs).all():
            raise FloatingPointError(
                "The policy's output is NaN or infinite. Its observations reach "
                f"{max(np.abs(values).max(initial=0) for values in reports.observations):g}; scale them down in the "
                "game if that is huge, and otherwise check any custom layers."
            )
        self.experience.record_actions(self._deciding_slots, actions, log_probs, states)
        return self._policy._to_env_actions(actions)

    def cut(self, player: int | None = None) -> None:
        self.experience.cut(self._roster.clear(player))

    def _sample(self, observations: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with torch.inference_mode():
            distribution, states = self._policy._step_arrays(
                observations, self.experience.actor_states(self._deciding_slots), self._device
            )
            samples = distribution.get_actions(self.deterministic)
            return samples.cpu().numpy(), distribution.log_prob_parts(samples).cpu().numpy(), states

    def _store_infos(self, rows: np.ndarray, infos: list[dict[str, Any]]) -> None:
        for column, key in enumerate(self.experience.info_keys):
            try:
                self.experience.columns["infos"][rows, column] = [float(info.get(key, 0)) for info in infos]
            except (TypeError, ValueError) as error:
                raise ValueError(f"A reward stream reads info[{key!r}], which must be a number: {error}.") from None
        self._unseen_info_keys.difference_update(*infos)

    def _sensors(self, reports: Reports) -> dict[str, np.ndarray]:
        return dict(zip(self._sensor_keys, reports.observations, strict=True))

    def _completed_steps(self, reports: Reports, roll: Roll, closed: np.ndarray) -> Iterable[dict[str, Any]]:
        if (step := self._stream.last_step) is not None:
            return [step]
        if self.gives_details:
            self._steps.add(reports, roll, self._policy._to_env_actions(self.experience.columns["actions"][closed]))
        else:
            self._steps.add(reports, roll, None)
        return self._steps.whole_steps()

    def count_step(self, step: dict[str, Any]) -> None:
        model = self._model
        model.num_timesteps += model.n_envs
        model._lifetime_steps += model.n_envs
        if step["dones"].any():
            model._update_info_buffer(step["infos"], step["dones"])
            model._log.add_episodes(info["episode"] for info in step["infos"] if "episode" in info)
        self.callback.update_locals(step)
        self.finished = not self.callback.on_step()
        if model.summary_freq and model.num_timesteps % model.summary_freq < model.n_envs:
            model.dump_logs(self._iteration)

    @abstractmethod
    def _learn_from(self, reports: Reports, roll: Roll, closed: np.ndarray) -> None:
        """Count the steps of an exchange that has been stored, and update if it is time. ``closed`` are their rows."""

    def _start_rollout(self) -> None:
        self._policy.set_training_mode(False)
        self.callback.on_rollout_start()

    def _warn_of_unseen_infos(self) -> None:
        while self._unseen_info_keys:
            key = self._unseen_info_keys.pop()
            warnings.warn(
                f"A reward stream reads info[{key!r}], which no step has had so far. It counts as 0.", stacklevel=2
            )
