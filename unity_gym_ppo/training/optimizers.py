"""From gradients to new weights."""

import sys
from typing import Any

import torch

from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.distributed import Ranks

_GLOBAL_HOOKS = [hooks for name, hooks in vars(sys.modules["torch.optim.optimizer"]).items() if name.endswith("_hooks")]
_ONES = [torch.ones(())]


class UpdateRule:
    """Averages the gradients over ranks, clips them, and steps the policy's optimizer.

    Args:
        policy: It holds the optimizer.
        ranks: Each has its own gradients.
        max_grad_norm: Clip the gradient to this norm.
        max_kl: Refuse a step once the policy has moved further than this.
    """

    def __init__(
        self, policy: UnityPolicy, ranks: Ranks, max_grad_norm: float | None = None, max_kl: float | None = None
    ) -> None:
        self._policy, self._ranks, self._max_grad_norm, self._max_kl = policy, ranks, max_grad_norm, max_kl

    def step(self, n_rows: int, kl: float = 0.0) -> bool:
        """For the gradients of this rank's ``n_rows``. Returns False, without a step, if the update is to end."""
        everyones_kl = self._ranks.average_gradients(self._policy.optimizer, n_rows, kl)
        if self._max_kl is not None and everyones_kl > self._max_kl:
            return False
        if self._max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(self._policy.parameters(), self._max_grad_norm)
        step(self._policy.optimizer)
        return True


def step(optimizer: Any) -> None:
    """``optimizer.step()``. Stock Adam's wrapping takes longer than a small network's step, so it is skipped."""
    if not _is_stock_adam(optimizer):
        optimizer.step()
        return
    groups = [[weight for weight in group["params"] if weight.grad is not None] for group in optimizer.param_groups]
    states = [list(map(optimizer.state.get, weights)) for weights in groups]
    if not all(map(all, states)) or not all(groups):  # Its first step makes them.
        optimizer.step()
        return
    with torch.no_grad():
        for group, weights, own in zip(optimizer.param_groups, groups, states, strict=True):
            means, squares, counts = ([state[name] for state in own] for name in ("exp_avg", "exp_avg_sq", "step"))
            tensors: Any = weights, [weight.grad for weight in weights], means, squares, [], counts
            settings = {"lr": group["lr"], "beta1": group["betas"][0], "beta2": group["betas"][1], "eps": group["eps"]}
            torch._foreach_add_(counts, _ONES * len(counts))
            torch._fused_adam_(*tensors, **settings, weight_decay=0.0, amsgrad=False, maximize=False)


def _is_stock_adam(optimizer: Any) -> bool:
    own = vars(optimizer)
    return (
        type(optimizer) is torch.optim.Adam
        and not ("step" in own or own["_optimizer_step_pre_hooks"] or own["_optimizer_step_post_hooks"])
        and not any(_GLOBAL_HOOKS)
        and all(
            group["fused"]
            and group["params"][0].is_cpu
            and not (group["amsgrad"] or group["maximize"] or group["weight_decay"])
            for group in optimizer.param_groups
        )
    )
