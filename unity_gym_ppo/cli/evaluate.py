"""``unity-gym-ppo eval``."""

import argparse
import json
import statistics
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo._files import atomic_write
from unity_gym_ppo.cli.options import add_playing, import_modules, rng_of
from unity_gym_ppo.config.validation import validate

_GIF_FRAMES, _GIF_MILLISECONDS = 200, 80


def add_command(commands: Any) -> None:
    parser = commands.add_parser("eval", help="score a model in a game", allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a run's folder, a .zip, a .pt of mlagents-learn, an .onnx, or random")
    parser.add_argument("--gif", type=Path, metavar="OUT.gif", help=f"film the first {_GIF_FRAMES} steps")
    add_scoring(parser)
    parser.set_defaults(run=run)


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


def run(options: argparse.Namespace) -> None:
    check_integer("--episodes", options.episodes, 1)
    import_modules(options.modules)

    from unity_gym_ppo.results.folder import find_model
    from unity_gym_ppo.tools.evaluation import play_episodes

    with model_in_game(options, find_model(options.model, options.behavior)) as (policy, env, parameters):
        if options.gif and not env.can_render:
            warnings.warn(
                "There will be no GIF: Unity sends no picture unless the agent has a camera sensor.", stacklevel=1
            )
        n_pictures = _GIF_FRAMES if options.gif and env.can_render else 0
        scores = play_episodes(policy, env, options.episodes, options.deterministic, options.max_steps, n_pictures)
    mean, spread, length = (
        statistics.fmean(scores.returns),
        statistics.pstdev(scores.returns),
        statistics.fmean(scores.lengths),
    )
    if options.json:
        result = {
            "behavior": env.behavior,
            "episodes": len(scores.returns),
            "mean_reward": mean,
            "std_reward": spread,
            "mean_length": length,
            "parameters": parameters,
        }
        print(json.dumps({**result, "rewards": scores.returns}))
    else:
        print(
            f"{env.behavior}  {len(scores.returns)} episodes  mean reward {mean:.3f} +/- {spread:.3f}  mean length "
            f"{length:.1f}"
        )
    if scores.pictures:
        from PIL import Image

        first, *rest = map(Image.fromarray, scores.pictures)
        with atomic_write(options.gif) as file:
            first.save(file, "GIF", save_all=True, append_images=rest, duration=_GIF_MILLISECONDS, loop=0)


@contextmanager
def model_in_game(options: argparse.Namespace, path: Path) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """The model of a file, the env that `add_scoring`'s flags ask for, and its environment parameters."""
    from unity_gym_ppo.algorithms.opening import may_need_game, open_policy
    from unity_gym_ppo.players.behaviors import team_of
    from unity_gym_ppo.players.sources import with_teams
    from unity_gym_ppo.tools.evaluation import open_env, others_as_in_training
    from unity_gym_ppo.tools.match.contestants import Contestant, lessons_of

    model = None if may_need_game(path) else open_policy(path)  # Before the game, so that a wrong file is told at once.
    parameters = choose_parameters(options, [Contestant(str(path), {None: model}, lessons_of(path, model))])
    keys = ("behavior", "seed", "transport", "time_scale", "no_graphics")
    names_a_team = any("?team=" in name for name, _ in options.other) or team_of(options.behavior or "")
    with open_env(
        model,
        others_as_in_training(options.model, options.behavior) | dict(options.other),
        rng_of(options),
        source=options.env,
        env_args=with_teams(options.env, options.env_args) if names_a_team else options.env_args,
        n_players=options.num_envs,
        environment_parameters=parameters,
        base_port=None if options.env else options.editor_port,
        **{key: getattr(options, key) for key in keys},
    ) as env:
        yield model or open_policy(path, env), env, parameters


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
