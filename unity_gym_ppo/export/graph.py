"""Assembling an ONNX model of opset 9, the one that every Unity engine reads."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unity_gym_ppo import __version__

OPSET = 9
PRODUCER = "unity_gym_ppo"
_IR_VERSION = 4
BATCH = "batch"


class Graph:
    """Tensors are referred to by name."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self.outputs: dict[str, onnx.ValueInfoProto] = {}
        self._numbers = itertools.count()

    def input(self, name: str, shape: Sequence[int]) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [BATCH, *shape]))
        return name

    def constant(self, values: Any, dtype: Any = np.float32, name: str | None = None) -> str:
        name = name or f"constant_{next(self._numbers)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with_outputs(operator, 1, *inputs, **attributes)[0]

    def node_with_outputs(self, operator: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"{operator}_{next(self._numbers)}" for _ in range(count)]
        self._nodes.append(helper.make_node(operator, inputs, outputs, name=outputs[0], **attributes))
        return outputs

    def reshape(self, tensor: str, shape: Sequence[int]) -> str:
        """Reshape to a batch of ``shape``."""
        return self.node("Reshape", tensor, self.constant([-1, *shape], np.int64))

    def slice(self, tensor: str, axis: int, start: int, end: int) -> str:
        return self.node("Slice", tensor, axes=[axis], starts=[start], ends=[end])

    def output(self, name: str, tensor: str, shape: Sequence[int], element_type: int = onnx.TensorProto.FLOAT) -> None:
        """Make a tensor that nothing else reads an output, under ``name``."""
        for node in self._nodes:
            node.output[:] = [name if output == tensor else output for output in node.output]
        self.outputs[name] = helper.make_tensor_value_info(name, element_type, [BATCH, *shape])

    def constant_output(self, name: str, values: Any) -> None:
        # Barracuda looks for a stored constant of this name, and Sentis for an output.
        self.constant(values, name=name)
        self.outputs[name] = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, np.shape(values))

    def to_model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        """A model with these outputs, and only the nodes that they need."""
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self._constants if constant.name in needed]
        graph = helper.make_graph(
            nodes[::-1], "policy", self._inputs, [self.outputs[name] for name in outputs], constants
        )
        return helper.make_model(
            graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name=PRODUCER,
            producer_version=__version__,
        )
