"""An algorithm's side of the training loop."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mlagents_envs.base_env import ActionTuple
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo.networks.layers import to_device
from unity_gym_ppo.players.agent_slots import AgentSlots, SlotUpdate
from unity_gym_ppo.players.episode_order import EpisodeOrder
from unity_gym_ppo.players.feed import ReportFeed
from unity_gym_ppo.players.spaces import MASK_KEY
from unity_gym_ppo.training.background import BackgroundUpdate
from unity_gym_ppo.training.callbacks import StepGrouper
from unity_gym_ppo.training.experience import Experience
from unity_gym_ppo.training.noise import ActionNoise
from unity_gym_ppo.training.trainer import Trainer
from unity_gym_ppo.unity.builtin_channels import Stat
from unity_gym_ppo.unity.reports import Reports


class ModelCalls(NamedTuple):
    """The methods of a model that a collector calls, since users override them."""

    train: Callable[..., None]
    dump_logs: Callable[[int], None]
    note_endings: Callable[[list[dict[str, Any]], np.ndarray], None]
    #: Takes the finished segments out of the experience and trains on them on a thread. Returns None if it cannot.
    train_in_background: Callable[[], BackgroundUpdate | None]


class Collector(ABC):
    """Acts, stores experience, and calls the callbacks. A subclass decides when to update.

    Args:
        trainer: Has the training state and the settings.
        calls: Into the model.
        feed: Only asked for the latest step and the game's statistics.
        experience: Where the reports go.
        stats_reader: Tells this collector from others that read the same game's statistics.
    """

    def __init__(
        self, trainer: Trainer[Any], calls: ModelCalls, feed: ReportFeed, experience: Experience, stats_reader: str = ""
    ) -> None:
        self._trainer, self._state, self._policy = trainer, trainer.state, trainer.state.policy
        self._calls, self._feed, self.experience, self._stats_reader = calls, feed, experience, stats_reader
        self._sensor_keys = list(self._policy.inputs.shapes)
        self._agent_slots, self._noise = AgentSlots(), ActionNoise(self._policy.action_spec)
        self._order = EpisodeOrder(self._agent_slots)
        self._released: list[dict[str, Any]] = []  # By that order, since the latest step was counted.
        #: Monitor's summaries of the episodes that count towards the mean reward as of the latest step.
        self.episodes: list[dict[str, Any]] = []
        self._steps = StepGrouper(self._state.progress.n_envs, self._policy.action_layout)
        self._unseen_info_keys = set(experience.info_keys)
        self.finished, self.deterministic = True, False
        #: Whether callbacks get each step's actions, rewards and observations. Set it before the first exchange.
        self.gives_details = True
        #: The time that taking the results of updates in the background has held up the game. A reader may reset it.
        self.seconds_waited = 0.0
        self._reports: Any = None

    def start(self, callback: BaseCallback, log_interval: int | None) -> None:
        """Begin a call of ``learn``."""
        self.callback, self._log_interval, self._iteration = callback, log_interval, 0
        self._device = self._policy.device
        self.finished = self._has_reached_total
        if not self.finished:
            self._start_rollout()

    def finish(self) -> None:
        """End a call of ``learn``."""
        interval, progress = self._trainer.settings().summary_freq, self._state.progress
        if interval and not progress.has_just_passed(interval):
            self._calls.dump_logs(0)
        self.callback.on_training_end()

    def observe(self, reports: Reports) -> None:
        if len(vanished := self._agent_slots.forget_vanished()):
            self.experience.cut(vanished)
        slot_update = self._agent_slots.update(reports)
        time_horizon = self._trainer.settings().time_horizon
        closed = self.experience.add(reports, slot_update, self._agent_slots.n_slots, time_horizon)
        if self.experience.info_keys and reports.infos is not None:
            self._store_infos(closed, list(reports.infos[slot_update.answers]))
        released = self._order.update(slot_update, self._episodes_of(reports, slot_update))
        if not self.finished:
            self._released += released
            if (recorder := self._state.recorder) is not None:
                recorder.add(reports, slot_update, released, self._stats_for_record)
        self._reports, self._deciding_slots = reports, slot_update.slots[reports.n_ended :]
        self._learn_from(reports, slot_update, closed)

    def act(self) -> ActionTuple:
        reports, policy = self._reports, self._policy
        arrays = self._sensors(reports)
        if policy.action_spec.discrete_branches:
            arrays[MASK_KEY] = reports.masks
        asking = {key: values[reports.n_ended :] for key, values in arrays.items()}
        memory = self.experience.actor_states(self._deciding_slots) if policy.memory_size else None
        fast_path = None if self.deterministic else self._trainer.fast_path(for_gradients=False)
        chance = 0.0 if self.deterministic else self._trainer.hold_chance
        noise = self._noise.draw(self._deciding_slots, chance, self._state.rng) if fast_path or chance else []
        actions, log_probs, states = fast_path.act(asking, noise, memory) if fast_path else self._sample(asking, noise)
        if not np.isfinite(actions + log_probs).all():
            raise FloatingPointError(
                "The policy's output is NaN or infinite. Its observations reach "
                f"{max(np.abs(values).max(initial=0) for values in reports.observations):g}; scale them down in the "
                "game if that is huge, and otherwise check any custom layers."
            )
        self.experience.record_actions(self._deciding_slots, actions, log_probs, states)
        return policy.to_env_actions(actions)

    def cut(self, player: int | None = None) -> None:
        self.experience.cut(self._agent_slots.clear(player))
        self._noise = ActionNoise(self._policy.action_spec)  # So that none is held across a reset.
        self.skip_earlier_episodes()

    def skip_earlier_episodes(self) -> None:
        """Only the episodes that begin from now on count towards the mean reward. All are still trained on."""
        self._order.restart()
        self._released = []

    def meanwhile(self) -> None:  # noqa: B027
        """Use the time that the game takes for its step. Callbacks must wait, since they may use the env."""

    def adopt_update(self) -> None:  # noqa: B027
        """Wait for any update that runs in the background, and take its results."""

    def abandon_update(self) -> None:  # noqa: B027
        """Give up any such update."""

    def collect_stats(self) -> dict[str, Stat]:
        """What the game has recorded since the previous call."""
        return self._feed.collect_stats(self._stats_reader)

    @property
    def has_observed(self) -> bool:
        return self._reports is not None

    @property
    def waits_for_all(self) -> bool:
        return not self._trainer.settings().threaded

    @abstractmethod
    def _learn_from(self, reports: Reports, slot_update: SlotUpdate, closed: np.ndarray) -> None:
        """Count the steps of an exchange that has been stored, and update if it is time. ``closed`` are their rows."""

    @property
    def _has_reached_total(self) -> bool:
        return self._state.progress.num_timesteps >= self._state.progress.total_timesteps

    def _stats_for_record(self) -> dict[str, Stat]:
        return self._feed.collect_stats(f"{self._stats_reader}?record")

    def _sample(
        self, observations: dict[str, np.ndarray], noise: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Without noise, the policy draws its own."""
        with torch.inference_mode():
            distribution, states = self._policy.run_actor_on_arrays(
                observations, self.experience.actor_states(self._deciding_slots), self._device
            )
            given = [to_device(part, self._device) for part in noise]
            samples = distribution.sample_from(given) if given else distribution.get_actions(self.deterministic)
            return samples.cpu().numpy(), distribution.log_prob_parts(samples).cpu().numpy(), states

    def _store_infos(self, rows: np.ndarray, infos: list[dict[str, Any]]) -> None:
        for column, key in enumerate(self.experience.info_keys):
            try:
                self.experience.columns["infos"][rows, column] = [float(info.get(key, 0)) for info in infos]
            except (TypeError, ValueError) as error:
                raise ValueError(f"A reward stream reads info[{key!r}], which must be a number: {error}.") from None
        self._unseen_info_keys.difference_update(*infos)

    def _episodes_of(self, reports: Reports, slot_update: SlotUpdate) -> Sequence[dict[str, Any] | None]:
        """A wrapped env may change its rewards, so only a Monitor inside the wrappers knows an episode's own."""
        if not slot_update.episodes or (step := self._feed.last_step) is None:
            return slot_update.episodes
        rows = reports.agents[slot_update.answers[: len(slot_update.episodes)]]
        return [step["infos"][row].get("episode") for row in rows]

    def _sensors(self, reports: Reports) -> dict[str, np.ndarray]:
        return dict(zip(self._sensor_keys, reports.observations, strict=True))

    def _completed_steps(
        self, reports: Reports, slot_update: SlotUpdate, closed: np.ndarray
    ) -> Iterable[dict[str, Any]]:
        if (step := self._feed.last_step) is not None:
            return [step]
        actions = (
            self._policy.to_env_actions(self.experience.columns["actions"][closed]) if self.gives_details else None
        )
        self._steps.add(reports, slot_update, actions)
        return self._steps.whole_steps()

    def _count_step(self, step: dict[str, Any]) -> None:
        self._state.count_step()
        if step["dones"].any():
            self._calls.note_endings(step["infos"], step["dones"])
            self._trainer.stats.count_endings(sum("episode" in info for info in step["infos"]))
        self.episodes, self._released = self._released, []
        self._trainer.stats.add_episodes(self.episodes)
        self.callback.update_locals(step)
        self.finished = not self.callback.on_step()
        if (interval := self._trainer.settings().summary_freq) and self._state.progress.has_just_passed(interval):
            self._calls.dump_logs(self._iteration)

    def _start_rollout(self) -> None:
        self._policy.set_training_mode(False)
        self.callback.on_rollout_start()

    def _end_iteration(self) -> None:
        """An iteration is what ``log_interval`` counts."""
        while self._unseen_info_keys:
            key = self._unseen_info_keys.pop()
            warnings.warn(
                f"A reward stream reads info[{key!r}], which no step has had so far. It counts as 0.", stacklevel=2
            )
        self._iteration += 1
        interval = None if self._trainer.settings().summary_freq else self._log_interval
        if interval and self._iteration % interval == 0:
            self._calls.dump_logs(self._iteration)
