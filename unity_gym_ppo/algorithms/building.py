"""A model's settings, and the one way in which its networks are built from them."""

import secrets
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from unity_gym_ppo._arguments import check_choice, check_integer, describe_choices
from unity_gym_ppo._launch import launch
from unity_gym_ppo._logging import log
from unity_gym_ppo.algorithms.keywords import show_keywords
from unity_gym_ppo.algorithms.learning import FeedAlgorithm
from unity_gym_ppo.checkpoints.float_orders import reconcile_float_orders
from unity_gym_ppo.checkpoints.model_file import ModelFile, with_network
from unity_gym_ppo.config.presets import keywords_with_preset
from unity_gym_ppo.config.registry import TRAINER_TYPES, preset_takers
from unity_gym_ppo.config.settings import EXTRINSIC, Schedule
from unity_gym_ppo.config.trainers.spec import TrainerSpec
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.envs.behavior_env import BehaviorEnv, unity_env_in
from unity_gym_ppo.networks.layers import drawing_from, seeded_initialization
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.spaces import noted_roles, require_same_layout
from unity_gym_ppo.rewards.built_in import SignalContext
from unity_gym_ppo.rewards.demo_buffer import DemoLoader
from unity_gym_ppo.rewards.registry import hidden_columns, read_streams
from unity_gym_ppo.rewards.reward_streams import RewardStreams
from unity_gym_ppo.training.devices import (
    check_device,
    choose_device,
    describe_device,
    explaining_full_gpu,
    make_cuda_repeatable,
)
from unity_gym_ppo.training.fast.path import LossFunction
from unity_gym_ppo.training.schedules import LINEAR_ENDS, scheduled_value, with_implied
from unity_gym_ppo.training.state import NormalizerStage, TrainingState
from unity_gym_ppo.training.trainer import Trainer

SelfModel = TypeVar("SelfModel", bound="ConfiguredAlgorithm")


class ConfiguredAlgorithm(FeedAlgorithm):
    """Settings are plain attributes, as in SB3: one for each field of its spec's ``settings``."""

    _spec: ClassVar[TrainerSpec]
    _trainer_class: ClassVar[type[Trainer[Any]]]
    #: The algorithm's own ``compute_loss``. It is kept to notice when a user has replaced that method.
    _stock_loss: ClassVar[Any] = None
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"), UnityPolicy
    )
    batch_size: int
    time_horizon: int
    learning_rate_schedule: str
    max_steps: int | None
    summary_freq: int | None
    reward_signals: Mapping[str, Mapping[str, Any]]
    behavioral_cloning: Mapping[str, Any] | None
    threaded: bool

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "trainer_type" in vars(cls):
            cls._spec = TRAINER_TYPES[cls.trainer_type]
            show_keywords(cls, cls._spec.settings, ConfiguredAlgorithm.__init__)

    def __init__(
        self,
        policy: str | type[UnityPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        *,
        preset: str | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        """Build a model for this env.

        Args:
            policy: `UnityPolicy` or a subclass. `MlpPolicy`, `CnnPolicy` and `MultiInputPolicy` all name it.
            env: A `UnityVecEnv`, any other `VecEnv`, a Gymnasium env, or the id of one.
            settings: Those of the algorithm.
            stats_window_size: The episodes that `rollout/` statistics average over.
            tensorboard_log: The folder for TensorBoard's files.
            policy_kwargs: The policy's arguments.
            verbose: 1 prints the logs.
            seed: Fixes the whole run, the env included.
            device: A torch device. `auto` takes a GPU only for a network large enough to gain from it.
        """
        from_subclass, name, fields = set(vars(self)), type(self).__name__, self._spec.settings.model_fields
        if isinstance(policy, str):
            check_choice("policy", policy, self.policy_aliases)
            policy = self.policy_aliases[policy]  # type: ignore[assignment]
        if not (isinstance(policy, type) and issubclass(policy, UnityPolicy)):
            raise TypeError(
                f"policy must be UnityPolicy, a subclass, or one of {list(self.policy_aliases)}, not {policy!r}."
            )
        if isinstance(env, VectorEnv):
            raise TypeError("SB3 takes no Gymnasium VectorEnv. For a Unity game, pass a UnityVecEnv.")
        for key in settings.keys() - fields.keys():
            raise TypeError(f"{name} got an unexpected keyword argument {key!r}. {describe_choices(key, fields)}")
        if learning_rate is not None:
            settings["learning_rate"] = learning_rate
        if preset is not None:
            if not self._spec.takes_preset:
                raise ValueError(f"A preset is for {preset_takers()}, and cannot be used with {self._spec.class_name}.")
            given = with_implied({**settings, "preset": preset, "policy_kwargs": policy_kwargs or {}}, fields)
            settings = keywords_with_preset(self._spec, given)
            policy_kwargs = settings["policy_kwargs"]
        # The arguments may be those of a model for an earlier version of the game, whose rays were others.
        policy_kwargs = policy_kwargs and {key: value for key, value in policy_kwargs.items() if key != "ray_inputs"}
        settings = {key: settings.get(key, field.default) for key, field in fields.items()}
        self.training_state = TrainingState()
        super().__init__(
            policy,
            env,
            settings["learning_rate"],
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=0,  # SB3 would name the device now, before it has been chosen.
            seed=seed,
            device="cpu" if device == "auto" else check_device(device),
            **self._sb3_arguments(settings),
        )
        if settings["reward_signals"] is None:
            settings["reward_signals"] = {EXTRINSIC: {}}
        self._assign(settings)
        self.verbose, self._chooses_device, self._demos = verbose, device == "auto", DemoLoader()
        self._trainer = self._make_trainer()
        self._forget_open_episodes()
        self._own_attributes = {*vars(self), "_own_attributes"} - from_subclass
        if _init_setup_model:
            if env is None:
                raise ValueError(
                    f"{name} needs an env. To use a saved model without one, call {name}.load; to clone a recording, "
                    f"{name}.from_demo."
                )
            self._build({})
            self._prepare_to_learn()  # So that a mistake, such as a wrong recording, is raised now.
            if verbose:
                log.info(f"Using {describe_device(self.device)}.")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self._spec.settings.model_fields:
            self._frozen_settings: Any = None

    @property
    def gamma(self) -> float:
        """The extrinsic stream's discount. If its entry in ``reward_signals`` has a ``gamma``, this is that one."""
        return self._extrinsic_entry().get("gamma", vars(self)["gamma"])

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        vars(self)["gamma"] = gamma
        if (entry := self._extrinsic_entry()).get("gamma", gamma) != gamma:
            self.reward_signals = {**self.reward_signals, EXTRINSIC: {**entry, "gamma": gamma}}

    @property
    def lr_schedule(self) -> Schedule:
        return lambda remaining: scheduled_value(
            "learning_rate", self.learning_rate, self.learning_rate_schedule, remaining
        )

    @lr_schedule.setter
    def lr_schedule(self, schedule: Schedule) -> None:
        self.learning_rate, self.learning_rate_schedule = schedule, "constant"

    def get_parameters(self) -> dict[str, dict[str, Any]]:
        return with_network(super().get_parameters(), self.policy.input_settings)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        if not isinstance(load_path_or_dict, dict):
            file = ModelFile(load_path_or_dict)
            load_path_or_dict = with_network(file.parameters, file.network)
        super().set_parameters(load_path_or_dict, exact_match, device="cpu" if device == "auto" else device)
        if "policy" in load_path_or_dict and (network := getattr(load_path_or_dict, "network", None)):
            # SAC's target network has to stay a copy of the critic, so there only the rays follow.
            taken = {"ray_inputs": network["ray_inputs"]} if self.training_state.networks else network
            statistics = self.policy.inputs.state_dict()
            self.policy.set_input_settings(taken)
            self.policy.inputs.load_state_dict(statistics)
            self._fit_sensors_to_env()
        self.training_state.note_taught()
        stage = NormalizerStage.TRAINED if self.policy.inputs.has_statistics else NormalizerStage.EMPTY
        self.training_state.progress.normalizer_stage = stage

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """Go on in another env with the same spaces. Unlike in SB3, it may have another number of rows."""
        env, previous_rows = self._wrap_env(env, self.verbose), self.n_envs
        require_same_layout(dict(self.policy.settings), env.observation_space)
        self.n_envs, keeps_episodes = env.num_envs, env is self.env and not force_reset
        try:
            super().set_env(env, force_reset)
        except ValueError:
            self.n_envs = previous_rows
            raise
        if not keeps_episodes:
            self._forget_open_episodes()
            self.training_state.stop_recording()
        self._fit_sensors_to_env()

    # What an algorithm may override.

    def _sb3_arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Further arguments for the constructor of SB3's class."""
        return {"support_multi_env": True}

    def _policy_arguments(self) -> dict[str, Any]:
        return self.policy_kwargs

    def _make_networks(self, policy: UnityPolicy) -> dict[str, torch.nn.Module]:
        """What it trains beside the policy, by name. Each also needs an attribute of that name."""
        return {}

    def _check_settings(self) -> None:
        """This runs when the model is built, and again whenever `learn` starts."""
        self._frozen_settings = None  # Some may have been written to `__dict__`, as SB3 itself does.
        self._assign(dict(validate(self._spec.settings, dict(self._settings()))))
        for name in LINEAR_ENDS.keys() & self._spec.settings.model_fields.keys():
            if callable(getattr(self, name)) and getattr(self, f"{name}_schedule", "constant") != "constant":
                raise ValueError(f"{name} is a function, so it cannot also have {name}_schedule='linear'.")

    def _prepare_to_learn(self) -> None:
        self._check_settings()
        state, streams = self.training_state, self._trainer.stream_settings()
        if self._collector is None:  # Otherwise the buffer has been allocated already.
            self._trainer.check_room()
        if self.threaded and self._trainer.ranks.size > 1:
            raise ValueError("threaded cannot be used with several ranks, which already play at their own pace.")
        if self._trainer.ranks.size > 1 and getattr(self.get_vec_normalize_env(), "training", False):
            raise ValueError(
                "VecNormalize would keep other statistics on each rank. Use policy_kwargs={'normalize': True}."
            )
        if (
            state.rewards.info_keys
            and isinstance(self.env, BehaviorEnv)
            and not self.env.player_pool.players[0].has_infos
        ):
            raise ValueError(
                f"A reward stream reads the info keys {state.rewards.info_keys}, but Unity sends no info. Put the "
                "reward in a sensor, and use the source 'sensor'."
            )
        with self._demos.reopening(self.env, self.observation_space, self.action_space, state.float_orders):
            state.rewards.prepare(streams, self._demos)
            state.cloning.prepare(self.policy, self._settings(), self._demos)

    # Building.

    def _build(self, attributes: Mapping[str, Any]) -> None:
        """Every model is built here, after the ``attributes`` that its constructor was not given, such as spaces."""
        self._assign(attributes)
        if self.seed is not None:
            check_integer("seed", self.seed, 0, 2**32 - 1)
            self.training_state.layer_generator = torch.Generator().manual_seed(self._env_seed())
        with drawing_from(self.training_state.layer_generator):
            self._setup_model()

    def _setup_model(self) -> None:
        self._check_settings()
        state = self.training_state
        entropy = secrets.randbits(64) if self.seed is None else self.seed
        rng_seed, policy_seed, other_seed = np.random.SeedSequence(entropy).generate_state(3).tolist()
        state.rng = np.random.default_rng(rng_seed)
        streams = read_streams(self.reward_signals, self.gamma)
        roles = noted_roles(self.observation_space)
        # The arguments may be those of a model for an earlier version of the game, so they have no say in these.
        facts = {name: value for name, value in roles.items() if name in ("sensor_names", "ray_tags")}
        self.policy_kwargs = {**roles, **self.policy_kwargs, **facts}
        arguments = {"streams": list(streams), "seed": policy_seed, **self._policy_arguments()}
        if hidden := hidden_columns(streams, self.observation_space):
            arguments["hidden_columns"] = [*arguments.get("hidden_columns", ()), *hidden]
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments)
        assert isinstance(policy, UnityPolicy)
        with seeded_initialization(other_seed):
            rewards = RewardStreams(streams, SignalContext(self.observation_space, self.action_space, policy.settings))
            state.policy, state.rewards, state.networks = policy, rewards, self._make_networks(policy)
        if self._chooses_device:
            self.device = choose_device(policy, self.batch_size)
        with explaining_full_gpu():
            for network in (policy, rewards.signals, *state.networks.values()):
                network.to(self.device)
        state.cloning.configure(policy, self._settings())
        if self.seed is not None:
            self._seed_env_and_device()
        self._fit_sensors_to_env()
        if type(policy) is not UnityPolicy or policy.settings.features_extractor_class is not None:
            from unity_gym_ppo.export.exporter import warn_if_not_exportable

            warn_if_not_exportable(policy)

    def _env_seed(self) -> int:
        rows_before = 0 if unity_env_in(self.env) else launch().rank * self.n_envs  # Unity envs add the rank.
        return (int(self.seed or 0) + rows_before) % 2**32

    def _seed_env_and_device(self) -> None:
        """SB3's ``set_random_seed`` without the global generators, which are the user's."""
        self.action_space.seed(self._env_seed())
        if self.env is not None:
            self.env.seed(self._env_seed())
        if self.device.type == "cuda":
            make_cuda_repeatable()

    def _fit_sensors_to_env(self) -> None:
        if self.env is not None:
            require_same_layout(dict(self.policy.settings), self.env.observation_space)
        reconcile_float_orders(self.training_state, self.env)
        # Taking weights may have changed these, and loading builds the policy from its arguments.
        for name, value in self.policy.input_settings.items():
            if value or name in self.policy_kwargs or (name == "ray_inputs" and self.policy.settings.ray_sensors):
                self.policy_kwargs = {**self.policy_kwargs, name: value}

    def _make_trainer(self) -> Trainer[Any]:
        return self._trainer_class(self.training_state, self._settings, self._custom_loss)

    def _custom_loss(self) -> LossFunction | None:
        loss = getattr(self, "compute_loss", None)
        return None if getattr(loss, "__func__", loss) is getattr(self._stock_loss, "__func__", None) else loss

    def _settings(self) -> Any:
        """A frozen copy. It is asked for at every exchange, so it is cached until a setting is assigned."""
        if self._frozen_settings is None:
            values = {name: getattr(self, name) for name in self._spec.settings.model_fields}
            self._frozen_settings = self._spec.settings.model_construct(**values)
        return self._frozen_settings

    def _assign(self, attributes: Mapping[str, Any]) -> None:
        """``gamma`` goes first, so that one in the ``reward_signals`` beside it wins."""
        for name in sorted(attributes, key=lambda name: name != "gamma"):
            setattr(self, name, attributes[name])

    def _extrinsic_entry(self) -> Mapping[str, Any]:
        signals = vars(self).get("reward_signals")
        entry = signals.get(EXTRINSIC) if isinstance(signals, Mapping) else None
        return entry if isinstance(entry, Mapping) else {}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [name for name in self.training_state.parts if name not in self.training_state.user_parts], []
