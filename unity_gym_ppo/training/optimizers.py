"""From gradients to new weights."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.muon import muon_step
from unity_gym_ppo.training.ranks import Ranks

_GLOBAL_HOOKS = [hooks for name, hooks in vars(sys.modules["torch.optim.optimizer"]).items() if name.endswith("_hooks")]
_ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")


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
        self._step = quick_step(policy.optimizer)

    def step(self, n_rows: int, kl: float = 0.0) -> bool:
        """For the gradients of this rank's ``n_rows``. Returns False, without a step, if the update is to end."""
        everyones_kl = self._ranks.average_gradients(self._policy.optimizer, n_rows, kl)
        if self._max_kl is not None and everyones_kl > self._max_kl:
            return False
        if self._max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(self._policy.parameters(), self._max_grad_norm)
        self._step()
        muon_step(self._policy.optimizer)
        return True


def quick_step(optimizer: Any) -> Callable[[], Any]:
    """For stock Adam, a call of its kernel without its wrapping, which takes longer than a small network's step.

    It holds for one update: while the optimizer keeps its groups and its state's tensors.
    """
    groups = [(group, group["params"]) for group in optimizer.param_groups]
    if not _is_stock_adam(optimizer):
        return optimizer.step
    calls: list[Any] = []
    counters: list[Any] = []

    def step() -> None:
        gradients = [[weight.grad for weight in weights] for _, weights in groups]
        has_gaps = any(gradient is None for own in gradients for gradient in own)
        if has_gaps or not (calls or all(weight in optimizer.state for _, own in groups for weight in own)):
            return optimizer.step()  # Its first step makes its state.
        for group, weights in () if calls else groups:
            means, squares, counts = ([optimizer.state[weight][name] for weight in weights] for name in _ADAM_STATE)
            calls.append((group, weights, means, squares, counts))
            counters.extend(memoryview(count.numpy().reshape(1)) for count in counts)
        for counter in counters:
            counter[0] += 1
        with torch.no_grad():
            for (group, weights, means, squares, counts), own in zip(calls, gradients, strict=True):
                settings = {
                    "lr": group["lr"],
                    "beta1": group["betas"][0],
                    "beta2": group["betas"][1],
                    "eps": group["eps"],
                }
                tensors: Any = weights, own, means, squares, [], counts
                torch._fused_adam_(*tensors, **settings, weight_decay=0.0, amsgrad=False, maximize=False)

    return step


def has_step_hooks(optimizer: Any) -> bool:
    own = vars(optimizer)
    return "step" in own or any([own["_optimizer_step_pre_hooks"], own["_optimizer_step_post_hooks"], *_GLOBAL_HOOKS])


def _is_stock_adam(optimizer: Any) -> bool:
    return (
        type(optimizer) is torch.optim.Adam
        and not has_step_hooks(optimizer)
        and all(
            group["fused"]
            and group["params"][0].is_cpu
            and not (group["amsgrad"] or group["maximize"] or group["weight_decay"])
            for group in optimizer.param_groups
        )
    )
