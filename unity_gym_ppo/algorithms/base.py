"""The base of every algorithm, and the ways into and out of a model: YAML, recordings, checkpoints, zips and ONNX."""

import copy
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from mlagents_envs.base_env import BehaviorSpec
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces, get_system_info

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo._hub import is_on_hub
from unity_gym_ppo._logging import log
from unity_gym_ppo.algorithms.building import ConfiguredAlgorithm
from unity_gym_ppo.algorithms.opening import open_to_take_from
from unity_gym_ppo.checkpoints.archive import Location
from unity_gym_ppo.checkpoints.conditions import conditions_in_run
from unity_gym_ppo.checkpoints.encoding import is_plain
from unity_gym_ppo.checkpoints.mlagents import importing as mlagents_import
from unity_gym_ppo.checkpoints.mlagents.adam import take_moments
from unity_gym_ppo.checkpoints.mlagents.checkpoint import Checkpoint
from unity_gym_ppo.checkpoints.mlagents.weights import copy_weights
from unity_gym_ppo.checkpoints.model_file import STATE_KEYS, ModelFile, with_network, write_model
from unity_gym_ppo.checkpoints.transfer.weights import Transfer, take_progress, take_weights
from unity_gym_ppo.config.run_config import load_config
from unity_gym_ppo.demos.demonstrations import Demonstrations
from unity_gym_ppo.demos.loading import recorded_sensors
from unity_gym_ppo.envs.behavior_env import unity_env_in
from unity_gym_ppo.envs.conditions import conditions_of
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.behaviors import without_team
from unity_gym_ppo.players.spaces import action_space_of, annotate, observation_space_of
from unity_gym_ppo.results.folder import find_model
from unity_gym_ppo.rewards.demo_buffer import DemoLoader
from unity_gym_ppo.training.devices import explaining_full_gpu
from unity_gym_ppo.training.pretrain import pretrain
from unity_gym_ppo.training.schedules import SampledSchedule, with_implied

SelfModel = TypeVar("SelfModel", bound="UnityAlgorithm")
# These name keys of the zip, so renaming one takes a new format version.
_ESSENTIAL = ("observation_space", "action_space", "policy_class", "policy_kwargs")
_SB3_SETTINGS = ("seed", "verbose", "tensorboard_log", "_stats_window_size")
# The preset would change how the weights of ML-Agents see their inputs.
_AS_MLAGENTS_TRAINS: dict[str, Any] = {"critic_layer_norm": False, "ray_sensors": {}}


class UnityAlgorithm(ConfiguredAlgorithm):
    """A subclass sets ``trainer_type``, which names its spec, and ``_trainer_class``."""

    @classmethod
    def from_config(
        cls: type[SelfModel], path: str | os.PathLike[str], env: GymEnv | str, **overrides: Any
    ) -> SelfModel:
        """Build a model from the settings that an ML-Agents YAML file has for the env's behavior.

        Args:
            path: The file. The env gets each of its ``environment_parameters`` that has no curriculum, unless the env
                has a value for that one.
            env: As for the constructor.
            overrides: Constructor arguments, which win over the file. ``policy_kwargs`` are merged with its own.
        """
        unity = unity_env_in(env)
        config = load_config(path, preset=overrides.pop("preset", None))
        behavior = config.behavior(without_team(unity.behavior) if unity else None)
        if behavior.trainer_type != cls.trainer_type:
            raise ValueError(
                f"{path} has trainer_type: {behavior.trainer_type}, so call {behavior.spec.class_name}.from_config."
            )
        parameters = config.environment_parameters.items()
        fixed = {name: one.curriculum[0].value.for_env() for name, one in parameters if len(one.curriculum) == 1}
        can_set = unity is not None and unity.player_pool.players[0].has_side_channels
        of_a_run = {
            "self_play": behavior.self_play,
            "init_path": behavior.init_path,
            "stop_at_reward": behavior.stop_at_reward is not None,
            "stop_after_stall": behavior.stop_after_stall,
            "environment_parameters": fixed and not can_set,
            "curriculum": len(fixed) < len(parameters),
        }
        if dropped := list(filter(of_a_run.get, of_a_run)):
            warnings.warn(
                f"from_config leaves out the file's {' and '.join(dropped)}, which only a whole run has. Call "
                "train(config, source) to use them.",
                stacklevel=2,
            )
        arguments = {"policy": UnityPolicy, "env": env, **behavior.arguments()}
        arguments["policy_kwargs"].update(overrides.pop("policy_kwargs", None) or {})
        model = cls(**arguments | with_implied(overrides, cls._spec.settings.model_fields))
        if unity and can_set and fixed:
            unity.set_environment_parameters(fixed | unity.player_pool.channels.parameter_values)
        return model

    @classmethod
    def from_mlagents(
        cls: type[SelfModel], checkpoint: str | os.PathLike[str], env: GymEnv | None = None, **settings: Any
    ) -> SelfModel:
        """Read a ``.pt`` of mlagents-learn, to predict, export or train on. Only tensors are read from it.

        Args:
            checkpoint: The file. It gives the architecture, the weights, Adam's state, the normalizer and the steps.
            env: An env with its sensors and actions. Without one, they are read from the ``.onnx`` beside it.
            settings: Constructor arguments, since a checkpoint holds no hyper-parameters, nor ``sequence_length``.
        """
        file = Checkpoint(find_model(checkpoint))
        network = {**file.network_settings(), **(_AS_MLAGENTS_TRAINS if settings.get("preset") else {})}
        settings["policy_kwargs"] = {**network, **(settings.get("policy_kwargs") or {})}
        model: UnityAlgorithm = cls(settings.pop("policy", UnityPolicy), env, _init_setup_model=False, **settings)
        with mlagents_import.fitting(file, None if env is None else model.observation_space) as spec:
            model._build({} if spec is None else _spaces_of(spec))
            take_moments(model.policy.optimizer, file, model._copy_checkpoint)
            streams = model._copy_checkpoint(file)
        mlagents_import.take_progress(model.training_state, file, streams, cls.trainer_type)
        if unity_env_in(env) is None and "scrambled_sensors" in settings["policy_kwargs"]:
            model.training_state.float_orders = {}  # The user has said in which order the images come.
        model._fit_sensors_to_env()
        return model  # type: ignore[return-value]

    @classmethod
    def from_demo(cls: type[SelfModel], demo: str | os.PathLike[str] | Demonstrations, **settings: Any) -> SelfModel:
        """Build an untrained model with a recording's sensors and actions, to `pretrain` with no game running.

        Args:
            demo: A path, or what `load_demo` returned.
            settings: Constructor arguments.
        """
        spaces = _spaces_of(*recorded_sensors(demo))
        model: UnityAlgorithm = cls(settings.pop("policy", UnityPolicy), None, _init_setup_model=False, **settings)
        model._build(spaces)
        return model  # type: ignore[return-value]

    @explaining_full_gpu()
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
        state, loader = self.training_state, DemoLoader()
        with loader.reopening(self.env, self.observation_space, self.action_space, state.float_orders):
            summary = pretrain(state, demo, loader, n_epochs, batch_size, learning_rate)
        self._forget_open_episodes()  # What is in the buffer came from another policy.
        if self.verbose:
            log.info(summary)
        return self

    def export_onnx(self, path: str | os.PathLike[str], *, temperature: float = 1.0, value: bool = False) -> Path:
        """Write the actor as a model that Unity runs, as the function `export_onnx` does. Returns the file's path."""
        from unity_gym_ppo.export.exporter import export_onnx  # Importing onnx would delay every start.

        return export_onnx(self, path, temperature=temperature, value=value)

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Write a zip with all that training needs to go on. A failure leaves an earlier file as it was."""
        include, parameters, settings = list(include or ()), self.get_parameters(), self._setting_names()
        exclude = {*(exclude or ()), *self._excluded_save_params()} - {*include}
        # What a subclass has added is saved too, as far as that needs no pickle.
        foreign = sorted(vars(self).keys() - self._own_attributes - exclude - {*_ESSENTIAL})
        added = [name for name in foreign if is_plain(getattr(self, name))]
        if dropped := [name for name in foreign if name not in added and name not in parameters]:
            warnings.warn(
                f"The attributes {dropped} are not saved, since they are not plain data. Name modules and optimizers "
                "in _get_torch_save_params, and what needs no saving in _excluded_save_params.",
                stacklevel=2,
            )
        for name in include:
            if not is_plain(getattr(self, name, NotImplemented)):
                raise ValueError(
                    f"Cannot include {name!r}: only attributes made of numbers, text, arrays, lists and dicts "
                    "are saved."
                )
        names = [*_ESSENTIAL, *(name for name in (*settings, *added, *include) if name not in exclude)]
        values = {name: getattr(self, name) for name in names}
        if "reward_signals" in values:  # Loading builds the value heads in this order.
            values["reward_signals"] = {name: self.reward_signals[name] for name in self._trainer.stream_settings()}
        values.update({name: SampledSchedule.of(values[name]) for name in settings if callable(values.get(name))})
        state = copy.copy(self.training_state)
        state.trained_under = conditions_of(self)
        write_model(path, self.trainer_type, values, state, parameters, exclude)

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
            path: The file, with or without ``.zip``, or a run's folder for its latest checkpoint.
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
        if isinstance(path, str | os.PathLike) and (is_on_hub(path) or _names_folder(path)):
            path = find_model(path, unity.behavior if (unity := unity_env_in(env)) else None)
            if path.suffix == ".pt":
                raise ValueError(f"{path} is a checkpoint of mlagents-learn, so call from_mlagents.")
        file, custom_objects = path if isinstance(path, ModelFile) else ModelFile(path), custom_objects or {}
        if (saved_by := file.algorithm.upper()) != cls.trainer_type.upper():
            raise ValueError(f"{file.location} was trained with {saved_by}, so call Unity{saved_by}.load.")
        if "preset" in kwargs:
            raise ValueError("A saved model keeps the recipe that it began with. Change its settings one by one.")
        for name in kwargs:
            check_choice("setting", name, dict.fromkeys([*cls._setting_names(), *file.keys]))
        # As in SB3, a custom object that is named like an attribute replaces it.
        changes = {name: value for name, value in custom_objects.items() if name in file.keys} | kwargs
        changes = with_implied(changes, cls._setting_names())
        stored = file.attributes(custom_objects, leave_out=changes)
        values = stored | changes

        model: UnityAlgorithm = cls(policy=values["policy_class"], env=env, device=device, _init_setup_model=False)
        if model.env is not None:
            check_for_correct_spaces(model.env, values["observation_space"], values["action_space"])
            values["n_envs"] = model.n_envs
        model._assign({name: value for name, value in stored.items() if name not in STATE_KEYS})
        model._build({name: value for name, value in changes.items() if name not in STATE_KEYS})
        if "reward_signals" in changes and "reward_signals" in file.keys:
            # Value heads and signals go by their names, and the new settings may have other ones.
            others = {name: value for name, value in custom_objects.items() if name != "reward_signals"}
            source = cls.load(file, None, "cpu", others)  # type: ignore[arg-type]
            if fresh := take_weights(model.training_state, source.training_state).fresh:
                warnings.warn(f"With these reward_signals, some parts start fresh: {', '.join(fresh)}.", stacklevel=2)
            take_progress(model.training_state, source.training_state, with_generators=False)
        else:
            model._load_parameters(file)
        file.restore(model.training_state, values, model._stats_window_size, with_generators="seed" not in changes)
        if "_trained_under" not in file.keys and isinstance(file.location, str | os.PathLike):
            model.training_state.trained_under = conditions_in_run(file.location, model.training_state.run.lessons)
        model._fit_sensors_to_env()
        return model  # type: ignore[return-value]

    def initialize_from(self: SelfModel, source: "str | os.PathLike[str] | UnityAlgorithm") -> SelfModel:
        """Start from what another model has learned, even if the game's sensors or actions, or the sizes, have changed.

        It logs what was kept and what was assumed. The settings and the step count stay this model's own.

        Args:
            source: A model, its ``.zip``, a ``.pt`` of mlagents-learn, or the folder of a run of either.
        """
        title, unity = "another model", unity_env_in(self.env)
        if not isinstance(source, UnityAlgorithm):
            path = find_model(source, without_team(unity.behavior) if unity else None)
            title, source = str(path), open_to_take_from(path, self)
        log.info(f"Initialized from {title}.{self.take_weights_from(source).describe()}")
        self._forget_open_episodes()  # What is in the buffer came from another policy.
        return self

    def take_weights_from(self, source: "UnityAlgorithm") -> Transfer:
        """Internal: as `initialize_from`, without logging."""
        state, earlier = self.training_state, source.training_state
        transfer = take_weights(state, earlier)
        kinds = {(one.trainer_type, one.policy.settings.shared_critic) for one in (self, source)}
        keeps_critic = len(kinds) == 1 and not any(
            name.startswith("critic") or name == "value_head" for name in transfer.fresh
        )
        state.trained_under = earlier.trained_under
        if not (earlier.has_met_no_outcome and state.is_untaught):  # Such weights need all the help that new ones get.
            state.note_taught()
            state.trained_streams = earlier.valued_streams if keeps_critic else []
        self._fit_sensors_to_env()
        return transfer

    def _load_parameters(self, file: ModelFile) -> None:
        # An optimizer may have been left out in saving, and cloning may have been turned on or off since.
        parameters = {name: state for name, state in self.get_parameters().items() if name.endswith("optimizer")}
        parameters = with_network(parameters | file.parameters, file.network)
        if self.cloning_optimizer is None:
            parameters.pop("cloning_optimizer", None)
        try:
            self.set_parameters(parameters)
            self.training_state.trained_streams = None  # The file says what they have been taught.
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"The weights in {file.location} do not fit the network that its settings build: {error}"
            ) from None

    def _copy_checkpoint(self, checkpoint: Checkpoint) -> list[str]:
        """Returns the streams whose critics it had."""
        copy_weights(checkpoint, self.policy)
        return checkpoint.streams if checkpoint.critic else []

    @classmethod
    def _setting_names(cls) -> list[str]:
        return [*cls._spec.settings.model_fields, *_SB3_SETTINGS]


def _names_folder(path: str | os.PathLike[str]) -> bool:
    return Path(path).expanduser().is_dir() and not Path(f"{os.fspath(path)}.zip").expanduser().is_file()


def _spaces_of(spec: BehaviorSpec, seen: Sequence[np.ndarray] = ()) -> Mapping[str, Any]:
    observation_space = annotate(observation_space_of(spec), spec, transformed=False, seen=seen)
    return {"observation_space": observation_space, "action_space": action_space_of(spec.action_spec)}
