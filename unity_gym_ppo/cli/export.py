"""``unity-gym-ppo export``."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from unity_gym_ppo._arguments import check_choice, check_integer
from unity_gym_ppo.cli.match import game_for
from unity_gym_ppo.cli.options import add_game, import_modules, rng_of

_GAMES = 1000


def add_command(commands: Any) -> None:
    parser = commands.add_parser("export", help="write a saved model as an .onnx for Unity", allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a run's folder, a model's .zip, or a .pt of mlagents-learn")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx", help="the file to write")
    parser.add_argument(
        "--env",
        metavar="SOURCE",
        help="the game, for --win-rate and its flags; a .pt needs it without an .onnx, or with images",
    )
    parser.add_argument(
        "--scrambled",
        action="append",
        metavar="SENSOR",
        help="without --env, an image of a .pt that ML-Agents read scrambled, such as obs_1; or none",
    )
    parser.add_argument("--behavior", metavar="NAME", help="the model's behavior, if that game or run has several")
    parser.add_argument(
        "--temperature", type=float, default=1.0, metavar="T", help="above 1 plays more randomly, and below 1 less"
    )
    parser.add_argument(
        "--win-rate", type=float, metavar="SHARE", help="find the temperature that wins this against the model"
    )
    parser.add_argument("--games", type=int, metavar="N", help=f"decided ones that check it (default: {_GAMES})")
    parser.add_argument("--best", action="store_true", help="take a run's best model, in place of its latest")
    parser.add_argument("--snapshot", type=int, metavar="STEP", help="a self-play snapshot, which inspect lists")
    parser.add_argument("--value", action="store_true", help="add the critic's estimate and the actions' probabilities")
    add_game(parser)
    parser.set_defaults(run=run, deterministic=False, json=False)


def run(options: argparse.Namespace) -> None:
    from unity_gym_ppo import UnityVecEnv
    from unity_gym_ppo.algorithms.opening import may_need_game, open_model
    from unity_gym_ppo.results.folder import find_best_model, find_model

    plays = options.win_rate is not None
    if not plays and (options.games is not None or options.parameter):
        raise ValueError("--games and --parameter are for --win-rate. Without it, no game is played.")
    import_modules(options.modules)
    path = (find_best_model if options.best else find_model)(options.model, options.behavior)
    arguments = {key: getattr(options, key) for key in ("behavior", "transport", "no_graphics", "env_args")}
    game = options.env and (not plays or may_need_game(path)) and UnityVecEnv(options.env, **arguments)
    with game or contextlib.nullcontext() as env:
        model = open_model(path, env)
        if options.scrambled:
            _scramble(model, options.scrambled)
    with contextlib.nullcontext() if options.snapshot is None else _as_snapshot(model, options):
        temperature = _temperature_by_result(model, path, options) if plays else options.temperature
        written = model.export_onnx(options.output, temperature=temperature, value=options.value)
    print(f"Model for Unity: {written}")


def _temperature_by_result(model: Any, path: Path, options: argparse.Namespace) -> float:
    from unity_gym_ppo.algorithms.opening import open_policy
    from unity_gym_ppo.export.onnx_policy import import_onnxruntime
    from unity_gym_ppo.players.behaviors import without_team
    from unity_gym_ppo.results.folder import find_models
    from unity_gym_ppo.tools.evaluation import others_as_in_training
    from unity_gym_ppo.tools.match.contestants import Contestant, lessons_of
    from unity_gym_ppo.tools.match.difficulty import Sparring, find_temperature

    n_games = _GAMES if options.games is None else options.games
    check_integer("--games", n_games, 20)
    if not 0 < options.win_rate < 1:
        raise ValueError(f"--win-rate is a share between 0 and 1, such as 0.3, not {options.win_rate:g}.")
    if options.temperature != 1:
        raise ValueError("--win-rate chooses the temperature, so leave out --temperature.")
    import_onnxruntime()
    # A run's folder, or a behavior's, tells whose model this is.
    behavior = without_team(options.behavior) if options.behavior else next(iter(find_models(options.model)))
    rng = rng_of(options)
    files = others_as_in_training(options.model, behavior)
    others: dict[Any, Any] = {name: open_policy(file, rng=rng) for name, file in files.items()}
    full = Contestant(str(path), {**others, behavior: model}, lessons_of(path, model))
    with game_for(options, [full]) as (pool, referee, _):
        sparring = Sparring(referee, full, behavior, pool.specs, rng, options.value)
        return find_temperature(sparring.play, options.win_rate, n_games)


def _scramble(model: Any, sensors: list[str]) -> None:
    from unity_gym_ppo.export.exporter import undecided_sensors

    if not (undecided := undecided_sensors(model)):
        raise ValueError("Leave out --scrambled. It is only for a model of ML-Agents with images, without --env.")
    for key in sensors:
        check_choice("sensor for --scrambled:", key, [*undecided, "none"])
        if key != "none":
            model.policy.scramble_sensor(key)
    model.training_state.float_orders = {}


def _as_snapshot(model: Any, options: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    state = model.training_state
    snapshots = {one.step: one for one in state.run.self_play.snapshots} if state.run.self_play else {}
    if options.value:
        raise ValueError("A snapshot has no critic, so it cannot be exported with --value.")
    if not snapshots:
        raise ValueError(f"{options.model} has no snapshots. Only the .zip of a run with self_play has.")
    check_choice("snapshot", options.snapshot, snapshots)
    return state.as_earlier_actor(snapshots[options.snapshot])
