"""Taking over from another training state what fits."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from unity_gym_ppo.checkpoints.transfer.growth import Growth, can_grow
from unity_gym_ppo.checkpoints.transfer.matching import SensorMatch
from unity_gym_ppo.networks.layers import activation_class
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.state import TrainingState


def _modules(state: TrainingState) -> dict[str, nn.Module]:
    """Those that fit or do not, each by itself. A signal goes by its stream's name, not its place."""
    children = (child for network in (state.policy, *state.networks.values()) for child in network.named_children())
    signals = zip(state.policy.streams, state.rewards.signals, strict=True)
    return {**dict(children), **{f"signal {name}": signal for name, signal in signals}}


def _layer(module: str, key: str) -> str:
    return f"{module}.{key}".rpartition(".")[0]


class Transfer(NamedTuple):
    fresh: list[str]  # The names of the layers that have taken nothing.
    notes: list[str]  # Sentences on what has changed, and on what was assumed about it.

    def describe(self) -> str:
        """To follow a sentence that names the source."""
        fresh = f" These start fresh: {', '.join(self.fresh)}." if self.fresh else ""
        notes = [*self.notes, "All other weights are kept."] if self.notes else []
        return fresh + "".join(f"\n  {note}" for note in notes)


def take_weights(state: TrainingState, source: TrainingState) -> Transfer:
    """Copy each layer that fits, and grow or shrink the library's own where the game or their sizes have changed."""
    policy, earlier = state.policy, source.policy
    if activation_class(policy.settings.activation_fn) is not activation_class(earlier.settings.activation_fn):
        raise ValueError(
            f"The weights were trained with the activation_fn {earlier.settings.activation_fn}, and are of no use with "
            f"{policy.settings.activation_fn}. Set it as it was, or train from nothing."
        )
    sensors = SensorMatch(policy, earlier)  # It may refuse, so nothing is changed before.
    notes = [*_take_scaling(state, earlier), *_take_rays(policy, earlier, sensors)]
    sizes = {sum(map(math.prod, one.inputs.shapes.values())) for one in (policy, earlier)}
    fresh = _copy_what_fits(state, source, is_rearranged=len(sizes) == 1 and not sensors.is_unchanged)
    growth = Growth(policy, earlier, sensors)
    is_same = sensors.is_unchanged and policy.action_spec == earlier.action_spec
    if fresh or not is_same or policy.inputs.critic_only != earlier.inputs.critic_only:
        filled = growth.fit(_modules(state), _modules(source))
        fresh = [name for name in fresh if name.partition(".")[0] not in filled]
    if policy.inputs.has_statistics:
        state.progress.normalizer_stage = source.progress.normalizer_stage
    kept = {key: old for key, old in sensors.earlier.items() if sensors.keeps_values(key)}
    state.float_orders = {key: source.float_orders[old] for key, old in kept.items() if old in source.float_orders}
    for key in (key for key, old in kept.items() if old in earlier.settings.scrambled_sensors):
        policy.scramble_sensor(key)
    return Transfer(fresh, [*notes, *sensors.describe(), *growth.describe()])


def _take_scaling(state: TrainingState, earlier: UnityPolicy) -> list[str]:
    """Let the weights get their inputs on the scale that they know, whatever the settings say. Returns the notes."""
    matters = {
        "normalize": any(len(shape) == 1 for shape in earlier.inputs.shapes.values()),
        # SAC's target network has to stay a copy of the critic.
        "critic_layer_norm": earlier.critic_body is not None and not state.networks,
    }
    own, trained = state.policy.input_settings, earlier.input_settings
    changes = {name: trained[name] for name in matters if matters[name] and trained[name] != own[name]}
    state.policy.set_input_settings(changes)
    return [
        f"{name} stays {str(value).lower()}, as the weights were trained. Only training from nothing can change that."
        for name, value in changes.items()
    ]


def _take_rays(policy: UnityPolicy, earlier: UnityPolicy, sensors: SensorMatch) -> list[str]:
    """Likewise, let them get each ray sensor in the form that they know."""
    wanted, known = policy.inputs.ray_inputs, earlier.inputs.ray_inputs
    kept = sensors.ray_inputs(wanted, known)
    policy.set_input_settings({"ray_inputs": tuple(kept.items())})
    lost = [key for key, before in sensors.earlier.items() if before in known and key not in kept]
    notes = [f"The sensor {key} was read as rays and is no longer, so it may play worse at first." for key in lost]
    if raw := sorted(wanted.keys() - kept.keys() - {*lost}):
        notes.append(f"ray_sensors leaves out {', '.join(raw)}, as the weights were trained without it.")
    return notes


def _copy_what_fits(state: TrainingState, source: TrainingState, is_rearranged: bool) -> list[str]:
    """By name and shape. Returns the names of the layers that stay fresh.

    With ``is_rearranged``, the sensors have as many values as before, in other places. A module that reads them would
    then seem to fit, so it is copied only if `Growth` will put its weights in order.
    """
    sources = {
        name: module
        for name, module in _modules(source).items()
        if not is_rearranged or can_grow(module) or not re.fullmatch("signal .*|.*_body", name)
    }
    fresh: list[str] = []
    for name, module in _modules(state).items():
        own, other = module.state_dict(), sources[name].state_dict() if name in sources else {}
        has_stream_rows = name.endswith("_head") and name != "action_head"
        if has_stream_rows and type(module) is type(sources.get(name)) is nn.Linear:
            other = dict(_by_stream(name, own, other, state.policy.streams, source.policy.streams, fresh))
        misfits = {
            _layer(name, key)
            for key, value in own.items()
            if getattr(other.get(key), "shape", None) != getattr(value, "shape", ())
        }
        module.load_state_dict(
            {key: value if _layer(name, key) in misfits else other[key] for key, value in own.items()}
        )
        fresh += [name] if own and name not in sources else sorted(misfits)
    return fresh


def _by_stream(
    head: str,
    own: dict[str, Any],
    other: dict[str, Any],
    streams: Sequence[str],
    known: Sequence[str],
    fresh: list[str],
) -> Iterator[tuple[str, Any]]:
    """The source's head, which has rows for the ``known`` streams, with the rows for each of ``streams``."""
    if own["weight"].chunk(len(streams))[0].shape == other["weight"].chunk(len(known))[0].shape:
        fresh += [f"{head} of {name}" for name in streams if name not in known]
        for key, rows in own.items():
            given = dict(zip(known, other[key].to(rows.device).chunk(len(known)), strict=True))
            yield key, torch.cat(list(map(given.get, streams, rows.chunk(len(streams)))))


def take_progress(state: TrainingState, source: TrainingState, with_generators: bool = True) -> None:
    """After `take_weights`: the counters, the random generators, and the optimizers' state for each copied weight."""
    state.progress = replace(
        source.progress, n_envs=state.progress.n_envs, normalizer_stage=state.progress.normalizer_stage
    )
    state.episodes, state.successes, state.run = source.episodes, source.successes, source.run
    state.record = source.latest_record()
    if with_generators:
        state.rng = source.rng
        state.policy.generator.set_state(source.policy.generator.get_state())
    own_weights, given = (
        {(name, key): weight for name, module in _modules(one).items() for key, weight in module.named_parameters()}
        for one in (state, source)
    )
    origin = {weight: given.get(name) for name, weight in own_weights.items()}
    for name, optimizer in state.optimizers.items():
        if type(other := source.optimizers.get(name)) is not type(optimizer):
            continue
        packed = optimizer.state_dict()  # Its weights are numbered in the order of the groups.
        for number, weight in enumerate(weight for group in optimizer.param_groups for weight in group["params"]):
            earlier: Any = origin.get(weight)
            if other is not None and earlier in other.state and torch.equal(earlier.cpu(), weight.cpu()):
                packed["state"][number] = other.state[earlier]
        optimizer.load_state_dict(packed)
    if state.cloning.optimizer is not None and source.cloning.optimizer is not None:
        state.cloning.optimizer.param_groups[0]["lr"] = source.cloning.optimizer.param_groups[0]["lr"]
