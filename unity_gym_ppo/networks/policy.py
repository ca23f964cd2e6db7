"""ML-Agents' actor and critic as an SB3 policy."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from unity_gym_ppo.config.settings import EXTRINSIC, INPUT_SETTINGS, NetworkSettings
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.networks.body import Body
from unity_gym_ppo.networks.critic import Critic
from unity_gym_ppo.networks.distribution import SAMPLE_LIMIT, ActionDistribution
from unity_gym_ppo.networks.extractor import ExtractorBody
from unity_gym_ppo.networks.heads import ActionHead, ActionParameters, value_head
from unity_gym_ppo.networks.inputs import SensorInputs
from unity_gym_ppo.networks.layers import normalize_sums, seeded_initialization
from unity_gym_ppo.networks.memory import Memory, Sequences
from unity_gym_ppo.networks.prediction import State, predict_with
from unity_gym_ppo.players.spaces import MASK_KEY, observation_parts
from unity_gym_ppo.unity.action_layout import ActionLayout


class UnityPolicy(BasePolicy):
    """An actor for any mix of sensors and of continuous and masked discrete actions, and a critic for each stream.

    To change the network, override `make_body`, `make_action_head` or `make_value_head`. Training, ``predict`` and
    export all run the modules that these return.

    With memory, `predict` carries it from call to call. SB3's other methods have no place for it, and take each
    observation for the first of an episode.

    Args:
        observation_space: Any flat or Dict space. The keys ``action_mask`` and ``deciding`` are not sensors.
        action_space: A Box, Discrete, MultiDiscrete or MultiBinary, or a Dict of a Box and one of the others.
        lr_schedule: Gives the first learning rate.
        streams: The names of the reward streams.
        seed: Fixes the initial weights and the sampling.
        make_critic: Internal: builds an algorithm's own critic, once the policy has its actor.
        optimizer_class: The optimizer for all weights.
        optimizer_kwargs: Its arguments.
        network: The fields of `NetworkSettings`.
    """

    _is_making_critic = False  # `make_body` has no argument to tell it, since users override it.

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        *,
        streams: Sequence[str] = (EXTRINSIC,),
        seed: int | None = None,
        make_critic: "Callable[[UnityPolicy], Critic] | None" = None,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        **network: Any,
    ) -> None:
        super().__init__(
            observation_space, action_space, optimizer_class=optimizer_class, optimizer_kwargs=optimizer_kwargs
        )
        self.settings = validate(NetworkSettings, network, within=("policy_kwargs",))
        self.streams, self.memory_size = tuple(streams), self.settings.memory_size or 0
        self.action_layout, self._make_critic = ActionLayout(action_space), make_critic
        self.action_spec = self.action_layout.spec
        self._check_mask_space()
        init_seed, sampling_seed = np.random.SeedSequence(
            secrets.randbits(64) if seed is None else seed
        ).generate_state(2)
        self.generator = torch.Generator().manual_seed(int(sampling_seed))
        with seeded_initialization(int(init_seed)):
            self.inputs = SensorInputs(observation_space, self.settings)
            rays, norm = tuple(self.inputs.ray_inputs.items()), self.inputs.is_on(self.settings.critic_layer_norm)
            self.settings = self.settings.model_copy(update={"ray_inputs": rays, "critic_layer_norm": norm})
            self.actor_body, self.actor_memory, n_features = self._with_memory(self._checked_body())
            self.action_head = self.make_action_head(n_features)
            self._check_critic_only_sensors()
            self._is_making_critic = True
            critic = make_critic(self) if make_critic else None
            self.critic_body: nn.Module | None = None
            self.critic_memory: Memory | None = None
            if not self.settings.shared_critic:
                self.critic_body, self.critic_memory, n_features = self._with_memory(critic or self._checked_body())
            self._set_critic_layer_norm()
            self.value_head = self.make_value_head(n_features)
            self.critic_size_head = critic.make_size_head(n_features, len(self.streams)) if critic else None
        # One fused kernel in place of a dozen small ones per tensor.
        fused = (
            {"fused": True} if optimizer_class is torch.optim.Adam and "foreach" not in self.optimizer_kwargs else {}
        )
        self.optimizer = optimizer_class(
            self.parameters(), **{"lr": lr_schedule(1.0), **fused, **self.optimizer_kwargs}
        )

    @property
    def device(self) -> torch.device:
        """As SB3's, which takes long enough to matter at every exchange."""
        head = getattr(self, "value_head", None)
        return head.weight.device if type(head) is nn.Linear else super().device

    def make_body(self) -> nn.Module:
        """A module with a ``features_dim``, from a dict of [B, *self.inputs.shapes[key]] floats to [B, features_dim].

        It is called for the actor, and again for the critic unless that is shared. Any memory comes behind it.
        """
        if self.settings.features_extractor_class is not None:
            return ExtractorBody(self.observation_space, self.settings, self._is_making_critic)
        return Body(self.inputs.shapes_for(self._is_making_critic), self.settings, for_critic=self._is_making_critic)

    def make_action_head(self, n_features: int) -> nn.Module:
        """A module from features to a ``(mean, log_std, logits)`` tuple, with None for what the behavior lacks."""
        return ActionHead(n_features, self.action_spec, self.settings.conditional_sigma, self.settings.log_std_init)

    def make_value_head(self, n_features: int) -> nn.Module:
        """A module from features to [B, len(self.streams)] values."""
        return value_head(n_features, len(self.streams))

    def get_distribution(self, obs: PyTorchObs) -> ActionDistribution:
        return self.run_actor(observation_parts(obs), None)[0]

    def predict_stream_values(self, obs: PyTorchObs) -> dict[str, Tensor]:
        """A [B] value for each reward stream."""
        return dict(zip(self.streams, self.critic_values(observation_parts(obs), None).unbind(dim=1), strict=True))

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        """[B, 1]: the value of the extrinsic stream, or of the first if there is none."""
        return self._main_value(self.critic_values(observation_parts(obs), None))

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Returns unscaled actions, values, and the log-probability of each whole action."""
        distribution, values = self.run_actor_and_critic(obs)
        actions = distribution.get_actions(deterministic)
        return self._in_sb3_form(actions), self._main_value(values), distribution.log_prob(actions)

    def evaluate_actions(self, obs: PyTorchObs, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns values, the log-probability of each whole action as `forward` gave it, and entropies."""
        distribution, values = self.run_actor_and_critic(obs)
        return self._main_value(values), distribution.log_prob(actions), distribution.entropy()

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, State | None]:
        """Actions for the env, for one observation or a batch. Hybrid actions come as a dict of arrays.

        With memory, pass the returned ``state`` to the next call, and ``episode_start`` for the rows to clear. As in
        RecurrentPPO, it is a hidden and a cell array of shape [1, rows, memory_size / 2].
        """

        def step(batch: dict[str, np.ndarray], memory: np.ndarray) -> tuple[ActionTuple, np.ndarray]:
            with torch.no_grad():
                distribution, next_memory = self.run_actor_on_arrays(batch, memory, self.device)
                return self.to_env_actions(distribution.get_actions(deterministic).cpu().numpy()), next_memory

        self.set_training_mode(False)
        return predict_with(
            step, self.observation_space, self.action_layout, self.memory_size, observation, state, episode_start
        )

    @property
    def input_settings(self) -> dict[str, Any]:
        """Internal: the values of the `INPUT_SETTINGS`."""
        return {name: getattr(self.settings, name) for name in INPUT_SETTINGS}

    def set_input_settings(self, values: Mapping[str, Any]) -> None:
        """Internal: change some of those, to suit weights that were trained with other values."""
        before, self.settings = self.settings, self.settings.model_copy(update=values)
        if (before.normalize, before.ray_inputs) != (self.settings.normalize, self.settings.ray_inputs):
            self.inputs = SensorInputs(self.observation_space, self.settings).to(self.device)
        if before.critic_layer_norm != self.settings.critic_layer_norm:
            self._set_critic_layer_norm()
        self.inputs.scrambled = self.settings.scrambled_sensors

    def scramble_sensor(self, key: str) -> None:
        self.set_input_settings({"scrambled_sensors": tuple(dict.fromkeys([*self.inputs.scrambled, key]))})

    def _set_critic_layer_norm(self) -> None:
        if isinstance(self.critic_body, Body | Critic):
            normalize_sums(self.critic_body.layers, bool(self.settings.critic_layer_norm))

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        return self._in_sb3_form(self.get_distribution(observation).get_actions(deterministic))

    def _checked_body(self) -> nn.Module:
        body = self.make_body()
        if not isinstance(getattr(body, "features_dim", None), int):
            raise TypeError(
                f"make_body must return a module with an integer features_dim, which {type(body).__name__} lacks."
            )
        return body

    def _with_memory(self, body: Any) -> tuple[nn.Module, Memory | None, int]:
        """The body, its memory, and the size of their output."""
        size = body.features_dim
        return (body, Memory(size, self.memory_size), self.memory_size // 2) if self.memory_size else (body, None, size)

    @property
    def actor_parts(self) -> nn.ModuleList:
        return nn.ModuleList(one for one in (self.actor_body, self.actor_memory, self.action_head) if one is not None)

    def actor_state(self) -> dict[str, Any]:
        """Internal: a copy, on the CPU, of all of the ``state_dict`` that acting needs."""
        state = self.state_dict().items()
        return {key: one.detach().cpu().clone() for key, one in state if not key.startswith(("critic_", "value_head"))}

    def values_of(self, features: Tensor, group_sizes: Tensor | None = None) -> Tensor:
        """[B, streams], from the critic's features behind any memory. Without [B] sizes, each agent is alone."""
        values = self.value_head(features)
        if self.critic_size_head is None or not isinstance(self.critic_body, Critic):
            return values
        sizes = features.new_ones(len(features)) if group_sizes is None else group_sizes
        return values + self.critic_size_head(self.critic_body.relative_size(sizes))

    @property
    def critic_parts(self) -> tuple[nn.Module, Memory | None]:
        return (
            (self.actor_body, self.actor_memory) if self.critic_body is None else (self.critic_body, self.critic_memory)
        )

    def _recall(self, memory: Memory | None, features: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """One step of a memory, if there is one. A state of None is an episode's start."""
        if memory is None:
            return features, state
        return memory(features, features.new_zeros(len(features), self.memory_size) if state is None else state)

    def action_parameters(
        self, sensors: Mapping[str, Tensor], state: Tensor | None
    ) -> tuple[ActionParameters, Tensor | None]:
        features, state = self._recall(self.actor_memory, self.actor_body(self.inputs(sensors)), state)
        return ActionParameters(*self.action_head(features)), state

    def run_actor(self, parts: Mapping[str, Tensor], state: Tensor | None) -> tuple[ActionDistribution, Tensor | None]:
        parameters, state = self.action_parameters(parts, state)
        return self._distribution(parameters, parts), state

    def run_actor_on_arrays(
        self, batch: Mapping[str, np.ndarray], memory: np.ndarray, device: torch.device
    ) -> tuple[ActionDistribution, np.ndarray]:
        tensors = {key: torch.from_numpy(values).to(device) for key, values in batch.items()}
        distribution, state = self.run_actor(tensors, torch.from_numpy(memory).to(device) if self.memory_size else None)
        return distribution, memory if state is None else state.cpu().numpy()

    def run_actor_and_critic(
        self, obs: PyTorchObs, sequences: Sequences | None = None
    ) -> tuple[ActionDistribution, Tensor]:
        """The distribution and the [B, streams] values, doing nothing twice."""
        parts = observation_parts(obs)
        return self.run_on_inputs(self.inputs(parts), parts, sequences)

    def run_on_inputs(
        self, inputs: Mapping[str, Tensor], parts: Mapping[str, Tensor], sequences: Sequences | None
    ) -> tuple[ActionDistribution, Tensor]:
        """``parts`` has any mask."""
        actor_states, critic_states = (None, None) if sequences is None else sequences[1:]
        if type(self.actor_body) is Body and type(self.critic_body) is Body:
            inputs = self.actor_body.laid_out(inputs)  # So that they share one copy.
        features = self._unroll(self.actor_memory, self.actor_body(inputs), actor_states, sequences)
        critic_features = features
        if self.critic_body is not None:
            critic_features = self._unroll(self.critic_memory, self.critic_body(inputs), critic_states, sequences)
        return self._distribution(self.action_head(features), parts), self.values_of(critic_features)

    def actor_distribution(self, parts: Mapping[str, Tensor], sequences: Sequences | None) -> ActionDistribution:
        states = None if sequences is None else sequences.actor_states
        features = self._unroll(self.actor_memory, self.actor_body(self.inputs(parts)), states, sequences)
        return self._distribution(self.action_head(features), parts)

    def critic_values(self, parts: Mapping[str, Tensor], sequences: Sequences | None) -> Tensor:
        (body, memory), states = self.critic_parts, None if sequences is None else sequences.critic_states
        return self.values_of(self._unroll(memory, body(self.inputs(parts)), states, sequences))

    def _unroll(
        self, memory: Memory | None, features: Tensor, states: Tensor | None, sequences: Sequences | None
    ) -> Tensor:
        if memory is None or sequences is None or states is None:
            return self._recall(memory, features, None)[0]
        return memory.unroll(features, states, sequences.lengths)

    def _distribution(self, parameters: ActionParameters, parts: Mapping[str, Tensor]) -> ActionDistribution:
        masks = parts[MASK_KEY].bool() if MASK_KEY in parts else None
        return ActionDistribution(parameters, self.action_spec, masks, self.generator, self.settings.tanh_squash)

    def to_env_actions(self, actions: np.ndarray) -> ActionTuple:
        """Turn [B, continuous size + branches] samples into what a game gets."""
        samples, choices = (
            actions[:, : self.action_spec.continuous_size],
            actions[:, self.action_spec.continuous_size :],
        )
        if self.settings.tanh_squash:
            return ActionTuple(np.tanh(samples), choices)
        return ActionTuple(np.minimum(np.maximum(samples, -SAMPLE_LIMIT), SAMPLE_LIMIT) / SAMPLE_LIMIT, choices)

    def _main_value(self, values: Tensor) -> Tensor:
        return values[:, self.streams.index(EXTRINSIC) if EXTRINSIC in self.streams else 0, None]

    def _in_sb3_form(self, actions: Tensor) -> Tensor:
        if isinstance(self.action_space, spaces.Dict):
            return actions
        actions = actions.reshape(-1, *(self.action_space.shape or ()))
        return actions if self.action_spec.continuous_size else actions.long()

    def _check_critic_only_sensors(self) -> None:
        if self.inputs.critic_only and (self.settings.shared_critic or type(self.actor_body) is not Body):
            raise ValueError(
                "critic_only_sensors cannot be used with shared_critic, an extractor or a body of your own."
            )

    def _check_mask_space(self) -> None:
        space, size = self.observation_space, sum(self.action_spec.discrete_branches)
        if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces and space[MASK_KEY].shape != (size,):
            raise ValueError(
                f"{MASK_KEY} needs an entry for each of the {size} discrete actions, not {space[MASK_KEY]}."
            )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "lr_schedule": self._dummy_schedule,
            "streams": self.streams,
            "make_critic": self._make_critic,
            "optimizer_class": self.optimizer_class,
            "optimizer_kwargs": self.optimizer_kwargs,
            **dict(self.settings),
        }
