"""An on-policy model's side of the training loop."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mlagents_envs.base_env import ActionTuple
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo.algorithms.background import BackgroundUpdate
from unity_gym_ppo.algorithms.experience import Experience
from unity_gym_ppo.algorithms.finite import all_or_nothing
from unity_gym_ppo.algorithms.meetings import Delegate
from unity_gym_ppo.algorithms.numpy_policy import NumpyPolicy
from unity_gym_ppo.algorithms.steps import StepGrouper
from unity_gym_ppo.envs.roster import Roll, Roster
from unity_gym_ppo.envs.spaces import MASK_KEY
from unity_gym_ppo.envs.stream import Stream
from unity_gym_ppo.unity.builtin_channels import Stat
from unity_gym_ppo.unity.reports import Reports

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.ppo import UnityPPO


class OnPolicyLearner:
    """Acts, stores experience, calls the callbacks, and has the model update when its buffer is full."""

    def __init__(self, model: "UnityPPO", stream: Stream, stats_reader: str = "") -> None:
        self._model, self._stream, self._policy = model, stream, model.policy
        self._sensor_keys = list(model.policy.inputs.shapes)
        spec = model.policy.action_spec
        memory_size = model.policy.memory_size
        sequence_length = model.policy.settings.sequence_length if memory_size else 1
        self.experience = Experience(
            self._sensor_keys,
            spec.continuous_size + spec.discrete_size,
            memory_size,
            sequence_length,
            model._rows_per_update,
            model._teachers.info_keys,
        )
        self._roster = Roster()
        self._steps = StepGrouper(model.n_envs, model.policy.action_layout)
        self._unseen_info_keys = set(model._teachers.info_keys)
        self.finished, self.deterministic = True, False
        self.collect_stats: Callable[[], dict[str, Stat]] = partial(stream.collect_stats, stats_reader)
        #: Whether callbacks get each step's actions, rewards and observations. Set it before the first exchange.
        self.gives_details = True
        self._background: BackgroundUpdate | None = None
        self._shortcut: NumpyPolicy | None = None
        self._reports: Any = None
        #: With several ranks, it counts the steps and starts the updates.
        self.delegate = Delegate(self, model._ranks) if model._ranks.size > 1 else None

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
        if self.finished:
            if self.experience.n_finished > 2 * model._rows_per_update:  # It plays on while other behaviors learn.
                self.experience.discard_finished()
            return
        if self.delegate is not None:
            step, endings = self._stream.last_step, [{"episode": episode} for episode in roll.episodes]
            self.delegate.note(len(closed), endings if step is None else list(compress(step["infos"], step["dones"])))
            return
        if model._normalizer_stage == "empty" and reports.n_deciding:
            self.prime()
        if self._background is not None and self._background.is_done:
            self._adopt_update()
        for step in self._completed_steps(reports, roll, closed):
            self.count_step(step)
            if self.finished:
                self._adopt_update()
                return
        if self.experience.n_finished > model._rows_per_update:
            self.update()

    @property
    def n_open_episodes(self) -> int:
        return self._roster.n_playing

    @property
    def waits_for_all(self) -> bool:
        return not self._model.threaded

    def prime(self) -> None:
        """Give an empty normalizer the decisions that wait, so that the first actions see about the right scale."""
        if (reports := self._reports) is not None and reports.n_deciding:
            self._policy.inputs.update_statistics(self._sensors(reports), slice(reports.n_ended, None))
        self._model._normalizer_stage = "primed"

    def abandon_update(self) -> None:
        if self._background is not None:
            self._background.abandon()
            self._background = None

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

    def _start_rollout(self) -> None:
        self._policy.set_training_mode(False)
        self.callback.on_rollout_start()
        self._shortcut = self._model._shortcut()

    def update(self) -> None:
        model = self._model
        self.callback.on_rollout_end()
        while self._unseen_info_keys:
            key = self._unseen_info_keys.pop()
            warnings.warn(
                f"A reward stream reads info[{key!r}], which no step has had so far. It counts as 0.", stacklevel=2
            )
        self._adopt_update()
        is_last = model.num_timesteps >= model._total_timesteps
        if model.threaded and not is_last:
            with all_or_nothing({"signals": model.signals}):
                rollout = model._rollout()
            self._background = BackgroundUpdate(model, rollout)
        else:
            model.train()
        self.experience.discard_finished(in_place=self._background is None)
        self._iteration += 1
        if not model.summary_freq and self._log_interval and self._iteration % self._log_interval == 0:
            model.dump_logs(self._iteration)
        self._policy.set_training_mode(False)
        self.finished = is_last
        if not self.finished:
            self._start_rollout()

    def _adopt_update(self) -> None:
        if self._background is not None:
            self._background.adopt()  # An interrupt here leaves it for `abandon_update`.
            self._background = None
