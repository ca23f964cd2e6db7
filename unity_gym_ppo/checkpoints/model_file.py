"""A training state and a model's settings, to and from the model zip. Each format adds keys to the one before."""

from collections import OrderedDict, deque
from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import Any

from unity_gym_ppo.checkpoints.archive import Location, read_archive, write_archive
from unity_gym_ppo.checkpoints.encoding import decode, encode, is_plain
from unity_gym_ppo.results.record import Record
from unity_gym_ppo.training.run_state import RunState
from unity_gym_ppo.training.state import NormalizerStage, TrainingState

#: The key in the file -> where a `TrainingState` has that. Renaming a key takes a new format version.
STATE_KEYS = {
    "n_envs": "progress.n_envs",
    "num_timesteps": "progress.num_timesteps",
    "_total_timesteps": "progress.total_timesteps",
    "_lifetime_steps": "progress.lifetime_steps",
    "_n_updates": "progress.n_updates",
    "_normalizer_stage": "progress.normalizer_stage",
    "_actor_rate_factor": "progress.actor_rate_factor",
    "_advantage_variance": "progress.advantage_variance",
    "_widest_advantages": "progress.widest_advantages",
    "_value_scale": "progress.value_scale",
    "_n_outcomes": "progress.n_outcomes",
    "_float_orders": "float_orders",
    "_trained_wrappers": "trained_wrappers",
    "_trained_under": "trained_under",
    "_trained_streams": "trained_streams",
}
_HISTORY_KEYS = {"ep_info_buffer": "episodes", "ep_success_buffer": "successes"}
_ALWAYS_SAVED = ("policy", "n_envs", "_float_orders", "_trained_wrappers", "_trained_under")
_VARIABLES = "pytorch_variables"
# The settings that change what weights compute, though no weight shows them. Each has the value that turns it off.
_UNSEEN_IN_WEIGHTS: dict[str, Any] = {"ray_inputs": (), "critic_layer_norm": False}


def with_network(parameters: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters, with the policy's settings that must go along with them as the attribute ``network``.

    SB3 takes every key for a module's name. An ``OrderedDict`` keeps an attribute in a deep copy and in torch's files.
    """
    marked: Any = OrderedDict(parameters)
    marked.network = {name: settings[name] for name in _UNSEEN_IN_WEIGHTS}
    return marked


def write_model(
    location: Location,
    algorithm: str,
    attributes: Mapping[str, Any],
    state: TrainingState,
    parameters: Mapping[str, Any],
    exclude: Collection[str],
) -> None:
    """Write a model's own ``attributes``, the ``parameters`` of its modules and optimizers, and its state."""

    def kept(values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key in _ALWAYS_SAVED or key not in exclude}

    data = {
        "algorithm": algorithm,
        "attributes": {**attributes, **kept({key: attrgetter(path)(state) for key, path in STATE_KEYS.items()})},
        "histories": {key: list(filter(is_plain, getattr(state, name) or ())) for key, name in _HISTORY_KEYS.items()},
        "rng": state.rng.bit_generator.state,
    }
    if (record := state.latest_record()) is not None:
        data["record"] = record.model_dump()
    variables = {"generator": state.policy.generator.get_state(), "run": state.run.stored()}
    write_archive(location, encode(data), {**kept(parameters), _VARIABLES: variables})


class ModelFile:
    """A zip that has been read.

    Attributes:
        format_version: The format of the release that saved it.
        algorithm: The ``trainer_type`` that saved it.
        keys: The names of its attributes.
        parameters: The state dicts of its modules and optimizers.
        run: What a run keeps with the model, such as its lessons and its snapshots.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self._data, self.parameters = read_archive(location)
        missing = ({"policy", _VARIABLES} - self.parameters.keys()) | (
            {"attributes", "histories", "rng"} - self._data.keys()
        )
        if missing:
            raise ValueError(f"{location} is damaged: it lacks {', '.join(sorted(missing))}.")
        self._variables = self.parameters.pop(_VARIABLES)
        # Distilled models of 0.2.0 and 0.3.0 hold this former setting, always as false.
        if isinstance(network := self._data["attributes"].get("policy_kwargs"), dict):
            network.pop("group_critic", None)
        self.format_version: int = self._data["format_version"]
        self.algorithm, self.keys = str(self._data.get("algorithm", "ppo")), list(self._data["attributes"])
        self.run = RunState.from_stored(self._variables.get("run", {}))

    @property
    def network(self) -> dict[str, Any]:
        """Those of its policy's settings that `with_network` takes."""
        stored = self._data["attributes"].get("policy_kwargs", {})
        return {name: decode(stored.get(name), {}) or off for name, off in _UNSEEN_IN_WEIGHTS.items()}

    def attributes(self, custom_objects: Mapping[str, Any], leave_out: Collection[str]) -> dict[str, Any]:
        stored = self._data["attributes"].items()
        return {key: decode(value, custom_objects) for key, value in stored if key not in leave_out}

    def restore(self, state: TrainingState, values: Mapping[str, Any], window: int, with_generators: bool) -> None:
        """Fill in the state, apart from its weights. ``values`` are the attributes, after the user's changes."""
        for key in STATE_KEYS.keys() & values.keys():
            owner, _, name = STATE_KEYS[key].rpartition(".")
            setattr(getattr(state, owner) if owner else state, name, values[key])
        state.progress.normalizer_stage = NormalizerStage(state.progress.normalizer_stage)
        for key, name in _HISTORY_KEYS.items():
            setattr(state, name, deque(decode(self._data["histories"][key], {}), maxlen=window))
        state.run = self.run
        if record := self._data.get("record"):
            state.record = Record.model_validate(decode(record, {}))
        if with_generators:
            state.policy.generator.set_state(self._variables["generator"])
            state.rng.bit_generator.state = self._data["rng"]
