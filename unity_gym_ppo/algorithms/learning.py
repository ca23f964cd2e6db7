"""SB3's ``learn`` on a feed of reports."""

from abc import abstractmethod
from collections import deque
from collections.abc import Mapping
from functools import partial
from operator import attrgetter
from time import time_ns
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecMonitor, is_vecenv_wrapped

from unity_gym_ppo.diagnosis.columns import columns_of
from unity_gym_ppo.diagnosis.recorder import Recorder
from unity_gym_ppo.envs.behavior_env import unity_env_in
from unity_gym_ppo.envs.conditions import present_conditions
from unity_gym_ppo.envs.vec_env_feed import feed_of
from unity_gym_ppo.envs.wrappers import changes_to_observations
from unity_gym_ppo.networks.layers import drawing_from
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.feed import ReportFeed
from unity_gym_ppo.training.background import BackgroundUpdate
from unity_gym_ppo.training.callbacks import close_progress_bars
from unity_gym_ppo.training.collector import Collector, ModelCalls
from unity_gym_ppo.training.devices import is_small, playing
from unity_gym_ppo.training.loop import TrainingLoop
from unity_gym_ppo.training.on_policy import OnPolicyCollector
from unity_gym_ppo.training.rank_sync import OnPolicyRankCollector, RankSync
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.training.state import TrainingState
from unity_gym_ppo.training.stats import TrainingStats, record_parameters
from unity_gym_ppo.training.trainer import Trainer

SelfModel = TypeVar("SelfModel", bound="FeedAlgorithm")


def _in_state(path: str) -> Any:
    """An attribute of SB3's that the training state holds."""
    owner, _, name = f"training_state.{path}".rpartition(".")
    get_owner = attrgetter(owner)
    return property(attrgetter(f"{owner}.{name}"), lambda model, value: setattr(get_owner(model), name, value))


class FeedAlgorithm(BaseAlgorithm):
    """Joins a trainer and a collector to SB3's callbacks and logs. By default the algorithm is on-policy."""

    trainer_type: ClassVar[str]
    training_state: TrainingState
    #: None until the model learns, and again once its open episodes are no longer of use.
    training_loop: TrainingLoop | None = None
    _collector: Collector | None = None
    _trainer: Trainer[Any]

    policy: UnityPolicy = _in_state("policy")
    signals: torch.nn.ModuleList = _in_state("rewards.signals")
    signal_optimizer: torch.optim.Optimizer | None = _in_state("rewards.optimizer")
    cloning_optimizer: torch.optim.Optimizer | None = _in_state("cloning.optimizer")
    ep_info_buffer = _in_state("episodes")
    ep_success_buffer = _in_state("successes")
    n_envs = _in_state("progress.n_envs")
    num_timesteps = _in_state("progress.num_timesteps")
    _total_timesteps = _in_state("progress.total_timesteps")
    _num_timesteps_at_start = _in_state("progress.steps_at_start")
    _n_updates = _in_state("progress.n_updates")
    _current_progress_remaining = _in_state("progress.remaining")

    def learn(
        self: SelfModel,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfModel:
        """Train, as in SB3. `UnityPPO` goes on to the first update at or after ``total_timesteps`` transitions."""
        tb_log_name = tb_log_name or f"Unity{self.trainer_type.upper()}"
        if self.env is None:
            raise ValueError("This model has no env to learn in. Pass env to load, or call set_env.")
        self._start_counting(total_timesteps, reset_num_timesteps, tb_log_name)
        if reset_num_timesteps or self.training_loop is None or self._collector is None:
            feed, behavior = feed_of(self.env)
            self._collector = self._make_collector(feed, "")
            self.training_loop = TrainingLoop(feed, {behavior: self._collector})
        loop, collector, ranks = self.training_loop, self._collector, self._trainer.ranks
        known = {"tb_log_name": tb_log_name, "log_interval": log_interval, "reset_num_timesteps": reset_num_timesteps}
        callback = self._start_callback(self._init_callback(callback, progress_bar), torch.get_num_threads(), known)
        with playing():
            try:
                collector.start(callback, log_interval)
                if ranks.size == 1:
                    loop.run()
                else:
                    sync = RankSync(ranks, loop.learners)
                    loop.run(lambda: not collector.has_observed or sync.poll(not collector.finished))
            except BaseException:
                collector.abandon_update()
                self._forget_open_episodes()  # An exchange may be half stored.
                close_progress_bars(callback)
                raise
        collector.finish()
        return self

    def join_loop(
        self, loop: TrainingLoop, behavior: str, total_timesteps: int, callback: MaybeCallback, n_threads: int
    ) -> Collector:
        """Internal: as `learn`, in a loop that the caller runs. The caller also calls the collector's ``finish``."""
        self._start_counting(total_timesteps, False, behavior)
        self.training_loop, self._collector = loop, self._make_collector(loop.feed, behavior)
        loop.feed.collect_stats(behavior)  # What the game has recorded so far is not this behavior's.
        callback = self._start_callback(self._init_callback(callback), n_threads, {"tb_log_name": behavior})
        self._collector.start(callback, 1)
        return self._collector

    def train(self) -> None:
        """Update on the finished segments. `learn` calls this whenever the buffer is full."""
        if self._collector is None or not any(self._trainer.ranks.gather(self._collector.experience.n_finished)):
            raise ValueError(
                "There is no experience to train on. Call learn, which collects it, calls train and empties the buffer."
            )
        with drawing_from(self.training_state.layer_generator):
            self._trainer.update(self._collector.experience)
        self._record_update()

    def dump_logs(self, iteration: int = 0) -> None:
        self._trainer.stats.write(self.logger, self._collector.collect_stats() if self._collector else {})
        record_parameters(self.logger, present_conditions(self.env, {}) or {})
        OnPolicyAlgorithm.dump_logs(self, iteration)  # type: ignore[arg-type]  # It reads only what every algorithm has.

    @abstractmethod
    def _prepare_to_learn(self) -> None:
        """Check the settings, and open what training needs and predicting does not."""

    def _make_collector(self, feed: ReportFeed, stats_reader: str) -> Collector:
        collector_class = OnPolicyRankCollector if self._trainer.ranks.size > 1 else OnPolicyCollector
        return collector_class(self._trainer, self._calls(), feed, self._trainer.make_buffer(), stats_reader)

    def _calls(self) -> ModelCalls:
        train, dump_logs = partial(self._call, "train"), partial(self._call, "dump_logs")
        return ModelCalls(train, dump_logs, self._update_info_buffer, self._train_in_background)

    def _call(self, method: str, *arguments: Any) -> None:
        """Looked up at each call, since a callback may replace a method."""
        getattr(self, method)(*arguments)

    def _train_in_background(self) -> BackgroundUpdate | None:
        return None

    def _record_update(self) -> None:
        self._trainer.stats.record_latest(self.logger)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        # The environment parameters are noted now, since a script may set others to evaluate in before it saves.
        state = self.training_state
        state.trained_streams = list(state.policy.streams)
        if self.env is not None:  # SAC can train from a replay buffer alone.
            conditions = present_conditions(self.env, state.run.lessons)
            if conditions != state.trained_under:
                state.record = state.recorder = None
            state.trained_under = conditions
            if state.recorder is None:
                self._start_recording()

    def _start_recording(self) -> None:
        """Only if the model sees the game as it is, which is how ``eval`` will show it."""
        state, unity, settings = self.training_state, unity_env_in(self.env), self.policy.settings
        monitors_other_rewards = self.get_vec_normalize_env() and is_vecenv_wrapped(self.env, VecMonitor)  # type: ignore[arg-type]
        if (
            not unity
            or state.trained_wrappers
            or monitors_other_rewards
            or unity.behavior in unity.player_pool.transforms
        ):
            state.record = None
            return
        shapes = [sensor.shape for sensor in unity.behavior_spec.observation_specs]
        columns = columns_of(shapes, settings.sensor_names, settings.ray_tags)
        state.recorder = Recorder(columns, True, unity.player_pool.channels.parameter_values)

    def _forget_open_episodes(self) -> None:
        """The next call of `learn` starts from a reset."""
        self.training_loop = self._collector = None

    def _start_counting(self, total_timesteps: float, restart: bool, tb_log_name: str) -> None:
        """SB3's ``_setup_learn`` without its reset, which would tie training to the env's fixed rows."""
        if not isinstance(total_timesteps, int | float | np.number) or not 0 <= total_timesteps < np.inf:
            raise ValueError(f"total_timesteps must be a number of at least 0, not {total_timesteps!r}.")
        trainer, progress = self._trainer, self.training_state.progress
        trainer.ranks = Ranks.join()
        self._prepare_to_learn()
        state = self.training_state  # A subclass adds its parts after this class's constructor, so not before now.
        own, named = {*state.parts} - {*state.user_parts}, self._get_torch_save_params()[0]
        state.user_parts = {name: attrgetter(name)(self) for name in named if name not in own}
        if restart or self.ep_info_buffer is None:
            self.ep_info_buffer = deque(maxlen=self._stats_window_size)
            self.ep_success_buffer = deque(maxlen=self._stats_window_size)
        if restart:
            progress.num_timesteps, trainer.stats = 0, TrainingStats()
        self.start_time = time_ns()
        progress.steps_at_start, progress.updates_at_start = progress.num_timesteps, progress.n_updates
        progress.total_timesteps = progress.num_timesteps + int(total_timesteps)
        if not self._custom_logger:
            outputs = (self.verbose, self.tensorboard_log) if trainer.ranks.is_leader else (0, None)
            self._logger = configure_logger(*outputs, tb_log_name, restart)

    def _start_callback(self, callback: BaseCallback, n_threads: int, known: Mapping[str, Any]) -> BaseCallback:
        self.training_state.trained_wrappers = changes_to_observations(self.env)
        networks = torch.nn.ModuleList([self.policy, self.signals])
        self._trainer.n_threads = 1 if is_small(networks, self._trainer.settings().batch_size) else n_threads
        callback.on_training_start(
            {"self": self, "env": self.env, "total_timesteps": self._total_timesteps, **known}, {}
        )
        return callback
