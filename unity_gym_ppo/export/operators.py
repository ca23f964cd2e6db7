"""Torch functions as the ONNX operators that both Barracuda and Sentis run, in the forms that ML-Agents' exports use.

Each translation takes a `Call` and then the torch function's own arguments, and returns its result's name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unity_gym_ppo.export.graph import Graph


class Unsupported(Exception):
    """Its text completes the sentence "it uses FUNCTION, ..."."""


@dataclass
class Call:
    graph: Graph
    name_of: Callable[[Any], str]
    is_traced: Callable[[Any], bool]
    result: Any

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Operands are tensors, numbers, or names in the graph."""
        names = [operand if isinstance(operand, str) else self.name_of(operand) for operand in operands]
        return self.graph.node(operator, *names, **attributes)


Translation = Callable[..., str | list[str]]
OPERATORS: dict[str, Translation] = {}


def _translates(*functions: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        OPERATORS.update(dict.fromkeys(functions, translation))
        return translation

    return register


def _require(condition: object, setting: str) -> None:
    if not condition:
        raise Unsupported(f"which exports only {setting}")


def _elementwise(operator: str, reverse: bool = False) -> Translation:
    def translate(call: Call, *operands: Any, inplace: bool = False, **options: Any) -> str:
        _require(not options, "without keyword options")
        return call.node(operator, *(operands[::-1] if reverse else operands))

    return translate


for _operator in (
    "Abs",
    "Add",
    "Div",
    "Exp",
    "Log",
    "MatMul",
    "Mul",
    "Neg",
    "Pow",
    "Relu",
    "Sigmoid",
    "Sqrt",
    "Sub",
    "Tanh",
):
    OPERATORS[_operator.lower()] = _elementwise(_operator)
    OPERATORS[f"r{_operator.lower()}"] = _elementwise(_operator, reverse=True)
OPERATORS.update(truediv=OPERATORS["div"], rtruediv=OPERATORS["rdiv"], bmm=OPERATORS["matmul"])


@_translates("square")
def _square(call: Call, values: Tensor) -> str:
    return call.node("Pow", values, 2)


@_translates("silu")
def _swish(call: Call, values: Tensor, inplace: bool = False) -> str:
    return call.node("Mul", values, call.node("Sigmoid", values))


@_translates("leaky_relu")
def _leaky_relu(call: Call, values: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> str:
    return call.node("LeakyRelu", values, alpha=float(negative_slope))


@_translates("elu")
def _elu(call: Call, values: Tensor, alpha: float = 1.0, inplace: bool = False) -> str:
    return call.node("Elu", values, alpha=float(alpha))


@_translates("clamp", "clip")
def _clamp(call: Call, values: Tensor, min: Any = None, max: Any = None) -> str:
    if isinstance(min, Tensor) and isinstance(max, Tensor):
        return call.node("Min", call.node("Max", values, min), max)
    bounds = {name: bound for name, bound in (("min", min), ("max", max)) if bound is not None}
    _require(not any(isinstance(bound, Tensor) for bound in bounds.values()), "with two tensors or with numbers")
    return call.node("Clip", values, **{name: float(bound) for name, bound in bounds.items()})


@_translates("float", "to", "contiguous", "clone", "detach", "type_as")
def _same_values(call: Call, values: Tensor, *_: Any, **__: Any) -> str:
    _require(call.result.dtype == torch.float32, "to float32")
    return call.node("Cast", values, to=1) if values.dtype == torch.bool else call.name_of(values)


@_translates("reshape", "view", "flatten", "squeeze", "unsqueeze", "unflatten")
def _reshape(call: Call, values: Tensor, *_: Any, **__: Any) -> str:
    same = call.result.shape == values.shape
    return call.name_of(values) if same else call.graph.reshape(call.name_of(values), call.result.shape[1:])


@_translates("cat", "concat", "concatenate")
def _concatenate(call: Call, tensors: list[Tensor], dim: int = 0) -> str:
    # Unity has sensors of size 0, and its engines have no empty tensors.
    return call.node("Concat", *(tensor for tensor in tensors if tensor.numel()), axis=dim % call.result.ndim)


@_translates("linear")
def _linear(call: Call, values: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
    _require(not call.is_traced(weight), "with fixed weights")
    offset = np.zeros(len(weight)) if bias is None else bias
    if values.ndim == 2:
        return call.node("Gemm", values, weight, offset, alpha=1.0, beta=1.0, transB=1)
    return call.node("Add", call.node("MatMul", values, weight.T), offset)
