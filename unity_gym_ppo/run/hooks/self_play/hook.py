"""Self-play in a league: all teams learn at once, and in some games one of them is an earlier model or random play."""

import itertools
from collections.abc import Mapping, Sequence

from mlagents_envs.base_env import BehaviorSpec

from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.behaviors import without_team
from unity_gym_ppo.players.fixed_policy import FixedPolicy, RandomPlay
from unity_gym_ppo.run.average import ActorAverage
from unity_gym_ppo.run.hooks.base import BehaviorRun, Request
from unity_gym_ppo.run.hooks.self_play.base import SelfPlayHook, playing_copy
from unity_gym_ppo.run.hooks.self_play.league import RANDOM, League
from unity_gym_ppo.run.hooks.self_play.matchmaking import Matchmaker
from unity_gym_ppo.run.team_router import FixedPolicyLearner, Roles
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.unity.reports import Reports


class _Ghost(FixedPolicyLearner):
    """Plays one team's share of a member's games."""

    def __init__(self, snapshot: FixedPolicy, random: FixedPolicy) -> None:
        super().__init__(snapshot)
        self._snapshot, self._random = snapshot, random

    def play_as(self, step: int) -> None:
        self.cut()
        self.policy = self._random if step == RANDOM else self._snapshot


class LeagueHook(SelfPlayHook):
    """With several behaviors, an opponent is made of their members of about the same age."""

    def __init__(self, ranks: Ranks, latest_share: float) -> None:
        super().__init__()
        self._ranks, self._matchmaker = ranks, Matchmaker(latest_share)
        # By behavior: its league, the step of its member in this round, and a policy with that member's weights.
        self._leagues: dict[str, League] = {}
        self._visitors: dict[str, int] = {}
        self._copies: dict[str, UnityPolicy] = {}
        self._ghosts: dict[str, _Ghost] = {}
        self._rounds: list[tuple[dict[str, int], float, float]] = []  # Not rated yet: visitors, won and lost.
        self._shared: set[str] = set()  # The behaviors whose state has come from the leader.

    def on_behavior(self, behavior: BehaviorRun) -> None:
        if (settings := behavior.settings.self_play) is None:
            return
        name, state = behavior.name, behavior.model.training_state
        self._leagues[name] = league = League(behavior, settings)
        behavior.average = ActorAverage(state)
        league.add_snapshot_if_due()
        self._copies[name], self._visitors[name] = playing_copy(state.policy, int(state.rng.integers(2**62))), RANDOM

    def roles_in(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> dict[str, Roles]:
        for player in lost_players:
            self._matchmaker.forget(player)
        own = {name: reports for name, reports in exchange.items() if without_team(name) in self._leagues}
        self._names.update(own)
        roles: dict[str, Roles] = {name: {without_team(name): None} for name in exchange}
        for name, is_members in self._matchmaker.update(own).items():
            sides = {name: is_members, without_team(name): ~is_members}
            roles[name] = {role: None if rows.all() else rows for role, rows in sides.items() if rows.any()}
        return roles

    def new_ghost(self, name: str, spec: BehaviorSpec) -> FixedPolicyLearner:
        behavior = self._leagues[without_team(name)].behavior
        deterministic, rng = behavior.settings.network_settings.deterministic, behavior.model.training_state.rng
        players = self._copies[behavior.name], RandomPlay(int(rng.integers(2**62)))
        ghost = self._ghosts[name] = _Ghost(*(FixedPolicy(one, name, spec, deterministic) for one in players))
        ghost.play_as(self._visitors[behavior.name])
        return ghost

    def after_exchange(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> list[Request]:
        if result := self._matchmaker.move_on(self._names):
            self._rounds.append((dict(self._visitors), *result))
        if self._ranks.size == 1:
            self._settle()
        if result:
            self._choose_visitors()
        return []

    def before_exchange(self, requests: list[Request]) -> None:
        if {Request.RESET, Request.CHANGE_LEARNERS} & {*requests}:
            self._matchmaker.forget()

    def on_ranks_synchronized(self) -> None:
        """Steps are counted and updates are made only now, so every rank's leagues stay alike."""
        for name in sorted(self._leagues.keys() - self._shared):
            behavior = self._leagues[name].behavior
            behavior.state.self_play = self._ranks.share(behavior.state.self_play)
            behavior.average = ActorAverage(behavior.model.training_state)
            self._shared.add(name)
        self._settle()

    def _settle(self) -> None:
        rounds, self._rounds = self._rounds, []
        for visitors, won, lost in itertools.chain(*self._ranks.gather(rounds)):
            for name, step in visitors.items():
                self._leagues[name].record(step, won, lost)
        for league in self._leagues.values():
            assert league.behavior.average is not None
            league.behavior.average.follow_updates()
            league.add_snapshot_if_due()

    def _choose_visitors(self) -> None:
        largest = max(self._leagues.values(), key=lambda league: len(league.members))
        place = largest.choose(largest.behavior.model.training_state.rng)
        for name, league in self._leagues.items():
            members = list(league.members.values())
            member = members[min(place and max(place - len(largest.members) + len(members), 1), len(members) - 1)]
            self._visitors[name] = member.step
            self._copies[name].load_state_dict(member.weights, strict=False)
        for name, ghost in self._ghosts.items():
            ghost.play_as(self._visitors[without_team(name)])
