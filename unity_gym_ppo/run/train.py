"""`train`: a whole run, from its start to what it leaves on disk however it ends."""

import os
import secrets
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mlagents_envs.exception import UnityCommunicatorStoppedException
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.config.run_config import ConfigSource, RunConfig, load_config
from unity_gym_ppo.players.behaviors import set_other_policies, without_team
from unity_gym_ppo.players.fixed_policy import Predictor
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.players.sources import Source
from unity_gym_ppo.run.checkpoints import CheckpointHook
from unity_gym_ppo.run.configuration import ConfigurationHook
from unity_gym_ppo.run.curriculum import Curriculum, CurriculumHook
from unity_gym_ppo.run.hooks import RunHook
from unity_gym_ppo.run.model_factory import ModelFactory
from unity_gym_ppo.run.restarts import RestartBudget, save_while_editor_is_silent, wait_for_play
from unity_gym_ppo.run.results import ClaimedFolder, ResultsFolder
from unity_gym_ppo.run.self_play import GhostController
from unity_gym_ppo.run.status import TrainingStatus
from unity_gym_ppo.run.summaries import SummaryHook
from unity_gym_ppo.run.trainer_controller import TrainerController
from unity_gym_ppo.scenes.catalog import scene_name, settings_file
from unity_gym_ppo.training.distributed import Ranks
from unity_gym_ppo.unity.builtin_channels import EngineChannel
from unity_gym_ppo.unity.wire_player import LaunchOptions

Callbacks = BaseCallback | list[BaseCallback]
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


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
        config: As for `load_config`. None means a simulated scene's own settings, or else ML-Agents' defaults.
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
    scene = scene_name(flags.get("env_path"))
    settings = load_config(settings_file(scene) if config is None and scene else config, **flags)
    ranks = Ranks.join()
    if ranks.size > 1:
        _refuse_what_needs_one_process(settings)
    if settings.env_settings.seed == -1:
        settings = load_config(settings, seed=ranks.share(secrets.randbelow(2**31)))
    source = settings.env_settings.env_path if source is None else source
    with ExitStack() as stack:
        where = settings.checkpoint_settings
        if ranks.is_leader:
            stack.callback((claimed := ClaimedFolder(where)).release)
        else:
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        results = claimed if ranks.is_leader else ResultsFolder(where.results_dir, where.run_id)
        factory = ModelFactory(settings, results, ranks.is_leader)
        status = TrainingStatus(results, factory.resumes)
        curriculum = Curriculum(
            settings.environment_parameters, ranks.share(status.lessons() | factory.saved_lessons())
        )
        ghosts, summaries = (
            GhostController(status),
            SummaryHook(results if ranks.is_leader else None, settings.env_settings.seed),
        )
        checkpoints = CheckpointHook(results, status, curriculum, summaries.timers)

        shield = stack.enter_context(_stop_signals())
        pool = _open_pool(
            settings,
            source,
            results.logs,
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
        finally:
            shield()
            controller.save()
            controller.warn_of_absent()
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
        "self_play": any(behavior.self_play for behavior in behaviors),
        "trainer_type: sac": any(behavior.trainer_type == "sac" for behavior in behaviors),
        "threaded": any(behavior.threaded for behavior in behaviors),
        "--inference": config.checkpoint_settings.inference,
    }
    for feature in filter(asked.get, asked):
        raise ValueError(f"{feature} cannot be used with several ranks. Run it in one process, with --num-envs.")


def _open_pool(
    config: RunConfig,
    source: Source,
    logs: Path,
    side_channels: list[Any],
    float_order: Mapping[str, str],
    on_editor_silent: Callable[[], None],
) -> PlayerPool:
    env, engine, channel = config.env_settings, dict(config.engine_settings), EngineChannel()
    options = LaunchOptions(
        no_graphics=engine.pop("no_graphics"),
        no_graphics_monitor=engine.pop("no_graphics_monitor"),
        base_port=None if source is None else env.base_port,  # As in mlagents-learn, the Editor keeps its own port.
        timeout=env.timeout_wait,
        num_areas=env.num_areas,
        env_args=env.env_args,
        log_folder=logs,
        float_order=float_order,
        on_editor_silent=on_editor_silent,
    )
    channel.configure(**engine)
    pool = PlayerPool(source, env.num_envs, env.seed, [channel, *side_channels], options)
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


@contextmanager
def _stop_signals() -> Iterator[Callable[[], None]]:
    """Have SIGTERM and a hang-up unwind the run as Ctrl-C does. After the yielded function, none cuts saving short."""
    if threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return

    def terminate(number: int, _: Any) -> None:
        raise SystemExit(128 + number)

    def shield() -> None:
        for number in before:
            signal.signal(number, lambda *_: None)

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, *_ENDING_SIGNALS)}
    for number in _ENDING_SIGNALS:
        if before[number] != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, terminate)
    try:
        yield shield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
