"""A pool of players, stepped as tables of rows."""

from collections.abc import Mapping, Sequence

import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.exception import UnityEnvironmentException

from unity_gym_ppo.envs.pool import PlayerPool
from unity_gym_ppo.envs.rows import Outcome, RowTable
from unity_gym_ppo.envs.spaces import observation_space_of
from unity_gym_ppo.unity.reports import Reports, players_of


class Seating:
    """A table per behavior. A step lasts until, in every player, an agent of one of them asks for a decision.

    Args:
        pool: Players that have been reset.
        behaviors: Full names.
        max_agents: Each table's rows per player. By default, as many as ask when the behavior first does.
    """

    def __init__(self, pool: PlayerPool, behaviors: Sequence[str], max_agents: int | None) -> None:
        self._pool = pool
        self._clock: int | None = None  # The pool's clock when the rows last agreed with it.
        self.tables: dict[str, RowTable] = {}
        for behavior in behaviors:
            pool.wait_for_decisions(behavior)
            waiting = self._waiting(behavior)
            rows = max_agents or int(np.bincount(players_of(waiting.agents[waiting.n_ended :])).max())
            self.tables[behavior] = RowTable(observation_space_of(pool.specs[behavior]), pool.n_players, rows)

    def reset(self) -> None:
        for table in self.tables.values():
            table.clear()
        self._fill(self._pool.reset())

    def deciding_rows(self, behavior: str) -> np.ndarray:
        """The rows that wait for an action, in the order in which `step` takes them."""
        if self._clock != self._pool.clock:
            raise UnityEnvironmentException("Call reset() before step(), also after training or a step that failed.")
        return self.tables[behavior].deciding_rows(self._waiting(behavior))

    def step(self, actions: Mapping[str, ActionTuple]) -> dict[str, Outcome]:
        return self._fill(self._pool.step(actions))

    def _waiting(self, behavior: str) -> Reports:
        assert self._pool.reports is not None
        return self._pool.reports.get(behavior) or Reports.empty(self._pool.specs[behavior])

    def _fill(self, exchange: dict[str, Reports] | None) -> dict[str, Outcome]:
        outcomes = {behavior: table.begin_step() for behavior, table in self.tables.items()}
        while exchange is not None:
            for behavior in self.tables.keys() & exchange.keys():
                self.tables[behavior].apply(exchange[behavior], outcomes[behavior])
            exchange = self._pool.step_idle_players(self.tables)
        self._clock = self._pool.clock
        return outcomes
