"""ML-Agents' SAC behind SB3's API."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor

from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm
from unity_gym_ppo.algorithms.finite import all_or_nothing, require_finite_gradients
from unity_gym_ppo.algorithms.hardware import numpy_threads, torch_threads
from unity_gym_ppo.algorithms.numpy_policy import is_stock_network
from unity_gym_ppo.algorithms.numpy_sac import NumpySac
from unity_gym_ppo.algorithms.off_policy_learner import OffPolicyLearner
from unity_gym_ppo.algorithms.replay import ReplayBuffer, require_room, require_size
from unity_gym_ppo.algorithms.replay_file import read_replay, write_replay
from unity_gym_ppo.algorithms.sac_loss import ReplayBatch, soft_losses
from unity_gym_ppo.config.settings import SACSettings, Schedule
from unity_gym_ppo.envs.drivers import describe_spaces
from unity_gym_ppo.envs.spaces import MASK_KEY, ActionLayout
from unity_gym_ppo.envs.stream import Stream
from unity_gym_ppo.export.mlagents_checkpoint import Checkpoint
from unity_gym_ppo.export.mlagents_weights import copy_soft_critics
from unity_gym_ppo.networks.layers import to_device
from unity_gym_ppo.networks.memory import Sequences
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.networks.soft_critics import SoftCritics
from unity_gym_ppo.rewards.paying import pay, transitions_of, watching_signals
from unity_gym_ppo.rewards.signal import Transitions
from unity_gym_ppo.rewards.streams import Streams


class UnitySAC(UnityAlgorithm):
    """Soft actor-critic in ML-Agents' form, with masked discrete and hybrid actions, and memory.

    It needs fewer steps of the game than `UnityPPO`, and more arithmetic for each. To change the loss, override
    `compute_loss`. The arguments that are not listed are as for `UnityPPO`.

    Args:
        buffer_size: The reports that the replay buffer keeps: decisions, and the final observations of episodes.
        learning_starts: ML-Agents' ``buffer_init_steps``: the transitions to collect before the first update.
        batch_size: The transitions drawn for an update.
        tau: How far the target moves towards V in each update.
        steps_per_update: The transitions played for each update, over all agents.
        init_entcoef: Where the entropy coefficients start.
        reward_signal_steps_per_update: Likewise for the reward signals that learn. By default, ``steps_per_update``.
        time_horizon: With memory, the steps after which a new sequence starts at the latest.
        behavioral_cloning: It clones after every update, so set its ``samples_per_update``.
        threaded: Let no player wait for another. A seed then no longer fixes the run.
        summary_freq: Write the logs every this many steps, instead of every ``log_interval`` thousand.
    """

    trainer_type, _settings_class = "sac", SACSettings
    buffer_size: int
    learning_starts: int
    tau: float
    steps_per_update: float
    init_entcoef: float
    reward_signal_steps_per_update: float | None
    #: None until the model is to learn.
    replay_buffer: ReplayBuffer | None = None
    _numpy_form: NumpySac | None = None
    _streams_read: tuple[str, Streams] = "", {}

    def __init__(
        self,
        policy: str | type[UnityPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        *,
        buffer_size: int = 50_000,
        learning_starts: int = 0,
        batch_size: int = 128,
        tau: float = 0.005,
        gamma: float = 0.99,
        steps_per_update: float = 1,
        init_entcoef: float = 1.0,
        reward_signal_steps_per_update: float | None = None,
        time_horizon: int = 64,
        learning_rate_schedule: str = "constant",
        max_steps: int | None = None,
        reward_signals: Mapping[str, Mapping[str, Any]] | None = None,
        behavioral_cloning: Mapping[str, Any] | None = None,
        threaded: bool = False,
        summary_freq: int | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self._initialize(dict(locals()), support_multi_env=True)

    def train(self, gradient_steps: int = 1) -> None:
        """Make so many updates from the replay buffer. `learn` calls this as steps are played."""
        if not self.start_time:  # It has not learned in this process, so it has no logger and no recordings yet.
            self._start_counting(0, False, "UnitySAC")
        coefficients, optimizer, shortcut = self._follow_schedules(), self.policy.optimizer, self._shortcut()
        with torch_threads(self._threads_for_update), numpy_threads(self._threads_for_update if shortcut else 1):
            for _ in range(gradient_steps):
                batch = self._draw_batch()
                terms = shortcut.soft_gradients(batch) if shortcut else self._autograd(batch, coefficients)
                require_finite_gradients(optimizer)
                optimizer.step()
                self.critics.follow(self.policy, self.tau)
                self._n_updates += 1
                if self.behavioral_cloning is not None:
                    with all_or_nothing({"policy": self.policy, "cloning_optimizer": self.cloning_optimizer}):
                        self._log_teachers(self._teachers.clone_once())
                self._log.add_update(
                    self.logger, {name: float(value) for name, value in {**terms, **coefficients}.items()}
                )
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def compute_loss(self, batch: ReplayBatch, coefficients: Mapping[str, float]) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of one minibatch: the sum of the actor's, V's, both Qs' and the entropy coefficients'.

        Args:
            batch: The transitions.
            coefficients: The present ``learning_rate``.

        Returns:
            The loss, and scalars that are logged under ``train/``.
        """
        return soft_losses(self.policy, self.critics, batch)

    def save_replay_buffer(self, path: str | os.PathLike[str]) -> None:
        """Write the replay buffer, which `save` leaves out. A path without a suffix gets ``.zip``."""
        write_replay(self.replay_buffer or self._new_buffer(), _with_suffix(path), self._buffer_fits())

    def load_replay_buffer(self, path: str | os.PathLike[str], truncate_last_traj: bool = True) -> None:
        """Read what `save_replay_buffer` wrote, running no code from it. A smaller buffer takes the newest part.

        Args:
            path: The file.
            truncate_last_traj: Unused: open episodes are always cut.
        """
        buffer = self._new_buffer()
        read_replay(buffer, _with_suffix(path), self._buffer_fits())
        self.replay_buffer, self._training = buffer, None

    # What the learner calls.

    def _new_learner(self, stream: Stream, stats_reader: str) -> OffPolicyLearner:
        return OffPolicyLearner(self, stream, self._buffer, stats_reader)

    def _show_signals(self, rows: np.ndarray) -> None:
        """New transitions."""
        if len(rows) and (watching := watching_signals(self.signals)):
            transitions = self._transitions(rows)
            with torch.no_grad():
                for signal in watching:
                    signal.update_statistics(transitions)

    def _train_signals(self, n_updates: int) -> None:
        if not n_updates or self.signal_optimizer is None:
            return
        parts = {"signals": self.signals, "signal_optimizer": self.signal_optimizer}
        with torch_threads(self._threads_for_update), all_or_nothing(parts):
            self.signals.train()
            for _ in range(n_updates):
                self._teachers.train_signals(
                    lambda: self._transitions(self._buffer.draw(self.batch_size, self._rng)[0])
                )
        self.signals.eval()
        self._log_teachers(self._teachers.signal_means())

    def _log_teachers(self, means: Mapping[str, float]) -> None:
        for tag, value in means.items():
            self._log.add(tag, value)

    # Minibatches.

    def _autograd(self, batch: ReplayBatch, coefficients: Mapping[str, float]) -> dict[str, Any]:
        self.policy.set_training_mode(True)
        loss, terms = self.compute_loss(batch, coefficients)
        self.policy.optimizer.zero_grad()
        loss.backward()
        scalars = torch.stack([loss, *(torch.as_tensor(value, device=loss.device) for value in terms.values())])
        return dict(zip(terms, scalars[1:].tolist(), strict=True))  # In one transfer.

    def _shortcut(self) -> NumpySac | None:
        """The NumPy form of the networks and the loss, where it gives the same results sooner."""
        if getattr(self.compute_loss, "__func__", None) is not _STOCK_LOSS:
            return None
        return self._numpy_form if self._numpy_form is not None and self._numpy_form.is_current else None

    def _renew_shortcut(self) -> None:
        """This takes as long as an update, so a new hook or layer is only noticed when the learner calls it."""
        twins = map(self.critics.modules_of, ("q1", "q2"))
        fits = self.device.type == "cpu" and not self.policy.memory_size and is_stock_network(self.policy, *twins)
        self._numpy_form = NumpySac(self.policy, self.critics) if fits else None

    def _draw_batch(self) -> ReplayBatch:
        buffer, streams = self._buffer, self._present_streams()
        if not buffer.n_transitions:
            raise ValueError("The replay buffer is empty. Call learn or load_replay_buffer first.")
        rows, lengths = buffer.draw(self.batch_size, self._rng)
        transitions, sequences = self._transitions(rows), None
        with torch.no_grad():
            rewards = pay(streams, self.signals, transitions)
        gammas = np.array([stream.gamma for stream in streams.values()], np.float32)
        stops = buffer.columns["terminated"][rows, None] & [not stream.bootstrap_endings for stream in streams.values()]
        if self.policy.memory_size:
            states = self._part(buffer.columns["actor_state"], rows[lengths.cumsum() - lengths])
            sequences = Sequences(torch.from_numpy(lengths), states, torch.zeros_like(states))
        masks = {key: self._part(column, rows) for key, column in buffer.observations.items() if key == MASK_KEY}
        return ReplayBatch(transitions, masks, rewards, to_device(gammas * ~stops, self.device), sequences)

    def _transitions(self, rows: np.ndarray) -> Transitions:
        buffer = self._buffer

        def observations(following: bool) -> dict[str, Tensor]:
            picked = buffer.columns["next_row"][rows] if following else rows
            return {key: self._part(buffer.observations[key], picked) for key in self.policy.inputs.shapes}

        played = self.policy._to_env_actions(buffer.columns["actions"][rows])
        actions = [to_device(part, self.device) for part in (played.continuous, played.discrete)]
        return transitions_of(
            self.policy, lambda name: self._part(buffer.columns[name], rows), observations, actions, buffer.info_keys
        )

    def _part(self, column: np.ndarray, rows: np.ndarray) -> Tensor:
        return to_device(column.take(rows, axis=0), self.device)

    # Setting up.

    @property
    def _buffer(self) -> ReplayBuffer:
        if self.replay_buffer is None:
            self.replay_buffer = self._new_buffer()
        return self.replay_buffer

    def _new_buffer(self) -> ReplayBuffer:
        for_policy = partial(ReplayBuffer.for_policy, self.policy, info_keys=self._teachers.info_keys)
        require_room(self.buffer_size, for_policy(0).row_bytes(self.policy.inputs.spaces))
        return for_policy(self.buffer_size)

    def _buffer_fits(self) -> dict[str, Any]:
        return {
            "spaces": describe_spaces(self),
            "memory size": self.policy.memory_size,
            "info keys": list(self._teachers.info_keys),
        }

    def _prepare_to_learn(self) -> None:
        if self._ranks.size > 1:
            raise ValueError("UnitySAC cannot be used with several ranks. Run it in one process, with n_players.")
        if getattr(self.get_vec_normalize_env(), "training", False):
            raise ValueError(
                "The replay buffer would keep values that VecNormalize has scaled by statistics of their day. Use "
                "policy_kwargs={'normalize': True}."
            )
        require_size(self.buffer_size, 2 * self.n_envs)  # Each agent may end and decide in one exchange.
        super()._prepare_to_learn()
        if self._buffer.length != self.buffer_size:
            raise ValueError(
                f"buffer_size cannot change from {self._buffer.length} in a live model. Save it and its replay "
                f"buffer, and pass buffer_size to load."
            )
        self.signals.eval()
        self._renew_shortcut()

    def _present_streams(self) -> Streams:
        """Checking the settings would take a good part of each update's time, so that waits until they change."""
        if (settings := repr((self.gamma, self.reward_signals))) != self._streams_read[0]:
            self._streams_read = settings, self._streams()
        return self._streams_read[1]

    def _policy_arguments(self) -> dict[str, Any]:
        needed = {"shared_critic": False, "conditional_sigma": True, "tanh_squash": True}
        for name in needed if ActionLayout(self.action_space).spec.continuous_size else ["shared_critic"]:
            if self.policy_kwargs.get(name, needed[name]) != needed[name]:
                raise ValueError(f"UnitySAC needs a policy with {name}={needed[name]}. Leave it out, or use UnityPPO.")
        return {**self.policy_kwargs, **needed}

    def _add_networks(self, policy: UnityPolicy) -> None:
        self.critics = SoftCritics(policy, self.init_entcoef)
        policy.optimizer.add_param_group(
            {"params": [weight for weight in self.critics.parameters() if weight.requires_grad]}
        )

    def _setup_model(self) -> None:
        super()._setup_model()
        self._owed = np.zeros(2)  # Updates of the networks, and of the reward signals. They outlast a call of `learn`.
        self.critics.to(self.device)
        self.critics.modules_of("target").eval()

    @property
    def _networks(self) -> dict[str, torch.nn.Module]:
        return {**super()._networks, **dict(self.critics.named_children())}

    def _copy_checkpoint(self, checkpoint: Checkpoint) -> list[str]:
        super()._copy_checkpoint(checkpoint)
        self.critics.follow(self.policy, 1)
        copy_soft_critics(checkpoint, self.policy, self.critics)
        return checkpoint.streams if checkpoint.soft_critics else []

    def _took_weights(self, source: UnityAlgorithm) -> None:
        if not isinstance(source, UnitySAC):
            self.critics.follow(self.policy, 1)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "critics"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_streams_read", "_owed", "_numpy_form"]


_STOCK_LOSS = UnitySAC.compute_loss


def require_room_for_all(models: Iterable[UnityAlgorithm]) -> None:
    """Each buffer has been checked by itself, but takes its memory only as it fills."""
    promised = 0
    for model in models:
        if isinstance(model, UnitySAC):
            buffer = model._buffer
            rows, size = buffer.length - buffer.n_used, buffer.row_bytes(model.policy.inputs.spaces)
            require_room(rows, size, " beside those of the other behaviors", promised)
            promised += rows * size


def _with_suffix(path: str | os.PathLike[str]) -> Path:
    return Path(path) if Path(path).suffix else Path(path).with_suffix(".zip")
