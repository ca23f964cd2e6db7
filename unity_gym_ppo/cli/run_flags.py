"""The flags that override a configuration, for the commands that train."""

import argparse
from collections.abc import Collection
from typing import Any

from unity_gym_ppo.cli.options import TRANSPORT_HELP

_SWITCH: dict[str, Any] = {"action": "store_true", "default": None}
_NUMBER = {"metavar": "N"}  # The configuration checks it, as it does the file's.
# flag -> its help, and how it is parsed. Its name is the key that it overrides, unless `dest` gives that.
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "--env": ("a build, scene:NAME or player:NAME (default: the Editor)", {"dest": "env_path", "metavar": "SOURCE"}),
    "--run-id": ("the run's folder name (default: ppo)", {"metavar": "ID"}),
    "--results-dir": ("where runs go (default: results)", {"metavar": "FOLDER"}),
    "--resume": ("go on with this run, which may be one of mlagents-learn", _SWITCH),
    "--force": ("replace an earlier run with this id", _SWITCH),
    "--initialize-from": ("start from another run's id or folder, or a model file", {"metavar": "RUN"}),
    "--inference": ("play until Ctrl-C without training; add --resume", _SWITCH),
    "--deterministic": ("always take the likeliest action", _SWITCH),
    "--seed": ("fixes the whole run (default: a random one)", _NUMBER),
    "--preset": ("auto chooses how to optimize, in place of the file's hyperparameters", {"choices": ["auto"]}),
    "--set": (
        "change any setting, such as learning_rate=1e-4; may be repeated",
        {"action": "append", "metavar": "KEY=VALUE"},
    ),
    "--num-envs": ("how many players run at once", _NUMBER),
    "--num-areas": ("training areas per player", _NUMBER),
    "--base-port": ("the first player's port (default: free ports)", _NUMBER),
    "--editor-port": ("the Editor Port in Unity's Project Settings (default: 5004)", _NUMBER),
    "--transport": (TRANSPORT_HELP, {"metavar": "NAME"}),
    "--timeout-wait": ("seconds to wait for a player (default: 60)", _NUMBER),
    "--max-lifetime-restarts": ("how often each player may be restarted; -1 for ever (default: 10)", _NUMBER),
    "--restarts-rate-limit-n": ("and how often within the period; -1 for no limit (default: 1)", _NUMBER),
    "--restarts-rate-limit-period-s": ("that period, in seconds (default: 60)", _NUMBER),
    "--width": ("of the window (default: 84)", _NUMBER),
    "--height": ("of the window (default: 84)", _NUMBER),
    "--quality-level": ("Unity's quality level (default: 5)", _NUMBER),
    "--time-scale": ("the speed of game time (default: 20)", _NUMBER),
    "--target-frame-rate": ("frames per real second; -1 for no limit (default)", _NUMBER),
    "--capture-frame-rate": ("frames per second of game time (default: 60)", _NUMBER),
    "--no-graphics": ("run without rendering; cameras see nothing", _SWITCH),
    "--no-graphics-monitor": ("render in the first player only", _SWITCH),
    "--torch-device": ("such as cpu or cuda", {"dest": "device", "metavar": "DEVICE"}),
    "--load": (argparse.SUPPRESS, {**_SWITCH, "dest": "load_model"}),
    "--env-args": ("everything after this goes to the game", {"nargs": argparse.REMAINDER}),
}


def add_run_flags(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    flags = ((flag, *entry) for flag, entry in _FLAGS.items() if flag not in without)
    parser.set_defaults(keys=[parser.add_argument(flag, help=text, **parsing).dest for flag, text, parsing in flags])


def read_run_flags(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as `load_config` takes them."""
    from unity_gym_ppo.config.yaml_file import read_value

    flags = {key: value for key in options.keys if (value := getattr(options, key)) is not None}
    for text in flags.get("set", ()):
        if "=" not in text:
            raise ValueError(f"--set takes KEY=VALUE without spaces, such as learning_rate=1e-4, not {text!r}.")
    if "set" in flags:
        pairs = (text.split("=", 1) for text in flags["set"])
        flags["set"] = {key.strip(): read_value(value.strip()) for key, value in pairs}
    return flags
