"""A pool's behaviors and teams, regrouped by who plays them."""

from collections.abc import Callable, Mapping

import numpy as np
from mlagents_envs.base_env import ActionTuple

from unity_gym_ppo.players.feed import Actions, ReportFeed, Work, no_work
from unity_gym_ppo.players.fixed_policy import FixedPolicy
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.run.timers import Timers
from unity_gym_ppo.unity.builtin_channels import Stat
from unity_gym_ppo.unity.reports import Reports

#: Who plays one full name: for each role, bool [N] for its reports, or None if it has them all.
Roles = dict[str, np.ndarray | None]


class TeamRouter(ReportFeed):
    """A feed by role. The teams that share a role come as one batch, since their agents' ids are distinct.

    Args:
        pool: The players.
        assign: From an exchange to the roles of each full name in it. One without any is left to the pool.
        timers: They get the time that the game's steps take.
    """

    def __init__(
        self, pool: PlayerPool, assign: Callable[[dict[str, Reports]], Mapping[str, Roles]], timers: Timers
    ) -> None:
        super().__init__()
        self._timers = timers
        self._pool, self._assign, self._keeps_game = pool, assign, False
        self._members: dict[str, dict[str, Reports]] = {}  # By role, and then by full name.
        self._deciding: dict[tuple[str, str], np.ndarray] = {}  # For a name with several roles, each one's decisions.

    def reset(self) -> dict[str, Reports]:
        self._advance_clock()
        keeps_game, self._keeps_game = self._keeps_game, False
        if keeps_game and (reports := self._pool.reports) is not None:  # Their endings have been counted.
            return self._publish({name: own.decisions() for name, own in reports.items()})
        return self._publish(self._pool.reset())

    def step(self, actions: Actions, waits_for_all: bool = True, meanwhile: Work = no_work) -> dict[str, Reports]:
        timers, by_name = self._timers, self._by_name(actions)
        began = timers.elapsed

        def untimed() -> None:
            nonlocal began
            paused = timers.elapsed
            meanwhile()
            began += timers.elapsed - paused

        exchange = self._pool.step(by_name, waits_for_all, untimed)
        timers.add_game_step(began)
        return self._publish(exchange)

    def _by_name(self, actions: Mapping[str, ActionTuple]) -> dict[str, ActionTuple]:
        self._advance_clock()
        by_name: dict[str, ActionTuple] = {}
        for role, chosen in actions.items():
            start, members = 0, self._members[role]
            for name, reports in members.items():
                rows = slice(start, start := start + reports.n_deciding)
                own = chosen if len(members) == 1 else ActionTuple(chosen.continuous[rows], chosen.discrete[rows])
                if (places := self._deciding.get((role, name))) is None:
                    by_name[name] = own
                    continue
                whole = by_name.setdefault(name, self._pool.specs[name].action_spec.empty_action(len(places)))
                whole.continuous[places], whole.discrete[places] = own.continuous, own.discrete
        return by_name

    def demand_reset(self, keeps_game: bool = False) -> None:
        """The loop will cut every open episode, and reset. With ``keeps_game``, waiting agents just go on."""
        self._keeps_game = keeps_game
        self._advance_clock()

    def collect_stats(self, reader: str = "") -> dict[str, Stat]:
        return self._pool.collect_stats(reader)

    def _publish(self, exchange: dict[str, Reports]) -> dict[str, Reports]:
        self._members, self._deciding, self.lost_players = {}, {}, self._pool.lost_players
        for name, roles in self._assign(exchange).items():
            for role, rows in roles.items():
                self._members.setdefault(role, {})[name] = exchange[name] if rows is None else exchange[name].only(rows)
                if rows is not None:
                    self._deciding[role, name] = rows[exchange[name].n_ended :]
        self.reports = {role: Reports.join(list(members.values())) for role, members in self._members.items()}
        return self.reports


class FixedPolicyLearner:
    """A role in the training loop that plays and does not learn."""

    finished = waits_for_all = True

    def __init__(self, policy: FixedPolicy) -> None:
        self.policy = policy

    def observe(self, reports: Reports) -> None:
        self._actions = self.policy.answer(reports)

    def act(self) -> ActionTuple:
        return self._actions

    def meanwhile(self) -> None:
        pass

    def cut(self, player: int | None = None) -> None:
        self.policy.agent_slots.clear(player)
