"""Translations of whole layers: convolutions, pooling, normalization and the LSTM."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unity_gym_ppo.export.operators import Call, require, translates

_GATES_IN_ONNX_ORDER = (0, 3, 1, 2)  # Input, output, forget, cell, by their places in torch.


def _pair(value: Any) -> list[int]:
    return [int(one) for one in np.broadcast_to(value, 2)]


def _warn_unless_square(call: Call, **pairs: Any) -> None:
    for name, pair in pairs.items():
        if pair[0::2] != pair[1::2]:
            warnings.warn(
                f"{call.place} has the {name} {pair[:2]}, which is not square. Barracuda swaps its height and width, "
                "so with com.unity.ml-agents 2.x the model throws or acts wrongly. With 3.x and 4.x it is right.",
                stacklevel=2,
            )
            return


@translates("linear")
def _linear(call: Call, values: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
    require(not call.is_traced(weight), "with fixed weights")
    offset = np.zeros(len(weight)) if bias is None else bias
    if values.ndim == 2:
        return call.node("Gemm", values, weight, offset, alpha=1.0, beta=1.0, transB=1)
    return call.node("Add", call.node("MatMul", values, weight.T), offset)


@translates("conv2d")
def _convolve(
    call: Call,
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> str:
    require(
        not call.is_traced(weight) and groups == 1 and _pair(dilation) == [1, 1],
        "with fixed weights, and no groups or dilation",
    )
    kernel = list(weight.shape[2:])
    if isinstance(padding, str):
        missing = [size - 1 if padding == "same" else 0 for size in kernel]
        pads = [total // 2 for total in missing] + [total - total // 2 for total in missing]
    else:
        pads = _pair(padding) * 2
    _warn_unless_square(call, stride=_pair(stride), padding=pads)
    offset = np.zeros(len(weight)) if bias is None else bias
    return call.node(
        "Conv", images, weight, offset, dilations=[1, 1], group=1, kernel_shape=kernel, pads=pads, strides=_pair(stride)
    )


@translates("max_pool2d")
def _max_pool(
    call: Call,
    images: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> str:
    require(_pair(dilation) == [1, 1] and not ceil_mode, "without dilation or ceil_mode")
    _warn_unless_square(call, kernel=_pair(kernel_size), stride=_pair(stride or kernel_size), padding=_pair(padding))
    return call.node(
        "MaxPool",
        images,
        kernel_shape=_pair(kernel_size),
        pads=_pair(padding) * 2,
        strides=_pair(stride or kernel_size),
    )


@translates("avg_pool2d")
def _average_pool(
    call: Call,
    images: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> str:
    require(
        _pair(padding) == [0, 0] and not ceil_mode and divisor_override is None,
        "without padding, ceil_mode or a divisor",
    )
    _warn_unless_square(call, kernel=_pair(kernel_size), stride=_pair(stride or kernel_size))
    return call.node("AveragePool", images, kernel_shape=_pair(kernel_size), strides=_pair(stride or kernel_size))


@translates("adaptive_avg_pool2d")
def _adaptive_average_pool(call: Call, images: Tensor, output_size: Any) -> str:
    kernel, rest = np.divmod(images.shape[2:], call.result.shape[2:])
    require(not rest.any(), "to a size that divides the image's")
    return _average_pool(call, images, kernel.tolist())


@translates("dropout", "dropout2d")
def _dropout(call: Call, values: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> str:
    require(not training, "when it is off outside training")
    return call.name_of(values)


def _scale_and_shift(call: Call, name: str, weight: Tensor | None, bias: Tensor | None) -> str:
    name = name if weight is None else call.node("Mul", name, weight)
    return name if bias is None else call.node("Add", name, bias)


@translates("layer_norm")
def _layer_norm(
    call: Call,
    values: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> str:
    require(len(normalized_shape) == 1, "over the last axis alone")
    centred = call.node("Sub", values, call.node("ReduceMean", values, axes=[-1], keepdims=1))
    variance = call.node("ReduceMean", call.node("Pow", centred, 2), axes=[-1], keepdims=1)
    return _scale_and_shift(
        call, call.node("Div", centred, call.node("Sqrt", call.node("Add", variance, eps))), weight, bias
    )


@translates("batch_norm")
def _batch_norm(
    call: Call,
    values: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> str:
    require(not training, "with running statistics")
    scale = (1 if weight is None else weight) / (variance + eps).sqrt()
    shift = (0 if bias is None else bias) - mean * scale
    per_channel = (1, -1, *[1] * (values.ndim - 2))
    return _scale_and_shift(call, call.name_of(values), scale.reshape(per_channel), shift.reshape(per_channel))


@translates("lstm_step")
def _lstm_step(call: Call, inputs: Tensor, state: Tensor, lstm: nn.LSTM) -> list[str]:
    """In the graph, the state is [B, 1, size]. Barracuda knows an LSTM only inside exactly these nodes."""
    graph, half = call.graph, lstm.hidden_size

    def swapped(name: str) -> str:
        return graph.node("Transpose", name, perm=[1, 0, 2])

    weights, recurrent, *biases = (
        torch.cat([parameter.chunk(4)[gate] for gate in _GATES_IN_ONNX_ORDER])[None] for parameter in lstm.parameters()
    )
    batch_first = graph.reshape(call.name_of(inputs), [1, lstm.input_size])
    before = swapped(call.name_of(state))
    halves = graph.slice(before, 2, 0, half), graph.slice(before, 2, half, 2 * half)
    constants = map(call.name_of, (weights, recurrent, torch.cat(biases, dim=1)))
    outputs, hidden, cell = graph.node_with_outputs(
        "LSTM", 3, swapped(batch_first), *constants, "", *halves, hidden_size=half
    )
    outputs = swapped(graph.node("Squeeze", outputs, axes=[1]))
    after = swapped(graph.node("Concat", hidden, cell, axis=2))
    return [graph.reshape(outputs, [half]), after]
