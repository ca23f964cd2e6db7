"""`train`: a whole run, from its start to what it leaves on disk however it ends."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mlagents_envs.exception import UnityCommunicatorStoppedException
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo._signals import ignoring_signals, unwinding_on_signals
from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.config.run_config import ConfigSource, RunConfig, load_config
from unity_gym_ppo.players.behaviors import set_other_policies, without_team
from unity_gym_ppo.players.fixed_policy import Predictor
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.players.sources import Source
from unity_gym_ppo.run.checkpoints import CheckpointHook
from unity_gym_ppo.run.claimed_folder import ClaimedFolder
from unity_gym_ppo.run.configuration import ConfigurationHook, choose_seed, settings_of_run
from unity_gym_ppo.run.curriculum import Curriculum, CurriculumHook
from unity_gym_ppo.run.hooks import RunHook
from unity_gym_ppo.run.model_factory import ModelFactory
from unity_gym_ppo.run.restarts import RestartBudget, save_while_editor_is_silent, wait_for_play
from unity_gym_ppo.run.results import ResultsFolder
from unity_gym_ppo.run.self_play import GhostController
from unity_gym_ppo.run.status import TrainingStatus
from unity_gym_ppo.run.summaries import SummaryHook
from unity_gym_ppo.run.trainer_controller import TrainerController
from unity_gym_ppo.training.distributed import Ranks
from unity_gym_ppo.unity.builtin_channels import EngineChannel
from unity_gym_ppo.unity.launch_options import LaunchOptions

Callbacks = BaseCallback | list[BaseCallback]


@dataclass(frozen=True)
class TrainingResult:
    """What `train` returns. The dicts are by behavior. Under torchrun, only rank 0 lists files."""

    folder: Path
    models: dict[str, UnityAlgorithm]
    checkpoints: dict[str, Path]
    #: A behavior is missing if its last export failed.
    onnx_files: dict[str, Path]
    #: Whether Ctrl-C, or stopping Play, ended the run.
    stopped_early: bool


def train(
    config: ConfigSource = None,
    source: Source = None,
    *,
    callback: Callbacks | Mapping[str, Callbacks] | None = None,
    behavior: str | None = None,
    side_channels: Iterable[Any] = (),
    other_policies: Mapping[str, Predictor] | None = None,
    float_order: Mapping[str, str] | None = None,
    **flags: Any,
) -> TrainingResult:
    """Do what ``unity-gym-ppo train`` does: every behavior, curricula, self-play, and a results folder.

    However the run ends, it saves and exports first. Ctrl-C then returns; an error is raised again.

    Args:
        config: As for `load_config`. None means a resumed run's own settings, or a simulated scene's, or ML-Agents'
            defaults.
        source: As for `UnityVecEnv`. None means the configuration's ``env_path``, or else the Editor.
        callback: SB3 callbacks. With several behaviors, a dict of them by behavior. Returning False stops that one.
        behavior: Train this one alone. The others act with zeros.
        side_channels: As for `UnityVecEnv`.
        other_policies: Likewise. These behaviors are not trained.
        float_order: Likewise.
        flags: `load_config`'s overrides, such as ``run_id="first", resume=True, num_envs=4``.
    """
    if isinstance(source, str | Path):
        flags, source = {**flags, "env_path": source}, None
    settings = settings_of_run(config, flags, has_own_source=source is not None)
    ranks = Ranks.join()
    if ranks.size > 1:
        _refuse_what_needs_one_process(settings)
    is_seeded, may_delete = settings.env_settings.seed != -1, bool(flags.get("force"))
    if not is_seeded:
        settings = load_config(settings, seed=ranks.share(choose_seed(settings) if ranks.is_leader else None))
    source = settings.env_settings.env_path if source is None else source
    if source is None and flags.get("base_port"):
        warnings.warn("The Editor dials its own port, whatever --base-port says. Use --editor-port.", stacklevel=2)
    if may_delete and settings.checkpoint_settings.resume:
        warnings.warn("resume is set, by a flag or in the file, so --force is ignored.", stacklevel=2)
    with ExitStack() as stack:
        where = settings.checkpoint_settings
        if ranks.is_leader:
            stack.callback((claimed := ClaimedFolder(where, may_delete)).release)
        else:
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        results = claimed if ranks.is_leader else ResultsFolder(where.results_dir, where.run_id)
        factory = ModelFactory(settings, results, ranks.is_leader, may_delete)
        status = TrainingStatus(results, factory.resumes)
        curriculum = Curriculum(
            settings.environment_parameters, ranks.share(status.lessons() | factory.saved_lessons())
        )
        ghosts, summaries = (
            GhostController(status, ranks),
            SummaryHook(results if ranks.is_leader else None, settings.env_settings.seed),
        )
        checkpoints = CheckpointHook(results, status, curriculum, summaries.timers)

        stack.enter_context(unwinding_on_signals())
        shield = stack.enter_context(ExitStack())
        # With its recorded seed, the game would show each part of a run the same episodes.
        game_seed = settings.env_settings.seed + (0 if is_seeded else ranks.share(status.latest_step()))
        pool = _open_pool(
            settings,
            source,
            game_seed,
            results.logs / "inference" if where.inference else results.logs,
            list(side_channels),
            float_order or {},
            lambda: save_while_editor_is_silent(controller, results.path),
        )
        stack.callback(pool.close)
        writing: list[RunHook] = (
            [ConfigurationHook(claimed, settings), checkpoints] if ranks.is_leader and not where.inference else []
        )
        # The curriculum is last, so that a step is summarized and judged in the lesson that it was played in.
        hooks = [ghosts, summaries, *writing, CurriculumHook(curriculum, pool.set_parameters)]
        controller = TrainerController(
            settings, factory, ghosts, hooks, _callbacks_by_behavior(callback), behavior, ranks
        )
        controller.expected |= {criteria.behavior for criteria in curriculum.waiting().values()}
        controller.expected |= set(map(without_team, callback)) if isinstance(callback, Mapping) else set()
        stack.callback(controller.close)
        stopped_early = False
        try:
            set_other_policies(pool, dict(other_policies or {}))
            with summaries.timers.timing("start"):
                pool.reset()
            if source is None:
                pool.on_player_lost = partial(wait_for_play, controller, results.path)
            elif pool.can_restart:
                pool.on_player_lost = RestartBudget(settings.env_settings).spend
            controller.run(pool)
        except (KeyboardInterrupt, UnityCommunicatorStoppedException):
            if not controller.models:
                raise
            stopped_early = True
        except Exception as error:
            controller.note_failure(error)
            raise
        finally:
            shield.enter_context(ignoring_signals())
            controller.save()
            controller.warn_of_absent()
        managers = checkpoints.managers.values()
        if managers and all(one.behavior.has_proved_itself and one.onnx_file for one in managers):
            claimed.delete_earlier()
    files = checkpoints.managers.items()
    return TrainingResult(
        results.path,
        controller.models,
        {name: manager.checkpoint for name, manager in files if manager.checkpoint},
        {name: manager.onnx_file for name, manager in files if manager.onnx_file},
        stopped_early,
    )


def _refuse_what_needs_one_process(config: RunConfig) -> None:
    behaviors = [*config.behaviors.values(), *filter(None, [config.default_settings])]
    asked = {
        "threaded": any(behavior.threaded for behavior in behaviors),
        "--inference": config.checkpoint_settings.inference,
    }
    for feature in filter(asked.get, asked):
        raise ValueError(f"{feature} cannot be used with several ranks. Run it in one process, with --num-envs.")


def _open_pool(
    config: RunConfig,
    source: Source,
    seed: int,
    logs: Path,
    side_channels: list[Any],
    float_order: Mapping[str, str],
    on_editor_silent: Callable[[], None],
) -> PlayerPool:
    env, engine, channel = config.env_settings, dict(config.engine_settings), EngineChannel()
    options = LaunchOptions(
        no_graphics=engine.pop("no_graphics"),
        no_graphics_monitor=engine.pop("no_graphics_monitor"),
        base_port=env.editor_port if source is None else env.base_port,
        timeout=env.timeout_wait,
        num_areas=env.num_areas,
        env_args=env.env_args,
        log_folder=logs,
        float_order=float_order,
        on_editor_silent=on_editor_silent,
    )
    channel.configure(**engine)
    pool = PlayerPool(source, env.num_envs, seed, [channel, *side_channels], options)
    if side_channels and not pool.players[0].has_side_channels:
        pool.close()
        pool.require_side_channels("your side channels")
    return pool


def _callbacks_by_behavior(given: Callbacks | Mapping[str, Callbacks] | None) -> Callable[[str], list[BaseCallback]]:
    served: list[str] = []

    def callbacks_for(behavior: str) -> list[BaseCallback]:
        own = (
            {without_team(name): one for name, one in given.items()}.get(behavior)
            if isinstance(given, Mapping)
            else given
        )
        served.append(behavior)
        if own and own is given and len(served) > 1:
            raise ValueError(
                f"A callback serves one model, but the game has {served}. Pass a dict of them by behavior."
            )
        return own if isinstance(own, list) else [own] if own else []

    return callbacks_for
