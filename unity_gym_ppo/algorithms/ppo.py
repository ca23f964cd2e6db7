"""ML-Agents' PPO behind SB3's API."""

import os
import secrets
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import partial
from operator import attrgetter
from pathlib import Path
from time import time_ns
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger, explained_variance, get_system_info, update_learning_rate
from torch import Tensor

from unity_gym_ppo._arguments import check_choice, check_integer
from unity_gym_ppo._launch import launch
from unity_gym_ppo.algorithms.archive import Location
from unity_gym_ppo.algorithms.finite import all_or_nothing
from unity_gym_ppo.algorithms.float_orders import reconcile_float_orders
from unity_gym_ppo.algorithms.from_mlagents import import_checkpoint
from unity_gym_ppo.algorithms.hardware import (
    check_device,
    choose_device,
    is_small,
    numpy_threads,
    playing,
    torch_threads,
)
from unity_gym_ppo.algorithms.loop import TrainingLoop
from unity_gym_ppo.algorithms.meetings import Meetings
from unity_gym_ppo.algorithms.numpy_policy import NumpyPolicy, is_stock_network
from unity_gym_ppo.algorithms.on_policy_learner import OnPolicyLearner
from unity_gym_ppo.algorithms.persistence import load_model, save_model
from unity_gym_ppo.algorithms.ppo_loss import approximate_kl, clip_fraction, clipped_policy_loss, clipped_value_loss
from unity_gym_ppo.algorithms.pretraining import model_for_demo, pretrain
from unity_gym_ppo.algorithms.ranks import Ranks
from unity_gym_ppo.algorithms.rollout import Minibatch, Rollout
from unity_gym_ppo.algorithms.schedules import LINEAR_ENDS, scheduled_value, with_implied
from unity_gym_ppo.algorithms.stepping import quick_step
from unity_gym_ppo.algorithms.steps import close_progress_bars
from unity_gym_ppo.algorithms.teachers import Teachers
from unity_gym_ppo.algorithms.training_log import TrainingLog
from unity_gym_ppo.config.run_config import load_config
from unity_gym_ppo.config.settings import EXTRINSIC, PPOSettings, Schedule, StreamSettings
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.demos.demonstrations import Demonstrations
from unity_gym_ppo.envs.behaviors import without_team
from unity_gym_ppo.envs.lockstep import stream_of, unity_env_in
from unity_gym_ppo.envs.spaces import noted_roles
from unity_gym_ppo.export.exporter import export_onnx, warn_if_not_exportable
from unity_gym_ppo.export.wrappers import changes_to_observations
from unity_gym_ppo.networks.layers import seeded_initialization
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.rewards.built_in import SignalContext
from unity_gym_ppo.rewards.streams import build_signals, hidden_columns, read_streams

SelfUnityPPO = TypeVar("SelfUnityPPO", bound="UnityPPO")
_DEFAULT_BUFFER_SIZE = 10_240


class UnityPPO(OnPolicyAlgorithm):
    """PPO with ML-Agents' network and numerics, for Unity games and any other env.

    To change the loss, override `compute_loss`.

    Args:
        policy: `UnityPolicy` or a subclass. ``"MlpPolicy"``, ``"CnnPolicy"`` and ``"MultiInputPolicy"`` all name it.
        env: A `UnityVecEnv`, any other ``VecEnv``, a Gymnasium env, or the id of one.
        learning_rate: A number, or a function of the share of training that remains.
        buffer_size: An update starts when finished segments hold more transitions than this, over all agents. 10,240
            by default.
        n_steps: Another way to set ``buffer_size``, as ``n_steps * num_envs``.
        batch_size: The transitions in a minibatch.
        n_epochs: The passes over the buffer in an update.
        time_horizon: The steps after which an agent's segment is cut and bootstrapped.
        gamma: The discount of the extrinsic stream.
        gae_lambda: ML-Agents' ``lambd``.
        clip_range: ML-Agents' ``epsilon``; a number or a function.
        clip_range_vf: Clips the value loss, as ML-Agents' formula does; a number or a function. It is off by default,
            since in ML-Agents that clip never takes effect.
        ent_coef: ML-Agents' ``beta``; a number or a function.
        vf_coef: The weight of the value loss.
        normalize_advantage: Standardize the advantages, once over the whole buffer.
        max_grad_norm: Clip the gradient to this norm.
        target_kl: End an update early when the policy has moved 1.5 times this far.
        learning_rate_schedule: ``"constant"``, or ``"linear"`` for a decay to 1e-10.
        clip_range_schedule: Likewise, to 0.1.
        ent_coef_schedule: Likewise, to 1e-5.
        max_steps: The length of the schedules, counted over all calls of `learn`. By default, the total of each call.
        reward_signals: Settings by stream name: ``extrinsic``, ``curiosity``, ``rnd`` and ``gail`` with ML-Agents'
            keys, a name with a ``source`` for another reward from the game, or one with a ``signal_class`` for a
            `RewardSignal` of your own. By default, the extrinsic stream alone.
        behavioral_cloning: Clone a recording after each update: ``demo_path``, and ML-Agents' other keys.
        threaded: Update on a thread while play goes on, and let no player wait for another. A seed then no longer fixes
            the run.
        summary_freq: Write the logs every this many steps, instead of after updates.
        stats_window_size: The episodes that ``rollout/`` statistics average over.
        tensorboard_log: The folder for TensorBoard's files.
        policy_kwargs: The policy's arguments.
        verbose: 1 prints the logs.
        seed: Fixes the whole run, the env included.
        device: A torch device. ``"auto"`` takes a GPU only for a network large enough to gain from it.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"), UnityPolicy
    )
    policy: UnityPolicy  # type: ignore[assignment]

    def __init__(
        self,
        policy: str | type[UnityPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        *,
        buffer_size: int | None = None,
        n_steps: int | None = None,
        batch_size: int = 1024,
        n_epochs: int = 3,
        time_horizon: int = 64,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        ent_coef: float | Schedule = 5e-3,
        vf_coef: float = 0.5,
        normalize_advantage: bool = True,
        max_grad_norm: float | None = None,
        target_kl: float | None = None,
        learning_rate_schedule: str = "constant",
        clip_range_schedule: str = "constant",
        ent_coef_schedule: str = "constant",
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
        from_subclass = set(vars(self))
        if isinstance(policy, str):
            check_choice("policy", policy, self.policy_aliases)
            policy = self.policy_aliases[policy]  # type: ignore[assignment]
        if not (isinstance(policy, type) and issubclass(policy, UnityPolicy)):
            raise TypeError(
                f"policy must be UnityPolicy, a subclass, or one of {list(self.policy_aliases)}, not {policy!r}."
            )
        if isinstance(env, VectorEnv):
            raise TypeError("SB3 takes no Gymnasium VectorEnv. For a Unity game, pass a UnityVecEnv.")
        # SB3's types rule out None and schedules for some of these, though it only stores them.
        inherited: dict[str, Any] = {
            "policy": policy,
            "env": env,
            "n_steps": n_steps,
            "ent_coef": ent_coef,
            "max_grad_norm": max_grad_norm,
        }
        super().__init__(
            **inherited,
            learning_rate=learning_rate,
            gamma=gamma,
            gae_lambda=gae_lambda,
            vf_coef=vf_coef,
            use_sde=False,
            sde_sample_freq=-1,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device="cpu" if device == "auto" else check_device(device),
            _init_setup_model=False,
        )
        self.buffer_size, self.batch_size, self.n_epochs, self.time_horizon = (
            buffer_size,
            batch_size,
            n_epochs,
            time_horizon,
        )
        self.clip_range, self.clip_range_vf = clip_range, clip_range_vf
        self.normalize_advantage, self.target_kl = normalize_advantage, target_kl
        self.learning_rate_schedule = learning_rate_schedule
        self.clip_range_schedule, self.ent_coef_schedule = clip_range_schedule, ent_coef_schedule
        self.max_steps, self.summary_freq = max_steps, summary_freq
        self.reward_signals = {EXTRINSIC: {}} if reward_signals is None else reward_signals
        self.behavioral_cloning, self.threaded = behavioral_cloning, threaded
        self._chooses_device = device == "auto"
        self._lifetime_steps = 0  # Unlike `num_timesteps`, never reset.
        self._normalizer_stage = "empty"  # Then "primed" from the first reports, then "trained".
        self._float_orders: dict[str, str] = {}  # How each image sensor that arrives as floats was read in training.
        self._trained_wrappers: list[str] = []
        self._log, self._ranks = TrainingLog(), Ranks()
        self._run_state: dict[str, Any] = {}  # Tensors and plain data that `train` keeps with a model, such as its ELO.
        self._threads_for_update, self._updates_at_start = 1, 0
        self._training: tuple[TrainingLoop, OnPolicyLearner] | None = None
        self._own_attributes = {*vars(self), "_own_attributes", "_teachers"} - from_subclass
        if _init_setup_model:
            if env is None:
                raise ValueError(
                    "UnityPPO needs an env. To use a saved model without one, "
                    "call UnityPPO.load; to clone a recording, UnityPPO.from_demo."
                )
            self._setup_model()
            self._teachers.prepare(self._streams())  # A wrong recording is told now.

    @classmethod
    def from_config(
        cls: type[SelfUnityPPO], path: str | os.PathLike[str], env: GymEnv | str, **overrides: Any
    ) -> SelfUnityPPO:
        """Build a model from the settings that an ML-Agents YAML file has for the env's behavior.

        Args:
            path: The file. Only ``behaviors`` and ``default_settings`` concern a model.
            env: As for the constructor.
            overrides: Constructor arguments, which win over the file. ``policy_kwargs`` are merged with its own.
        """
        unity = unity_env_in(env)
        arguments = load_config(path).behavior(without_team(unity.behavior) if unity else None).ppo_arguments()
        policy_kwargs = {**arguments["policy_kwargs"], **(overrides.pop("policy_kwargs", None) or {})}
        return cls(
            **{
                "policy": UnityPolicy,
                "env": env,
                **arguments,
                "policy_kwargs": policy_kwargs,
                **with_implied(overrides),
            }
        )

    @classmethod
    def from_mlagents(
        cls: type[SelfUnityPPO], checkpoint: str | os.PathLike[str], env: GymEnv | None = None, **settings: Any
    ) -> SelfUnityPPO:
        """Read a ``.pt`` of mlagents-learn, to predict, export or train on. Only tensors are read from it.

        Args:
            checkpoint: The file. It gives the architecture, the weights, the normalizer and the step count.
            env: An env with its sensors and actions. Without one, they are read from the ``.onnx`` beside it.
            settings: Constructor arguments, since a checkpoint holds no hyper-parameters, nor ``sequence_length``.
        """
        return import_checkpoint(cls, checkpoint, env, settings)

    @classmethod
    def from_demo(
        cls: type[SelfUnityPPO], demo: str | os.PathLike[str] | Demonstrations, **settings: Any
    ) -> SelfUnityPPO:
        """Build an untrained model with a recording's sensors and actions, to `pretrain` with no game running.

        Args:
            demo: A path, or what `load_demo` returned.
            settings: Constructor arguments.
        """
        return model_for_demo(cls, demo, settings)

    def pretrain(
        self: SelfUnityPPO,
        demo: str | os.PathLike[str] | Demonstrations,
        n_epochs: int = 50,
        *,
        batch_size: int = 64,
        learning_rate: float = 1e-3,
    ) -> SelfUnityPPO:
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
        self: SelfUnityPPO,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "UnityPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfUnityPPO:
        """Train, as in SB3, up to the first update at or after ``total_timesteps`` transitions."""
        if self.env is None:
            raise ValueError("This model has no env to learn in. Pass env to load, or call set_env.")
        self._start_counting(total_timesteps, reset_num_timesteps, tb_log_name)
        if reset_num_timesteps or self._training is None:
            stream, behavior = stream_of(self.env)
            learner = OnPolicyLearner(self, stream)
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
                    loop.run(lambda: loop.stream.reports is None or meetings.attend(not learner.finished))
            except BaseException:
                self._abandon_update()
                self._training = None  # An exchange may be half stored, so a later call starts from a reset.
                close_progress_bars(callback)
                raise
        self._finish_learning()
        return self

    def _join(
        self, loop: TrainingLoop, behavior: str, total_timesteps: int, callback: MaybeCallback, n_threads: int
    ) -> OnPolicyLearner:
        """As `learn`, in a loop that somebody else runs. That one calls `_finish_learning`."""
        self._start_counting(total_timesteps, False, behavior)
        learner = OnPolicyLearner(self, loop.stream, behavior)
        self._training = loop, learner
        learner.collect_stats()
        learner.start(self._start_callback(self._init_callback(callback), n_threads, {"tb_log_name": behavior}), 1)
        return learner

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

    def train(self) -> None:
        """Update on the finished segments. `learn` calls this whenever the buffer is full."""
        with all_or_nothing({"signals": self.signals}):  # Their statistics move as they pay.
            self._update(self._rollout())

    def _rollout(self) -> Rollout:
        assert self._training is not None
        with torch_threads(self._threads_for_update):
            return Rollout(
                self._training[1].experience, self.policy, self._streams(), self.signals, self.gae_lambda, self._ranks
            )

    def _update(self, rollout: Rollout) -> None:
        policy = self.policy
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
        update_learning_rate(policy.optimizer, coefficients["learning_rate"])
        with torch_threads(self._threads_for_update), all_or_nothing(self._learned_parts):
            policy.set_training_mode(True)
            self.signals.train()
            with numpy_threads(self._threads_for_update if self._shortcut() else 1):
                statistics = self._optimize(rollout, coefficients)
            # Only now, so that the update saw what the actor saw. The priming rows are among these.
            if self._normalizer_stage == "primed":
                policy.inputs.forget()
            with self._ranks.merging_statistics([policy]):
                if len(rollout.rows):
                    policy.inputs.update_statistics(rollout.stored, rollout.rows)
            taught = self._teachers.finish_update(len(rollout.rows))
        for tag, value in taught.items():
            self._log.add(tag, value)
        self._normalizer_stage = "trained"
        self._n_updates += self.n_epochs
        self._record_update(rollout, {**statistics, **coefficients})

    def compute_loss(self, batch: Minibatch, coefficients: Mapping[str, float]) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of one minibatch.

        Args:
            batch: The transitions.
            coefficients: The present ``learning_rate``, ``clip_range``, ``ent_coef`` and any ``clip_range_vf``.

        Returns:
            The loss, and scalars that are logged under ``train/``. Beside them, the [B, A] ``log_ratios`` give
            ``approx_kl`` and ``clip_fraction``.
        """
        distribution, values = self.policy._evaluate(batch.observations, batch.sequences)
        log_ratios = distribution.log_prob_parts(batch.actions) - batch.old_log_probs
        policy_loss = clipped_policy_loss(log_ratios, batch.advantages, coefficients["clip_range"])
        value_loss = clipped_value_loss(values, batch.old_values, batch.returns, coefficients.get("clip_range_vf"))
        entropy = distribution.entropy().mean()
        loss = policy_loss.add(value_loss, alpha=self.vf_coef).sub(entropy, alpha=coefficients["ent_coef"])
        return loss, {
            "policy_gradient_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "log_ratios": log_ratios,
        }

    def _optimize(self, rollout: Rollout, coefficients: Mapping[str, float]) -> dict[str, float]:
        optimizer, history, shortcut = self.policy.optimizer, defaultdict(list), self._shortcut()
        step: Any = optimizer.step
        for index, batch in enumerate(
            rollout.minibatches(self.batch_size, self.n_epochs, self.normalize_advantage, self._rng)
        ):
            if batch is None:
                terms: dict[str, Any] = {}
            elif shortcut is None:
                optimizer.zero_grad()
                loss, terms = self.compute_loss(batch, coefficients)
                loss.backward()
                terms = {name: torch.as_tensor(value).detach() for name, value in {**terms, "loss": loss}.items()}
            else:
                terms = shortcut.compute_gradients(batch, coefficients, self.vf_coef)
            for name, value in terms.items():
                history[name].append(value)
            moved = approximate_kl(terms["log_ratios"]) if terms and self.target_kl is not None else 0.0
            everyones = self._ranks.average_gradients(optimizer, len(batch.actions) if batch else 0, moved)
            if self.target_kl is not None and everyones > 1.5 * self.target_kl:
                break
            if self.max_grad_norm is not None:
                torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            step()
            if shortcut is not None and not index:
                step = quick_step(optimizer)
            self._teachers.train_signals(
                partial(rollout.transitions, batch._rows) if batch and batch._rows is not None else None
            )
        statistics = {}
        if "log_ratios" in history:
            log_ratios = torch.cat(history.pop("log_ratios"))
            statistics["approx_kl"] = approximate_kl(log_ratios)
            statistics["clip_fraction"] = clip_fraction(log_ratios, coefficients["clip_range"])
        return statistics | {name: float(sum(values) / len(values)) for name, values in history.items()}

    def _shortcut(self) -> NumpyPolicy | None:
        """The NumPy form of the network and the loss, where it gives the same results sooner."""
        stock_loss = getattr(self.compute_loss, "__func__", None) is _STOCK_LOSS
        # A large LSTM is faster in torch's own kernel.
        fits = (
            stock_loss
            and self.device.type == "cpu"
            and (not self.policy.memory_size or is_small(self.policy, self.batch_size))
        )
        return NumpyPolicy(self.policy) if fits and is_stock_network(self.policy) else None

    def dump_logs(self, iteration: int = 0) -> None:
        self._log.write(self.logger, self._training[1].collect_stats() if self._training else {})
        super().dump_logs(iteration)

    def export_onnx(self, path: str | os.PathLike[str]) -> Path:
        """Write the actor as a model that Unity runs. Returns the file's path."""
        return export_onnx(self, path)

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Write a zip with all that training needs to go on. A failure leaves an earlier file as it was."""
        save_model(self, path, exclude or (), include or ())

    @classmethod
    def load(
        cls: type[SelfUnityPPO],
        path: Location,
        env: GymEnv | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfUnityPPO:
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

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        raise NotImplementedError(
            "UnityPPO collects inside learn. Use a callback's on_rollout_start and on_rollout_end."
        )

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
        arguments = {"streams": list(streams), "seed": seeds[1], **self.policy_kwargs}
        if hidden := hidden_columns(streams, self.observation_space):
            arguments["hidden_columns"] = [*arguments.get("hidden_columns", ()), *hidden]
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments)
        assert isinstance(policy, UnityPolicy)
        with seeded_initialization(seeds[2]):
            signals = build_signals(streams, SignalContext(self.observation_space, self.action_space, policy.settings))
        if self._chooses_device:
            self.device = choose_device(policy, self.batch_size)
        self.policy, self.signals = policy.to(self.device), signals.to(self.device)
        self._teachers = Teachers(self, streams)
        reconcile_float_orders(self)
        warn_if_not_exportable(policy)

    def _check_settings(self) -> None:
        """Settings are plain attributes, as in SB3, so they are checked again whenever they come into use."""
        vars(self).update(validate(PPOSettings, {name: getattr(self, name) for name in PPOSettings.model_fields}))
        if self.n_steps is not None and self.buffer_size is not None:
            raise ValueError(f"Pass n_steps ({self.n_steps}) or buffer_size ({self.buffer_size}), not both.")
        if self.threaded and (type(self).train is not UnityPPO.train or "train" in vars(self)):
            raise ValueError("With threaded, updates do not go through train, which this model overrides.")
        if self.threaded and "compute_loss" in vars(self):
            raise ValueError("With threaded, a copy of the model is trained, so override compute_loss in a subclass.")
        for name in LINEAR_ENDS:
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

    @property
    def _rows_per_update(self) -> int:
        return self.n_steps * self.n_envs if self.n_steps else self.buffer_size or _DEFAULT_BUFFER_SIZE

    def _start_counting(self, total_timesteps: float, restart: bool, tb_log_name: str) -> None:
        """SB3's ``_setup_learn`` without its reset, which would tie training to the env's fixed rows."""
        if not isinstance(total_timesteps, int | float | np.number) or not 0 <= total_timesteps < np.inf:
            raise ValueError(f"total_timesteps must be a number of at least 0, not {total_timesteps!r}.")
        self._check_settings()
        self._ranks = Ranks.join()
        if self.threaded and self._ranks.size > 1:
            raise ValueError("threaded cannot be used with several ranks, which already play at their own pace.")
        self._teachers.prepare(self._streams())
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
        done = self._lifetime_steps / self.max_steps if self.max_steps else self.num_timesteps / self._total_timesteps
        return max(0.0, 1 - done)

    def _coefficients(self) -> dict[str, float]:
        remaining = self._current_progress_remaining
        values = {
            name: scheduled_value(name, getattr(self, name), getattr(self, f"{name}_schedule"), remaining)
            for name in LINEAR_ENDS
        }
        if self.clip_range_vf is not None:
            values["clip_range_vf"] = scheduled_value("clip_range_vf", self.clip_range_vf, "constant", remaining)
        return values

    def _record_update(self, rollout: Rollout, statistics: dict[str, float]) -> None:
        if len(rollout.rows):
            statistics["explained_variance"] = explained_variance(rollout.values.ravel(), rollout.returns.ravel())
        statistics = self._ranks.mean_of(statistics, len(rollout.rows))
        if isinstance(log_std := getattr(self.policy.action_head, "log_std", None), Tensor):
            statistics["std"] = log_std.exp().mean().item()
        self._log.add_update(self.logger, statistics)
        self._log.add_streams(self.policy.streams, rollout, self._ranks)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        optimizers = [name for name in ("signal_optimizer", "cloning_optimizer") if getattr(self, name) is not None]
        return ["policy", "policy.optimizer", *(["signals"] if self.signals.state_dict() else []), *optimizers], []

    @property
    def _learned_parts(self) -> dict[str, Any]:
        return {name: attrgetter(name)(self) for name in self._get_torch_save_params()[0]}


_STOCK_LOSS = UnityPPO.compute_loss  # Kept here, so that a loss assigned to the class counts as another.
