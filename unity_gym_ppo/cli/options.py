"""Flags that several commands share."""

import argparse
import importlib
import os
import sys
from collections.abc import Iterable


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


def import_modules(names: Iterable[str]) -> None:
    """From the working folder too, which a console script does not search by itself."""
    for name in names:
        folder, module = os.path.split(name.removesuffix(".py")) if name.endswith(".py") else ("", name)
        if (folder := os.path.abspath(folder)) not in sys.path:
            sys.path.append(folder)
        importlib.import_module(module)
