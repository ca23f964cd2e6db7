"""``unity-gym-ppo train``."""

import argparse
import warnings
from typing import Any

from unity_gym_ppo._logging import log
from unity_gym_ppo.cli.options import TRANSPORT_HELP, add_common, import_modules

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
_WITHOUT_EFFECT = ("train", "torch", "tensorflow")


def add_command(commands: Any) -> None:
    parser = commands.add_parser("train", help="train a game, as mlagents-learn does")
    parser.add_argument(
        "config",
        nargs="?",
        help="an ML-Agents YAML file (default: a resumed run's own, a scene's own, or ML-Agents' defaults)",
    )
    parser.add_argument("--behavior", metavar="NAME", help="train this one alone; the others act with zeros")
    add_common(parser)
    for name in _WITHOUT_EFFECT:
        parser.add_argument(f"--{name}", action="store_true", help=argparse.SUPPRESS)
    keys = [
        parser.add_argument(flag, help=description, **parsing).dest for flag, (description, parsing) in _FLAGS.items()
    ]
    parser.set_defaults(run=run, keys=keys)


def run(options: argparse.Namespace) -> None:
    from unity_gym_ppo.config.run_config import load_config

    for name in filter(vars(options).get, _WITHOUT_EFFECT):
        warnings.warn(f"--{name} has no effect, as in mlagents-learn.", stacklevel=1)
    flags = {key: value for key in options.keys if (value := getattr(options, key)) is not None}
    with warnings.catch_warnings():  # A wrong file or flag is told before any module loads. `train` gives the warnings.
        warnings.simplefilter("ignore")
        options.debug |= load_config(options.config, **flags).debug
    import_modules(options.modules)

    from unity_gym_ppo.run.train import train

    result = train(options.config, behavior=options.behavior, **flags)
    if result.stopped_early:
        log.info("Stopped early.")
    for behavior, checkpoint in result.checkpoints.items():
        log.info(f"Model for Unity:  {result.onnx_files.get(behavior, 'not written')}")
        log.info(f"Checkpoint:       {checkpoint}")
        log.info(f"TensorBoard logs: {checkpoint.parent}")
    for behavior in result.checkpoints.keys() - result.onnx_files.keys():
        raise ValueError(
            f"The export failed. Once its cause is gone, run unity-gym-ppo export on {result.checkpoints[behavior]}."
        )
