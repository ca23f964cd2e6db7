"""``unity-gym-ppo eval``."""

import argparse
import json
import statistics
import warnings
from pathlib import Path
from typing import Any

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo._files import atomic_write
from unity_gym_ppo._hub import local_path
from unity_gym_ppo.cli.options import add_playing, import_modules, read_parameters, rng_of

_GIF_FRAMES, _GIF_MILLISECONDS = 200, 80


def add_command(commands: Any) -> None:
    parser = commands.add_parser("eval", help="score a model in a game", allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a run's folder, a .zip, a .pt of mlagents-learn, or an .onnx")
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
        help="let a model play another behavior",
    )
    add_playing(parser)


def run(options: argparse.Namespace) -> None:
    check_integer("--episodes", options.episodes, 1)
    import_modules(options.modules)

    from unity_gym_ppo.checkpoints.results import find_model
    from unity_gym_ppo.players.behaviors import without_team
    from unity_gym_ppo.run.evaluation import play_episodes, read_model

    warnings.filterwarnings("ignore", ".*[fF]urther training")
    is_run = (given := local_path(options.model)).is_dir()
    options.model = find_model(given, options.behavior and without_team(options.behavior))
    # A .pt may need the game to tell its sensors. Anything else is read first, so that a wrong file is told at once.
    policy = None if options.model.suffix.lower() == ".pt" and options.model.is_file() else read_model(options.model)
    with open_env(options, parameters_for(options, options.model, policy, is_run)) as env:
        if options.gif and not env.can_render:
            warnings.warn(
                "There will be no GIF: Unity sends no picture unless the agent has a camera sensor.", stacklevel=1
            )
        n_pictures = _GIF_FRAMES if options.gif and env.can_render else 0
        scores = play_episodes(
            policy or read_model(options.model, env),
            env,
            options.episodes,
            options.deterministic,
            options.max_steps,
            n_pictures,
        )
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


def parameters_for(options: argparse.Namespace, path: Path, model: Any, at_its_lesson: bool) -> dict[str, Any]:
    from unity_gym_ppo.match.contestants import lessons_of

    lessons = lessons_of(path, model) if at_its_lesson else {}
    return {name: lesson.value.for_env() for name, (_, lesson) in lessons.items()} | read_parameters(options)


def open_env(options: argparse.Namespace, parameters: dict[str, Any]) -> Any:
    from unity_gym_ppo.checkpoints.results import find_model
    from unity_gym_ppo.envs.vec_env import UnityVecEnv
    from unity_gym_ppo.players.behaviors import without_team
    from unity_gym_ppo.run.evaluation import read_model

    rng = rng_of(options)
    others = {name: read_model(find_model(path, without_team(name)), rng=rng) for name, path in options.other}
    return UnityVecEnv(
        options.env,
        behavior=options.behavior,
        n_players=options.num_envs,
        seed=options.seed,
        other_policies=others,
        environment_parameters=parameters,
        base_port=None if options.env else options.editor_port,
        transport=options.transport,
        time_scale=options.time_scale,
        no_graphics=options.no_graphics,
        env_args=options.env_args,
    )
