"""``unity-gym-ppo match``."""

import argparse
import itertools
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo.cli.options import add_playing, import_modules, rng_of
from unity_gym_ppo.cli.scoring import choose_parameters
from unity_gym_ppo.cli.tables import print_table

_STEPS, _MOST_CIRCLES = 100_000, 5


def add_command(commands: Any) -> None:
    parser = commands.add_parser("match", help="play models against each other", allow_abbrev=False)
    parser.add_argument(
        "models",
        type=Path,
        nargs="+",
        metavar="MODEL",
        help="a .zip, .pt or .onnx, a run's folder for its checkpoints, or random",
    )
    parser.add_argument("--games", type=int, default=200, metavar="N", help="for each pair of models (default: 200)")
    parser.add_argument(
        "--snapshots", action="store_true", help="a zip or a run also plays with its self-play snapshots"
    )
    parser.add_argument("--exploit", action="store_true", help="train a fresh opponent against one model, and play it")
    parser.add_argument("--steps", type=int, metavar="N", help=f"its training on each side (default: {_STEPS})")
    add_playing(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    check_integer("--games", options.games, 2)
    if options.steps is not None:
        check_integer("--steps", options.steps, 2000)  # With fewer, it would make no update that counts.
        if not options.exploit:
            raise ValueError("--steps is for --exploit. To set the length of a match, use --games.")
    import_modules(options.modules)

    from unity_gym_ppo.tools.match.contestants import read_contestants
    from unity_gym_ppo.tools.match.exploiting import train_opponent
    from unity_gym_ppo.tools.match.ratings import describe_record, find_circles, fit_ratings, win_interval

    contestants = read_contestants(options.models, options.snapshots, rng := rng_of(options), options.exploit)
    if options.exploit and len(contestants) > 1:
        raise ValueError("--exploit takes one model, or one run, without --snapshots.")
    if len(contestants) < 2 and not options.exploit:
        raise ValueError(
            "A match takes two models or more. Name another, such as random, or add --snapshots for a self-play run."
        )
    say = (lambda line: None) if options.json else (lambda line: print(line, flush=True))

    records, pairings = {}, []
    with game_for(options, contestants) as (pool, referee, parameters):
        if options.exploit:
            n_steps = options.steps or _STEPS
            contestants.insert(0, train_opponent(pool, contestants[0], n_steps, options.deterministic, rng, say))
        names = [one.name for one in contestants]
        for a, b in itertools.combinations(range(len(names)), 2):
            record = records[a, b] = referee.play(contestants[a], contestants[b], options.games)
            interval = win_interval(record.wins, record.losses)
            pairings.append({"first": names[a], "second": names[b], **record._asdict(), "interval": interval})
            say(f"{names[a]} against {names[b]}: {describe_record(*record)}")

    standings = _standings(names, records, fit_ratings(len(names), records))
    circles = [[names[index] for index in circle] for circle in find_circles(records)]
    if options.json:
        result = {"parameters": parameters, "pairings": pairings, "standings": standings, "circles": circles}
        print(json.dumps(result, default=str))
    elif len(names) > 2:
        print()
        cells = ("{rating:.0f}", "{wins}", "{draws}", "{losses}", "{model}")
        rows = ([cell.format(**row) for cell in cells] for row in standings)
        print_table(("Rating", "Won", "Drawn", "Lost", "Model"), rows)
        if circles:
            print(f"\nNo one order fits these results. Circles of three: {len(circles)}.")
        for first, second, third in circles[:_MOST_CIRCLES]:
            print(f"{first} beats {second}, which beats {third}, which beats {first}.")


@contextmanager
def game_for(options: argparse.Namespace, contestants: list[Any]) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """The players that the flags of `add_game` ask for, their `Referee`, and their environment parameters."""
    from unity_gym_ppo.config.run_config import load_config
    from unity_gym_ppo.run.game import open_game
    from unity_gym_ppo.tools.evaluation import read_images_as_trained
    from unity_gym_ppo.tools.match.playing import Referee

    parameters = choose_parameters(options, contestants)
    keys = ("editor_port", "time_scale", "no_graphics", "env_args", "transport", "num_envs")
    config = load_config(None, **{key: getattr(options, key) for key in keys})
    with closing(open_game(config, options.env, options.seed, needs_teams=True)) as pool:
        if parameters:
            pool.set_parameters(parameters)
        referee = Referee(pool, options.deterministic, options.max_steps)
        read_images_as_trained((model for one in contestants for model in one.models.values()), pool)
        yield pool, referee, parameters


def _standings(names: list[str], records: dict[Any, Any], ratings: list[float]) -> list[dict[str, Any]]:
    """The strongest first."""
    rows = []
    for index, (name, rating) in enumerate(zip(names, ratings, strict=True)):
        own = [record if pair[0] == index else record[::-1] for pair, record in records.items() if index in pair]
        totals = zip(("wins", "draws", "losses"), map(sum, zip(*own, strict=True)), strict=True)
        rows.append({"model": name, "rating": rating, **dict(totals)})
    return sorted(rows, key=lambda row: row["rating"], reverse=True)
