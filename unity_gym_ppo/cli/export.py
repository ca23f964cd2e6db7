"""``unity-gym-ppo export``."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from unity_gym_ppo.cli.options import add_common, add_transport, import_modules


def add_command(commands: Any) -> None:
    parser = commands.add_parser("export", help="write a saved model as an .onnx for Unity", allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a run's folder, a model's .zip, or a .pt of mlagents-learn")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx", help="the file to write")
    parser.add_argument(
        "--env", metavar="SOURCE", help="the game; a .pt needs it if it has no .onnx beside it, or has a grid sensor"
    )
    parser.add_argument("--behavior", metavar="NAME", help="the model's behavior, if that game or run has several")
    add_transport(parser)
    add_common(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from unity_gym_ppo import UnityVecEnv
    from unity_gym_ppo.algorithms.opening import open_model
    from unity_gym_ppo.checkpoints.results import find_model
    from unity_gym_ppo.players.behaviors import without_team

    import_modules(options.modules)
    path = find_model(options.model, options.behavior and without_team(options.behavior))
    game = options.env and UnityVecEnv(options.env, behavior=options.behavior, transport=options.transport)
    with game or contextlib.nullcontext() as env:
        print(f"Model for Unity: {open_model(path, env).export_onnx(options.output)}")
