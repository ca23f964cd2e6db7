"""``unity-gym-ppo inspect``."""

import argparse
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from unity_gym_ppo._hub import is_on_hub, local_path
from unity_gym_ppo.cli.options import add_import, import_modules
from unity_gym_ppo.cli.run_flags import add_setting

_MOST_COLUMNS = 8
_OTHER_FILES = {
    ".nn": "a model in Barracuda's own format, which only Unity reads",
    ".sentis": "a model in Sentis' own format, which only Unity reads",
    **dict.fromkeys((".json", ".log", ".txt", ".meta", ".cs", ".png"), "no build, model, recording or configuration"),
}


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "inspect", help="describe a build or a file, and check that it is usable", allow_abbrev=False
    )
    parser.add_argument(
        "thing", help="a build, scene:NAME, run's folder, .yaml, .demo or folder of them, .onnx, .zip or .pt"
    )
    parser.add_argument("--config", metavar="FILE", help="the YAML that a build will train with, to judge it by")
    parser.add_argument(
        "--seconds", type=float, default=30, metavar="N", help="the longest to play a build (default: 30)"
    )
    parser.add_argument("--no-graphics", action="store_true", help="run a build without rendering")
    add_setting(parser, "--timeout-wait", type=float)
    add_setting(parser, "--transport")
    add_import(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from unity_gym_ppo.results.folder import run_around

    import_modules(options.modules)
    path = local_path(options.thing)
    by_suffix = {".yaml": _config, ".yml": _config, ".demo": _demo, ".onnx": _onnx, ".zip": _model, ".pt": _checkpoint}
    has_demos = path.is_dir() and any(file.suffix.lower() == ".demo" for file in path.iterdir())
    describe = _run if run_around(path) else _demo if has_demos else by_suffix.get(path.suffix.lower())
    if describe is None and path.is_file() and path.suffix.lower() in _OTHER_FILES:
        raise ValueError(
            f"{path} is {_OTHER_FILES[path.suffix.lower()]}. inspect takes a build, or {', '.join(by_suffix)}."
        )
    if describe is None and is_on_hub(options.thing):
        raise ValueError(f"{options.thing} is no run or model, and a build from the Hub is never started.")
    print("\n".join(_game(options) if describe is None else describe(path)))


def _spec(spec: Any, statistics: Any = None) -> Iterator[str]:
    for index, sensor in enumerate(spec.observation_specs):
        goal = ", a goal" if sensor.observation_type.name == "GOAL_SIGNAL" else ""
        name = "" if sensor.name in ("", f"obs_{index}") else f" {sensor.name}"
        yield f"  obs_{index}: {list(sensor.shape)}{name}{goal}"
        if statistics is not None:
            yield from statistics.sensors[index].describe()
    yield (
        f"  actions: {spec.action_spec.continuous_size} continuous, branches {list(spec.action_spec.discrete_branches)}"
    )


def _game(options: argparse.Namespace) -> Iterator[str]:
    from unity_gym_ppo.config.run_config import load_config
    from unity_gym_ppo.diagnosis.random_play import describe, play_randomly
    from unity_gym_ppo.players.behaviors import without_team
    from unity_gym_ppo.run.game import open_game
    from unity_gym_ppo.scenes.catalog import scene_name, settings_file

    scene, keys = scene_name(options.thing), ("no_graphics", "timeout_wait", "transport")
    flags = {key: getattr(options, key) for key in keys if getattr(options, key)}
    config = load_config(options.config or (scene and settings_file(scene)), num_envs=1, **flags)
    with closing(open_game(config, options.thing, seed=0)) as pool:
        if config.environment_parameters:
            parameters = config.environment_parameters.items()
            pool.set_parameters({name: one.curriculum[0].value.for_env() for name, one in parameters})
        statistics, asking = play_randomly(pool, options.seconds)
    yield "A game. With random actions, it showed:"
    for name, own in statistics.items():
        yield f"{name}: {min(asking[name], default=0)} to {max(asking[name], default=0)} agents ask at once"
        yield from _spec(own.spec, own)
        yield from describe(own, config.behavior(without_team(name)))


def _run(path: Path) -> Iterator[str]:
    from unity_gym_ppo.results.folder import ResultsFolder
    from unity_gym_ppo.results.status import TrainingStatus

    results = ResultsFolder.around(path)
    if not (behaviors := results.behaviors()):
        raise ValueError(f"{path} is the folder of a run, but has no checkpoint.")
    status = TrainingStatus(results, resumes=True)
    yield f"A run, with the behaviors {', '.join(behaviors)}"
    yield from (f"{name} is in lesson {number}" for name, number in status.lessons().items())
    for name in behaviors:
        yield f"{name}: {(latest := results.checkpoints(name)[0])}"
        yield from (f"  {line}" for line in (_model if latest.suffix == ".zip" else _checkpoint)(latest))
        if best := status.entry(name).get("best"):
            yield f"  The best model's {best['measure']} is {best['score']:.3f}"


def _config(path: Path) -> Iterator[str]:
    from unity_gym_ppo.config.run_config import load_config
    from unity_gym_ppo.config.yaml_file import dump_yaml

    config = load_config(path)
    for behavior in config.all_behaviors:
        _check_files(behavior, is_initialized=config.checkpoint_settings.initialize_from is not None)
    yield "# An ML-Agents configuration. With its defaults filled in:"
    yield dump_yaml(config.as_dict()).rstrip()


def _check_files(behavior: Any, is_initialized: bool) -> None:
    """Raise if a class, a recording or an ``init_path`` that the behavior names cannot be found or read."""
    from unity_gym_ppo.demos.loading import load_demo

    behavior.arguments()
    for source in filter(None, (behavior.behavioral_cloning, behavior.reward_signals.gail)):
        load_demo(source.demo_path, shift_actions=source.shift_actions, float_order=source.float_order)
    if behavior.init_path is not None and not is_initialized:
        from unity_gym_ppo.results.folder import find_init_path

        find_init_path(behavior.init_path)


def _demo(path: Path) -> Iterator[str]:
    from unity_gym_ppo.demos.loading import load_demo

    demo = load_demo(path)
    yield (
        f"A recording of {demo.behavior}: {len(demo)} transitions, {demo.dones.sum()} ended episodes, reward "
        f"{demo.rewards.sum():g} in all"
    )
    yield from _spec(demo.spec)


def _onnx(path: Path) -> Iterator[str]:
    from unity_gym_ppo.export.contract import ModelInterface, check_contract, read_onnx

    limits = check_contract(model := read_onnx(path))
    interface = ModelInterface(model)
    if interface.is_legacy:
        yield f"A model of the older version 2, from {model.producer_name} {model.producer_version}."
        yield "Unity still runs it, but eval and OnnxPolicy cannot play it."
        yield from (f"  {name}: {interface.row_shape(name)}" for name in interface.inputs)
        return
    yield f"A model that meets Unity's contract, from {model.producer_name} {model.producer_version}"
    yield from _spec(interface.spec)
    yield f"  memory: {interface.memory_size}"
    yield from _about(interface)
    yield from _parameters(path, interface)
    yield from (f"  {limit}" for limit in limits)


def _parameters(path: Path, model: Any) -> Iterator[str]:
    from unity_gym_ppo.tools.match.contestants import lessons_of

    for name, condition in lessons_of(path, model).items():
        yield f"  trained with {name} {condition.value.describe()}"


def _about(model: Any) -> Iterator[str]:
    from unity_gym_ppo.export.about import about_model

    if (about := about_model(model)) is None:
        return
    yield f"  saved at step {about.step}{f' of the run {about.run}' if about.run else ''}"
    if about.sensor_names:
        yield f"  sensors: {', '.join(about.sensor_names)}"
    if about.rating is not None:
        yield f"  ELO {about.rating:.1f}"
    if (record := about.record) is None:
        yield "  no record of how it played"
        return
    yield (
        f"  its latest {record.episodes} episodes: mean reward {record.mean_reward:.3f} +/- {record.std_reward:.3f}, "
        f"mean length {record.mean_length:.1f}, {record.timed_out:.0%} timed out"
    )
    yield from (f"    {key}: {value:.4g}" for key, value in record.statistics.items())
    for index, spread in enumerate(record.in_play):
        shown = (f"{mean:g} +/- {std:g}" for mean, std in zip(spread.mean[:_MOST_COLUMNS], spread.std, strict=False))
        yield f"    obs_{index}: {', '.join(shown)}{', ...' * (len(spread.mean) > _MOST_COLUMNS)}"


def _in_words(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {_word(value)}" for key, value in settings.items() if value is not None) or "the defaults"


def _word(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"({_in_words(value)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_word, value))}]"
    return str(value).lower() if isinstance(value, bool) else getattr(value, "__name__", str(value))


def _model(path: Path) -> Iterator[str]:
    from unity_gym_ppo.algorithms.opening import open_model
    from unity_gym_ppo.players.fixed_policy import describe_spaces

    model = open_model(path)
    yield f"A {type(model).__name__} at step {model.num_timesteps}, with {describe_spaces(model)}"
    yield f"  streams: {', '.join(model.policy.streams)}"
    yield f"  network: {_in_words(model.policy.settings.model_dump(exclude_defaults=True))}"
    yield from _about(model)
    yield from _parameters(path, model)
    if (state := model.training_state.run.self_play) is not None:
        steps = [str(snapshot.step) for snapshot in state.snapshots]
        yield f"  {len(steps)} snapshots, of the steps {', '.join(steps)}"


def _checkpoint(path: Path) -> Iterator[str]:
    from unity_gym_ppo.checkpoints.mlagents.checkpoint import Checkpoint
    from unity_gym_ppo.training.finite import first_non_finite

    checkpoint = Checkpoint(path)
    if (damaged := first_non_finite(checkpoint.actor)) is not None:
        raise FloatingPointError(f"{path} holds NaN or infinity in {damaged}. Use an earlier checkpoint of the run.")
    yield f"A checkpoint of mlagents-learn at step {checkpoint.steps}"
    if (exported := checkpoint.exported_spec(whole_run=True)) is None:
        warnings.warn("It has no .onnx beside it, so only a game can tell its sensors.", stacklevel=1)
    else:
        yield from _spec(exported[1])
    yield f"  streams: {', '.join(checkpoint.streams) or 'none of PPO or SAC'}"
    yield f"  network: {_in_words(checkpoint.network_settings())}"
    yield from _parameters(path, None)
