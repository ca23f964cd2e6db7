"""Taking over from another model what fits."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from unity_gym_ppo.algorithms.float_orders import reconcile_float_orders

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm

_STREAM_HEADS = ("value_head", "q1_head", "q2_head", "target_head")
_OPTIMIZERS = ("signal_optimizer", "cloning_optimizer")
_PROGRESS = (
    "num_timesteps",
    "_lifetime_steps",
    "_n_updates",
    "ep_info_buffer",
    "ep_success_buffer",
    "_run_state",
)


def _parts(model: "UnityAlgorithm") -> dict[str, nn.Module]:
    """The modules that fit or do not, each by itself. A signal goes by its stream's name, not its place."""
    signals = {f"signal {name}": signal for name, signal in zip(model.policy.streams, model.signals, strict=True)}
    return {**model._networks, **signals}


def _layer(part: str, key: str) -> str:
    return f"{part}.{key}".rpartition(".")[0]


def take_weights(model: "UnityAlgorithm", source: "UnityAlgorithm") -> list[str]:
    """Copy each layer whose name and shapes agree. Returns the names of those that stay fresh."""
    sources = _parts(source)
    given = {name: part.state_dict() for name, part in sources.items()}
    fresh: list[str] = []
    for name, part in _parts(model).items():
        own, other = part.state_dict(), given.get(name, {})
        if name in _STREAM_HEADS and type(part) is type(sources.get(name)) is nn.Linear:
            other = dict(_by_stream(name, own, other, model, source, fresh))
        misfits = {
            _layer(name, key)
            for key, value in own.items()
            if getattr(other.get(key), "shape", None) != getattr(value, "shape", ())
        }
        part.load_state_dict({key: value if _layer(name, key) in misfits else other[key] for key, value in own.items()})
        fresh += [name] if own and name not in given else sorted(misfits)
    if model.policy.inputs.has_statistics:
        model._normalizer_stage = source._normalizer_stage
    model._float_orders = dict(source._float_orders)
    for key in source.policy.settings.scrambled_sensors:
        if source.policy.inputs.shapes[key] == model.policy.inputs.shapes.get(key):
            model.policy._scramble(key)
            model.policy_kwargs = {**model.policy_kwargs, "scrambled_sensors": model.policy.settings.scrambled_sensors}
    reconcile_float_orders(model)
    model._took_weights(source)
    return fresh


def _by_stream(
    head: str,
    own: dict[str, Any],
    other: dict[str, Any],
    model: "UnityAlgorithm",
    source: "UnityAlgorithm",
    fresh: list[str],
) -> Iterator[tuple[str, Any]]:
    """The source's head, with the rows for each of the model's streams."""
    streams, known = model.policy.streams, source.policy.streams
    if own["weight"].chunk(len(streams))[0].shape == other["weight"].chunk(len(known))[0].shape:
        fresh += [f"{head} of {name}" for name in streams if name not in known]
        for key, rows in own.items():
            given = dict(zip(known, other[key].to(rows.device).chunk(len(known)), strict=True))
            yield key, torch.cat(list(map(given.get, streams, rows.chunk(len(streams)))))


def take_progress(model: "UnityAlgorithm", source: "UnityAlgorithm", reseeded: bool = False) -> None:
    """After `take_weights`: the counters, the random generators, and Adam's moments for each weight that was copied."""
    vars(model).update({name: getattr(source, name) for name in _PROGRESS})
    if not reseeded:
        model._rng = source._rng
        model.policy.generator.set_state(source.policy.generator.get_state())
    given = {
        f"{name}.{key}": weight for name, part in _parts(source).items() for key, weight in part.named_parameters()
    }
    origin = {
        weight: given.get(f"{name}.{key}")
        for name, part in _parts(model).items()
        for key, weight in part.named_parameters()
    }
    pairs = [
        (model.policy.optimizer, source.policy.optimizer),
        *((getattr(model, name), getattr(source, name)) for name in _OPTIMIZERS),
    ]
    for own, other in pairs:
        if own is None or type(other) is not type(own):
            continue
        for weight in (weight for group in own.param_groups for weight in group["params"]):
            earlier: Any = origin[weight]
            if earlier in other.state and torch.equal(earlier.cpu(), weight.cpu()):
                own.state[weight] = {key: value.to(weight.device) for key, value in other.state[earlier].items()}
    if model.cloning_optimizer is not None and source.cloning_optimizer is not None:
        model.cloning_optimizer.param_groups[0]["lr"] = source.cloning_optimizer.param_groups[0]["lr"]
