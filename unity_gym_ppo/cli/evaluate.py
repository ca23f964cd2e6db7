"""``unity-gym-ppo eval``."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo._files import atomic_write
from unity_gym_ppo._logging import log
from unity_gym_ppo.cli.options import import_modules
from unity_gym_ppo.cli.scoring import add_scoring, models_in_game, settings_from_run
from unity_gym_ppo.cli.tables import print_table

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
    ranks = options.all or options.more
    if ranks and (options.check or options.gif or options.min_reward is not None):
        raise ValueError("--check, --min-reward and --gif take one model. Run eval once for each.")
    import_modules(options.modules)

    from unity_gym_ppo.algorithms.opening import may_need_game, names_random_play, open_policy
    from unity_gym_ppo.export.about import about_model
    from unity_gym_ppo.results.folder import find_checkpoints, find_model
    from unity_gym_ppo.tools.checking.verdict import why_no_comparison

    sources, behavior = [options.model, *options.more], options.behavior
    paths = [
        path
        for one in sources
        for path in (
            find_checkpoints(one, behavior)
            if options.all and not names_random_play(one)
            else [find_model(one, behavior)]
        )
    ]
    if options.check and (
        reason := why_no_comparison(None if may_need_game(paths[0]) else about_model(open_policy(paths[0])))
    ):
        if options.min_reward is None:
            raise ValueError(f"{paths[0]} cannot be checked. {reason}.")
        log.warning(f"warning: {paths[0]} cannot be compared with itself. {reason} alone, as is done now.")
        options.check = False
    first = next((one for one in sources if not names_random_play(one)), options.model)
    with models_in_game(options, first, paths, **settings_from_run(options, first)) as (models, env, parameters):
        result = _rank(options, paths, models, env) if ranks else _score(options, models[0], env)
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
    return [*own, *(_statistic(row["statistics"], key) for key in keys), row["model"]]


def _statistic(statistics: dict[str, float], key: str) -> str:
    return f"{statistics[key]:.4g}" if key in statistics else "-"


def _score(options: argparse.Namespace, model: Any, env: Any) -> dict[str, Any]:
    from unity_gym_ppo.export.about import about_model
    from unity_gym_ppo.tools.checking.check import compare_with_record, find_cause
    from unity_gym_ppo.tools.checking.verdict import columns_of_model, shape_changes
    from unity_gym_ppo.tools.evaluation import play_episodes

    say = (lambda line: None) if options.json else (lambda line: print(line, flush=True))
    about = about_model(model) if options.check else None
    if about and (changes := list(shape_changes(model, about, env))):
        say(f"FAILED: the model does not fit the game any more, since {'; '.join(changes)}.")
        return {"passed": False, "changed_shapes": changes}
    if options.gif:
        _require_film(options.gif, env)
    sensors, n_pictures = columns_of_model(model, about) if about else [], _GIF_FRAMES if options.gif else 0
    scores = play_episodes(model, env, options.episodes, options.deterministic, options.max_steps, n_pictures, sensors)
    result, now, failures = scores.summary(), scores.record, []
    say(
        f"{env.behavior}  {now.episodes} episodes  mean reward {now.mean_reward:.3f} +/- {now.std_reward:.3f}  mean "
        f"length {now.mean_length:.1f}  {now.timed_out:.0%} timed out"
    )
    if scores.pictures:
        _write_film(options.gif, scores.pictures)
    if about is None or (then := about.record) is None:
        for key in now.statistics:
            say(f"  {key}: {_statistic(now.statistics, key)}")
    else:
        check = compare_with_record(sensors, then, now)
        if not options.json:
            _print_comparison(then, now, check.moved)
        if check.is_worse:
            failures.append(f"is below {check.least_reward:.3f}, the least that chance explains")
            say("Looking for a sensor that has changed...")
            check.cause = find_cause(model, env, sensors, then, scores, options.deterministic)
            say(
                f"Found: {check.cause}."
                if check.cause
                else "None found. Look at the game's rules, physics and rewards."
            )
        saved = then.model_dump(exclude={"at_start", "in_play", "drift"})
        result |= {"when_saved": saved, "least_reward": check.least_reward, "moved": check.moved, "cause": check.cause}
    if options.min_reward is not None and now.mean_reward < options.min_reward:
        failures.append(f"is below the --min-reward of {options.min_reward:g}")
    if options.check or options.min_reward is not None:
        least = max(one for one in (result.get("least_reward"), options.min_reward) if one is not None)
        say(
            f"FAILED: the mean reward {', and '.join(failures)}."
            if failures
            else f"Passed. It would fail below {least:.3f}."
        )
        result["passed"] = not failures
    return result


def _print_comparison(then: Any, now: Any, moved: list[str]) -> None:
    rows = [
        [f"{then.mean_reward:.3f}", f"{now.mean_reward:.3f}", "Mean reward"],
        [f"{then.mean_length:.1f}", f"{now.mean_length:.1f}", "Mean length"],
        [f"{then.timed_out:.0%}", f"{now.timed_out:.0%}", "Timed out"],
    ]
    for key in sorted({*then.statistics, *now.statistics}):
        rows.append([_statistic(then.statistics, key), _statistic(now.statistics, key), key])
    print_table(("When saved", "Now", ""), rows)
    if moved:
        print("These inputs have moved most:", *moved, sep="\n  ")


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
