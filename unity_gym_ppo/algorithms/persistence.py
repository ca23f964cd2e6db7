"""What of a model goes into its zip, and how it comes back."""

import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from stable_baselines3.common.utils import check_for_correct_spaces

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo.algorithms.archive import Location, read_archive, write_archive
from unity_gym_ppo.algorithms.encoding import decode, encode, is_plain
from unity_gym_ppo.algorithms.schedules import SampledSchedule, with_implied
from unity_gym_ppo.algorithms.transfer import take_progress, take_weights

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm

ModelT = TypeVar("ModelT", bound="UnityAlgorithm")

# These name the keys of the file, so renaming one takes a new format version.
_ESSENTIAL = (
    "observation_space",
    "action_space",
    "n_envs",
    "policy_class",
    "policy_kwargs",
    "_float_orders",
    "_trained_wrappers",
)
_SB3_SETTINGS = ("seed", "verbose", "tensorboard_log", "_stats_window_size")
_PROGRESS = ("num_timesteps", "_total_timesteps", "_lifetime_steps", "_n_updates", "_normalizer_stage")
_HISTORIES = ("ep_info_buffer", "ep_success_buffer")
_VARIABLES = "pytorch_variables"


def _settings_of(model_class: "type[UnityAlgorithm]") -> list[str]:
    return [*model_class._settings_class.model_fields, *_SB3_SETTINGS]


def save_model(model: "UnityAlgorithm", location: Location, exclude: Iterable[str], include: Iterable[str]) -> None:
    attributes, settings = vars(model), _settings_of(type(model))
    include = list(include)
    exclude = {*exclude, *model._excluded_save_params()} - {*include}
    # What a subclass has added is saved too, as far as that needs no pickle.
    foreign = sorted(attributes.keys() - model._own_attributes - exclude - {*_ESSENTIAL, "signals", "_rng"})
    added = [name for name in foreign if is_plain(attributes[name])]
    if dropped := [name for name in foreign if name not in added and name not in model.get_parameters()]:
        warnings.warn(
            f"The attributes {dropped} are not saved, since they are not plain data. Name modules and optimizers in "
            "_get_torch_save_params, and what needs no saving in _excluded_save_params.",
            stacklevel=3,
        )
    for name in include:
        if name not in attributes or not is_plain(attributes[name]):
            raise ValueError(
                f"Cannot include {name!r}: only attributes made of numbers, text, arrays, lists and dicts are saved."
            )
    names = [*_ESSENTIAL, *(name for name in (*settings, *_PROGRESS, *added, *include) if name not in exclude)]
    values = {name: attributes[name] for name in names}
    if "reward_signals" in values:  # Loading builds the value heads in this order.
        values["reward_signals"] = {name: model.reward_signals[name] for name in model._streams()}
    values.update({name: SampledSchedule.of(values[name]) for name in settings if callable(values.get(name))})
    histories = {name: [entry for entry in attributes[name] or () if is_plain(entry)] for name in _HISTORIES}
    data = {
        "algorithm": model.trainer_type,
        "attributes": values,
        "histories": histories,
        "rng": model._rng.bit_generator.state,
    }
    tensors: dict[str, Any] = {
        name: state for name, state in model.get_parameters().items() if name == "policy" or name not in exclude
    }
    tensors[_VARIABLES] = {"generator": model.policy.generator.get_state(), "run": model._run_state}
    write_archive(location, encode(data), tensors)


def read_run_state(location: Location) -> dict[str, Any]:
    """What `train` keeps with a model, without building that."""
    return read_archive(location)[1].get(_VARIABLES, {}).get("run", {})


def load_model(
    model_class: type[ModelT],
    location: Location,
    env: Any,
    device: Any,
    custom_objects: Mapping[str, Any],
    changes: Mapping[str, Any],
) -> ModelT:
    return _build(model_class, location, *read_archive(location), env, device, custom_objects, changes)


def load_either(classes: Mapping[str, type[ModelT]], location: Location, env: Any, device: Any) -> ModelT:
    """With the class that saved it. ``classes`` are by trainer type."""
    data, tensors = read_archive(location)
    model_class = classes.get(str(data.get("algorithm")), classes["ppo"])
    return _build(model_class, location, data, tensors, env, device, {}, {})


def _build(
    model_class: type[ModelT],
    location: Location,
    data: dict[str, Any],
    tensors: dict[str, Any],
    env: Any,
    device: Any,
    custom_objects: Mapping[str, Any],
    changes: Mapping[str, Any],
) -> ModelT:
    if missing := sorted(
        ({"policy", _VARIABLES} - tensors.keys()) | ({"attributes", "histories", "rng"} - data.keys())
    ):
        raise ValueError(f"{location} is damaged: it lacks {', '.join(missing)}.")
    if (saved_by := str(data.get("algorithm", "ppo"))) != model_class.trainer_type:
        raise ValueError(f"{location} was trained with {saved_by.upper()}, so call Unity{saved_by.upper()}.load.")
    stored = data["attributes"]
    for name in changes:
        check_choice("setting", name, dict.fromkeys([*_settings_of(model_class), *stored]))
    # As in SB3, a custom object that is named like an attribute replaces it.
    replaced = with_implied(
        {**{name: value for name, value in custom_objects.items() if name in stored}, **changes},
        _settings_of(model_class),
    )
    attributes = {
        name: decode(value, custom_objects) for name, value in stored.items() if name not in replaced
    } | replaced

    model = model_class(policy=attributes["policy_class"], env=env, device=device, _init_setup_model=False)
    if model.env is not None:
        check_for_correct_spaces(model.env, attributes["observation_space"], attributes["action_space"])
        attributes["n_envs"] = model.n_envs
    vars(model).update(attributes)
    model._setup_model()
    if "reward_signals" in replaced and "reward_signals" in stored:
        # Value heads and signals go by their names, and the new settings may have other ones.
        saved = {name: value for name, value in custom_objects.items() if name != "reward_signals"}
        source = _build(model_class, location, data, tensors, None, "cpu", saved, {})
        if new_parts := take_weights(model, source):
            warnings.warn(f"With these reward_signals, some parts start fresh: {', '.join(new_parts)}.", stacklevel=4)
        take_progress(model, source, reseeded="seed" in replaced)
        return model

    variables = tensors.pop(_VARIABLES)
    try:
        # An optimizer may have been left out in saving, and cloning may have been turned on or off since.
        fresh = {name: state for name, state in model.get_parameters().items() if name.endswith("optimizer")}
        if model.cloning_optimizer is None:
            tensors.pop("cloning_optimizer", None)
        model.set_parameters({**fresh, **tensors})
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"The weights in {location} do not fit the network that its settings build: {error}") from None
    model._normalizer_stage = attributes.get("_normalizer_stage", model._normalizer_stage)
    model._run_state = variables.get("run", {})
    if "seed" not in replaced:
        model.policy.generator.set_state(variables["generator"])
        model._rng.bit_generator.state = data["rng"]
    for name in _HISTORIES:
        setattr(model, name, deque(decode(data["histories"][name], {}), maxlen=model._stats_window_size))
    return model
