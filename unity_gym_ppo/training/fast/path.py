"""Acting and taking gradients through `TracedFunction`, for networks in which no user's code runs."""

import inspect
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.fast.tracing import TracedFunction

#: From a minibatch and the coefficients to the loss, and the terms to log.
LossFunction = Callable[[Any, Mapping[str, Any]], tuple[Tensor, dict[str, Tensor]]]

_REPLAYED_LAYERS = (nn.ModuleList, nn.Sequential, nn.ParameterDict, nn.Linear, nn.SiLU, nn.LayerNorm, nn.LSTM)
_TORCH_LAYERS = (*_REPLAYED_LAYERS, nn.Conv2d, nn.MaxPool2d, nn.Flatten, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.Tanh)
# Torch has no public way to ask for a module's hooks and children without building lists, or for a weight's hooks.
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_MEMBERS = ("_modules", "_parameters", "_buffers")
_GLOBAL_HOOKS = [vars(nn.modules.module)[f"_global{name}"] for name in _HOOKS]
_WEIGHT_HOOKS = attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")
_FORWARD = attrgetter("forward")
_MOST_WORK = 200_000_000  # Rows times weights. Beyond it, dispatch no longer counts, and torch's threads do better.
_RAGGED_PATIENCE = 3  # Sequences give minibatches many shapes, some of which never come again.


def _hooks_of(modules: Sequence[nn.Module]) -> list[Any]:
    return [*_GLOBAL_HOOKS, *(vars(module)[name] for module in modules for name in _HOOKS)]


def _is_ours(module: nn.Module) -> bool:
    return type(module).__module__.startswith("unity_gym_ppo.")


def runs_own_code_only(networks: Sequence[nn.Module]) -> bool:
    """Whether they have no layer, hook or replaced method of a user's."""
    modules = [module for network in networks for module in network.modules()]
    return (
        all(type(module) in _TORCH_LAYERS or _is_ours(module) for module in modules)
        and not any(_hooks_of(modules))
        and not any(inspect.isroutine(getattr(type(module), name, None)) for module in modules for name in vars(module))
    )


def has_weight_hooks(networks: Sequence[nn.Module]) -> bool:
    return any(any(_WEIGHT_HOOKS(weight)) for network in networks for weight in network.parameters())


class FastPath:
    """It holds for the networks as they were when it was made, which `is_current` checks.

    Args:
        policy: It acts, and its optimizer names the weights that get gradients.
        networks: All that the loss runs, the policy among them.
        loss: It is traced, so it must be the library's own.

    Attributes:
        is_usable: Whether the networks are the library's own over vector sensors, with nothing hooked or frozen.
        most_rows: The largest minibatch for which `take_gradients` is quicker than autograd.
    """

    def __init__(self, policy: UnityPolicy, networks: Sequence[nn.Module], loss: LossFunction) -> None:
        self._policy, self._loss = policy, loss
        self._weights = [weight for group in policy.optimizer.param_groups for weight in group["params"]]
        modules = [module for network in networks for module in network.modules()]
        self._sized = [*_hooks_of(modules), *map(vars, modules)]  # A method that is set on an instance makes that grow.
        self._members = [members for module in modules for name in _MEMBERS if (members := vars(module)[name])]
        self._classes = list({type(module) for module in modules})
        self._alive = [
            *map(_FORWARD, self._classes),
            *networks,
            policy.optimizer,
            *modules,
            *(one for members in self._members for one in members.values()),
        ]
        self._fingerprint = self._take_fingerprint(networks)
        self._flags = self._weight_flags()
        self.is_usable = (
            runs_own_code_only(networks)
            and all(type(module) in _REPLAYED_LAYERS or _is_ours(module) for module in modules)
            and all(map(all, self._flags))
            and all(weight.dtype == torch.float32 for weight in self._weights)
            and all(isinstance(space, spaces.Box) and len(space.shape) == 1 for space in policy.inputs.spaces.values())
            and not policy.settings.hidden_columns
        )
        self.most_rows = _MOST_WORK // sum(map(Tensor.numel, self._weights))
        self.actor = TracedFunction(self._sample)
        self.gradient = TracedFunction(self._differentiate, _RAGGED_PATIENCE if policy.memory_size else 0)

    def is_current(self, networks: Sequence[nn.Module], for_gradients: bool) -> bool:
        """Acting does not depend on the weights' flags, which take long to read."""
        same_flags = not for_gradients or self._weight_flags() == self._flags
        return same_flags and self._take_fingerprint(networks) == self._fingerprint

    def act(
        self, observations: Mapping[str, np.ndarray], noise: Sequence[np.ndarray], states: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Returns [B, A] samples, their log-probabilities, and with memory the next states."""
        outputs = self.actor(observations, states, noise)
        return outputs["samples"], outputs["log_probs"], outputs.get("states")

    def take_gradients(
        self, batch: Any, coefficients: Mapping[str, float], variant: Hashable = None
    ) -> dict[str, np.ndarray]:
        """Set each weight's ``grad``. Returns the loss and its terms."""
        longest = None if batch.sequences is None else int(batch.sequences.lengths.max())
        numbers = {name: float(value) for name, value in coefficients.items()}
        outputs = self.gradient(batch, numbers, variant=(longest, variant))
        for name, weight, kept, view in self._gradients:
            if (gradient := outputs.pop(name, None)) is None:
                weight.grad = None
                continue
            view[...] = gradient
            if weight.grad is not kept:
                weight.grad = kept
        return outputs

    @cached_property
    def _gradients(self) -> list[tuple[str, Tensor, Tensor, np.ndarray]]:
        """For each weight: its gradient's name among the outputs, itself, a ``grad`` to keep, and a view of that."""
        kept = [torch.zeros_like(weight) for weight in self._weights]
        return [(f"gradient {index}", self._weights[index], one, one.numpy()) for index, one in enumerate(kept)]

    def _sample(self, observations: dict[str, Tensor], states: Tensor | None, noise: list[Tensor]) -> dict[str, Tensor]:
        with torch.no_grad():
            distribution, states = self._policy.run_actor(observations, states)
            samples = distribution.sample_from(noise)
            outputs = {"samples": samples, "log_probs": distribution.log_prob_parts(samples)}
        return outputs if states is None else {**outputs, "states": states}

    def _differentiate(self, batch: Any, coefficients: dict[str, Tensor]) -> dict[str, Tensor]:
        with torch.enable_grad():
            loss, terms = self._loss(batch, coefficients)
        gradients = torch.autograd.grad(loss, self._weights, allow_unused=True)
        return {**terms, "loss": loss} | {
            f"gradient {index}": one for index, one in enumerate(gradients) if one is not None
        }

    def _take_fingerprint(self, networks: Sequence[nn.Module]) -> list[Any]:
        """Quick enough for every exchange. Identities are safe, since what they stand for is kept alive."""
        members = itertools.chain(networks, [self._policy.optimizer], *map(dict.values, self._members))
        return [*map(len, self._sized), *map(id, members), *map(id, map(_FORWARD, self._classes))]

    def _weight_flags(self) -> list[tuple[bool, ...]]:
        """For each of the optimizer's weights: whether it is trained, is on the CPU, and has no hook."""
        weights = (weight for group in self._policy.optimizer.param_groups for weight in group["params"])
        return [(weight.requires_grad, weight.is_cpu, not any(_WEIGHT_HOOKS(weight))) for weight in weights]
