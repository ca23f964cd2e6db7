"""Holding an ONNX model to what Unity's loader and engines demand."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from mlagents_envs.base_env import ActionSpec, BehaviorSpec, ObservationSpec
from onnx import TensorProto, helper, numpy_helper

from unity_gym_ppo._files import refuse_lfs_pointer
from unity_gym_ppo.envs.conditions import Conditions
from unity_gym_ppo.export.graph import OPSET, PRODUCER
from unity_gym_ppo.results.record import About
from unity_gym_ppo.unity.layout import sensor_spec
from unity_gym_ppo.unity.reports import sensor_key

MODEL_VERSION = 3
MASKS, MEMORY_IN, MEMORY_OUT = "action_masks", "recurrent_in", "recurrent_out"
#: The key in the file's metadata, which Unity passes over.
CONDITIONS, ABOUT = "environment_parameters", "model"
_SENTIS_OPSETS = range(7, 16)
_BOTH_ENGINES = """
    Add Sub Mul Div Pow Neg Abs Sqrt Exp Log Min Max Clip Gemm MatMul Conv MaxPool AveragePool Relu LeakyRelu Elu
    Sigmoid Tanh Softmax LogSoftmax ArgMax Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike
    ReduceSum ReduceMean ReduceMax ReduceMin Concat Slice Split Gather Reshape Flatten Transpose Squeeze Unsqueeze
    Expand Where Less Greater Equal Cast Constant Identity LSTM
"""
_SENTIS_ONLY = "Softplus Erf LayerNormalization CumSum Einsum Shape"
_PLAIN_GEMM = {"alpha": 1, "beta": 1, "transA": 0}
_FLOAT, _INTEGER = (TensorProto.FLOAT,), (TensorProto.INT64, TensorProto.INT32)


class BrokenContract(ValueError):
    """A model that Unity would refuse or misuse."""


def read_onnx(path: str | os.PathLike[str]) -> onnx.ModelProto:
    refuse_lfs_pointer(path)
    try:
        model = onnx.load_model_from_string(Path(path).read_bytes())
        if not model.graph.output or not model.opset_import:
            raise DecodeError("it has no graph")
    except DecodeError as error:
        raise ValueError(f"{path} is cut short, or is not an ONNX model ({error}). Copy or export it again.") from None
    return model


def is_square(sizes: Sequence[int]) -> bool:
    """Whether the heights and widths, which alternate, are the same."""
    return sizes[0::2] == sizes[1::2]


def _shape(tensor: onnx.ValueInfoProto) -> list[int | None]:
    return [size.dim_value if size.HasField("dim_value") else None for size in tensor.type.tensor_type.shape.dim]


class ModelInterface:
    """What a model says about itself."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs = {tensor.name: tensor for tensor in model.graph.input if tensor.name not in self.stored}
        self.outputs = {tensor.name: tensor for tensor in model.graph.output}
        self.makers = {name: node for node in model.graph.node for name in node.output}

    def constant(self, name: str) -> np.ndarray | None:
        """A tensor's value, if it depends on no input."""
        for _ in range(len(self.makers)):
            if name not in self.makers or self.makers[name].op_type != "Identity":
                break
            name = self.makers[name].input[0]
        tensor = self.stored.get(name)
        if name in self.makers and self.makers[name].op_type == "Constant":
            tensor = next((field.t for field in self.makers[name].attribute if field.name == "value"), None)
        return None if tensor is None or tensor.external_data else numpy_helper.to_array(tensor)

    def _numbers(self, name: str) -> list[int]:
        values = self.constant(name)
        return [] if values is None else [int(value) for value in values.ravel()]

    @property
    def is_legacy(self) -> bool:
        """Version 2, from before ML-Agents 2.0. Its tensors have other names, and its choices are logits."""
        return self._numbers("version_number") == [2]

    @property
    def memory_size(self) -> int:
        return sum(self._numbers("memory_size"))

    @property
    def spec(self) -> BehaviorSpec:
        sensors: list[ObservationSpec] = []
        while (key := sensor_key(len(sensors))) in self.inputs:
            sensors.append(sensor_spec(tuple(self.row_shape(key)), key))
        size, branches = self._numbers("continuous_action_output_shape"), self._numbers("discrete_action_output_shape")
        return BehaviorSpec(sensors, ActionSpec(sum(size), tuple(branches)))

    @property
    def trained_under(self) -> Conditions | None:
        return self._metadata(CONDITIONS, json.loads)

    @property
    def about(self) -> About | None:
        is_own = self.model.producer_name == PRODUCER  # Another exporter may use that key, too.
        return self._metadata(ABOUT, About.model_validate_json) if is_own else None

    def _metadata(self, key: str, parse: Callable[[str], Any]) -> Any:
        try:
            return next((parse(entry.value) for entry in self.model.metadata_props if entry.key == key), None)
        except ValueError as error:
            raise ValueError(f"The model's record of its {key} is damaged ({error}). Export it again.") from None

    def row_shape(self, name: str) -> list[int]:
        return [size or 0 for size in _shape(self.inputs[name])[1:]]

    def inputs_behind(self, name: str) -> set[str]:
        """The inputs that a tensor depends on."""
        reached = {name}
        for node in reversed(self.model.graph.node):
            if reached.intersection(node.output):
                reached.update(node.input)
        return reached & self.inputs.keys()


def check_contract(model: onnx.ModelProto, spec: BehaviorSpec | None = None, strict: bool = False) -> list[str]:
    """Raise `BrokenContract`, listing everything that would go wrong in Unity.

    Args:
        model: The model.
        spec: The behavior that it should drive. By default, the one that it describes itself.
        strict: Also refuse what only some Unity versions or settings would mind.

    Returns:
        A warning for each of those.
    """
    check = _Check(ModelInterface(model))
    check.engines()
    if not check.interface.is_legacy:
        check.tensors(spec or check.interface.spec)
    elif check.interface.memory_size:
        check.errors.append("It has version 2 and memory. Unity runs that version only without memory.")
    else:
        check.warnings.append("It has the older version 2, which Unity still runs.")
    if faults := check.errors + (check.warnings if strict else []):
        raise BrokenContract("Unity could not use this model:\n" + "\n".join(f"- {fault}" for fault in faults))
    return check.warnings


class _Check:
    def __init__(self, interface: ModelInterface) -> None:
        self.interface = interface
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def engines(self) -> None:
        model = self.interface.model
        opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)
        if opset not in _SENTIS_OPSETS:
            self.errors.append(f"It has opset {opset}, but Unity reads {_SENTIS_OPSETS[0]} to {_SENTIS_OPSETS[-1]}.")
        elif opset != OPSET:
            self.warnings.append(f"It has opset {opset}, but Barracuda wants {OPSET}.")
        if any(tensor.external_data for tensor in model.graph.initializer):
            self.errors.append("Its weights are in an external file, which Unity does not import with it.")
        for operator in sorted({node.op_type for node in model.graph.node} - set(_BOTH_ENGINES.split())):
            if operator in _SENTIS_ONLY.split():
                self.warnings.append(f"Barracuda does not run the operator {operator}.")
            else:
                self.errors.append(f"The operator {operator} is not one that Unity's engines are known to run.")
        for node in model.graph.node:
            fields = {field.name: helper.get_attribute_value(field) for field in node.attribute}
            if node.op_type == "Constant" and "value" not in fields:
                self.errors.append("A Constant has no value tensor, which Sentis needs.")
            if node.op_type == "Gemm" and any(fields.get(name, plain) != plain for name, plain in _PLAIN_GEMM.items()):
                self.warnings.append("Barracuda's Gemm has no alpha, beta or transA.")
            # A convolution's kernel is told by its weights, so Barracuda reads that one rightly.
            for name in ("strides", "pads", *["kernel_shape"] * (node.op_type != "Conv")):
                if not is_square(sizes := fields.get(name, [])):
                    self.warnings.append(f"Barracuda swaps the height and width in {node.op_type}'s {name} {sizes}.")

    def tensors(self, spec: BehaviorSpec) -> None:
        (size, branches), memory_size = spec.action_spec, self.interface.memory_size
        inputs = {sensor_key(index): sensor.shape for index, sensor in enumerate(spec.observation_specs)}
        self._constant("version_number", [MODEL_VERSION])
        self._constant("memory_size", [memory_size])
        if not inputs or not (size or branches):
            self.errors.append("It has no obs_0 input, or no actions.")
        if size:
            self._actions("continuous", _FLOAT, size, [size])
        if branches:
            self._actions("discrete", _INTEGER, len(branches), [list(branches)])
            inputs[MASKS] = (sum(branches),)
        for kind, wanted in (("continuous", size), ("discrete", branches)):
            if not wanted and f"{kind}_actions" in self.interface.outputs:
                self.errors.append(f"It gives {kind}_actions, which the behavior does not have.")
        if memory_size:
            inputs[MEMORY_IN] = (1, memory_size)
            self._batched("output", MEMORY_OUT, _FLOAT, (1, memory_size))
        if "epsilon" in self.interface.inputs:  # Unity fills it with normal noise.
            inputs["epsilon"] = (size,)
        for name, shape in inputs.items():
            self._batched("input", name, _FLOAT, shape)
        for name in sorted(self.interface.inputs.keys() - inputs.keys()):
            self.errors.append(f"Unity has nothing to feed to the input {name}.")

    def _actions(self, kind: str, types: tuple[int, ...], width: int, sizes: list[int] | list[list[int]]) -> None:
        self._constant(f"{kind}_action_output_shape", sizes)
        self._batched("output", f"{kind}_actions", types, (width,))
        if (name := f"deterministic_{kind}_actions") in self.interface.outputs:
            self._batched("output", name, types, (width,))
        else:
            self.warnings.append(f"It lacks {name}, so with Deterministic Inference its agents would act with zeros.")

    def _constant(self, name: str, expected: list[int] | list[list[int]]) -> None:
        values = self.interface.constant(name)
        if name not in self.interface.outputs or values is None:
            self.errors.append(f"It lacks the constant output {name}.")
        elif values.dtype != np.float32 or values.tolist() != expected:
            self.errors.append(f"{name} is {values.dtype} {values.tolist()}, but must be float32 {expected}.")
        elif name not in self.interface.stored:
            self.warnings.append(f"{name} is not stored under that name, where Barracuda looks for it.")

    def _batched(self, side: str, name: str, types: tuple[int, ...], row_shape: tuple[int, ...]) -> None:
        tensor = (self.interface.inputs if side == "input" else self.interface.outputs).get(name)
        if tensor is None:
            self.errors.append(f"It lacks the {side} {name}, of shape {['batch', *row_shape]}.")
            return
        if (found := tensor.type.tensor_type.elem_type) not in types:
            found_name, wanted_name = (TensorProto.DataType.Name(one).lower() for one in (found, types[0]))
            self.errors.append(f"The {side} {name} is {found_name}, but must be {wanted_name}.")
        batch, *rest = _shape(tensor) or [0]
        if rest != list(row_shape):
            shown = ["dynamic" if size is None else size for size in rest]
            self.errors.append(
                f"The {side} {name} has rows of shape {shown}, but the behavior's are {list(row_shape)}."
            )
        if batch is not None:
            # Unity takes an output's real shape, whatever it declares.
            (self.errors if side == "input" else self.warnings).append(f"The {side} {name} has a fixed batch size.")
