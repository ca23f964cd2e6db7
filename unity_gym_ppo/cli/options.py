"""Flags that several commands share."""

import argparse
import importlib
import os
import re
import shlex
import sys
from collections.abc import Iterable

import numpy as np

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo.cli.run_flags import add_setting


def add_import(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file with your classes",
    )


def add_playing(parser: argparse.ArgumentParser) -> None:
    """Add the flags of the commands that let saved models play."""
    add_setting(parser, "--env", dest="env")
    parser.add_argument("--deterministic", action="store_true", help="always take the likeliest action")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_game(parser)


def add_game(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how the game of ``--env`` is played."""
    parser.add_argument(
        "--parameter",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set an environment parameter",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="the game's seed (default: a random one)")
    add_setting(parser, "--num-envs", type=int)
    add_setting(parser, "--time-scale", type=float)
    add_setting(parser, "--editor-port", type=int)
    add_setting(parser, "--no-graphics")
    parser.add_argument(
        "--max-steps", type=int, default=2_000_000, metavar="N", help="give up after this many decisions"
    )
    add_setting(parser, "--transport")
    add_import(parser)
    add_setting(parser, "--env-args")


def rng_of(options: argparse.Namespace) -> np.random.Generator:
    if options.seed is not None:
        check_integer("--seed", options.seed, 0)
    return np.random.default_rng(options.seed)


def import_modules(names: Iterable[str]) -> None:
    """Import the user's modules. They may be in the working folder, which a console script does not search."""
    for name in names:
        folder, module = os.path.split(name.removesuffix(".py")) if name.endswith(".py") else ("", name)
        if (folder := os.path.abspath(folder)) not in sys.path:
            sys.path.append(folder)
        importlib.import_module(module)


def command_line(arguments: list[str], platform: str = sys.platform) -> str:
    """This program with these arguments, for a user to paste."""
    return " ".join(map(_quote_for_windows if platform == "win32" else shlex.quote, ["unity-gym-ppo", *arguments]))


def _quote_for_windows(text: str) -> str:
    """``subprocess.list2cmdline`` leaves ``&`` and ``|`` bare. No quotes hide both cmd's % and PowerShell's $."""
    if re.fullmatch(r"[\w+=:./\\-]+", text):
        return text
    # A backslash is special only before a quote, and the closing one counts.
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", text).replace('"', '""') + '"'


def repeated_flags(options: argparse.Namespace) -> list[str]:
    """The given flags that no configuration file records, so that a later ``train`` needs them again."""
    flags = ["--behavior", options.behavior] * bool(options.behavior)
    return flags + [part for module in options.modules for part in ("--import", module)]
