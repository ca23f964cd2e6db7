"""What SAC trains beside a `UnityPolicy`, whose own critic is its V network."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from unity_gym_ppo.networks.body import Body
from unity_gym_ppo.networks.heads import value_head
from unity_gym_ppo.networks.layers import side_by_side, swish_layers, to_device
from unity_gym_ppo.networks.memory import Memory, Sequences
from unity_gym_ppo.networks.policy import UnityPolicy

_PARTS = ("body", "memory", "head")
_SHARE_OF_MOST_ENTROPY = 0.2  # A branch's target.


class _BodyThenActions(nn.Module):
    """A user's body has no place for actions, so they join its features in one more layer."""

    def __init__(self, body: Any, n_actions: int, width: int) -> None:
        super().__init__()
        self.body, self.layers, self.features_dim = body, swish_layers(body.features_dim + n_actions, width, 1), width

    def forward(self, inputs: Mapping[str, Tensor], actions: Tensor | None) -> Tensor:
        features = self.body(inputs)
        return self.layers(features if actions is None else side_by_side([features, actions]))


class SoftCritics(nn.Module):
    """Two Q networks, ``q1`` and ``q2``; the ``target``, which trails V; and the entropy coefficients.

    A Q network takes the continuous actions, and gives each stream a value for every choice of every branch: O values,
    or one without branches. There are K coefficients: one for each branch, then one for all continuous actions.

    Attributes:
        shares: [K], what each counts in V and in the coefficients' loss. The branches are averaged.
        first_choices: [branches], where each starts among the O values.
    """

    shares: Tensor
    first_choices: Tensor

    def __init__(self, policy: UnityPolicy, init_entcoef: float) -> None:
        super().__init__()
        (size, branches), settings = policy.action_spec, policy.settings
        self._n_streams, self._actions = len(policy.streams), policy.action_spec
        is_stock = type(policy).make_body is UnityPolicy.make_body and settings.features_extractor_class is None
        for name in ("q1", "q2"):
            body = (
                Body(policy.inputs.shapes, settings, size, for_critic=True)
                if is_stock
                else _BodyThenActions(policy.make_body(), size, settings.hidden_units)
            )
            memory = Memory(body.features_dim, policy.memory_size) if policy.memory_size else None
            head = value_head(policy.memory_size // 2 or body.features_dim, self._n_streams, sum(branches) or 1)
            self._adopt(name, (body, memory, head))
        self._adopt("target", copy.deepcopy((policy.critic_body, policy.critic_memory, policy.value_head)))
        self.modules_of("target").requires_grad_(False).eval()

        constants = {
            "shares": torch.tensor([1 / len(branches) for _ in branches] + [1.0] * bool(size)),
            "first_choices": torch.tensor([0, *branches]).cumsum(0)[:-1],
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        self.entropy = nn.ParameterDict({"log_coefficients": torch.full((len(self.shares),), math.log(init_entcoef))})

    def network(self, name: str) -> tuple[Any, Any, Any]:
        """Its body, any memory, and its head."""
        body, memory, head = (getattr(self, f"{name}_{part}") for part in _PARTS)
        return body, memory, head

    def modules_of(self, name: str) -> nn.ModuleList:
        return nn.ModuleList(part for part in self.network(name) if part is not None)

    def q_values(
        self, name: str, inputs: Mapping[str, Tensor], actions: Tensor | None, sequences: Sequences | None
    ) -> Tensor:
        """[B, streams, O]."""
        body, memory, head = self.network(name)
        features = body(inputs, actions)
        if sequences is not None:
            features = memory.unroll(features, sequences.critic_states, sequences.lengths)
        return head(features).unflatten(1, (self._n_streams, -1))

    def next_values(
        self, inputs: Mapping[str, Tensor], following: Mapping[str, Tensor], sequences: Sequences | None
    ) -> Tensor:
        """[B, streams]: the target's values of ``following``. Its memory has also seen each sequence's first row."""
        body, memory, head = self.network("target")
        features = body(following)
        if sequences is not None:
            firsts = to_device(sequences.lengths.cumsum(0) - sequences.lengths, features.device)
            _, states = memory(body({key: values[firsts] for key, values in inputs.items()}), sequences.critic_states)
            features = memory.unroll(features, states, sequences.lengths)
        return head(features)

    def target_entropies(self, masks: Tensor | None) -> Tensor:
        """[K], for rows with these [B, O] masks.

        Only allowed choices count. A target that masks put out of reach would raise its coefficient without end.
        """
        size, branches = self._actions
        allowed = self.shares.new_ones(1, sum(branches)) if masks is None else masks.float()
        counts = [part.sum(dim=1).clamp_min(1) for part in allowed.split(list(branches), dim=1)] if branches else []
        targets = [_SHARE_OF_MOST_ENTROPY * count.log().mean() for count in counts]
        return torch.stack(targets + [self.shares.new_full((), -size)] * bool(size))

    def follow(self, policy: UnityPolicy, tau: float) -> None:
        """Move the target this share of the way to V."""
        leaders = (policy.critic_body, policy.critic_memory, policy.value_head)
        with torch.no_grad():
            for own, leader in zip(self.network("target"), leaders, strict=True):
                if leader is not None:
                    _follow(own, leader, tau)

    def _adopt(self, name: str, parts: tuple[Any, Any, Any]) -> None:
        for part, module in zip(_PARTS, parts, strict=True):
            setattr(self, f"{name}_{part}", module)


def _follow(own: nn.Module, leader: nn.Module, tau: float) -> None:
    """It reads torch's tables, since ``parameters`` and ``buffers`` would take a tenth of a small update's time."""
    mine, theirs = vars(own), vars(leader)
    for name, weight in mine["_parameters"].items():
        if weight is not None:
            weight.lerp_(theirs["_parameters"][name], tau)
    for name, statistic in mine["_buffers"].items():
        if statistic is not None:
            statistic.copy_(theirs["_buffers"][name])
    for name, child in mine["_modules"].items():
        if child is not None:
            _follow(child, theirs["_modules"][name], tau)
