"""Several players as one feed.

It is long because stepping, restarting and seeding share what each player waits for.
"""

import contextlib
import secrets
import warnings
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from mlagents_envs.base_env import ActionTuple, BehaviorSpec
from mlagents_envs.exception import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityTimeOutException,
)

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo._launch import launch
from unity_gym_ppo.players.channel_state import SEEDS, ChannelState
from unity_gym_ppo.players.feed import Actions, ReportFeed, Work, no_work
from unity_gym_ppo.players.fixed_policy import FixedPolicy, Predictor
from unity_gym_ppo.players.sources import Source, resolve_source
from unity_gym_ppo.players.spaces import describe_sizes
from unity_gym_ppo.players.transforms import ObservationTransform, ReportTransform, RewardTransform
from unity_gym_ppo.unity.builtin_channels import Stat
from unity_gym_ppo.unity.health import HealthCheck
from unity_gym_ppo.unity.launch_options import LaunchOptions
from unity_gym_ppo.unity.layout import SensorLayout
from unity_gym_ppo.unity.player import Exchange, Player, PlayerReconnected
from unity_gym_ppo.unity.reports import Reports, agent_keys, idle_actions
from unity_gym_ppo.unity.wakeup import Wakeup
from unity_gym_ppo.unity.wire_player import POLL_SECONDS

_LOSSES = (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityTimeOutException,
)


class SpecChanged(UnityEnvironmentException):
    """A behavior has other sensors or actions than it had."""


class PlayerPool(ReportFeed):
    """Steps its players together. Their reports are joined in a fixed order, so timing never changes a run.

    Args:
        source: What to play.
        n_players: How many copies of it.
        seed: The first player's seed, or None for a random one. The others count up from it.
        side_channels: Further channels. Every player gets every message.
        options: How players are started.
    """

    def __init__(
        self, source: Source, n_players: int, seed: int | None, side_channels: Iterable[Any], options: LaunchOptions
    ) -> None:
        super().__init__()
        self._maker = resolve_source(source, n_players, options)
        self.n_players, self._options = n_players, options
        self.specs: dict[str, BehaviorSpec] = {}
        #: Called with the name of each behavior that appears from now on.
        self.on_new_behavior: Callable[[str], None] = lambda name: None
        #: The policy that answers a behavior when a step has no actions for it. With None, it gets zeros.
        self.policy_for: Callable[[str], Predictor | None] = lambda name: None
        #: Called with a lost player's index and the error. If it returns, that player is started again.
        self.on_player_lost: Callable[[int, Exception], None] | None = None
        self._wakeup: Wakeup | None = None
        self._busy: set[int] = set()  # The players that have their actions, and have not been heard since.
        self._unheard = [b""] * n_players  # The side data that came while each was busy.
        self._sizes: dict[str, str] = {}  # By behavior, what it first looked like.
        self._checked: set[tuple[int, str]] = set()
        self.transforms: dict[str, ReportTransform] = {}
        self._fixed_policies: dict[tuple[int, str], FixedPolicy] = {}
        self.channels = ChannelState(side_channels)
        self._health: dict[str, HealthCheck] = {}
        self._latest: list[dict[str, Reports]] = [{} for _ in range(n_players)]
        self._has_played = self._is_fresh = self.closed = False
        #: The resets since the players were started. At each but the first, Unity plays a step with zeros.
        self.n_resets = 0
        self.players: list[Player] = []
        self._next_seed: int | None = None
        self.seed(self._maker.own_seed if seed is None else seed)
        self._start_players()

    def seed(self, seed: int | None) -> list[int]:
        """Seed the next reset, which restarts the players for it. Returns their seeds."""
        if seed is not None:
            check_integer("seed", seed, 0)
        self._next_seed = secrets.randbelow(SEEDS) if seed is None else int(seed)
        first = self._next_seed + launch().rank * self.n_players  # No two players of any ranks share a seed.
        return [(first + index) % SEEDS for index in range(self.n_players)]

    def set_parameters(self, values: Mapping[str, Any]) -> None:
        self.require_side_channels("environment parameters")
        self.channels.set_parameters(values)

    @property
    def can_restart(self) -> bool:
        return self._maker.can_restart

    @property
    def has_masked_zero(self) -> bool:
        return any(health.has_masked_zero for health in self._health.values())

    def transform(
        self, behavior: str, observation: ObservationTransform | None, reward: RewardTransform | None
    ) -> None:
        """Change a behavior's reports, starting with those that wait. Some must, to tell the new shapes."""
        transform = self.transforms[behavior] = ReportTransform(observation, reward, self.specs[behavior])
        for latest in self._latest:
            if behavior in latest:
                latest[behavior] = transform(latest[behavior])
        self.specs[behavior], self.reports = transform.spec, _join(self._latest)

    def require_side_channels(self, purpose: str) -> None:
        if not self.players[0].has_side_channels:
            raise ValueError(f"A BaseEnv owns its side channels, so {purpose} must go through one given to it.")

    def float_layouts(self, behavior: str) -> dict[str, SensorLayout]:
        return next((player.float_layouts[behavior] for player in self.players if behavior in player.float_layouts), {})

    def reset(self) -> dict[str, Reports]:
        self._require_open()
        if self._busy and self.reports is not None:  # A step has left them at work, and they may have news or errors.
            self._advance_clock()
            self._receive(sorted(self._busy))
        if (
            self._next_seed is not None
            and self._maker.can_restart
            and (self._has_played or self._next_seed != self._seed)
        ):
            self._stop_players()
            self._start_players()
        self._next_seed = None
        # A BaseEnv may have news on channels of its own.
        if (
            self._is_fresh
            and self.reports is not None
            and not self.channels.has_news
            and self.players[0].has_side_channels
        ):
            # Resetting twice would make a run depend on how often the env was reset before it.
            self.clock += 1
            return self.reports
        self._advance_clock()
        self._fixed_policies.clear()
        for index, side_data in enumerate(self._side_data()):
            try:
                self.players[index].send_reset(self._with_unheard(index, side_data))
            except _LOSSES as error:
                self._restart(index, error)
        self._is_fresh, self.n_resets = True, self.n_resets + 1
        return self._receive(range(self.n_players))

    def step(self, actions: Actions, waits_for_all: bool = True, meanwhile: Work = no_work) -> dict[str, Reports]:
        self._answer(actions)
        meanwhile()
        if waits_for_all:
            return self._receive(range(self.n_players))
        wakeup = self._wakeup = self._wakeup or Wakeup()
        while True:
            wakeup.clear()
            if ready := [index for index, player in enumerate(self.players) if player.has_answered(wakeup)]:
                return self._receive(ready)
            wakeup.wait(POLL_SECONDS)

    def _answer(self, actions: Mapping[str, ActionTuple]) -> None:
        self._require_open()
        if self.reports is None:
            raise UnityEnvironmentException("Call reset() first: the players have not started, or a step failed.")
        self._advance_clock()
        self._has_played, self._is_fresh = True, False
        taken = dict.fromkeys(actions, 0)
        for index, (latest, side_data) in enumerate(zip(self._latest, self._side_data(), strict=True)):
            if index in self._busy:
                self._unheard[index] += side_data
                continue
            own = {}
            for name in actions.keys() & latest.keys():
                start, chosen = taken[name], actions[name]
                taken[name] = stop = start + latest[name].n_deciding
                own[name] = (
                    chosen
                    if self.n_players == 1
                    else ActionTuple(chosen.continuous[start:stop], chosen.discrete[start:stop])
                )
            self._send(index, own, side_data)

    def step_idle_players(self, behaviors: Collection[str]) -> dict[str, Reports] | None:
        """Step only the players in which no agent of ``behaviors`` is asking.

        Returns:
            Those players' new reports, or None if every player is asking.
        """
        idle = [
            i
            for i, latest in enumerate(self._latest)
            if not any(name in latest and latest[name].n_deciding for name in behaviors)
        ]
        if not idle:
            return None
        self._advance_clock()
        for index in idle:
            self._send(index, {}, b"")
        self._receive(idle)
        return _join([self._latest[index] for index in idle])

    def wait_for_decisions(self, behavior: str) -> None:
        """Play on until an agent of the behavior is asking in every player."""
        while self.step_idle_players([behavior]) is not None:
            pass

    def collect_stats(self, reader: str = "") -> dict[str, Stat]:
        return self.channels.stats.collect(reader)

    def close(self) -> None:
        self.closed = True
        self._advance_clock()
        if self._wakeup is not None:
            self._wakeup.close()
        self._stop_players()

    def _require_open(self) -> None:
        if self.closed:
            raise UnityEnvironmentException("This env has been closed.")

    def _start_players(self) -> None:
        seeds = self.seed(self._next_seed)
        self._seed, self._next_seed = self._next_seed, None
        self._player_seeds = seeds
        self.channels.repeat_for_all()
        self._has_played, self._is_fresh, self.n_resets = False, False, 0
        self._advance_clock()
        self._checked.clear()
        self._busy.clear()
        self.players = []
        try:
            for index, seed in enumerate(seeds):
                self.players.append(self._maker.start(index, seed))
        except BaseException:
            self.close()
            raise

    def _stop_players(self) -> None:
        with contextlib.ExitStack() as stack:  # Each is closed, even if another's close raises.
            for player in self.players:
                stack.callback(player.close)

    def _side_data(self) -> list[bytes]:
        return self.channels.outgoing(self._player_seeds, is_setup=not self._has_played)

    def _send(self, index: int, actions: dict[str, ActionTuple], side_data: bytes) -> None:
        for name, reports in self._latest[index].items():
            if name not in actions and (policy := self.policy_for(name)) is not None:
                if (index, name) not in self._fixed_policies:
                    self._fixed_policies[index, name] = FixedPolicy(policy, name, self.specs[name])
                actions[name] = self._fixed_policies[index, name].answer(reports)
            elif name not in actions and not reports.masks.all():
                actions[name] = idle_actions(
                    self.players[index].specs[name].action_spec, reports.masks[reports.n_ended :]
                )
        self.players[index].send_actions(actions, self._with_unheard(index, side_data))
        self._latest[index] = {}
        self._busy.add(index)

    def _with_unheard(self, index: int, side_data: bytes) -> bytes:
        earlier, self._unheard[index] = self._unheard[index], b""
        return earlier + side_data

    def _restart(self, index: int, error: Exception) -> None:
        """Replace a lost player, and send the new one its first reset. The others go on with their episodes."""
        while True:
            seed = zlib.crc32(f"after {self._player_seeds[index]}".encode()) % SEEDS
            if is_kept := isinstance(error, PlayerReconnected):
                warnings.warn(str(error), stacklevel=2)
            elif self.on_player_lost is None:
                if isinstance(error, UnityCommunicatorStoppedException):
                    self.players[index].close()  # Nobody would answer the next Play, so the Editor would freeze.
                raise error
            else:
                is_kept = self.players[index].listen_again(seed)
                self.on_player_lost(index, error)
            self._player_seeds[index] = seed
            self._checked = {pair for pair in self._checked if pair[0] != index}
            self._fixed_policies = {pair: fixed for pair, fixed in self._fixed_policies.items() if pair[0] != index}
            self.lost_players = [*self.lost_players, index]
            try:
                self.players[index] = self.players[index] if is_kept else self._maker.start(index, seed)
                self.players[index].send_reset(self.channels.repeat_for_one(seed))
                return
            except _LOSSES as further:
                error = further

    def _hear(self, index: int) -> Exchange:
        while True:
            try:
                exchange = self.players[index].receive()
                for name in exchange.reports:
                    if (index, name) not in self._checked:
                        self._check_spec(name, self.players[index].specs[name])
                        self._checked.add((index, name))
                return exchange
            except _LOSSES as error:
                self._restart(index, error)

    def _check_spec(self, name: str, spec: BehaviorSpec) -> None:
        sizes = describe_sizes([sensor.shape for sensor in spec.observation_specs], spec.action_spec)
        if sizes != (known := self._sizes.setdefault(name, sizes)):
            raise SpecChanged(f"The behavior {name!r} had {known}, and now has {sizes}.")

    def _receive(self, indices: Iterable[int]) -> dict[str, Reports]:
        for index in indices:
            self._latest[index], side_data = self._hear(index)
            player = self.players[index]
            self._busy.discard(index)
            self.channels.deliver(side_data)
            for name, reports in self._latest[index].items():
                reports.agents = agent_keys(index, reports.agents)
                if name not in self._health:
                    self.specs[name] = player.specs[name]
                    self._health[name] = HealthCheck(name, player.specs[name])
                    self.on_new_behavior(name)
                self._health[name](reports)
                if reports.infos is not None:
                    self.channels.stats.add_infos(reports.infos)
                if name in self.transforms:
                    self._latest[index][name] = self.transforms[name](reports)
        self.reports = _join(self._latest)
        return self.reports


def _join(exchanges: Sequence[dict[str, Reports]]) -> dict[str, Reports]:
    if len(exchanges) == 1:
        return exchanges[0]
    names = sorted({name for exchange in exchanges for name in exchange})
    return {name: Reports.join([exchange[name] for exchange in exchanges if name in exchange]) for name in names}
