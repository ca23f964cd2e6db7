"""The processes that train one model together, through ``torch.distributed``.

Each process is called a rank, and rank 0 is the leader. With a single rank, every operation here changes nothing, so
training code can call them without asking how many ranks there are.
"""

import atexit
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from unity_gym_ppo._launch import launch
from unity_gym_ppo.networks.normalizer import Normalizer
from unity_gym_ppo.networks.policy import UnityPolicy

T = TypeVar("T")
_BYTES_TO_SEND_DIRECTLY = 2**20


def _connect() -> None:
    # A run on one machine stays on loopback. By default, torch's gloo backend listens on the host's network address.
    if os.environ["MASTER_ADDR"] in ("localhost", "127.0.0.1", "::1"):
        for name in {"lo", "lo0"} & {name for _, name in socket.if_nameindex()}:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    store, rank, size = next(distributed.rendezvous("env://"))
    # After a restart, torchrun's store still holds the dead processes' addresses. So each attempt gets its own keys.
    store = distributed.PrefixStore(f"attempt {launch().restarts}", store)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


class Ranks:
    """Each operation waits for the other ranks, so every rank must make the same calls in the same order."""

    def __init__(self, rank: int = 0, size: int = 1, group: Any = None) -> None:
        self.rank, self.size, self.is_leader, self._group = rank, size, rank == 0, group

    @staticmethod
    def join() -> "Ranks":
        """Join the process group that the user has made, or else torchrun's. Without either, there is one rank."""
        if not distributed.is_available():
            return Ranks()
        if not distributed.is_initialized() and launch().size > 1:
            _connect()
        if not distributed.is_initialized():
            return Ranks()
        if "cpu:" not in distributed.get_backend_config():
            raise ValueError('Ranks also exchange CPU tensors, so call init_process_group("cpu:gloo,cuda:nccl").')
        return Ranks(distributed.get_rank(), distributed.get_world_size())

    def for_another_thread(self) -> "Ranks":
        """The same ranks on connections of their own, since two threads' calls would come in no fixed order."""
        return Ranks(self.rank, self.size, distributed.new_group() if self.size > 1 else None)

    def gather(self, value: T) -> list[T]:
        """Every rank's ``value``, in the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self._group)
        return values

    def share(self, value: T, source: int = 0) -> T:
        """The ``value`` that the rank ``source`` has passed."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, source, self._group)
        return box[0]

    def share_state(self, parts: Mapping[str, Any], source: int = 0) -> None:
        """Give these modules and optimizers the state that they have on ``source``."""
        if self.size > 1:
            own = {name: _on_cpu(part.state_dict()) for name, part in parts.items()} if self.rank == source else {}
            # Loading weights may change settings such as `normalize`, and only one rank loads. So those are sent too.
            policies = {name: part for name, part in parts.items() if isinstance(part, UnityPolicy)}
            states, settings = self.share((own, {name: one.input_settings for name, one in policies.items()}), source)
            for name, policy in policies.items():
                policy.set_input_settings(settings[name])
            for name, state in states.items():
                parts[name].load_state_dict(state)

    def mean_of(self, values: Mapping[str, float], weight: float) -> dict[str, float]:
        """For each key, the weighted mean over the ranks that have it."""
        if self.size == 1:
            return dict(values)
        everyone = [(own, share) for own, share in self.gather((values, weight)) if share]
        keys = dict.fromkeys(key for own, _ in everyone for key in own)
        having = {key: [(own[key], share) for own, share in everyone if key in own] for key in keys}
        return {
            key: sum(value * share for value, share in pairs) / sum(share for _, share in pairs)
            for key, pairs in having.items()
        }

    def average_gradients(self, optimizer: torch.optim.Optimizer, n_rows: int, beside: float = 0.0) -> Tensor | float:
        """Replace each gradient, a mean over this rank's ``n_rows``, with the mean over the rows of all ranks.

        ``beside`` is one more number to average, such as the KL. It travels in the same message, and is returned.
        """
        if self.size == 1:
            return beside
        weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
        gradients = []
        for weight in weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            gradients.append(weight.grad)
        # Once multiplied by n_rows and summed, the final 1 is the total of rows, by which all else is divided.
        extras = [torch.full((1,), value, device=weights[0].device) for value in (float(beside), 1.0)]
        flat = torch.cat([*(gradient.flatten() for gradient in gradients), *extras])
        flat = self._sum(flat.mul_(n_rows) if n_rows else flat.zero_())
        *means, shared, _ = (flat / flat[-1]).split([*(gradient.numel() for gradient in gradients), 1, 1])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view(gradient.shape))
        return shared

    @contextmanager
    def merging_statistics(self, modules: Iterable[nn.Module]) -> Iterator[None]:
        """Inside, each rank updates these modules' normalizers with its own rows. On leaving, they hold all ranks'."""
        normalizers = (
            [part for module in modules for part in module.modules() if isinstance(part, Normalizer)]
            if self.size > 1
            else []
        )
        before = [normalizer.get_extra_state().clone() for normalizer in normalizers]
        yield
        for normalizer, (count, mean, squares) in zip(normalizers, before, strict=True):
            # What this rank has added, as a count, a sum and a sum of squares. These can be summed over the ranks.
            # They are measured from the earlier mean, so that large observations lose no digits.
            new_count, new_mean, new_squares = normalizer.get_extra_state()
            shift = new_mean - mean
            added = torch.stack(
                [new_count - count, new_count * shift, new_squares + new_count * shift.square() - squares]
            )
            distributed.all_reduce(added, group=self._group)
            total = count + added[0]
            normalizer.set_extra_state(
                torch.stack([total, mean + added[1] / total, squares + added[2] - added[1].square() / total])
            )

    def _sum(self, values: Tensor) -> Tensor:
        """The sum over all ranks. Sending a small tensor straight to every rank takes half of all_reduce's time."""
        if values.is_cpu and values.nbytes * self.size <= _BYTES_TO_SEND_DIRECTLY:
            everyones = values.new_empty(self.size, len(values))
            distributed.all_to_all_single(everyones, values.repeat(self.size, 1), group=self._group)
            return everyones.sum(dim=0)
        distributed.all_reduce(values, group=self._group)
        return values


def _on_cpu(state: Any) -> Any:
    if isinstance(state, Tensor):
        return state.cpu()
    return {key: _on_cpu(part) for key, part in state.items()} if isinstance(state, dict) else state
