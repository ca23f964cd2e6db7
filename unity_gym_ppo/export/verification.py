"""Comparing an exported graph's numbers with the model's ``predict``."""

import importlib.util
from typing import Any

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from unity_gym_ppo.export.actor import Actor
from unity_gym_ppo.export.builder import MASKED_LOGITS, VALUE
from unity_gym_ppo.export.contract import MASKS, MEMORY_IN, MEMORY_OUT
from unity_gym_ppo.export.graph import Graph
from unity_gym_ppo.export.onnx_policy import open_session
from unity_gym_ppo.export.tracer import NotExportable
from unity_gym_ppo.unity.reports import sensor_key

# Far above float32's rounding in a large network, and far below what a wrong graph gives.
_TOLERANCE = 1e-3
_CONTINUOUS = "deterministic_continuous_actions"
_BATCH_SIZES = (1, 2)  # Neither is the size that was traced, so a size baked into the graph shows.


class LSTM(OpRun):
    """One step. ONNX's own reference for this operator does not give the cell state."""

    op_domain = ""

    def _run(
        self, inputs: Any, weights: Any, recurrent: Any, bias: Any, _: Any, hidden: Any, cell: Any, **__: Any
    ) -> Any:
        gates = inputs @ weights[0].T + hidden @ recurrent[0].T + sum(np.split(bias, 2, axis=1))
        *doors, candidate = np.split(gates, 4, axis=2)
        let_in, let_out, keep = (0.5 * np.tanh(0.5 * door) + 0.5 for door in doors)
        cell = keep * cell + let_in * np.tanh(candidate)
        hidden = let_out * np.tanh(cell)
        return hidden[None], hidden, cell


def _run(model: onnx.ModelProto, feed: dict[str, np.ndarray]) -> Any:
    if importlib.util.find_spec("onnxruntime") is not None:
        return open_session(model).run(None, feed)
    return ReferenceEvaluator(model, new_ops=[LSTM]).run(None, feed)  # Slower, but it comes with onnx.


def _sample(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.random(shape, np.float32) if len(shape) == 4 else 2 * rng.standard_normal(shape, np.float32)


def verify(graph: Graph, actor: Actor) -> None:
    names = [name for name in (_CONTINUOUS, MASKED_LOGITS, MEMORY_OUT, VALUE) if name in graph.outputs]
    model, rng = graph.to_model(names), np.random.default_rng(0)
    branches = actor.layout.branches
    starts = np.cumsum([0, *branches])[:-1]
    for count in _BATCH_SIZES:
        sensors = {key: _sample(rng, (count, *shape)) for key, shape in actor.shapes.items()}
        masks = rng.random((count, sum(branches))) < (0.7 if actor.obeys_masks else 1)
        masks[:, starts] = True
        memory = rng.uniform(-1, 1, (count, 1, actor.memory_size)).astype(np.float32)
        feed = {sensor_key(index): values for index, values in enumerate(sensors.values())}
        feed |= {
            name: values for name, values in ((MASKS, masks.astype(np.float32)), (MEMORY_IN, memory)) if values.size
        }
        actions, state = actor.predict(
            sensors, masks, tuple(np.split(memory.swapaxes(0, 1), 2, axis=2)) if memory.size else None
        )
        try:
            outputs = dict(zip(names, _run(model, feed), strict=True))
        except Exception as error:  # Each runtime has exception classes of its own.
            raise NotExportable(f"The exported graph fails on a batch of {count}: {error}") from None
        expected = actor.layout.from_space(actions, count, np.arange(count))
        if _CONTINUOUS in outputs:
            _compare(
                "continuous actions",
                (outputs[_CONTINUOUS] - actor.layout.centre) / actor.layout.half_range,
                expected.continuous,
            )
        if branches:
            # By logit rather than by index, since rounding may break a near tie either way.
            logits = outputs[MASKED_LOGITS]
            _compare(
                "discrete actions",
                np.maximum.reduceat(logits, starts, axis=1),
                np.take_along_axis(logits, expected.discrete + starts, axis=1),
            )
        if VALUE in outputs:
            with torch.no_grad():
                tensors = {key: torch.from_numpy(values) for key, values in sensors.items()}
                value = actor.value(tensors, torch.from_numpy(memory[:, 0])).numpy()
            scale = max(np.abs(value).max(), 1)  # Rewards may be of any size.
            _compare("value", outputs[VALUE] / scale, value / scale)
        if state is not None:
            _compare("memory", outputs[MEMORY_OUT][:, 0], np.concatenate(state, axis=2)[0])


def _compare(what: str, exported: np.ndarray, expected: np.ndarray) -> None:
    if exported.shape != expected.shape or not np.allclose(exported, expected, rtol=_TOLERANCE / 100, atol=_TOLERANCE):
        raise NotExportable(
            f"The exported graph and predict disagree on the {what}, so nothing was written. A custom part may keep "
            "state, draw random numbers, or change predict outside make_body and make_action_head."
        )
