"""``unity-gym-ppo train``."""

import argparse
import math
import warnings
from typing import Any
from urllib.parse import unquote

from unity_gym_ppo._logging import keeping_console, log
from unity_gym_ppo.cli.options import add_import, command_line, import_modules, repeated_flags
from unity_gym_ppo.cli.run_flags import add_run_flags, read_run_flags
from unity_gym_ppo.config.run_settings import default_of

_WITHOUT_EFFECT = ("train", "torch", "tensorflow")


def add_command(commands: Any) -> None:
    parser = commands.add_parser("train", help="train a game, as mlagents-learn does")
    parser.add_argument(
        "config",
        nargs="?",
        help="an ML-Agents YAML file (default: a resumed run's own, a scene's own, or the preset)",
    )
    parser.add_argument("--behavior", metavar="NAME", help="train this one alone; the others act with zeros")
    parser.add_argument(
        "--track", action="append", default=[], choices=["wandb", "mlflow"], help="send the curves there too"
    )
    add_import(parser)
    for name in _WITHOUT_EFFECT:
        parser.add_argument(f"--{name}", action="store_true", help=argparse.SUPPRESS)
    add_run_flags(parser)
    parser.set_defaults(run=run)


@keeping_console()
def run(options: argparse.Namespace) -> None:
    from unity_gym_ppo.run.configuration import settings_of_run

    for name in filter(vars(options).get, _WITHOUT_EFFECT):
        warnings.warn(f"--{name} has no effect, as in mlagents-learn.", stacklevel=1)
    flags = read_run_flags(options)
    config = settings_of_run(options.config, flags, has_own_source=False)  # A mistake is told before any module loads.
    options.debug |= config.debug
    import_modules(options.modules)

    from unity_gym_ppo.run.train import run_training

    result = run_training(config, may_delete=bool(options.force), behavior=options.behavior, track=options.track)
    if result.stopped_early:
        log.info("Stopped early.")
    for behavior, checkpoint in result.checkpoints.items():
        log.info(f"Model for Unity:  {result.onnx_files.get(behavior, 'not written')}")
        if behavior in result.best_onnx_files:
            score = result.best_scores.get(behavior)
            outcome = "from an earlier part of the run" if score is None else f"which scored {score:.3f}"
            log.info(f"Best model:       {result.best_onnx_files[behavior]}, {outcome}")
        log.info(f"Checkpoint:       {checkpoint}")
        log.info(f"TensorBoard logs: {checkpoint.parent}")
    if result.checkpoints:
        log.info(f"To train further: {_resuming(options, result)}")
    for behavior in result.checkpoints.keys() - result.onnx_files.keys():
        raise ValueError(
            f"The export failed. Once its cause is gone, run unity-gym-ppo export on {result.checkpoints[behavior]}."
        )


def _resuming(options: argparse.Namespace, result: Any) -> str:
    """The command that goes on with a run. A behavior that has used up its steps gets as many again."""
    from unity_gym_ppo.results.folder import ResultsFolder

    folder, models = result.folder, result.models
    config = ResultsFolder.around(folder).recorded_config()
    arguments = ["train", "--resume", "--run-id", unquote(folder.name)]
    arguments += ["--results-dir", str(folder.parent)] * (str(folder.parent) != default_of("results_dir"))
    arguments += repeated_flags(options)
    arguments += [part for name in options.track for part in ("--track", name)]
    for name, model in models.items():
        prefix, goal = (
            f"behaviors.{name}." * (len(models) > 1),
            config.behavior(name).stop_at_reward if config else None,
        )
        if model.num_timesteps >= model.max_steps:
            arguments += ["--set", f"{prefix}max_steps={2 * model.max_steps}"]
        if goal is not None and result.scores.get(name, -math.inf) >= goal:
            arguments += ["--set", f"{prefix}stop_at_reward="]
    return command_line(arguments)
