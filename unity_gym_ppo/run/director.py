"""A run in progress: who plays each behavior, and what happens between exchanges."""

import json
import sys
import warnings
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import yaml
from mlagents_envs.exception import UnityCommunicatorStoppedException, UnityTimeOutException
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from unity_gym_ppo import __version__
from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm
from unity_gym_ppo.algorithms.catalog import ALGORITHMS
from unity_gym_ppo.algorithms.hardware import playing
from unity_gym_ppo.algorithms.loop import Learner, TrainingLoop
from unity_gym_ppo.algorithms.meetings import Meetings
from unity_gym_ppo.algorithms.ranks import Ranks
from unity_gym_ppo.algorithms.sac import require_room_for_all
from unity_gym_ppo.config.run_config import CheckpointSettings, RunConfig, load_config
from unity_gym_ppo.envs.behaviors import EXCHANGES_TO_APPEAR, team_of, without_team
from unity_gym_ppo.envs.drivers import Driver
from unity_gym_ppo.envs.pool import PlayerPool, SpecChanged
from unity_gym_ppo.envs.view import BehaviorView
from unity_gym_ppo.run import starting
from unity_gym_ppo.run.cast import Cast, Performer
from unity_gym_ppo.run.curriculum import Curriculum
from unity_gym_ppo.run.keeper import IdleKeeper, Keeper
from unity_gym_ppo.run.records import Timers, board_logger, draw_curve
from unity_gym_ppo.run.restarts import RestartBudget
from unity_gym_ppo.run.results import ClaimedFolder, ResultsFolder, write_bytes
from unity_gym_ppo.run.self_play import Contender, League
from unity_gym_ppo.run.trainee import Trainee, riding_out_a_full_disk, summary_line
from unity_gym_ppo.unity.reports import Reports


class Director:
    """Builds a model for each behavior as it appears, and drives them all with one `TrainingLoop`.

    Args:
        config: With a definite seed.
        results: The run's folder.
        callbacks_for: The user's callbacks for a behavior.
        only: The one behavior to train, or None for all.
        ranks: The leader alone reads and writes the results. The others get their models from it.
    """

    def __init__(
        self,
        config: RunConfig,
        results: ResultsFolder,
        callbacks_for: Callable[[str], list[BaseCallback]],
        only: str | None,
        ranks: Ranks,
    ) -> None:
        self._config, self._results, self._callbacks_for, self._only = config, results, callbacks_for, only
        self._ranks = ranks
        self._where = where = config.checkpoint_settings if ranks.is_leader else CheckpointSettings()
        self._earlier_run = where.initialize_from and ResultsFolder(
            where.results_dir, where.initialize_from, must_exist=True
        )
        if self._earlier_run and self._earlier_run.path.resolve() == results.path.resolve():
            raise ValueError("A run cannot be initialized from itself. Use --resume, or choose another --run-id.")
        self._resumes = where.resume or results.is_restart
        self._status = results.read_json(results.status) if self._resumes else {}
        lessons = {
            name: entry["lesson_num"]
            for name, entry in self._status.items()
            if isinstance(entry, dict) and "lesson_num" in entry
        }
        if self._resumes:
            lessons.update(starting.saved_lessons(results, config))
        elif where.force:
            starting.refuse_init_from_inside(results, config)
        self.curriculum = Curriculum(config.environment_parameters, ranks.share(lessons))
        #: The behaviors that the user has named anywhere, and has not been warned about.
        self.expected = {*config.behaviors, *(criteria.behavior for criteria in self.curriculum.waiting().values())}
        self._league = League(self._status.get("metadata", {}).get("learning_team"))
        self.models: dict[str, UnityAlgorithm] = {}
        self.trainees: dict[str, Trainee] = {}
        self._learners: dict[str, Learner] = {}
        self._timers, self._budget, self._threads = (
            Timers(),
            RestartBudget(config.env_settings),
            torch.get_num_threads(),
        )
        self._has_begun = False
        self._exchanges_without_work = 0
        self._played: dict[str, tuple[int, list[float]]] = {}  # Under inference: steps, and returns since a summary.

    def run(self, pool: PlayerPool, is_editor: bool) -> None:
        self._pool, self._cast = pool, Cast(pool, self._assign)
        self._loop = TrainingLoop(self._cast, self._learners)
        if self.curriculum.lessons:
            pool.set_parameters(self.curriculum.values())
        with self._timers.timing("start"):
            pool.reset()
        if is_editor or pool.can_restart:
            pool.on_player_lost = self._wait_for_play if is_editor else self._budget.spend
        with playing():
            meetings = Meetings(self._ranks, self._learners, self._describe, self._welcome_from_afar)
            try:
                self._loop.run(
                    self._between_exchanges if self._ranks.size == 1 else partial(self._between_meetings, meetings)
                )
            finally:  # While the threads are still set for playing, since an update restores them to that.
                for trainee in self.trainees.values():
                    trainee.model._abandon_update()

    def save(self) -> None:
        """Write all that a stop leaves behind. Every behavior's checkpoint comes before anything that could fail."""
        if self._where.inference or not self._has_begun or not self._ranks.is_leader:
            return
        for trainee in self.trainees.values():
            trainee.keeper.save_latest()
        self._write_status()
        for behavior, trainee in self.trainees.items():
            trainee.offer_best(is_last=True)
            self._checkpoint(trainee)
            if trainee.curve:
                write_bytes(self._results.beside(behavior, "-reward.png"), draw_curve(behavior, trainee.curve))
        write_bytes(self._results.logs / "timers.json", json.dumps(self._timers.tree(), indent=4).encode())
        for trainee in self.trainees.values():  # Last, since these are the likeliest to fill the disk.
            trainee.keeper.save_replay_buffer()

    def close(self) -> None:
        for trainee in self.trainees.values():
            try:
                trainee.model._finish_learning()
            finally:
                trainee.model.logger.close()

    # Casting.

    def _assign(self, exchange: dict[str, Reports]) -> dict[str, str]:
        names = [
            name
            for name in exchange
            if self._only in (None, name, without_team(name)) and self._pool.policy_for(name) is None
        ]
        if new := [name for name in names if without_team(name) not in self.models]:
            self._welcome(new, exchange)
        roles = {}
        for name in names:
            behavior = without_team(name)
            roles[name] = role = self._league.role_of(name) if behavior in self._league.contenders else behavior
            if role not in self._learners:
                deterministic = self._config.behavior(behavior).network_settings.deterministic
                self._learners[role] = self._league.contenders[behavior].new_ghost(
                    name, self._pool.specs[name], deterministic
                )
        return roles

    def _welcome(self, names: list[str], exchange: dict[str, Reports]) -> None:
        behaviors = list(dict.fromkeys(map(without_team, names)))
        # All are built before --force removes anything, since a setting or a recording may yet be refused.
        models = {
            behavior: self._build(behavior, {name: exchange[name] for name in names if without_team(name) == behavior})
            for behavior in behaviors
        }
        require_room_for_all([*self.models.values(), *models.values()])
        callbacks = {behavior: self._callbacks_for(behavior) for behavior in behaviors}
        if not self._has_begun:
            self._begin()
        for behavior, model in models.items():
            self.models[behavior] = model
            if self._where.inference:
                view: Any = model.env
                deterministic = self._config.behavior(behavior).network_settings.deterministic
                self._learners[behavior] = Performer(Driver(model.policy, behavior, view.behavior_spec, deterministic))
            else:
                self._enroll(behavior, model, callbacks[behavior])

    def _describe(self, behavior: str) -> Any:
        return next((name, spec) for name, spec in self._pool.specs.items() if without_team(name) == behavior)

    def _welcome_from_afar(self, description: Any) -> None:
        """A behavior that only another rank's game has shown so far."""
        name, spec = description
        self._pool.specs[name] = spec
        self._welcome([name], {name: Reports.empty(spec)})

    def _build(self, behavior: str, teams: Mapping[str, Reports]) -> UnityAlgorithm:
        settings, name = self._config.behavior(behavior), next(iter(teams))
        counts = [reports.n_deciding for reports in teams.values()]
        view = BehaviorView(self._pool, name, max(counts[0] if settings.self_play else sum(counts), 1))
        seed = (self._config.env_settings.seed + zlib.crc32(behavior.encode())) % 2**32
        arguments = {
            "policy": "MultiInputPolicy",
            **settings.arguments(),
            "seed": seed,
            "device": self._config.torch_settings.device or "auto",
        }
        if self._where.inference:  # Playing needs no recording, and only the least buffer.
            arguments.update(
                reward_signals={key: entry for key, entry in arguments["reward_signals"].items() if key != "gail"}
                or None,
                behavioral_cloning=None,
                buffer_size=8 * view.num_envs,
            )
        model = ALGORITHMS[settings.trainer_type](env=view, **arguments)
        if self._where.resume or (self._resumes and self._results.checkpoints(behavior)):
            starting.resume(model, behavior, self._results)
            if settings.saves_replay_buffer and not self._where.inference:
                starting.resume_replay(model, behavior, self._results)
        elif self._ranks.is_leader:
            starting.initialize(model, behavior, settings.init_path, self._earlier_run or None)
            if self._where.inference and not (self._earlier_run or settings.init_path):
                warnings.warn(
                    f"{behavior} plays untrained. Add --resume to play what the run has learned.", stacklevel=2
                )
        return model

    def _begin(self) -> None:
        if isinstance(self._results, ClaimedFolder) and not self._where.inference:
            for change in starting.describe_changes(self._results, self._config) if self._where.resume else ():
                print(f"Changed: {change}")
            self._results.create()
            # Without force, so that training from this file cannot remove another run.
            text = yaml.safe_dump(load_config(self._config, force=False).as_dict(), sort_keys=False, allow_unicode=True)
            write_bytes(self._results.configuration, text.encode())
        self._has_begun = True
        self._print_lessons(list(filter(self.curriculum.is_staged, self.curriculum.lessons)))

    def _enroll(self, behavior: str, model: UnityAlgorithm, callbacks: list[BaseCallback]) -> None:
        settings, step = self._config.behavior(behavior), model.num_timesteps
        if settings.self_play is not None:
            if "self_play" not in model._run_state and "elo" in self._status.get(
                behavior, {}
            ):  # ML-Agents keeps it here.
                model._run_state["self_play"] = {"elo": float(self._status[behavior]["elo"])}
            self._league.contenders[behavior] = Contender(model, settings.self_play)
        model._run_state["lessons"] = self.curriculum.lessons
        keeper = (Keeper if self._ranks.is_leader else IdleKeeper)(model, behavior, self._results, settings)
        trainee = Trainee(behavior, settings, model, keeper, self.curriculum, self._timers)
        model.set_logger(
            board_logger(self._results.behavior_folder(behavior), step) if self._ranks.is_leader else Logger(None, [])
        )
        if step >= settings.max_steps:
            print(f"{behavior} has reached its max_steps of {settings.max_steps}. Raise that to train it further.")
        else:
            print(
                f"Training {behavior} up to step {settings.max_steps}, with seed {self._config.env_settings.seed}.",
                flush=True,
            )
        if settings.network_settings.deterministic:
            warnings.warn(f"{behavior} acts deterministically, so it explores nothing while it trains.", stacklevel=2)
        learner = model._join(
            self._loop, behavior, max(settings.max_steps - step, 0), [trainee, *callbacks], self._threads
        )
        learner.deterministic, learner.gives_details = settings.network_settings.deterministic, bool(callbacks)
        self._learners[behavior], self.trainees[behavior] = learner, trainee

    # Between exchanges.

    def _between_exchanges(self) -> bool:
        """Returns whether to go on."""
        exchange = self._cast.reports or {}
        if self._cast.clock == EXCHANGES_TO_APPEAR:
            self.warn_of_absent()
        if self._where.inference:
            self._summarize_play(exchange)
            return self._keeps_waiting() if not self.models else True
        is_finished = {behavior: self._learners[behavior].finished for behavior in self.trainees}
        if self._league.contenders:
            self._follow_league(exchange, is_finished)
        if self.curriculum.advanced:
            self._start_lessons()
        if all(is_finished.values()):
            return self._keeps_waiting()
        self._exchanges_without_work = 0
        for trainee in self.trainees.values():
            if trainee.checkpoint_is_due:
                riding_out_a_full_disk(lambda: self._checkpoint(trainee))  # noqa: B023
                riding_out_a_full_disk(trainee.keeper.save_replay_buffer)
        return True

    def _between_meetings(self, meetings: Meetings) -> bool:
        # What a meeting counts may start a lesson, which must be in place before the next exchange.
        goes_on = meetings.attend(self._between_exchanges())
        if self.curriculum.advanced:
            self._start_lessons()
        return goes_on

    def _keeps_waiting(self) -> bool:
        """With nothing to train, play on a while for a behavior that may come late."""
        self._exchanges_without_work += 1
        expected = not self.models or (
            self._only is None and self._config.behaviors.keys() - set(map(without_team, self._pool.specs))
        )
        if self._exchanges_without_work >= EXCHANGES_TO_APPEAR and not self.models:
            raise ValueError(
                f"No behavior {self._only or 'to train'!r} appeared in the first {EXCHANGES_TO_APPEAR} steps. "
                f"{describe_choices(self._only, sorted(set(map(without_team, self._pool.specs))))}"
            )
        return bool(expected) and self._exchanges_without_work < EXCHANGES_TO_APPEAR

    def _follow_league(self, exchange: dict[str, Reports], is_finished: dict[str, bool]) -> None:
        for player in self._cast.lost_players:
            for contender in self._league.contenders.values():
                contender.forget_groups(player)
        if self._league.follow(exchange, is_finished):
            self._reset()

    def _start_lessons(self) -> None:
        names, self.curriculum.advanced = list(dict.fromkeys(self.curriculum.advanced)), []
        self._pool.set_parameters(self.curriculum.values(names))
        self._print_lessons(names)
        for trainee in self.trainees.values():
            trainee.start_lesson()
            # So that a run never resumes in a lesson that its weights have not earned.
            riding_out_a_full_disk(trainee.keeper.save_latest)
        riding_out_a_full_disk(self._write_status)
        if self.curriculum.needs_reset:
            self.curriculum.needs_reset = False
            self._reset()

    def _reset(self) -> None:
        self._cast.demand_reset()
        for contender in self._league.contenders.values():
            contender.forget_groups()

    def _print_lessons(self, names: list[str]) -> None:
        for name, value in self.curriculum.values(names).items():
            print(
                f"{name} is in lesson {self.curriculum.lessons[name]}, {self.curriculum.lesson(name).name!r}: {value}",
                flush=True,
            )

    def _summarize_play(self, exchange: dict[str, Reports]) -> None:
        for behavior, reports in exchange.items():
            performer: Any = self._learners[behavior]
            before, returns = self._played.get(behavior, (0, []))
            steps, interval = before + reports.n_deciding, self._config.behavior(behavior).summary_freq
            returns += [episode["r"] for episode in performer.driver.roll.episodes]
            if steps // interval > before // interval:
                print(f"{summary_line(behavior, steps, self._timers.elapsed, returns)}  not training", flush=True)
                returns = []
            self._played[behavior] = steps, returns

    def _checkpoint(self, trainee: Trainee) -> None:
        trainee.checkpoint_is_due = False
        with self._timers.timing("checkpoint"):
            trainee.keeper.save(trainee.recent_reward)
            self._write_status()
            trainee.keeper.export_best()

    def _write_status(self) -> None:
        if not self._ranks.is_leader:
            return
        status: dict[str, Any] = self._status
        for name, number in self.curriculum.lessons.items():
            status.setdefault(name, {})["lesson_num"] = number
        for behavior, trainee in self.trainees.items():
            status.setdefault(behavior, {}).update(
                trainee.keeper.status(), **({} if trainee.elo is None else {"elo": trainee.elo})
            )
        status.setdefault("metadata", {}).update(
            stats_format_version="0.3.0", unity_gym_ppo_version=__version__, learning_team=self._league.learning_team
        )
        write_bytes(self._results.status, json.dumps(status, indent=4).encode())

    def save_while_editor_is_silent(self) -> None:
        """A pause and a crash look the same from here."""
        if self.trainees:
            riding_out_a_full_disk(self.save)
            print(
                f"The Editor is silent, so the run has been saved in {self._results.path}. If it has crashed, "
                f"press Ctrl-C and go on with --resume.",
                flush=True,
            )

    def _wait_for_play(self, player: int, error: Exception) -> None:
        """The Editor is gone. Returning starts to listen for it again."""
        if not (sys.stdin and sys.stdin.isatty()):
            raise error
        if isinstance(error, UnityCommunicatorStoppedException):
            self.save()
            print(f"Saved in {self._results.path}. Press Play to go on, or Ctrl-C to end.", flush=True)
        elif isinstance(error, SpecChanged):
            print(f"{error} Change it back and press Play, or press Ctrl-C.", flush=True)
        elif not isinstance(error, UnityTimeOutException):
            raise error

    def warn_of_absent(self) -> None:
        seen = set(map(without_team, self._pool.specs)) if self.models else self.expected
        absent, self.expected = sorted(self.expected - seen), set()
        if absent:
            warnings.warn(f"The run names {absent}, which the game has not shown. It has {sorted(seen)}.", stacklevel=2)
        if len(set(map(team_of, self._league.members))) == 1:
            warnings.warn(
                "self_play has no rival, so ELO will not move. It needs two Team Ids, and self_play in each behavior.",
                stacklevel=2,
            )
