"""Training one behavior from a configuration, as the command does it."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from unity_gym_ppo.algorithms.ppo import UnityPPO
from unity_gym_ppo.config.run_config import RunConfig
from unity_gym_ppo.envs.behaviors import without_team
from unity_gym_ppo.envs.vec_env import UnityVecEnv
from unity_gym_ppo.run.progress import RunProgress
from unity_gym_ppo.run.results import ResultsFolder


@dataclass(frozen=True)
class RunOutcome:
    #: None if the last export failed.
    onnx_file: Path | None
    checkpoint: Path
    log_folder: Path
    #: What ended the run early, if anything. The files were written all the same.
    stopped_by: BaseException | None


def run_training(config: RunConfig, results: ResultsFolder, behavior: str | None, progress_bar: bool) -> RunOutcome:
    seed = config.file.env_settings.seed
    seed = secrets.randbelow(2**31) if seed == -1 else seed
    with _open_env(config, results, behavior, seed) as env:
        name = without_team(env.behavior)
        settings = config.behavior(name)
        device = config.file.torch_settings.device or "auto"
        model = UnityPPO("MultiInputPolicy", env, seed=seed, device=device, **settings.ppo_arguments())
        results.create()
        model.set_logger(
            Logger(str(results.behavior_folder(name)), [TensorBoardOutputFormat(str(results.behavior_folder(name)))])
        )
        print(f"Training {name} for {settings.max_steps} steps with seed {seed}.", flush=True)
        progress, stopped_by = RunProgress(name, settings, results), None
        try:
            model.learn(settings.max_steps, progress, progress_bar=progress_bar)
        except (Exception, KeyboardInterrupt) as error:
            stopped_by = error
        # The checkpoint first, so that a failed export cannot cost it.
        progress.save_checkpoint()
        model.logger.close()
    onnx_file = results.onnx_file(name) if progress.export() else None
    return RunOutcome(onnx_file, results.latest_checkpoint(name), results.behavior_folder(name), stopped_by)


def _open_env(config: RunConfig, results: ResultsFolder, behavior: str | None, seed: int) -> UnityVecEnv:
    settings = config.file.env_settings
    return UnityVecEnv(
        settings.env_path,
        behavior=behavior,
        n_players=settings.num_envs,
        seed=seed,
        environment_parameters=config.environment_parameters,
        env_args=settings.env_args,
        num_areas=settings.num_areas,
        timeout=settings.timeout_wait,
        # As in mlagents-learn, this is for builds: the Editor has a port of its own.
        base_port=None if settings.env_path is None else settings.base_port,
        log_folder=results.logs,
        **dict(config.file.engine_settings),
    )
