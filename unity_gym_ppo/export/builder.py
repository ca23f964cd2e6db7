"""An actor as a graph with the inputs and outputs that Unity demands."""

import itertools
from collections.abc import Sequence

import torch
from onnx import TensorProto
from torch import Tensor

from unity_gym_ppo.export.actor import Actor
from unity_gym_ppo.export.contract import MASKS, MEMORY_IN, MEMORY_OUT, MODEL_VERSION
from unity_gym_ppo.export.graph import Graph
from unity_gym_ppo.export.tracer import Tracer, UnsupportedLayer
from unity_gym_ppo.networks.distribution import blocked_logits
from unity_gym_ppo.unity.reports import sensor_key

#: An output for checking the graph, which the file leaves out.
MASKED_LOGITS = "masked_logits"
#: Outputs that Unity passes over, for a game's own code.
VALUE, PROBABILITIES = "value_estimate", "discrete_action_probabilities"


def build_graph(actor: Actor, temperature: float = 1.0, value: bool = False) -> Graph:
    # A tensor that is made from the batch's size alone would pass for a constant in a single trace.
    first, second = (_trace(actor, batch_size, temperature, value) for batch_size in (3, 5))
    for (place, shape), (_, other_shape) in zip(first.constants, second.constants, strict=False):
        if shape != other_shape:
            raise UnsupportedLayer(
                f"{place} cannot be exported: it makes a tensor whose shape follows the batch's size."
            )
    return first.graph


def _trace(actor: Actor, batch_size: int, temperature: float, value: bool) -> Tracer:
    graph = Graph()
    tracer, branches, memory_size = Tracer(graph), actor.layout.branches, actor.memory_size

    def add_input(name: str, shape: Sequence[int], declared: Sequence[int] | None = None) -> Tensor:
        return tracer.bind(torch.zeros(batch_size, *shape), graph.input(name, declared or shape))

    sensors = {key: add_input(sensor_key(index), shape) for index, (key, shape) in enumerate(actor.shapes.items())}
    masks = add_input(MASKS, [sum(branches)]) if branches else None
    memory = add_input(MEMORY_IN, [memory_size], [1, memory_size]) if memory_size else None
    graph.constant_output("version_number", [MODEL_VERSION])
    graph.constant_output("memory_size", [memory_size])
    with tracer.recording(actor.policy):
        estimate = actor.value(sensors, memory) if value else None
        (mean, log_std, logits), memory = actor.trace(sensors, masks, memory)
        std = None if log_std is None else log_std.exp()
        if temperature != 1:
            std, logits = None if std is None else std * temperature, None if logits is None else logits / temperature
    if any(part is not None and not tracer.is_traced(part) for part in (mean, logits)):
        raise UnsupportedLayer(
            "The policy cannot be exported: its output does not come from its observations by torch."
        )
    if mean is not None and std is not None:
        _add_continuous_actions(tracer, actor, mean, std)
    if logits is not None:
        _add_discrete_actions(graph, tracer.name_of(logits), branches, with_probabilities=value)
    if estimate is not None:
        graph.output(VALUE, tracer.name_of(estimate), [1])
    if memory is not None:
        graph.output(MEMORY_OUT, tracer.name_of(memory), [1, memory_size])
    return tracer


def _add_continuous_actions(tracer: Tracer, actor: Actor, mean: Tensor, std: Tensor) -> None:
    graph, size = tracer.graph, mean.shape[1]
    noise = graph.node("Mul", graph.node("RandomNormalLike", tracer.name_of(mean), dtype=1), tracer.name_of(std))
    sample = tracer.bind(mean.clone(), graph.node("Add", tracer.name_of(mean), noise))
    with tracer.recording(actor.policy):
        sampled, deterministic = actor.to_env_scale(sample), actor.to_env_scale(mean)
    graph.output("continuous_actions", tracer.name_of(sampled), [size])
    graph.constant_output("continuous_action_output_shape", [size])
    graph.output("deterministic_continuous_actions", tracer.name_of(deterministic), [size])


def _add_discrete_actions(graph: Graph, logits: str, branches: tuple[int, ...], with_probabilities: bool) -> None:
    forbidden = graph.node("Add", graph.node("Mul", MASKS, graph.constant(-1)), graph.constant(1))
    blocked = graph.node("Mul", forbidden, graph.constant(blocked_logits(branches).numpy()))
    masked = graph.node("Add", graph.node("Mul", logits, MASKS), blocked)
    sampled, likeliest, by_branch = [], [], []
    for start, end in itertools.pairwise([0, *itertools.accumulate(branches)]):
        probabilities = graph.node("Softmax", graph.slice(masked, 1, start, end), axis=1)
        by_branch.append(probabilities)
        sampled.append(
            graph.node("Multinomial", graph.node("Log", probabilities), dtype=TensorProto.INT64, sample_size=1)
        )
        likeliest.append(graph.node("ArgMax", probabilities, axis=1, keepdims=1))
    graph.output("discrete_actions", graph.node("Concat", *sampled, axis=1), [len(branches)], TensorProto.INT64)
    graph.constant_output("discrete_action_output_shape", [branches])
    graph.output(
        "deterministic_discrete_actions", graph.node("Concat", *likeliest, axis=1), [len(branches)], TensorProto.INT64
    )
    if with_probabilities:
        graph.output(PROBABILITIES, graph.node("Concat", *by_branch, axis=1), [sum(branches)])
    graph.output(MASKED_LOGITS, graph.node("Identity", masked), [sum(branches)])
