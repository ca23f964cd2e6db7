"""An optimizer's step, without the wrapping that takes several times as long as a small network's whole step."""

from collections.abc import Callable
from typing import Any

import torch


def quick_step(optimizer: Any) -> Callable[[], Any]:
    """For stock fused Adam that has stepped before, a call of the same kernel on the same tensors; else its own step.

    It holds for one update: while the settings stay, and each weight keeps its ``grad`` tensor.
    """
    is_stock = (
        type(optimizer) is torch.optim.Adam and "step" not in vars(optimizer) and len(optimizer.param_groups) == 1
    )
    if not is_stock or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        return optimizer.step
    [group] = optimizer.param_groups
    weights = group["params"]
    unusual = any(group.get(name) for name in ("amsgrad", "maximize", "weight_decay"))
    if (
        unusual
        or not group["fused"]
        or not all(weight in optimizer.state and weight.grad is not None for weight in weights)
    ):
        return optimizer.step
    means, squares, counts = (
        [optimizer.state[weight][name] for weight in weights] for name in ("exp_avg", "exp_avg_sq", "step")
    )
    tensors: Any = (
        [weight.detach() for weight in weights],
        [weight.grad for weight in weights],
        means,
        squares,
        [],
        counts,
    )
    beta1, beta2 = group["betas"]
    settings = {"lr": group["lr"], "beta1": beta1, "beta2": beta2, "eps": group["eps"], "weight_decay": 0.0}
    counters = [count.numpy() for count in counts]

    def step() -> None:
        for counter in counters:
            counter += 1
        torch._fused_adam_(*tensors, **settings, amsgrad=False, maximize=False)

    return step
