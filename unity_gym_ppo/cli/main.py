"""Arguments in, messages out."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from mlagents_envs.exception import UnityException

from unity_gym_ppo import __version__
from unity_gym_ppo._logging import log
from unity_gym_ppo.cli import compare, distill, evaluate, export, hub, inspection, match, train, tune, zoo

# What a user can cause, and so gets a message without a traceback.
_USER_ERRORS = (UnityException, ValueError, OSError, FloatingPointError, ImportError, MemoryError)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="unity-gym-ppo", description="Train Unity ML-Agents games.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (train, tune, compare, evaluate, match, export, distill, inspection, hub, zoo):
        command.add_command(commands)
    for own in commands.choices.values():
        own.add_argument("--debug", action="store_true", help="show the traceback of an error")
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows console may lack the letters of a behavior's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "rich is experimental")
            warnings.showwarning = lambda message, *_, **__: log.warning(f"warning: {message}")
            code = options.run(options)
            if options.run is not train.run:  # Any other command has failed if its output cannot be written.
                sys.stdout.flush()
    except _USER_ERRORS as error:
        if options.debug:
            raise
        log.error(f"error: {str(error) or 'There is not enough memory.'}")
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        _drop_unwritten_output()
    return code or 0


def _drop_unwritten_output() -> None:
    """After a full disk or a closed pipe, Python would try again as it exits, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
