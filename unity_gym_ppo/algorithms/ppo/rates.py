"""The learning rate of each part of the policy, and how the rates and the entropy bonus follow training."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from unity_gym_ppo.config.trainers.ppo import PPOSettings
from unity_gym_ppo.networks.body import HyperLayer
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.muon import MUON_RATE
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.training.state import Progress

_FACTOR_RANGE, _CHANGE_RANGE, _GAIN = (0.01, 3.0), (0.6, 1.3), 0.3
_LAST_KL_SHARE = 0.1
_LOGIT_DECAY, _RATE_OF_FULL_DECAY = 0.08, 1e-3
_SCALE_MEMORY, _ADVANTAGE_MEMORY = 0.9, 0.95
# A game of up to so many decisions gets the whole entropy bonus. A longer one's share falls by this power, to a floor.
_SHORT_GAME, _LENGTH_POWER, _LEAST_ENTROPY_SHARE = 4, 1.5, 0.025
_MOST_ENTROPY_GROWTH = 5
_MOST_WIDENING = 1.2  # In one update, so that one huge reward does not count for the rest of a run.
_LEAST_SHARE, _LARGEST_SURPRISE = 0.1, 10  # So that one huge reward does not stall the updates after it.


@contextmanager
def rates_by_part(policy: UnityPolicy, settings: PPOSettings, progress: Progress, share: float) -> Iterator[None]:
    """Split the optimizer's groups for one update. What is stored keeps its form, so each setting can be changed."""
    optimizer, groups = policy.optimizer, policy.optimizer.param_groups
    factors = _factors(policy, settings, progress, share)
    uses_muon = policy.inputs.is_on(settings.muon) and isinstance(optimizer, torch.optim.Adam)
    matrices = _hidden_matrices(policy) if uses_muon else set()
    if not (factors or matrices):  # A user's optimizer may keep state in its groups.
        yield
        return
    optimizer.param_groups = []
    for group in groups:
        parts: dict[tuple[float, bool], list[nn.Parameter]] = {}
        for weight in group["params"]:
            parts.setdefault((factors.get(weight, 1.0), weight in matrices), []).append(weight)
        for (factor, is_matrix), weights in parts.items():
            rates = {"lr": 0.0, MUON_RATE: factor * group["lr"]} if is_matrix else {"lr": factor * group["lr"]}
            optimizer.param_groups.append({**group, "params": weights, **rates})
    try:
        yield
    finally:
        optimizer.param_groups = groups


def actor_factor(settings: PPOSettings, progress: Progress, share: float) -> float:
    return share * (progress.actor_rate_factor if settings.desired_kl else 1.0)


def _factors(policy: UnityPolicy, settings: PPOSettings, progress: Progress, share: float) -> dict[nn.Parameter, float]:
    factors = {}
    if settings.desired_kl or share != 1:
        factors = dict.fromkeys(policy.actor_parts.parameters(), actor_factor(settings, progress, share))
        if isinstance(log_std := getattr(policy.action_head, "log_std", None), nn.Parameter):
            factors[log_std] = share  # It moves the policy little, and must not slow down for the KL's sake.
    if settings.normalize_value and (value_scale := progress.value_scale):
        # With the loss divided by the scale's square, Adam steps as it would on a head with standardized outputs.
        last_layers = [layer for layer in policy.value_head.modules() if isinstance(layer, nn.Linear)][-1:]
        last_layers += filter(None, [policy.critic_size_head])
        factors.update(dict.fromkeys(nn.ModuleList(last_layers).parameters(), value_scale))
    return factors


def _hidden_matrices(policy: UnityPolicy) -> set[nn.Parameter]:
    """The actor's alone: on the critic's, Muon slows the learning of continuous control."""
    modules = list(policy.actor_body.modules())
    # The layer that writes a goal's weights is an output layer, and a huge one.
    writers = [module.weights[-1] for module in modules if isinstance(module, HyperLayer)]
    return {layer.weight for layer in modules if isinstance(layer, nn.Linear) and layer not in writers}  # type: ignore[misc]


def follow_kl(progress: Progress, settings: PPOSettings, kl: float) -> None:
    """Change the actor's rate for the next update, by how far the policy has moved in this one."""
    remaining = progress.remaining if settings.learning_rate_schedule == "linear" else 1.0
    desired = settings.desired_kl * (_LAST_KL_SHARE + (1 - _LAST_KL_SHARE) * remaining)
    change = np.clip((desired / max(kl, 1e-12)) ** _GAIN, *_CHANGE_RANGE)
    progress.actor_rate_factor = float(np.clip(progress.actor_rate_factor * change, *_FACTOR_RANGE))


def decay_logits(policy: UnityPolicy, learning_rate: float, share: float) -> None:
    """With a camera or a grid, draw the discrete choices back towards equal chances.

    Until an encoder has learned to see, advantages are noise, and following them makes the policy sure of bad moves.
    A real advantage points the same way in every update, and so outgrows this decay. A larger entropy bonus would
    instead blur what the policy already knows.
    """
    layer = getattr(policy.action_head, "logits", None)
    has_images = any(len(shape) == 3 for shape in policy.inputs.shapes_for(critic=False).values())
    # Frozen weights could not make up for it.
    if (
        has_images
        and isinstance(layer, nn.Linear)
        and all(one.requires_grad for one in policy.actor_parts.parameters())
    ):
        for weight in layer.parameters():
            weight.data.mul_(1 - _LOGIT_DECAY * min(learning_rate / _RATE_OF_FULL_DECAY, 1) * share)


def follow_advantages(progress: Progress, advantages: np.ndarray, ranks: Ranks) -> float:
    """Returns the share of its rate that the actor gets in this update.

    In a buffer without a surprise, the advantages are only the critic's errors. Standardized, they would move the
    policy as far as any others, and in time walk it away from what it has learned.
    """
    count, total, squares = _sums(advantages, ranks)
    if (variance := float(squares / count - (total / count) ** 2)) <= 0:
        return 0.0  # The entropy bonus alone would raise the noise without end.
    usual = progress.advantage_variance or variance
    progress.advantage_variance = usual + (1 - _ADVANTAGE_MEMORY) * (min(variance, _LARGEST_SURPRISE * usual) - usual)
    return float(np.clip(math.sqrt(variance / usual), _LEAST_SHARE, 1))


def entropy_factor(progress: Progress, advantages: np.ndarray, n_endings: int, ranks: Ranks) -> float:
    """What ``entropy_per_game`` makes of the entropy bonus in this update.

    As a policy grows sure, its games against itself grow alike. Standardizing then magnifies the advantages beside the
    bonus, which makes it surer still, until it has one strategy that anyone can learn to beat. So the bonus grows as
    they shrink. And since it is paid at each decision, and a game is won only once, a long game's decisions get less.
    """
    count, total, squares = _sums(advantages, ranks)
    spread, earlier = math.sqrt(max(squares / count - (total / count) ** 2, 0)), progress.widest_advantages
    widest = progress.widest_advantages = min(max(spread, earlier), _MOST_WIDENING * earlier) if earlier else spread
    length = float(count) / max(sum(ranks.gather(n_endings)), 1)
    share = min(max((_SHORT_GAME / length) ** _LENGTH_POWER, _LEAST_ENTROPY_SHARE), 1)
    return share * (min(max(widest / spread, 1), _MOST_ENTROPY_GROWTH) if spread else 1)


def follow_returns(progress: Progress, returns: np.ndarray, ranks: Ranks) -> None:
    """From [N, streams] returns. The streams share one scale, since their advantages are averaged as they are."""
    count, total, squares = _sums(returns, ranks)
    # The variance, and a hundredth of the mean's square, so that returns which are all alike have a scale too.
    if scale := math.sqrt(np.mean(squares / count - 0.99 * np.square(total / count))):
        progress.value_scale = _SCALE_MEMORY * (progress.value_scale or scale) + (1 - _SCALE_MEMORY) * scale


def start_value_head(policy: UnityPolicy, scale: float) -> None:
    """Give each stream's row its first weights, which stayed 0 while the returns' scale was unknown.

    The signs alternate. From 0, all weights would follow the returns' mean, and so move all units the same way.
    """
    if isinstance(head := policy.value_head, nn.Linear):
        signs = 1 - 2 * (torch.arange(head.in_features, device=head.weight.device) % 2)
        head.weight.data[~head.weight.data.any(dim=1)] = signs * scale / math.sqrt(head.in_features)


def _sums(values: np.ndarray, ranks: Ranks) -> Iterator[np.ndarray]:
    """Over all ranks' rows: their count, their sum, and the sum of their squares."""
    exact = values.astype(np.float64)
    own = len(exact), exact.sum(axis=0), np.square(exact).sum(axis=0)
    return map(np.add.reduce, zip(*ranks.gather(own), strict=True))
