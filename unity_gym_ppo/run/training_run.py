"""A run whose game has been started: its hooks, its training, and what it leaves on disk however it ends."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlagents_envs.exception import UnityCommunicatorStoppedException
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo._logging import log
from unity_gym_ppo._signals import ignoring_signals
from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.config.run_config import RunConfig
from unity_gym_ppo.players.behaviors import without_team
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.results.claimed_folder import ClaimedFolder
from unity_gym_ppo.results.status import TrainingStatus
from unity_gym_ppo.run.hooks.base import RunHook
from unity_gym_ppo.run.hooks.checkpoints import CheckpointHook, riding_out_a_full_disk
from unity_gym_ppo.run.hooks.configuration import ConfigurationHook
from unity_gym_ppo.run.hooks.curriculum import Curriculum, CurriculumHook
from unity_gym_ppo.run.hooks.diagnosis import DiagnosisHook
from unity_gym_ppo.run.hooks.self_play.ghosts import GhostController
from unity_gym_ppo.run.hooks.self_play.hook import LeagueHook
from unity_gym_ppo.run.hooks.stopping import StoppingHook
from unity_gym_ppo.run.hooks.summaries import SummaryHook
from unity_gym_ppo.run.hooks.time_share import TimeShareHook
from unity_gym_ppo.run.hooks.trackers import TrackerHook
from unity_gym_ppo.run.model_factory import ModelFactory
from unity_gym_ppo.run.restarts import RestartBudget, wait_for_play
from unity_gym_ppo.run.starting_point import StartingPoint
from unity_gym_ppo.run.timers import Timers
from unity_gym_ppo.run.trainer_controller import TrainerController
from unity_gym_ppo.scenes.academy import Academy
from unity_gym_ppo.training.ranks import Ranks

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
    #: The latest episodes' mean reward, or with self-play the ELO. A behavior is missing if it has none yet.
    scores: dict[str, float]
    #: The best model's score in the same measure, and that model's file for Unity.
    best_scores: dict[str, float]
    best_onnx_files: dict[str, Path]


class TrainingRun:
    """``callback`` and ``only`` are `train`'s ``callback`` and ``behavior``."""

    def __init__(
        self,
        settings: RunConfig,
        start: StartingPoint,
        status: TrainingStatus,
        pool: PlayerPool,
        callback: Callbacks | Mapping[str, Callbacks] | None,
        only: str | None,
        source: object,
        trackers: Sequence[str],
        further_hooks: Sequence[RunHook],
    ) -> None:
        self._settings, self._results, self._pool = settings, start.results, pool
        ranks, results, factory = Ranks.join(), start.results, ModelFactory(settings, start)
        curriculum = Curriculum(
            settings.environment_parameters, ranks.share(status.lessons() | factory.saved_lessons())
        )
        league = settings.league
        ghosts = LeagueHook(ranks, league.play_against_latest_model_ratio) if league else GhostController(status, ranks)
        self._in_editor = source is None
        self._summaries = SummaryHook(
            results if ranks.is_leader else None, settings.env_settings.seed, Timers(self._in_editor)
        )
        self._checkpoints = CheckpointHook(results, status, curriculum, self._summaries.timers)
        self._trackers, self._has_failed = TrackerHook(trackers, settings, status), False
        writing: list[RunHook] = []
        if isinstance(results, ClaimedFolder) and not settings.checkpoint_settings.inference:
            writing = [ConfigurationHook(results, settings, status), self._trackers, self._checkpoints]
        kind = "editor" if source is None else "scene" if isinstance(pool.players[0], Academy) else "build"
        self._stopping = StoppingHook(curriculum)
        watching: list[RunHook] = [
            self._stopping,
            TimeShareHook(self._summaries.timers, pool.n_players, kind),
        ]
        if ranks.is_leader:
            watching.append(DiagnosisHook())
        watching.extend(further_hooks)
        # The curriculum is last, so that a step is summarized and judged in the lesson that it was played in.
        hooks = [ghosts, self._summaries, *watching, *writing, CurriculumHook(curriculum, pool.set_parameters)]
        self._controller = controller = TrainerController(
            settings, factory, ghosts, hooks, _callbacks_by_behavior(callback), only, ranks
        )
        controller.expected |= {criteria.behavior for criteria in curriculum.waiting().values()}
        controller.expected |= set(map(without_team, callback)) if isinstance(callback, Mapping) else set()

    def play(self, shield: ExitStack) -> TrainingResult:
        """Train, and save however that ends. From the save until ``shield`` closes, Ctrl-C and SIGTERM are ignored."""
        controller, pool, stopped_early = self._controller, self._pool, False
        try:
            with self._summaries.timers.timing("start"):
                pool.reset()
            if self._in_editor:
                pool.on_player_lost = partial(wait_for_play, controller, self._results.path)
            elif pool.can_restart:
                pool.on_player_lost = RestartBudget(self._settings.env_settings).spend
            controller.run(pool, self._summaries.timers, self._in_editor)
        except (KeyboardInterrupt, UnityCommunicatorStoppedException):
            if not controller.models:
                raise
            stopped_early = True
        except Exception as error:
            self._has_failed = True
            controller.note_failure(error)
            raise
        finally:
            shield.enter_context(ignoring_signals())
            controller.save()
            controller.warn_of_absent()
            for behavior in controller.behaviors.values():
                self._stopping.warn_if_short(behavior)
        managers = self._checkpoints.managers
        has_proved_itself = managers and all(
            one.behavior.has_proved_itself and one.onnx_file for one in managers.values()
        )
        if has_proved_itself and isinstance(self._results, ClaimedFolder):
            self._results.delete_earlier()
        return TrainingResult(
            self._results.path,
            controller.models,
            {name: manager.checkpoint for name, manager in managers.items() if manager.checkpoint},
            {name: manager.onnx_file for name, manager in managers.items() if manager.onnx_file},
            stopped_early,
            {name: score for name, one in controller.behaviors.items() if (score := one.score) is not None},
            {name: standing.score for name, manager in managers.items() if (standing := manager.best.standing)},
            {name: manager.best.onnx_file for name, manager in managers.items() if manager.best.onnx_file},
        )

    def on_editor_silent(self) -> None:
        """Save, since a paused Editor cannot be told from one that has crashed."""
        if self._controller.behaviors:
            riding_out_a_full_disk(self._controller.save)
            log.info(
                f"The Editor is silent, so the run has been saved in {self._results.path}. If it has crashed, start it "
                "again and press Play."
            )

    def close(self) -> None:
        try:
            self._controller.close()
        finally:
            self._trackers.close(self._has_failed)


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
