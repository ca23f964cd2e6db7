"""The flags that override a configuration, for the commands that train."""

import argparse
from collections.abc import Collection
from typing import Any

from unity_gym_ppo.config.run_settings import default_of

_SWITCH: dict[str, Any] = {"action": "store_true"}
_NUMBER = {"metavar": "N"}  # The configuration checks it, as it does the file's.
# For each flag, its help and how it is parsed. The flag's name is the key that it overrides, unless `dest` gives that.
# In the help, {} stands for that key's default.
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "--env": ("a build, scene:NAME or player:NAME (default: the Editor)", {"dest": "env_path", "metavar": "SOURCE"}),
    "--run-id": ("the run's folder name (default: {})", {"metavar": "ID"}),
    "--results-dir": ("where runs go (default: {})", {"metavar": "FOLDER"}),
    "--resume": ("go on with this run, which may be one of mlagents-learn", _SWITCH),
    "--force": ("replace an earlier run with this id", _SWITCH),
    "--initialize-from": ("start from another run's id or folder, or a model file", {"metavar": "RUN"}),
    "--inference": ("play until Ctrl-C without training; add --resume", _SWITCH),
    "--deterministic": ("always take the likeliest action", _SWITCH),
    "--seed": ("fixes the whole run (default: a random one)", _NUMBER),
    "--preset": ("auto chooses how to optimize, in place of the file's hyperparameters", {"choices": ["auto"]}),
    "--self-play": ("the teams play against each other, in a league", _SWITCH),
    "--set": (
        "change any setting, such as learning_rate=1e-4; may be repeated",
        {"action": "append", "metavar": "KEY=VALUE"},
    ),
    "--num-envs": ("how many players run at once", _NUMBER),
    "--num-areas": ("training areas per player", _NUMBER),
    "--base-port": ("the first player's port (default: free ports)", _NUMBER),
    "--editor-port": ("the Editor Port in Unity's Project Settings (default: 5004)", _NUMBER),
    "--transport": ("direct, or grpcio if the game has trouble connecting (default: {})", {"metavar": "NAME"}),
    "--timeout-wait": ("seconds to wait for a player (default: {})", _NUMBER),
    "--max-lifetime-restarts": ("how often each player may be restarted; -1 for ever (default: {})", _NUMBER),
    "--restarts-rate-limit-n": ("and how often within the period; -1 for no limit (default: {})", _NUMBER),
    "--restarts-rate-limit-period-s": ("that period, in seconds (default: {})", _NUMBER),
    "--width": ("of the window (default: {})", _NUMBER),
    "--height": ("of the window (default: {})", _NUMBER),
    "--quality-level": ("Unity's quality level (default: {})", _NUMBER),
    "--time-scale": ("the speed of game time (default: {})", _NUMBER),
    "--target-frame-rate": ("frames per real second; -1 for no limit (default: {})", _NUMBER),
    "--capture-frame-rate": ("frames per second of game time (default: {})", _NUMBER),
    "--no-graphics": ("run without rendering; cameras see nothing", _SWITCH),
    "--no-graphics-monitor": ("render in the first player only", _SWITCH),
    "--torch-device": ("such as cpu or cuda", {"dest": "device", "metavar": "DEVICE"}),
    "--load": (argparse.SUPPRESS, {**_SWITCH, "dest": "load_model"}),
    "--env-args": ("everything after this goes to the game", {"nargs": argparse.REMAINDER}),
}


def add_run_flags(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    flags = ((flag, parsing) for flag, (_, parsing) in _FLAGS.items() if flag not in without)
    parser.set_defaults(
        keys=[parser.add_argument(flag, help=_help(flag), default=None, **parsing).dest for flag, parsing in flags]
    )


def add_setting(parser: argparse.ArgumentParser, flag: str, **parsing: Any) -> None:
    """One of these flags, for a command that reads no configuration. It has its setting's default."""
    parser.add_argument(flag, help=_help(flag), **{"default": _default(flag), **_FLAGS[flag][1], **parsing})


def _default(flag: str) -> Any:
    return default_of(_FLAGS[flag][1].get("dest", flag.removeprefix("--").replace("-", "_")))


def _help(flag: str) -> str:
    text = _FLAGS[flag][0]
    return text.format(_default(flag)) if "{}" in text else text


def read_run_flags(options: argparse.Namespace) -> dict[str, Any]:
    """The flags that the user has typed, as `load_config` takes them."""
    from unity_gym_ppo.config.yaml_file import read_value

    flags = {key: value for key in options.keys if (value := getattr(options, key)) is not None}
    for text in flags.get("set", ()):
        if "=" not in text:
            raise ValueError(f"--set takes KEY=VALUE without spaces, such as learning_rate=1e-4, not {text!r}.")
    if "set" in flags:
        pairs = (text.split("=", 1) for text in flags["set"])
        flags["set"] = {key.strip(): read_value(value.strip()) for key, value in pairs}
    return flags
