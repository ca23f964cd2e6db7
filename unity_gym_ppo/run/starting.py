"""What a behavior's model starts from: nothing, another model's weights, or where it stopped."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from unity_gym_ppo._files import newest_copy
from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm
from unity_gym_ppo.algorithms.catalog import ALGORITHMS, open_model
from unity_gym_ppo.algorithms.persistence import read_run_state
from unity_gym_ppo.algorithms.transfer import take_progress, take_weights
from unity_gym_ppo.config.run_config import RunConfig, load_config
from unity_gym_ppo.envs.drivers import describe_spaces
from unity_gym_ppo.export.mlagents_checkpoint import Checkpoint
from unity_gym_ppo.rewards.extrinsic import ExtrinsicSignal
from unity_gym_ppo.run.results import ResultsFolder

# These may change between the parts of a run, or are not the configuration's to say.
_FREE_SETTINGS = {"sequence_length", "goal_sensors", "entity_sensors", "scrambled_sensors", "hidden_columns"}


def resume(model: UnityAlgorithm, behavior: str, results: ResultsFolder) -> None:
    """Go on from the latest checkpoint that can be read. The model has the present configuration's settings."""
    if (found := _first_readable(results.checkpoints(behavior), model)) is None:
        warnings.warn(f"{results.path} has no checkpoint of {behavior}, which starts from nothing.", stacklevel=2)
        return
    path, source = found
    if differences := list(_network_differences(source, model)):
        raise ValueError(
            f"Cannot resume from {path}, since the network has changed: {'; '.join(differences)}. Change it back, or "
            "start a new run with --initialize-from, which loads what fits."
        )
    fresh = take_weights(model, source)
    take_progress(model, source)
    if path.suffix == ".pt":
        fresh += ["the optimizers", *(["the entropy coefficients"] if model.trainer_type == "sac" else [])]
    print(f"Resuming {behavior} at step {model.num_timesteps} from {path}.{_listed(fresh)}", flush=True)


def resume_replay(model: Any, behavior: str, results: ResultsFolder) -> None:
    """A run can go on without its replay buffer, so one that is missing or damaged does not stop it."""
    try:
        model.load_replay_buffer(newest_copy(results.replay_buffer(behavior)))
    except (FileNotFoundError, ValueError) as error:
        warnings.warn(f"{behavior} goes on with an empty replay buffer. {error}", stacklevel=2)
    else:
        print(f"Its replay buffer holds {model.replay_buffer.n_transitions} transitions.", flush=True)


def initialize(model: UnityAlgorithm, behavior: str, init_path: str | None, earlier_run: ResultsFolder | None) -> None:
    """Load the weights that fit, from ``init_path`` or else from that run, in which a bare file name is looked for."""
    if init_path is None and earlier_run is not None:
        if not (candidates := earlier_run.checkpoints(behavior)):
            warnings.warn(
                f"{earlier_run.path} has no checkpoint of {behavior}, which starts from nothing.", stacklevel=2
            )
    elif init_path is not None:
        candidates = [find_checkpoint(init_path, earlier_run.behavior_folder(behavior) if earlier_run else None)]
    else:
        return
    if (found := _first_readable(candidates, model)) is not None:
        fresh = take_weights(model, found[1])
        changes = "".join(f" Changed: {difference}." for difference in _network_differences(found[1], model))
        print(f"Initialized {behavior} from {found[0]}.{changes}{_listed(fresh)}", flush=True)


def refuse_init_from_inside(results: ResultsFolder, config: RunConfig) -> None:
    for settings in filter(None, (config.default_settings, *config.behaviors.values())):
        if settings.init_path and Path(settings.init_path.replace("\\", "/")).resolve().is_relative_to(
            results.path.resolve()
        ):
            raise ValueError(f"--force would remove the init_path {settings.init_path}. Choose another --run-id.")


def saved_lessons(results: ResultsFolder, config: RunConfig) -> dict[str, int]:
    """For each parameter, the lesson that the checkpoint of the behavior which moves it on was in."""
    lessons: dict[str, int] = {}
    for name, parameter in config.environment_parameters.items():
        for behavior in {
            lesson.completion_criteria.behavior for lesson in parameter.curriculum if lesson.completion_criteria
        }:
            for path in results.checkpoints(behavior):
                with contextlib.suppress(ValueError, KeyError):
                    lessons[name] = max(lessons.get(name, 0), read_run_state(path)["lessons"][name])
                    break
    return lessons


def describe_changes(results: ResultsFolder, config: RunConfig) -> list[str]:
    """How the behaviors and parameters differ from those that the run had last."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            earlier = load_config(newest_copy(results.configuration))
    except (OSError, ValueError):
        return []
    before, after = (
        dict(_flat({key: one.as_dict()[key] for key in ("default_settings", "behaviors", "environment_parameters")}))
        for one in (earlier, config)
    )
    changed = [
        key
        for key in {**before, **after}
        if before.get(key) != after.get(key) and not key.endswith((".seed", ".init_path"))
    ]
    return [f"{key}: {before.get(key, 'unset')} -> {after.get(key, 'unset')}" for key in changed]


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flat(part, f"{path}.{key}" if path else str(key))
    elif value is not None:
        yield path, value


def find_checkpoint(init_path: str, folder: Path | None) -> Path:
    path = Path(init_path if os.path.exists(init_path) else init_path.replace("\\", "/")).expanduser()
    if folder is not None and path.parent == Path():
        path = folder / path
    # Where both are, this trainer has gone on from the other's checkpoint.
    for candidate in (newest_copy(path.with_suffix(".zip")) if path.suffix == ".pt" else path, path):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"init_path names {path}, but there is no such .pt or .zip (looked from {Path.cwd()}).")


def _first_readable(candidates: list[Path], model: UnityAlgorithm) -> tuple[Path, UnityAlgorithm] | None:
    errors = []
    for path in candidates:
        try:
            source = _read(path, model)
        except (ValueError, FloatingPointError) as error:
            errors.append(error)
            continue
        if errors:
            warnings.warn(f"Falling back on {path}. {errors[0]}", stacklevel=3)
        return path, source
    if errors:
        raise errors[0]
    return None


def _read(path: Path, model: UnityAlgorithm) -> UnityAlgorithm:
    if path.suffix != ".pt":
        return open_model(path)
    checkpoint = Checkpoint(path)
    # Its own export tells its sensors, which may not be the game's any more.
    env = None if checkpoint.exported_spec(whole_run=True) else model.env
    # Only the value heads come from it, so any stream of the game stands in for each of its own.
    streams = {name: {"signal_class": ExtrinsicSignal} for name in checkpoint.streams} or None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # What starts fresh is listed afterwards.
        return ALGORITHMS[checkpoint.trainer_type].from_mlagents(
            path, env, reward_signals=streams, device="cpu", seed=model.seed
        )


def _network_differences(source: UnityAlgorithm, model: UnityAlgorithm) -> Iterator[str]:
    if source.trainer_type != model.trainer_type:
        yield f"trainer_type was {source.trainer_type}, and is {model.trainer_type}"
    if (before := describe_spaces(source)) != (after := describe_spaces(model)):
        yield f"it had {before}, and the game has {after}"
    shapes, roles = model.policy.inputs.shapes.values(), model.policy.settings
    unused = {
        "vis_encode_type": all(len(shape) < 3 for shape in shapes),
        "goal_conditioning_type": not roles.goal_sensors,
        "normalize": all(len(shape) > 1 for shape in shapes),
    }
    for name, value in model.policy.settings:
        if (
            name not in _FREE_SETTINGS
            and not unused.get(name)
            and (old := getattr(source.policy.settings, name)) != value
        ):
            yield f"{name} was {old}, and is {value}"
    if type(source.policy) is not type(model.policy):
        yield f"the policy was a {type(source.policy).__name__}, and is a {type(model.policy).__name__}"


def _listed(fresh: list[str]) -> str:
    return f" These start fresh: {', '.join(fresh)}." if fresh else ""
