"""Flags that several commands share."""

import argparse
import importlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from unity_gym_ppo._arguments import check_integer

TRANSPORT_HELP = "direct (default), or grpcio if the game has trouble connecting"


def add_transport(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--transport", default="direct", metavar="NAME", help=TRANSPORT_HELP)


def add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file with your classes",
    )
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")


def add_playing(parser: argparse.ArgumentParser) -> None:
    """Those of the commands that let saved models play."""
    parser.add_argument("--env", metavar="SOURCE", help="a build, scene:NAME or player:NAME (default: the Editor)")
    parser.add_argument(
        "--parameter",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set an environment parameter",
    )
    parser.add_argument("--deterministic", action="store_true", help="always take the likeliest action")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--seed", type=int, metavar="N", help="the game's seed (default: a random one)")
    parser.add_argument("--num-envs", type=int, default=1, metavar="N", help="how many players run at once")
    parser.add_argument(
        "--time-scale", type=float, default=20, metavar="N", help="the speed of game time (default: 20)"
    )
    parser.add_argument("--editor-port", type=int, metavar="N", help="the Editor's port (default: 5004)")
    parser.add_argument("--no-graphics", action="store_true", help="run without rendering; cameras see nothing")
    parser.add_argument(
        "--max-steps", type=int, default=2_000_000, metavar="N", help="give up after this many decisions"
    )
    add_transport(parser)
    add_common(parser)
    parser.add_argument(
        "--env-args", nargs=argparse.REMAINDER, default=[], help="everything after this goes to the game"
    )


def read_parameters(options: argparse.Namespace) -> dict[str, Any]:
    from unity_gym_ppo.config.parameter_schema import Sampler
    from unity_gym_ppo.config.validation import validate

    given = options.parameter
    return {name: validate(Sampler, value, within=(f"--parameter {name}",)).for_env() for name, value in given}


def rng_of(options: argparse.Namespace) -> Any:
    import numpy as np

    if options.seed is not None:
        check_integer("--seed", options.seed, 0)
    return np.random.default_rng(options.seed)


def import_modules(names: Iterable[str]) -> None:
    """From the working folder too, which a console script does not search by itself."""
    for name in names:
        folder, module = os.path.split(name.removesuffix(".py")) if name.endswith(".py") else ("", name)
        if (folder := os.path.abspath(folder)) not in sys.path:
            sys.path.append(folder)
        importlib.import_module(module)


def command_line(arguments: list[str]) -> str:
    """This program with these arguments, for a user to paste."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["unity-gym-ppo", *arguments])


def repeated_flags(options: argparse.Namespace) -> list[str]:
    """Those that no configuration file records, so that a later ``train`` needs them again."""
    flags = ["--behavior", options.behavior] * bool(options.behavior)
    return flags + [part for module in options.modules for part in ("--import", module)]
