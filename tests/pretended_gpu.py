"""A GPU for machines that have none. Its tensors compute on the CPU, but say "cuda" and keep to CUDA's rules.

It shows where tensors of two devices meet, or one is read without ``.cpu()``. It says nothing about CUDA's kernels.
"""

import threading
import types
from functools import partial

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_ANSWERS = {"device": (CPU, GPU), "is_cpu": (True, False), "is_cuda": (False, True)}
# These take tensors of either device, and leave each where it is.
_MIXING = {"copy_", "_foreach_copy_", "_has_compatible_shallow_copy_type", "__set__", "backward"}
# These take and give the lengths of sequences, which must be on the CPU.
_WITH_LENGTHS = {"_pack_padded_sequence", "lstm", "_pad_packed_sequence"}


def is_on_gpu(tensor):
    """The mark is on the storage, so that views and ``weight.data = ...`` carry it along."""
    return hasattr(tensor.untyped_storage(), "is_on_gpu")


def _mark(values):
    for tensor in _tensors_in(values):
        tensor.untyped_storage().is_on_gpu = True
    return values


def _tensors_in(values):
    return [one for one in tree_leaves(values) if isinstance(one, Tensor)]


def _names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class PretendedGpu(TorchFunctionMode):
    """``room`` is the most bytes that one tensor may take on it, and ``fault`` what it raises in place of computing."""

    room, fault = float("inf"), None

    def __torch_function__(self, function, _, arguments=(), options=None):
        options, name = options or {}, getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, arguments[0])
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *arguments, **options)
        given = _tensors_in(arguments[:1] if name == "__deepcopy__" else (arguments, options))
        on_gpu = [tensor for tensor in given if is_on_gpu(tensor)]
        if options.get("device") is not None:
            is_for_gpu = _names_gpu(options["device"])
            if is_for_gpu and options.get("generator") is not None:
                raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
            made = function(*arguments, **{**options, "device": CPU} if is_for_gpu else options)
            return self._copy(made, is_for_gpu) if isinstance(made, Tensor) else made
        if not on_gpu or name in _MIXING:
            return function(*arguments, **options)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if self.fault:
            raise RuntimeError(self.fault)
        if name in ("__getitem__", "__setitem__") and is_on_gpu(arguments[0]):
            given = _tensors_in(arguments[2:])  # Indices may be on the CPU.
        if name in _WITH_LENGTHS:
            return self._with_lengths(function, arguments, given)
        takes_numbers = name not in ("stack", "cat")  # Elsewhere a single number may be on the CPU.
        strays = [one for one in given if not is_on_gpu(one) and (one.ndim or not takes_numbers)]
        if strays or options.get("generator") is not None:
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found cuda:0 and cpu!")
        result = function(*arguments, **options)
        if any(result is one and not is_on_gpu(one) for one in given):
            raise RuntimeError(f"{name} has written from cuda:0 into a tensor on the cpu!")
        return _mark(result)

    def _with_lengths(self, function, arguments, given):
        if any(one.is_floating_point() != is_on_gpu(one) for one in given):
            raise RuntimeError("Expected lengths on the cpu, and all other tensors on cuda:0.")
        result = function(*arguments)
        _mark([one for one in result if one.is_floating_point()])
        return result

    def _attribute(self, function, tensor):
        name = getattr(function.__self__, "__name__", "")
        if name in _ANSWERS:
            return _ANSWERS[name][is_on_gpu(tensor)]
        # Gradients are made where this mode cannot see it.
        return _mark(function(tensor)) if name == "grad" and is_on_gpu(tensor) else function(tensor)

    def _move(self, name, tensor, *arguments, **options):
        is_for_gpu, dtype = is_on_gpu(tensor) if name == "to" else name == "cuda", tensor.dtype
        for one in (*arguments, *options.values()):
            if isinstance(one, Tensor):
                is_for_gpu, dtype = is_on_gpu(one), one.dtype
            elif isinstance(one, str | torch.device):
                is_for_gpu = _names_gpu(one)
            elif isinstance(one, torch.dtype):
                dtype = one
        if (is_for_gpu, dtype) == (is_on_gpu(tensor), tensor.dtype) and not options.get("copy"):
            return tensor
        return self._copy(tensor.to(dtype, copy=True), is_for_gpu)

    def _copy(self, tensor, is_for_gpu):
        if is_for_gpu and tensor.nbytes > self.room:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {tensor.nbytes} bytes.")
        if is_for_gpu == is_on_gpu(tensor):
            return tensor
        copy = tensor.detach().clone().requires_grad_() if tensor.is_leaf and tensor.requires_grad else tensor.clone()
        return _mark(copy) if is_for_gpu else copy


@pytest.fixture
def pretended_gpu(monkeypatch):
    card = types.SimpleNamespace(name="Pretended", uuid="GPU-0")
    answers = {"is_available": True, "device_count": 1, "get_device_name": card.name, "get_device_properties": card}
    for name, answer in {**answers, "is_bf16_supported": False, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, partial(lambda answer, *_, **__: answer, answer))
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    monkeypatch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: False)
    mode, run = PretendedGpu(), threading.Thread.run

    def run_in_mode(thread):  # A mode holds on one thread only.
        with mode:
            run(thread)

    monkeypatch.setattr(threading.Thread, "run", run_in_mode)
    # A seed changes these for the whole process.
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    with mode:
        yield mode
    torch.use_deterministic_algorithms(False)
    torch.backends.cuda.enable_mem_efficient_sdp(True)
    torch.backends.cuda.enable_cudnn_sdp(True)
