"""Running a policy's bodies in bfloat16 during an update. Weights, memory, heads and losses stay float32."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.devices import work_per_row

_WORK_FOR_BFLOAT16 = 200_000_000  # In a smaller minibatch, the conversions cost what the products save.
#: Actions are chosen in float32, so an update takes any error in a log-probability for a change of the policy.
MOST_LOG_PROB_ERROR = 0.02


def has_native_bfloat16(device: torch.device) -> bool:
    """Elsewhere torch emulates it, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Torch 2.8 has no public way to ask.
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())  # noqa: SLF001


def gains_from_bfloat16(policy: UnityPolicy, batch_size: int) -> bool:
    return batch_size * work_per_row(policy) >= _WORK_FOR_BFLOAT16 and has_native_bfloat16(policy.device)


@contextmanager
def in_bfloat16(policy: UnityPolicy) -> Iterator[None]:
    with ExitStack() as hooks:
        for body in (policy.actor_body, policy.critic_body):
            if body is not None:
                _lower(body, policy.device, hooks)
        yield


def _lower(body: nn.Module, device: torch.device, hooks: ExitStack) -> None:
    """Hooks reach a user's own body too, and leave nothing behind in the model."""
    entered = hooks.enter_context(ExitStack())  # Torch calls no hook after Ctrl-C, so this closes it then.

    def enter(*_: Any) -> None:
        entered.enter_context(torch.autocast(device.type, torch.bfloat16))

    def leave(module: nn.Module, inputs: Any, features: Any) -> Any:
        entered.close()
        return None if features is None else features.float()  # None after an error.

    hooks.enter_context(body.register_forward_pre_hook(enter))
    hooks.enter_context(body.register_forward_hook(leave, always_call=True))


@torch.no_grad()
def log_prob_error(policy: UnityPolicy, batch: Any) -> float:
    """What bfloat16 does to the log-probabilities of a minibatch's actions, as a root mean square."""

    def log_probs() -> torch.Tensor:
        return policy.actor_distribution(batch.observations, batch.sequences).log_prob(batch.actions)

    with in_bfloat16(policy):
        rounded = log_probs()
    return float((rounded - log_probs()).square().mean().sqrt())
