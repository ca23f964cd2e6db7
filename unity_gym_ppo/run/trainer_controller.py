"""A run in progress: it gives each behavior that appears a learner, drives the loop, and calls the hooks."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo._logging import log
from unity_gym_ppo._signals import holding_signals
from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.config.run_config import RunConfig
from unity_gym_ppo.players.behaviors import EXCHANGES_TO_APPEAR, team_of, watch_unplayed, without_team
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.players.spaces import describe_sizes
from unity_gym_ppo.run.hooks.base import BehaviorRun, HookCallback, Request, RunHook
from unity_gym_ppo.run.hooks.self_play.base import SelfPlayHook
from unity_gym_ppo.run.inference import InferencePlayer
from unity_gym_ppo.run.last_good import LastGoodState
from unity_gym_ppo.run.model_factory import ModelFactory
from unity_gym_ppo.run.team_router import Roles, TeamRouter
from unity_gym_ppo.run.timers import Timers
from unity_gym_ppo.training.devices import playing
from unity_gym_ppo.training.loop import Learner, TrainingLoop
from unity_gym_ppo.training.rank_sync import RankSync
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.unity.health import require_trainable
from unity_gym_ppo.unity.reports import Reports


class TrainerController:
    """Drives every behavior of a game with one `TrainingLoop`.

    Args:
        config: The run's settings.
        factory: Builds a behavior's model.
        ghosts: Knows which agents learn. It is one of the hooks, too.
        hooks: Called in this order.
        callbacks_for: The user's callbacks for a behavior.
        only: The one behavior to train, or None for all.
        ranks: The processes of this run.
    """

    def __init__(
        self,
        config: RunConfig,
        factory: ModelFactory,
        ghosts: SelfPlayHook,
        hooks: Sequence[RunHook],
        callbacks_for: Callable[[str], list[BaseCallback]],
        only: str | None,
        ranks: Ranks,
    ) -> None:
        self._config, self._factory, self._ghosts, self._hooks = config, factory, ghosts, hooks
        self._callbacks_for, self._only, self._ranks = callbacks_for, only, ranks
        self.models: dict[str, UnityAlgorithm] = {}
        #: The behaviors that are trained. Under inference there are none.
        self.behaviors: dict[str, BehaviorRun] = {}
        #: The behaviors that the user has named anywhere, and has not been warned about.
        self.expected = set(config.behaviors)
        self._learners: dict[str, Learner] = {}  # By role.
        self._collectors: dict[str, Learner] = {}  # The learners that train, so no ghosts.
        self._checked: dict[str, str] = {}  # By full name, the sizes of its sensors and actions.
        self._joined_midway: list[BehaviorRun] = []  # Their learners have changed with no reset of the game.
        self._has_named_teams = False
        self._n_threads, self._exchanges_without_work = torch.get_num_threads(), 0

    def run(self, pool: PlayerPool, timers: Timers, in_editor: bool) -> None:
        self._in_editor = in_editor
        self._pool, self._router = pool, TeamRouter(pool, self._roles_in, timers)
        self._loop = TrainingLoop(self._router, self._learners)
        self._sync = RankSync(
            self._ranks, self._collectors, self._describe, self._add_from_another_rank, self._after_synchronizing
        )
        with playing():
            try:
                self._loop.run(self._between_exchanges)
            finally:  # While the threads are still set for playing, since an update restores them to that.
                for behavior in self.behaviors.values():
                    behavior.collector.abandon_update()

    def save(self) -> None:
        """Write all that a stop leaves behind. One hook's failure does not keep the others from it."""
        has_failed = all(behavior.has_failed_to_start for behavior in self.behaviors.values())
        with holding_signals(), ExitStack() as stack:
            for hook in self._hooks if self.behaviors else ():
                stack.callback(hook.on_failed_start if has_failed else hook.on_stop)

    def note_failure(self, error: Exception) -> None:
        """Before the last `save`. A behavior whose numbers have overflowed goes back to its last good state."""
        for name, behavior in self.behaviors.items():
            if isinstance(error, FloatingPointError) and without_team(self._loop.working or name) == name:
                behavior.last_good.restore()
                behavior.has_diverged = True
                is_untrained = behavior.starts_untrained and not behavior.step
                outcome = f"goes back to step {behavior.step}{', untrained' * is_untrained}"
                warnings.warn(f"{name} {outcome}, since its latest updates may have ruined it.", stacklevel=2)
            behavior.has_failed_to_start = not behavior.has_updated

    def close(self) -> None:
        for behavior in self.behaviors.values():
            try:
                if behavior.average:  # So that the model which `train` returns is the one that it has saved.
                    behavior.average.show()
                behavior.collector.finish()
            finally:
                behavior.model.logger.close()

    def warn_of_absent(self) -> None:
        seen = set(map(without_team, self._pool.specs)) if self.models else self.expected
        absent, self.expected = sorted(self.expected - seen), set()
        if absent:
            warnings.warn(f"The run names {absent}, which the game has not shown. It has {sorted(seen)}.", stacklevel=2)
        self._ghosts.warn_if_no_rival()
        teams = {team_of(name) for name in self._checked if without_team(name) in self.behaviors}
        settings = [behavior.settings for behavior in self.behaviors.values()]
        if len(teams) > 1 and all(one.preset and not one.self_play for one in settings) and not self._has_named_teams:
            self._has_named_teams = True
            log.info("The game has several Team Ids. If they play against each other, add --self-play.")

    def _between_exchanges(self) -> bool:
        """Returns whether to go on."""
        router, requests = self._router, []
        if router.clock == EXCHANGES_TO_APPEAR:
            self.warn_of_absent()
        while self._joined_midway:  # It has missed the first rewards of the episodes that were under way.
            self._joined_midway.pop().learner.skip_earlier_episodes()
        for hook in self._hooks if self._in_editor and router.lost_players else ():
            hook.on_game_changed()
        goes_on = self._has_work()
        if self._ranks.size > 1:  # It counts steps, so it comes before the hooks that act on them.
            goes_on = self._sync.poll(goes_on)
        for hook in self._hooks:
            requests += hook.after_exchange(router.reports or {}, router.lost_players)
        requests += self._change_learners()
        for hook in self._hooks:
            hook.before_exchange(requests)
        if requests and {Request.RESET, Request.CHANGE_LEARNERS} & {*requests}:
            # At a reset, Unity gives each waiting agent action 0, whatever it is sent.
            keeps_game = Request.RESET not in requests and self._pool.has_masked_zero
            router.demand_reset(keeps_game)
            self._joined_midway = list(self.behaviors.values()) if keeps_game else []
        return goes_on

    def _change_learners(self) -> list[Request]:
        """Put in or take out the stand-ins that the hooks have set."""
        changed = [one for name, one in self.behaviors.items() if one.learner is not self._learners[name]]
        for behavior in changed:
            self._learners[behavior.name].cut()
            self._learners[behavior.name] = behavior.learner
        return [Request.CHANGE_LEARNERS] if changed else []

    def _has_work(self) -> bool:
        """With nothing to train, it plays on a while for a behavior that may come late."""
        plays_only = self.models and self._config.checkpoint_settings.inference
        if plays_only or not all(behavior.collector.finished for behavior in self.behaviors.values()):
            self._exchanges_without_work = 0
            return True
        self._exchanges_without_work += 1
        seen = set(map(without_team, self._pool.specs))
        if self._exchanges_without_work < EXCHANGES_TO_APPEAR:
            return not self.models or (self._only is None and not seen.issuperset(self._config.behaviors))
        if not self.models:
            raise ValueError(
                f"No behavior {self._only or 'to train'!r} appeared in the first {EXCHANGES_TO_APPEAR} steps. "
                f"{describe_choices(self._only, sorted(seen))}"
            )
        return False

    def _roles_in(self, exchange: dict[str, Reports]) -> dict[str, Roles]:
        """For each full name that the run plays. A role is the key of a learner."""
        wanted = (name for name in exchange if self._only in (None, name, without_team(name)))
        names = [name for name in wanted if self._pool.policy_for(name) is None]
        for name in (name for name in names if name not in self._checked):
            self._check_spec(name)
        if new := {name: exchange[name] for name in names if without_team(name) not in self.models}:
            self._add_behaviors(new)
        roles = self._ghosts.roles_in({name: exchange[name] for name in names}, self._pool.lost_players)
        for name, own in roles.items():
            if name in own and name not in self._learners:
                self._learners[name] = self._ghosts.new_ghost(name, self._pool.specs[name])
        return roles

    def _check_spec(self, name: str) -> None:
        require_trainable(name, spec := self._pool.specs[name])
        sizes = describe_sizes([sensor.shape for sensor in spec.observation_specs], spec.action_spec)
        for other, known in self._checked.items():
            if without_team(other) == without_team(name) and known != sizes:
                raise ValueError(
                    f"The teams of one behavior share a network, but {other!r} has {known}, and {name!r} has {sizes}. "
                    "Make them alike, or give them different Behavior Names."
                )
        self._checked[name] = sizes

    def _add_behaviors(self, reports: dict[str, Reports]) -> None:
        # Whatever may yet be refused comes before the results folder is touched.
        models = self._factory.build(self._pool, reports)
        callbacks = {name: self._callbacks_for(name) for name in models}
        if not self.models:
            for hook in self._hooks:
                hook.on_start(list(models))
            if (only := self._only) is not None:
                watch_unplayed(self._pool, lambda name: only in (name, without_team(name)))
        for name, model in models.items():
            self.models[name], settings = model, self._config.behavior(name)
            if self._config.checkpoint_settings.inference:
                self._learners[name] = InferencePlayer(name, model, settings)
                continue
            is_initialized = bool(settings.init_path or self._config.checkpoint_settings.initialize_from)
            behavior = BehaviorRun(name, settings, model, is_initialized)
            for hook in self._hooks:
                hook.on_behavior(behavior)
            behavior.last_good = LastGoodState(model.training_state)
            steps, own = max(settings.max_steps - behavior.step, 0), HookCallback(behavior, self._hooks)
            collector = model.join_loop(self._loop, name, steps, [own, *callbacks[name]], self._n_threads)
            collector.deterministic = settings.network_settings.deterministic
            collector.gives_details = bool(callbacks[name])
            self._collectors[name] = behavior.collector = collector
            self._learners[name], self.behaviors[name] = behavior.learner, behavior

    def _after_synchronizing(self) -> None:
        for hook in self._hooks:
            hook.on_ranks_synchronized()

    def _describe(self, behavior: str) -> Any:
        return next((name, spec) for name, spec in self._pool.specs.items() if without_team(name) == behavior)

    def _add_from_another_rank(self, description: Any) -> None:
        """A behavior that this rank's game has not shown so far."""
        name, spec = description
        self._pool.specs[name] = spec
        self._add_behaviors({name: Reports.empty(spec)})
