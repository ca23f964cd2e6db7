"""Where a network runs, on how many threads, and the memory that it leaves behind."""

import ctypes
import math
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from unity_gym_ppo._launch import launch
from unity_gym_ppo.networks.inputs import SensorInputs
from unity_gym_ppo.training.background import is_in_background

# Below this many multiplications in a minibatch, handing work to other threads costs more than it saves.
WORK_FOR_THREADS = 30_000_000
# And below this many, a GPU loses more on each small acting pass than it wins in the updates.
_WORK_FOR_GPU = 1_000_000_000
_WORK_PER_PIXEL = 100  # About what the usual image encoder does with each value, using its few weights many times.


def work_per_row(network: torch.nn.Module) -> int:
    shapes = [shape for part in network.modules() if isinstance(part, SensorInputs) for shape in part.shapes.values()]
    convolutions = _WORK_PER_PIXEL * sum(math.prod(shape) for shape in shapes if len(shape) == 3)
    return convolutions + sum(parameter.numel() for parameter in network.parameters())


def is_small(network: torch.nn.Module, batch_size: int) -> bool:
    return batch_size * work_per_row(network) < WORK_FOR_THREADS


def check_device(device: torch.device | str) -> torch.device:
    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f"Unknown device {device!r}. Choices: 'auto', 'cpu', 'cuda', 'cuda:1', 'mps', ...") from None
    if checked.type == "cuda" and not torch.cuda.is_available():
        reason = " This torch was built without CUDA. pytorch.org has one with it." * (torch.version.cuda is None)
        warnings.warn(f"The device {str(device)!r} is not available, so the CPU is used.{reason}", stacklevel=3)
        return torch.device("cpu")
    checked = _own_gpu() if checked == torch.device("cuda") else checked
    if fault := _fault_of(checked):
        raise ValueError(f"This machine, or this build of torch, cannot use the device {str(device)!r}: {fault}")
    return checked


def _fault_of(device: torch.device) -> str | None:
    """Torch calls a card available that is too old for it, which shows only once the card computes."""
    try:
        torch.ones(1, device=device).add_(1).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # Torch has one of these for each kind of device.
        return str(error).partition("\n")[0]
    return None


def _own_gpu() -> torch.device:
    """Under torchrun, each process of a machine takes another."""
    if launch().size == 1:
        return torch.device("cuda")
    if launch().local_size > torch.cuda.device_count():
        raise ValueError(
            f"Each rank needs a GPU of its own, but this machine has {torch.cuda.device_count()} for "
            f"{launch().local_size} ranks. Start fewer, with more players each."
        )
    torch.cuda.set_device(launch().local_rank)
    return torch.device("cuda", launch().local_rank)


def choose_device(network: torch.nn.Module, batch_size: int) -> torch.device:
    is_worth_it = batch_size * work_per_row(network) >= _WORK_FOR_GPU
    has_gpus = is_worth_it and torch.cuda.is_available() and torch.cuda.device_count() >= launch().local_size
    if not has_gpus:
        return torch.device("cpu")
    if fault := _fault_of(gpu := _own_gpu()):
        warnings.warn(f"The CPU is used, since torch cannot compute on the GPU: {fault}", stacklevel=2)
        return torch.device("cpu")
    return gpu


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return "the CPU" if device.type == "cpu" else str(device)


def card_of(device: torch.device) -> str | None:
    """What tells a GPU from every other, whichever number a process knows it by."""
    return str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None


def make_cuda_repeatable() -> None:
    """For the whole process. By default, the gradients of attention and of picked rows are summed in any order."""
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if not torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(True, warn_only=True)  # A user's layer may have no such algorithm.
    # With warn_only, these two would only warn.
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)


@contextmanager
def explaining_full_gpu() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Only torch's own allocator for CUDA raises a class of its own.
        if not re.search("out of memory|ALLOC_FAILED", str(error)):
            raise
        raise MemoryError(
            "The GPU has run out of memory. Close other programs that use it, lower batch_size or hidden_units, or "
            "train on the CPU with --torch-device cpu."
        ) from error


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Use ``count`` threads for a while. Torch's idle threads spin, which takes cores from the players."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def numpy_threads(count: int) -> Iterator[None]:
    """Within `playing`, give NumPy ``count`` threads. Torch gets one, or each pool would spin on the other's cores."""
    if count == 1 or is_in_background():  # NumPy has one pool for the process, so acting would queue for it.
        yield
        return
    with torch_threads(1), threadpool_limits(count, "blas"):
        yield


@contextmanager
def playing() -> Iterator[None]:
    """For training and scoring. NumPy does not warn, since `all_or_nothing` and the learners check results."""
    with (
        torch_threads(1),
        threadpool_limits(1, "blas"),
        np.errstate(over="ignore", invalid="ignore"),
        explaining_full_gpu(),
    ):
        yield


def release_freed_memory() -> None:
    """glibc keeps freed image batches in a heap that fragments and grows. Other allocators hand large blocks back."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
