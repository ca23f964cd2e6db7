"""ML-Agents' actor and critic as an SB3 policy."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from unity_gym_ppo.config.settings import EXTRINSIC, NetworkSettings
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.envs.spaces import DECIDING_KEY, MASK_KEY, PLAIN_KEY, ActionLayout, observation_parts
from unity_gym_ppo.networks.body import Body
from unity_gym_ppo.networks.distribution import ActionDistribution, to_env_actions
from unity_gym_ppo.networks.heads import ActionHead, value_head
from unity_gym_ppo.networks.inputs import SensorInputs
from unity_gym_ppo.networks.layers import seeded_initialization
from unity_gym_ppo.networks.normalizer import Normalizer


class UnityPolicy(BasePolicy):
    """An actor for any mix of continuous and masked discrete actions, and a critic with a value per reward stream.

    To change the network, override `make_body`, `make_action_head` or `make_value_head`. Training, ``predict`` and
    export all run the modules that these return.

    Args:
        observation_space: Any flat or Dict space. The keys ``action_mask`` and ``deciding`` are not sensors.
        action_space: A Box, Discrete, MultiDiscrete or MultiBinary, or a Dict of a Box and one of the others.
        lr_schedule: Gives the first learning rate.
        streams: The names of the reward streams.
        seed: Fixes the initial weights and the sampling.
        optimizer_class: The optimizer for all weights.
        optimizer_kwargs: Its arguments.
        network: The fields of `NetworkSettings`.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        *,
        streams: Sequence[str] = (EXTRINSIC,),
        seed: int | None = None,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        **network: Any,
    ) -> None:
        super().__init__(
            observation_space, action_space, optimizer_class=optimizer_class, optimizer_kwargs=optimizer_kwargs
        )
        self.settings = validate(NetworkSettings, network, within=("policy_kwargs",))
        self.streams = tuple(streams)
        self.action_layout = ActionLayout(action_space)
        self.action_spec = self.action_layout.spec
        self._check_mask_space()
        init_seed, sampling_seed = np.random.SeedSequence(
            secrets.randbits(64) if seed is None else seed
        ).generate_state(2)
        self.generator = torch.Generator().manual_seed(int(sampling_seed))
        with seeded_initialization(int(init_seed)):
            self.inputs = SensorInputs(observation_space, self.settings.normalize)
            self.actor_body = self.make_body()
            self.action_head = self.make_action_head(_features_dim(self.actor_body))
            self.critic_body = None if self.settings.shared_critic else self.make_body()
            self.value_head = self.make_value_head(_features_dim(self.critic_body or self.actor_body))
        # One fused kernel in place of a dozen small ones per tensor.
        fused = (
            {"fused": True} if optimizer_class is torch.optim.Adam and "foreach" not in self.optimizer_kwargs else {}
        )
        self.optimizer = optimizer_class(
            self.parameters(), **{"lr": lr_schedule(1.0), **fused, **self.optimizer_kwargs}
        )

    def make_body(self) -> nn.Module:
        """A module with a ``features_dim``, from a dict of [B, *self.inputs.shapes[key]] floats to [B, features_dim].

        It is called for the actor, and again for the critic unless that is shared.
        """
        return Body(self.inputs.shapes, self.settings)

    def make_action_head(self, n_features: int) -> nn.Module:
        """A module from features to a ``(mean, log_std, logits)`` tuple, with None for what the behavior lacks."""
        return ActionHead(n_features, self.action_spec)

    def make_value_head(self, n_features: int) -> nn.Module:
        """A module from features to [B, len(self.streams)] values."""
        return value_head(n_features, len(self.streams))

    @property
    def is_plain_mlp(self) -> bool:
        """Whether this is the stock network over vector sensors, with nothing replaced, frozen or hooked."""
        stock = (
            UnityPolicy,
            SensorInputs,
            Normalizer,
            Body,
            ActionHead,
            nn.ModuleList,
            nn.Sequential,
            nn.Linear,
            nn.SiLU,
        )
        return (
            all(
                type(module) in stock and not module._forward_hooks and not module._forward_pre_hooks
                for module in self.modules()
            )
            and all(parameter.requires_grad and parameter.dtype == torch.float32 for parameter in self.parameters())
            and all(isinstance(space, spaces.Box) and len(space.shape) == 1 for space in self.inputs.spaces.values())
        )

    def get_distribution(self, obs: PyTorchObs) -> ActionDistribution:
        parts = observation_parts(obs)
        return self._distribution(self.actor_body(self.inputs(parts)), parts)

    def predict_stream_values(self, obs: PyTorchObs) -> dict[str, Tensor]:
        """A [B] value for each reward stream."""
        return dict(zip(self.streams, self._values(obs).unbind(dim=1), strict=True))

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        """[B, 1]: the value of the extrinsic stream, or of the first if there is none."""
        return self._main_value(self._values(obs))

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Returns unscaled actions, values, and the log-probability of each whole action."""
        distribution, values = self._evaluate(obs)
        actions = distribution.get_actions(deterministic)
        return self._in_sb3_form(actions), self._main_value(values), distribution.log_prob(actions)

    def evaluate_actions(self, obs: PyTorchObs, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns values, the log-probability of each whole action as `forward` gave it, and entropies."""
        distribution, values = self._evaluate(obs)
        return self._main_value(values), distribution.log_prob(actions), distribution.entropy()

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, tuple[np.ndarray, ...] | None]:
        """Actions for the env, for one observation or a batch. Hybrid actions come as a dict of arrays."""
        self.set_training_mode(False)
        tensors, is_batch = self._to_tensors(observation)
        with torch.no_grad():
            samples = self.get_distribution(tensors).get_actions(deterministic)
        actions = self.action_layout.to_space(to_env_actions(samples.cpu().numpy(), self.action_spec))
        if not is_batch:
            actions = {key: part[0] for key, part in actions.items()} if isinstance(actions, dict) else actions[0, ...]
        return actions, state

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        return self._in_sb3_form(self.get_distribution(observation).get_actions(deterministic))

    def _evaluate(self, obs: PyTorchObs) -> tuple[ActionDistribution, Tensor]:
        """The distribution and the [B, streams] values, doing nothing twice."""
        parts = observation_parts(obs)
        inputs = self.inputs(parts)
        features = self.actor_body(inputs)
        critic_features = features if self.critic_body is None else self.critic_body(inputs)
        return self._distribution(features, parts), self.value_head(critic_features)

    def _values(self, obs: PyTorchObs) -> Tensor:
        return self.value_head((self.critic_body or self.actor_body)(self.inputs(observation_parts(obs))))

    def _distribution(self, features: Tensor, parts: Mapping[str, Tensor]) -> ActionDistribution:
        masks = parts[MASK_KEY].bool() if MASK_KEY in parts else None
        return ActionDistribution(self.action_head(features), self.action_spec, masks, self.generator)

    def _main_value(self, values: Tensor) -> Tensor:
        return values[:, self.streams.index(EXTRINSIC) if EXTRINSIC in self.streams else 0, None]

    def _in_sb3_form(self, actions: Tensor) -> Tensor:
        if isinstance(self.action_space, spaces.Dict):
            return actions
        actions = actions.reshape(-1, *(self.action_space.shape or ()))
        return actions if self.action_spec.continuous_size else actions.long()

    def _check_mask_space(self) -> None:
        space, size = self.observation_space, sum(self.action_spec.discrete_branches)
        if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces and space[MASK_KEY].shape != (size,):
            raise ValueError(
                f"{MASK_KEY} needs an entry for each of the {size} discrete actions, not {space[MASK_KEY]}."
            )

    def _to_tensors(self, observation: Any) -> tuple[dict[str, Tensor], bool]:
        """Returns a batch, and whether the observation was one."""
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError(
                "predict got an (observation, info) pair from Gymnasium's reset. Pass the observation alone."
            )
        space = self.observation_space
        expected = dict(space.spaces) if isinstance(space, spaces.Dict) else {PLAIN_KEY: space}
        given = observation_parts(observation)
        tensors, batch_shapes = {}, set()
        for key, part in expected.items():
            if key not in given:
                if key == DECIDING_KEY:
                    continue
                raise ValueError(f"The observation has the keys {list(given)}, but the policy needs {list(expected)}.")
            values, shape = maybe_transpose(np.asarray(given[key]), part), tuple(part.shape or ())
            if shape not in (values.shape, values.shape[1:]):
                raise ValueError(
                    f"{key} has the shape {values.shape}, but the policy needs {shape}, or a batch of that."
                )
            batch_shapes.add(values.shape[: values.ndim - len(shape)])
            batch = np.array(
                values[None] if values.shape == shape else values, np.float32 if values.dtype == float else None
            )
            tensors[key] = torch.from_numpy(batch).to(self.device)
        if len(batch_shapes) > 1:
            raise ValueError(f"The parts of the observation have different batch sizes: {sorted(batch_shapes)}.")
        return tensors, batch_shapes != {()}

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "lr_schedule": self._dummy_schedule,
            "streams": self.streams,
            "optimizer_class": self.optimizer_class,
            "optimizer_kwargs": self.optimizer_kwargs,
            **dict(self.settings),
        }


def _features_dim(body: nn.Module) -> int:
    if not isinstance(size := getattr(body, "features_dim", None), int):
        raise TypeError(
            f"make_body must return a module with an integer features_dim, which {type(body).__name__} lacks."
        )
    return size
