"""An actor as a graph with the inputs and outputs that Unity demands."""

import itertools

import onnx
import torch
from torch import Tensor

from unity_gym_ppo.export.actor import Actor
from unity_gym_ppo.export.graph import Graph
from unity_gym_ppo.export.tracer import NotExportable, Tracer
from unity_gym_ppo.networks.distribution import blocked_logits
from unity_gym_ppo.unity.reports import sensor_key

MODEL_VERSION = 3
_SAMPLE_BATCH = 3


def build_graph(actor: Actor) -> Graph:
    graph = Graph()
    tracer, spec = Tracer(graph), actor.layout.spec
    sensors = {
        key: tracer.bind(
            torch.zeros(_SAMPLE_BATCH, *shape, device=actor.policy.device), graph.input(sensor_key(index), shape)
        )
        for index, (key, shape) in enumerate(actor.shapes.items())
    }
    graph.constant_output("version_number", [MODEL_VERSION])
    graph.constant_output("memory_size", [0])
    with tracer.recording(actor.policy):
        mean, log_std, logits = actor.action_parameters(sensors)
        std = None if log_std is None else log_std.exp()
    if any(part is not None and not tracer.is_traced(part) for part in (mean, logits)):
        raise NotExportable(
            "The policy cannot be exported: its output does not come from its observations by way of torch."
        )
    if mean is not None and std is not None:
        _add_continuous_actions(tracer, actor, mean, std)
    if logits is not None:
        _add_discrete_actions(graph, tracer.name_of(logits), spec.discrete_branches)
    return graph


def _add_continuous_actions(tracer: Tracer, actor: Actor, mean: Tensor, std: Tensor) -> None:
    graph, size = tracer.graph, mean.shape[1]
    noise = graph.node("Mul", graph.node("RandomNormalLike", tracer.name_of(mean), dtype=1), tracer.name_of(std))
    sample = tracer.bind(mean.clone(), graph.node("Add", tracer.name_of(mean), noise))
    with tracer.recording(actor.policy):
        sampled, deterministic = actor.to_env_scale(sample), actor.to_env_scale(mean)
    graph.output("continuous_actions", tracer.name_of(sampled), [size])
    graph.constant_output("continuous_action_output_shape", [size])
    graph.output("deterministic_continuous_actions", tracer.name_of(deterministic), [size])


def _add_discrete_actions(graph: Graph, logits: str, branches: tuple[int, ...]) -> None:
    allowed = graph.input("action_masks", [sum(branches)])
    forbidden = graph.node("Add", graph.node("Mul", allowed, graph.constant(-1)), graph.constant(1))
    blocked = graph.node("Mul", forbidden, graph.constant(blocked_logits(branches).numpy()))
    masked = graph.node("Add", graph.node("Mul", logits, allowed), blocked)
    sampled, likeliest = [], []
    for start, end in itertools.pairwise([0, *itertools.accumulate(branches)]):
        probabilities = graph.node("Softmax", graph.slice(masked, 1, start, end), axis=1)
        sampled.append(
            graph.node("Multinomial", graph.node("Log", probabilities), dtype=onnx.TensorProto.INT64, sample_size=1)
        )
        likeliest.append(graph.node("ArgMax", probabilities, axis=1, keepdims=1))
    graph.output("discrete_actions", graph.node("Concat", *sampled, axis=1), [len(branches)], onnx.TensorProto.INT64)
    graph.constant_output("discrete_action_output_shape", [branches])
    graph.output(
        "deterministic_discrete_actions",
        graph.node("Concat", *likeliest, axis=1),
        [len(branches)],
        onnx.TensorProto.INT64,
    )
