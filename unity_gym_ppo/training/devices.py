"""Where a network runs, on how many threads, and the memory that it leaves behind."""

import ctypes
import math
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
        warnings.warn(f"The device {str(device)!r} is not available, so the CPU is used.", stacklevel=3)
    elif checked.type != "cpu":
        try:
            torch.zeros(1, device=checked).cpu()
        except (RuntimeError, AssertionError, ImportError):  # Torch has one of these for each kind of device.
            raise ValueError(
                f"This machine, or this build of torch, has no device {str(device)!r}. Use 'auto'."
            ) from None
    return _own_gpu() if checked == torch.device("cuda") and torch.cuda.is_available() else checked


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
    return _own_gpu() if has_gpus else torch.device("cpu")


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
    with torch_threads(1), threadpool_limits(1, "blas"), np.errstate(over="ignore", invalid="ignore"):
        yield


def release_freed_memory() -> None:
    """glibc keeps freed image batches in a heap that fragments and grows. Other allocators hand large blocks back."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
