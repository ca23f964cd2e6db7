"""``unity-gym-ppo eval``."""

import argparse
import json
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo._files import atomic_write
from unity_gym_ppo.cli import gate
from unity_gym_ppo.cli.options import import_modules
from unity_gym_ppo.cli.scoring import add_scoring, models_in_game, settings_from_run
from unity_gym_ppo.cli.tables import cell, print_table

_GIF_FRAMES, _GIF_MILLISECONDS = 200, 80
_FAILED = 3  # The exit code. An error has 1, and a wrong flag 2.


def add_command(commands: Any) -> None:
    parser = commands.add_parser("eval", help="score, rank or check models in a game", allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a run's folder, a .zip, a .pt of mlagents-learn, an .onnx, or random")
    parser.add_argument("more", type=Path, nargs="*", metavar="MODEL", help="further ones, to rank them all")
    parser.add_argument("--all", action="store_true", help="rank all the checkpoints of a run's folder")
    parser.add_argument("--check", action="store_true", help="exit with 3 if it plays worse than when it was saved")
    parser.add_argument("--min-reward", type=float, metavar="R", help="exit with 3 if the mean reward is below this")
    parser.add_argument("--gif", type=Path, metavar="OUT.gif", help=f"film the first {_GIF_FRAMES} steps")
    add_scoring(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    check_integer("--episodes", options.episodes, 10 if options.check else 1)
    if options.min_reward is not None and not math.isfinite(options.min_reward):
        raise ValueError(f"--min-reward must be a number, not {options.min_reward}.")
    ranks, is_gate = options.all or options.more, options.check or options.min_reward is not None
    if ranks and (is_gate or options.gif):
        raise ValueError("--check, --min-reward and --gif take one model. Run eval once for each.")
    if options.check and options.deterministic:
        raise ValueError("A record is of sampled actions, so --check takes no --deterministic. Use --min-reward.")
    import_modules(options.modules)

    from unity_gym_ppo.algorithms.opening import names_random_play
    from unity_gym_ppo.results.folder import find_checkpoints, find_model

    sources, paths = [options.model, *options.more], []
    first = next((one for one in sources if not names_random_play(one)), options.model)
    settings = settings_from_run(options, first, is_gate)
    for source in sources:
        takes_all = options.all and not names_random_play(source)
        paths += find_checkpoints(source, options.behavior) if takes_all else [find_model(source, options.behavior)]
    options.check = options.check and gate.can_compare(paths[0], options.min_reward)
    with models_in_game(options, first, paths, **settings) as (models, env, parameters):
        if ranks:
            result = _rank(options, paths, models, env)
        elif is_gate:
            result = gate.judge(options, models[0], env, partial(_play, options, models[0], env))
        else:
            result = _play(options, models[0], env).summary()
    if options.json:
        print(json.dumps({"behavior": env.behavior, "parameters": parameters, **result}))
    return 0 if result.get("passed", True) else _FAILED


def _rank(options: argparse.Namespace, paths: list[Path], models: list[Any], env: Any) -> dict[str, Any]:
    from unity_gym_ppo.players.fixed_policy import check_fit
    from unity_gym_ppo.tools.evaluation import play_episodes

    rows = []
    for path, model in zip(paths, models, strict=True):  # So that the last one does not waste the others' play.
        try:
            check_fit(model, env.behavior, env.observation_space, env.action_space)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    for path, model in zip(paths, models, strict=True):
        scores = play_episodes(model, env, options.episodes, options.deterministic, options.max_steps)
        rows.append({"model": str(path), **scores.summary()})
    rows.sort(key=lambda row: row["mean_reward"], reverse=True)
    if not options.json:
        keys = sorted({key for row in rows for key in row["statistics"]})
        titles = ("Reward", "95% interval", "Length", "Timed out", *keys, "Model")
        print_table(titles, (_cells(row, keys) for row in rows))
    return {"models": rows}


def _cells(row: dict[str, Any], keys: list[str]) -> list[str]:
    interval = " to ".join(f"{end:.3f}" for end in row["interval"] or ())
    own = [f"{row['mean_reward']:.3f}", interval, f"{row['mean_length']:.1f}", f"{row['timed_out']:.0%}"]
    return [*own, *(cell(row["statistics"], key) for key in keys), row["model"]]


def _play(options: argparse.Namespace, model: Any, env: Any, sensors: Sequence[Any] = ()) -> Any:
    from unity_gym_ppo.tools.evaluation import play_episodes

    if options.gif:
        _require_film(options.gif, env)
    n_pictures = _GIF_FRAMES if options.gif else 0
    scores = play_episodes(model, env, options.episodes, options.deterministic, options.max_steps, n_pictures, sensors)
    if not options.json:
        now = scores.record
        print(
            f"{env.behavior}  {now.episodes} episodes  mean reward {now.mean_reward:.3f} +/- {now.std_reward:.3f}  "
            f"mean length {now.mean_length:.1f}  {now.timed_out:.0%} timed out"
        )
        for key in () if options.check else now.statistics:  # A check shows them beside the earlier ones.
            print(f"  {key}: {cell(now.statistics, key)}")
    if scores.pictures:
        _write_film(options.gif, scores.pictures)
    return scores


def _require_film(path: Path, env: Any) -> None:
    if not env.can_render:
        raise ValueError(
            "No GIF can be made. Unity sends no picture unless the agent has a camera sensor, and another library's "
            "game needs the render mode rgb_array."
        )
    try:
        env.get_images()
    except Exception as error:  # A game may need any library to draw itself.
        raise ValueError(f"No GIF can be made, since the game cannot draw itself: {error}") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")


def _write_film(path: Path, pictures: list[Any]) -> None:
    from PIL import Image

    first, *rest = map(Image.fromarray, pictures)
    with atomic_write(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=_GIF_MILLISECONDS, loop=0)
