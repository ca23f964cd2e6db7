"""What `UnityPPO` and `UnitySAC` share: SB3's API on the stream, the policy, the reward signals and the files."""

import os
import secrets
import warnings
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping
from operator import attrgetter
from pathlib import Path
from time import time_ns
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger, get_system_info, update_learning_rate

from unity_gym_ppo._arguments import check_choice, check_integer
from unity_gym_ppo._launch import launch
from unity_gym_ppo.algorithms.archive import Location
from unity_gym_ppo.algorithms.float_orders import reconcile_float_orders
from unity_gym_ppo.algorithms.from_mlagents import import_checkpoint
from unity_gym_ppo.algorithms.hardware import (
    check_device,
    choose_device,
    is_small,
    playing,
)
from unity_gym_ppo.algorithms.loop import TrainingLoop
from unity_gym_ppo.algorithms.meetings import Meetings
from unity_gym_ppo.algorithms.model_learner import ModelLearner
from unity_gym_ppo.algorithms.persistence import load_model, save_model
from unity_gym_ppo.algorithms.pretraining import model_for_demo, pretrain
from unity_gym_ppo.algorithms.ranks import Ranks
from unity_gym_ppo.algorithms.schedules import LINEAR_ENDS, scheduled_value, with_implied
from unity_gym_ppo.algorithms.steps import close_progress_bars
from unity_gym_ppo.algorithms.teachers import Teachers
from unity_gym_ppo.algorithms.training_log import TrainingLog
from unity_gym_ppo.config.run_config import load_config
from unity_gym_ppo.config.settings import EXTRINSIC, AlgorithmSettings, Schedule, StreamSettings
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.demos.demonstrations import Demonstrations
from unity_gym_ppo.envs.behaviors import without_team
from unity_gym_ppo.envs.lockstep import stream_of, unity_env_in
from unity_gym_ppo.envs.spaces import noted_roles
from unity_gym_ppo.envs.stream import Stream
from unity_gym_ppo.export.exporter import export_onnx, warn_if_not_exportable
from unity_gym_ppo.export.mlagents_checkpoint import Checkpoint
from unity_gym_ppo.export.mlagents_weights import copy_weights
from unity_gym_ppo.export.wrappers import changes_to_observations
from unity_gym_ppo.networks.layers import seeded_initialization
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.rewards.built_in import SignalContext
from unity_gym_ppo.rewards.streams import build_signals, hidden_columns, read_streams

SelfModel = TypeVar("SelfModel", bound="UnityAlgorithm")


class UnityAlgorithm(BaseAlgorithm):
    """A subclass adds its settings, a learner and an update."""

    trainer_type: ClassVar[str]
    _settings_class: ClassVar[type[AlgorithmSettings]]
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"), UnityPolicy
    )
    policy: UnityPolicy
    batch_size: int
    time_horizon: int
    gamma: float
    learning_rate_schedule: str
    max_steps: int | None
    summary_freq: int | None
    reward_signals: Mapping[str, Mapping[str, Any]]
    behavioral_cloning: Mapping[str, Any] | None
    threaded: bool

    @abstractmethod
    def __init__(self, policy: str | type[UnityPolicy], env: GymEnv | str | None, **settings: Any) -> None:
        """It calls `_initialize`."""

    def _initialize(self, arguments: Mapping[str, Any], **inherited: Any) -> None:
        """Take the constructor's ``arguments``, by name. ``inherited`` are further ones for SB3's class."""
        policy, env, device = arguments["policy"], arguments["env"], arguments["device"]
        from_subclass = set(vars(self))
        if isinstance(policy, str):
            check_choice("policy", policy, self.policy_aliases)
            policy = self.policy_aliases[policy]
        if not (isinstance(policy, type) and issubclass(policy, UnityPolicy)):
            raise TypeError(
                f"policy must be UnityPolicy, a subclass, or one of {list(self.policy_aliases)}, not {policy!r}."
            )
        if isinstance(env, VectorEnv):
            raise TypeError("SB3 takes no Gymnasium VectorEnv. For a Unity game, pass a UnityVecEnv.")
        passed_on = ("learning_rate", "stats_window_size", "tensorboard_log", "policy_kwargs", "verbose", "seed")
        inherited.update({name: arguments[name] for name in passed_on})
        super().__init__(policy, env, device="cpu" if device == "auto" else check_device(device), **inherited)
        vars(self).update({name: arguments[name] for name in self._settings_class.model_fields})
        if arguments["reward_signals"] is None:
            self.reward_signals = {EXTRINSIC: {}}
        self._chooses_device = device == "auto"
        self._lifetime_steps = 0  # Unlike `num_timesteps`, never reset.
        self._normalizer_stage = "empty"  # Then "primed" from the first reports, then "trained".
        self._float_orders: dict[str, str] = {}  # How each image sensor that arrives as floats was read in training.
        self._trained_wrappers: list[str] = []
        self._log, self._ranks = TrainingLog(), Ranks()
        self._run_state: dict[str, Any] = {}  # Tensors and plain data that `train` keeps with a model, such as its ELO.
        self._threads_for_update, self._updates_at_start = 1, 0
        self._training: tuple[TrainingLoop, ModelLearner] | None = None
        self._own_attributes = {*vars(self), "_own_attributes", "_teachers"} - from_subclass
        if arguments["_init_setup_model"]:
            if env is None:
                name = type(self).__name__
                raise ValueError(
                    f"{name} needs an env. To use a saved model without one, call {name}.load; to clone a recording, "
                    f"{name}.from_demo."
                )
            self._setup_model()
            self._prepare_to_learn()  # So that a wrong recording, say, is told now.

    @classmethod
    def from_config(
        cls: type[SelfModel], path: str | os.PathLike[str], env: GymEnv | str, **overrides: Any
    ) -> SelfModel:
        """Build a model from the settings that an ML-Agents YAML file has for the env's behavior.

        Args:
            path: The file. Only ``behaviors`` and ``default_settings`` concern a model.
            env: As for the constructor.
            overrides: Constructor arguments, which win over the file. ``policy_kwargs`` are merged with its own.
        """
        unity = unity_env_in(env)
        behavior = load_config(path).behavior(without_team(unity.behavior) if unity else None)
        if behavior.trainer_type != cls.trainer_type:
            raise ValueError(
                f"{path} has trainer_type: {behavior.trainer_type}, so call "
                f"Unity{behavior.trainer_type.upper()}.from_config."
            )
        arguments = behavior.arguments()
        policy_kwargs = {**arguments["policy_kwargs"], **(overrides.pop("policy_kwargs", None) or {})}
        return cls(
            **{
                "policy": UnityPolicy,
                "env": env,
                **arguments,
                "policy_kwargs": policy_kwargs,
                **with_implied(overrides, cls._settings_class.model_fields),
            }
        )

    @classmethod
    def from_mlagents(
        cls: type[SelfModel], checkpoint: str | os.PathLike[str], env: GymEnv | None = None, **settings: Any
    ) -> SelfModel:
        """Read a ``.pt`` of mlagents-learn, to predict, export or train on. Only tensors are read from it.

        Args:
            checkpoint: The file. It gives the architecture, the weights, the normalizer and the step count.
            env: An env with its sensors and actions. Without one, they are read from the ``.onnx`` beside it.
            settings: Constructor arguments, since a checkpoint holds no hyper-parameters, nor ``sequence_length``.
        """
        return import_checkpoint(cls, checkpoint, env, settings)

    @classmethod
    def from_demo(cls: type[SelfModel], demo: str | os.PathLike[str] | Demonstrations, **settings: Any) -> SelfModel:
        """Build an untrained model with a recording's sensors and actions, to `pretrain` with no game running.

        Args:
            demo: A path, or what `load_demo` returned.
            settings: Constructor arguments.
        """
        return model_for_demo(cls, demo, settings)

    def pretrain(
        self: SelfModel,
        demo: str | os.PathLike[str] | Demonstrations,
        n_epochs: int = 50,
        *,
        batch_size: int = 64,
        learning_rate: float = 1e-3,
    ) -> SelfModel:
        """Teach the actor to do what a recording does. The env, if there is one, is not stepped.

        Args:
            demo: A path, or what `load_demo` returned.
            n_epochs: The passes over it.
            batch_size: The transitions in a minibatch.
            learning_rate: For an Adam of this call's own. It falls linearly over the epochs.
        """
        pretrain(self, demo, n_epochs, batch_size, learning_rate)
        return self

    def learn(
        self: SelfModel,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfModel:
        """Train, as in SB3. `UnityPPO` goes on to the first update at or after ``total_timesteps`` transitions."""
        tb_log_name = tb_log_name or f"Unity{self.trainer_type.upper()}"
        if self.env is None:
            raise ValueError("This model has no env to learn in. Pass env to load, or call set_env.")
        self._start_counting(total_timesteps, reset_num_timesteps, tb_log_name)
        if reset_num_timesteps or self._training is None:
            stream, behavior = stream_of(self.env)
            learner = self._new_learner(stream, "")
            self._training = TrainingLoop(stream, {behavior: learner}), learner
        loop, learner = self._training
        known = {"tb_log_name": tb_log_name, "log_interval": log_interval, "reset_num_timesteps": reset_num_timesteps}
        callback = self._start_callback(self._init_callback(callback, progress_bar), torch.get_num_threads(), known)
        with playing():
            try:
                learner.start(callback, log_interval)
                if self._ranks.size == 1:
                    loop.run()
                else:
                    meetings = Meetings(self._ranks, loop.learners)
                    loop.run(lambda: not learner.has_observed or meetings.attend(not learner.finished))
            except BaseException:
                self._abandon_update()
                self._training = None  # An exchange may be half stored, so a later call starts from a reset.
                close_progress_bars(callback)
                raise
        self._finish_learning()
        return self

    def _join(
        self, loop: TrainingLoop, behavior: str, total_timesteps: int, callback: MaybeCallback, n_threads: int
    ) -> ModelLearner:
        """As `learn`, in a loop that somebody else runs. That one calls `_finish_learning`."""
        self._start_counting(total_timesteps, False, behavior)
        learner = self._new_learner(loop.stream, behavior)
        self._training = loop, learner
        learner.collect_stats()
        learner.start(self._start_callback(self._init_callback(callback), n_threads, {"tb_log_name": behavior}), 1)
        return learner

    @abstractmethod
    def _new_learner(self, stream: Stream, stats_reader: str) -> ModelLearner: ...

    def _start_callback(self, callback: BaseCallback, n_threads: int, known: Mapping[str, Any]) -> BaseCallback:
        self._trained_wrappers = changes_to_observations(self.env)
        self._threads_for_update = (
            1 if is_small(torch.nn.ModuleList([self.policy, self.signals]), self.batch_size) else n_threads
        )
        callback.on_training_start(
            {"self": self, "env": self.env, "total_timesteps": self._total_timesteps, **known}, {}
        )
        return callback

    def _abandon_update(self) -> None:
        if self._training is not None:
            self._training[1].abandon_update()

    def _finish_learning(self) -> None:
        assert self._training is not None
        if self.summary_freq and self.num_timesteps % self.summary_freq >= self.n_envs:
            self.dump_logs()
        self._training[1].callback.on_training_end()

    def dump_logs(self, iteration: int = 0) -> None:
        self._log.write(self.logger, self._training[1].collect_stats() if self._training else {})
        OnPolicyAlgorithm.dump_logs(self, iteration)  # type: ignore[arg-type]  # It reads only what every algorithm has.

    def export_onnx(self, path: str | os.PathLike[str]) -> Path:
        """Write the actor as a model that Unity runs. Returns the file's path."""
        return export_onnx(self, path)

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Write a zip with all that training needs to go on. A failure leaves an earlier file as it was."""
        save_model(self, path, exclude or (), include or ())

    @classmethod
    def load(
        cls: type[SelfModel],
        path: Location,
        env: GymEnv | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfModel:
        """Read a zip from `save`, running no code from it.

        Args:
            path: The file, with or without ``.zip``.
            env: An env with the same spaces and any number of rows. Not needed for ``predict``.
            device: As for the constructor.
            custom_objects: By name, your classes that are not imported from the same module as when saving, or
                replacements for saved settings.
            print_system_info: Print this system's versions.
            force_reset: Unused: open episodes are not saved, so training always starts from a reset.
            kwargs: Settings to change.
        """
        if print_system_info:
            get_system_info()
        return load_model(cls, path, env, device, custom_objects or {}, kwargs)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        self._abandon_update()  # Or its results would replace these.
        super().set_parameters(load_path_or_dict, exact_match, device="cpu" if device == "auto" else device)
        self._normalizer_stage = "trained" if self.policy.inputs.has_statistics else "empty"

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """Go on in another env with the same spaces. Unlike in SB3, it may have another number of rows."""
        env, previous_rows = self._wrap_env(env, self.verbose), self.n_envs
        self.n_envs, keeps_episodes = env.num_envs, env is self.env and not force_reset
        try:
            super().set_env(env, force_reset)
        except ValueError:
            self.n_envs = previous_rows
            raise
        if not keeps_episodes:
            self._training = None
        reconcile_float_orders(self)

    @property
    def signal_optimizer(self) -> torch.optim.Optimizer | None:
        return self._teachers.signal_optimizer

    @property
    def cloning_optimizer(self) -> torch.optim.Optimizer | None:
        return self._teachers.cloning_optimizer

    @property
    def lr_schedule(self) -> Schedule:
        return lambda remaining: scheduled_value(
            "learning_rate", self.learning_rate, self.learning_rate_schedule, remaining
        )

    @lr_schedule.setter
    def lr_schedule(self, schedule: Schedule) -> None:
        self.learning_rate, self.learning_rate_schedule = schedule, "constant"

    def _setup_model(self) -> None:
        self._check_settings()
        if self.seed is not None:
            check_integer("seed", self.seed, 0, 2**32 - 1)
        # A Unity game tells its ranks apart by itself.
        rows_before = 0 if unity_env_in(self.env) else launch().rank * self.n_envs
        self.set_random_seed(None if self.seed is None else (self.seed + rows_before) % 2**32)
        seeds = (
            np.random.SeedSequence(secrets.randbits(64) if self.seed is None else self.seed).generate_state(3).tolist()
        )
        self._rng = np.random.default_rng(seeds[0])
        streams = read_streams(self.reward_signals, self.gamma)
        self.policy_kwargs = {**noted_roles(self.observation_space), **self.policy_kwargs}
        arguments = {"streams": list(streams), "seed": seeds[1], **self._policy_arguments()}
        if hidden := hidden_columns(streams, self.observation_space):
            arguments["hidden_columns"] = [*arguments.get("hidden_columns", ()), *hidden]
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments)
        assert isinstance(policy, UnityPolicy)
        with seeded_initialization(seeds[2]):
            signals = build_signals(streams, SignalContext(self.observation_space, self.action_space, policy.settings))
            self._add_networks(policy)
        if self._chooses_device:
            self.device = choose_device(policy, self.batch_size)
        self.policy, self.signals = policy.to(self.device), signals.to(self.device)
        self._teachers = Teachers(self, streams)
        reconcile_float_orders(self)
        warn_if_not_exportable(policy)

    def _policy_arguments(self) -> dict[str, Any]:
        return self.policy_kwargs

    def _add_networks(self, policy: UnityPolicy) -> None:
        """Build what the algorithm trains beside the policy."""

    @property
    def _networks(self) -> dict[str, torch.nn.Module]:
        """By name, the parts that another model may take over one by one."""
        return dict(self.policy.named_children())

    def _copy_checkpoint(self, checkpoint: Checkpoint) -> list[str]:
        """Returns the streams whose critics it had."""
        copy_weights(checkpoint, self.policy)
        return checkpoint.streams if checkpoint.critic else []

    def _took_weights(self, source: "UnityAlgorithm") -> None:
        """Called once the layers that fit have been copied from ``source``."""

    def _prepare_to_learn(self) -> None:
        self._teachers.prepare(self._streams())

    def _check_settings(self) -> None:
        """Settings are plain attributes, as in SB3, so they are checked again whenever they come into use."""
        vars(self).update(
            validate(self._settings_class, {name: getattr(self, name) for name in self._settings_class.model_fields})
        )
        for name in self._scheduled:
            if callable(getattr(self, name)) and getattr(self, f"{name}_schedule") != "constant":
                raise ValueError(f"{name} is a function, so it cannot also have {name}_schedule='linear'.")

    def _streams(self) -> dict[str, StreamSettings]:
        """The present settings, in the order of the value heads."""
        streams = read_streams(self.reward_signals, self.gamma)
        if set(streams) != set(self.policy.streams):
            raise ValueError(
                f"reward_signals names {list(streams)}, but the model has value heads for {list(self.policy.streams)}. "
                "To add or drop one, save the model, and pass reward_signals to load."
            )
        return {name: streams[name] for name in self.policy.streams}

    def _start_counting(self, total_timesteps: float, restart: bool, tb_log_name: str) -> None:
        """SB3's ``_setup_learn`` without its reset, which would tie training to the env's fixed rows."""
        if not isinstance(total_timesteps, int | float | np.number) or not 0 <= total_timesteps < np.inf:
            raise ValueError(f"total_timesteps must be a number of at least 0, not {total_timesteps!r}.")
        self._check_settings()
        self._ranks = Ranks.join()
        self._prepare_to_learn()
        if restart or self.ep_info_buffer is None:
            self.ep_info_buffer = deque(maxlen=self._stats_window_size)
            self.ep_success_buffer = deque(maxlen=self._stats_window_size)
        if restart:
            self.num_timesteps, self._log = 0, TrainingLog()
        self.start_time, self._num_timesteps_at_start = time_ns(), self.num_timesteps
        self._updates_at_start = self._n_updates
        self._total_timesteps = self.num_timesteps + int(total_timesteps)
        if not self._custom_logger:
            outputs = (self.verbose, self.tensorboard_log) if self._ranks.is_leader else (0, None)
            self._logger = configure_logger(*outputs, tb_log_name, restart)

    def _remaining(self) -> float:
        done = (
            self._lifetime_steps / self.max_steps
            if self.max_steps
            else self.num_timesteps / max(self._total_timesteps, 1)
        )
        return max(0.0, 1 - done)

    @property
    def _scheduled(self) -> list[str]:
        return [name for name in LINEAR_ENDS if name in self._settings_class.model_fields]

    def _coefficients(self) -> dict[str, float]:
        remaining = self._current_progress_remaining
        return {
            name: scheduled_value(name, getattr(self, name), getattr(self, f"{name}_schedule"), remaining)
            for name in self._scheduled
        }

    def _follow_schedules(self) -> dict[str, float]:
        """Set the learning rate for an update, and return it with the other scheduled settings."""
        self._current_progress_remaining = self._remaining()
        coefficients = self._coefficients()
        decayed = self.learning_rate_schedule == "linear" and not self._current_progress_remaining
        if decayed and self._n_updates == self._updates_at_start:
            warnings.warn(
                f"The learning rate has decayed to nothing before this call's first update, so it will not learn. "
                f"Set {'max_steps' if self.max_steps else 'total_timesteps'} above the "
                f"{self._lifetime_steps if self.max_steps else self.num_timesteps} steps trained so far, or set "
                "learning_rate_schedule='constant'.",
                stacklevel=2,
            )
        update_learning_rate(self.policy.optimizer, coefficients["learning_rate"])
        return coefficients

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        optimizers = [name for name in ("signal_optimizer", "cloning_optimizer") if getattr(self, name) is not None]
        return ["policy", "policy.optimizer", *(["signals"] if self.signals.state_dict() else []), *optimizers], []

    @property
    def _learned_parts(self) -> dict[str, Any]:
        return {name: attrgetter(name)(self) for name in self._get_torch_save_params()[0]}
