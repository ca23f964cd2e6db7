"""``unity-gym-ppo train``."""

import argparse
from collections import defaultdict
from typing import Any

from mlagents_envs.exception import UnityCommunicatorStoppedException

_SWITCH = {"action": "store_true", "default": None}
# flag -> the section and key of the configuration that it overrides, its help, and how it is parsed.
_FLAGS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "--env": (
        "env_settings.env_path",
        "a build, scene:NAME or player:NAME (default: the Editor)",
        {"metavar": "SOURCE"},
    ),
    "--run-id": ("checkpoint_settings.run_id", "the run's folder name (default: ppo)", {"metavar": "ID"}),
    "--results-dir": ("checkpoint_settings.results_dir", "where runs go (default: results)", {"metavar": "FOLDER"}),
    "--force": ("checkpoint_settings.force", "replace an earlier run with this id", _SWITCH),
    "--seed": ("env_settings.seed", "fixes the whole run (default: a random one)", {"type": int}),
    "--num-envs": ("env_settings.num_envs", "how many players run at once", {"type": int}),
    "--num-areas": ("env_settings.num_areas", "training areas per player", {"type": int}),
    "--base-port": ("env_settings.base_port", "the first player's port (default: free ports)", {"type": int}),
    "--timeout-wait": ("env_settings.timeout_wait", "seconds to wait for a player (default: 60)", {"type": float}),
    "--time-scale": ("engine_settings.time_scale", "the speed of game time (default: 20)", {"type": float}),
    "--no-graphics": ("engine_settings.no_graphics", "run without rendering; cameras see nothing", _SWITCH),
    "--torch-device": ("torch_settings.device", "such as cpu or cuda", {"metavar": "DEVICE"}),
    "--env-args": ("env_settings.env_args", "everything after this goes to the game", {"nargs": argparse.REMAINDER}),
}


def add_command(commands: Any) -> None:
    parser = commands.add_parser("train", help="train one behavior with PPO", allow_abbrev=False)
    parser.add_argument(
        "config", nargs="?", help="an ML-Agents YAML file (default: the scene's own, or ML-Agents' defaults)"
    )
    parser.add_argument("--behavior", metavar="NAME", help="the behavior to train, if the game has several")
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
    for flag, (key, description, parsing) in _FLAGS.items():
        parser.add_argument(
            flag, dest=key, help=description, **({"metavar": "N"} if "type" in parsing else {}), **parsing
        )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from unity_gym_ppo.config.run_config import read_config
    from unity_gym_ppo.run.results import ResultsFolder
    from unity_gym_ppo.scenes.catalog import scene_name, settings_file

    overrides: dict[str, dict[str, Any]] = defaultdict(dict)
    for dotted_key, _, _ in _FLAGS.values():
        if (value := getattr(options, dotted_key)) is not None:
            section, key = dotted_key.split(".")
            overrides[section][key] = value
    scene = scene_name(overrides["env_settings"].get("env_path"))
    config = read_config(options.config or (None if scene is None else settings_file(scene)), overrides)
    options.debug |= config.file.debug
    where = config.file.checkpoint_settings
    results = ResultsFolder(where.results_dir, where.run_id, where.force)

    from unity_gym_ppo.run.training_run import run_training

    outcome = run_training(config, results, options.behavior, progress_bar=True)
    expected_stop = isinstance(outcome.stopped_by, KeyboardInterrupt | UnityCommunicatorStoppedException)
    if expected_stop:
        print(f"Stopped early. {outcome.stopped_by}".strip())
    print(f"Model for Unity:  {outcome.onnx_file or 'not written'}")
    print(f"Checkpoint:       {outcome.checkpoint}")
    print(f"TensorBoard logs: {outcome.log_folder}", flush=True)
    if outcome.stopped_by is not None and not expected_stop:
        raise outcome.stopped_by
    if outcome.onnx_file is None:
        raise ValueError(
            f"The export failed. Once its cause is gone, run unity-gym-ppo export on {outcome.checkpoint}."
        )
