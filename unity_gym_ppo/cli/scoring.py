"""What the commands that score models share: their flags, and starting the game that those ask for."""

import argparse
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unity_gym_ppo.cli.options import add_playing, rng_of
from unity_gym_ppo.config.validation import validate


def add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--episodes", type=int, default=100, metavar="N", help="how many to score (default: 100)")
    parser.add_argument("--behavior", metavar="NAME", help="the one that the model plays, if the game has several")
    parser.add_argument(
        "--other",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "MODEL"),
        help="let a model, or random, play another behavior",
    )
    add_playing(parser)


@contextmanager
def models_in_game(
    options: argparse.Namespace, source: Path, paths: Sequence[Path], **settings: Any
) -> Iterator[tuple[list[Any], Any, dict[str, Any]]]:
    """The models of these files, the env that `add_scoring`'s flags ask for, and its environment parameters.

    ``source`` is what the user has named, and plays any other teams. ``settings`` are further arguments of the env.
    """
    from unity_gym_ppo.algorithms.opening import may_need_game, open_policy
    from unity_gym_ppo.players.behaviors import team_of
    from unity_gym_ppo.players.sources import with_teams
    from unity_gym_ppo.tools.evaluation import open_env, others_as_in_training
    from unity_gym_ppo.tools.match.contestants import Contestant, lessons_of

    # Before the game, so that a wrong file is told at once.
    models = {path: None if may_need_game(path) else open_policy(path) for path in paths}
    contestants = [Contestant(str(path), {None: model}, lessons_of(path, model)) for path, model in models.items()]
    parameters = choose_parameters(options, contestants)
    keys = ("behavior", "seed", "transport", "time_scale", "no_graphics")
    names_a_team = any("?team=" in name for name, _ in options.other) or team_of(options.behavior or "")
    with open_env(
        list(models.values()),
        others_as_in_training(source, options.behavior) | dict(options.other),
        rng_of(options),
        source=options.env,
        env_args=with_teams(options.env, options.env_args) if names_a_team else options.env_args,
        n_players=options.num_envs,
        environment_parameters=parameters,
        base_port=None if options.env else options.editor_port,
        **{key: getattr(options, key) for key in keys},
        **settings,
    ) as env:
        yield [models[path] or open_policy(path, env) for path in paths], env, parameters


def settings_from_run(options: argparse.Namespace, source: Path, is_gate: bool) -> dict[str, Any]:
    """Fill in the flags that were left out from the run around ``source``. Returns the settings that have no flag.

    A gate plays any build of the game as it was trained. Otherwise that is only done if ``--env`` is left out.
    """
    from unity_gym_ppo._hub import is_on_hub
    from unity_gym_ppo.results.folder import ResultsFolder, run_of
    from unity_gym_ppo.scenes.catalog import SCENES, scene_name

    if is_on_hub(source) or (folder := run_of(source)) is None:
        return {}
    if len((run := ResultsFolder.around(folder)).behaviors()) > 1:
        options.behavior = options.behavior or run.behavior_of(source)
    if (config := run.recorded_config()) is None:
        return {}
    game, engine = config.env_settings, config.engine_settings
    is_trusted = run.was_trained_here or scene_name(game.env_path) in SCENES  # A folder may come from anyone.
    if options.env is None and options.editor_port is None and game.env_path is not None:
        if not is_trusted:
            raise ValueError(
                f"{folder} was trained on another computer, so the build that it names is not started. Name one with "
                "--env, or give --editor-port to play in the Editor."
            )
        options.env = game.env_path
        if not options.json:
            print(f"Playing {game.env_path}, as in training.", flush=True)
    elif not is_gate or scene_name(options.env) != scene_name(game.env_path):
        return {}
    if game.env_args and not options.env_args and not is_trusted:
        warnings.warn(f"{folder} is from another computer, so give its --env-args again: {game.env_args}", stacklevel=1)
    options.env_args = options.env_args or (game.env_args if is_trusted else [])
    options.no_graphics |= engine.no_graphics
    if isinstance(options.time_scale, int):  # The default. One that is typed is a float.
        options.time_scale = engine.time_scale
    unflagged = engine.model_dump(exclude={"time_scale", "no_graphics", "no_graphics_monitor"})
    return {**unflagged, "num_areas": game.num_areas, "timeout": game.timeout_wait}


def choose_parameters(options: argparse.Namespace, contestants: Sequence[Any]) -> dict[str, Any]:
    """Print and return the environment parameters to play with: those of training, or of ``--parameter``."""
    from unity_gym_ppo.config.parameter_schema import Sampler
    from unity_gym_ppo.tools.match.contestants import latest_lessons

    given = {name: validate(Sampler, value, within=(f"--parameter {name}",)) for name, value in options.parameter}
    latest = latest_lessons(one.lessons for one in contestants)
    chosen = {name: condition.value for name, condition in latest.items()} | given
    for name, value in chosen.items():
        trained = {one.name: one.lessons[name] for one in contestants if name in one.lessons}
        others = {who: own for who, own in trained.items() if own.value.describe() != value.describe()}
        for who, own in others.items() if name not in given else ():
            if own.lesson == latest[name].lesson:  # They differ within one lesson, so neither is the later value.
                raise ValueError(
                    f"{who} trained with {name} {own.value.describe()}, and another with {value.describe()}. Choose "
                    f"what they play with: --parameter {name} VALUE."
                )
        if not options.json:
            notes = "".join(f" {who} trained with {own.value.describe()}." for who, own in others.items())
            print(f"{name} is {value.describe()}{', as in training' * (name not in given)}.{notes}", flush=True)
    return {name: value.for_env() for name, value in chosen.items()}
