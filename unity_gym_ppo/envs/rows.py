"""Fixed tables of rows over a ragged feed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.exception import UnityEnvironmentException

from unity_gym_ppo.players.agent_slots import AgentSlots, ending_info, grown
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.players.spaces import DECIDING_KEY, MASK_KEY, observation_space_of, sensor_spaces
from unity_gym_ppo.unity.reports import Reports, numbers_in, players_of


class TooManyAgents(UnityEnvironmentException):
    """There is no row for an agent."""


class Observations(dict[str, np.ndarray]):
    """The rows' observations, which also know the rows whose episode has just ended. `predict_with` says why."""

    dones: np.ndarray

    def __reduce__(self) -> Any:
        return dict, (list(self.items()),)  # SB3 saves its last observation, and that file should not need this class.


@dataclass
class Outcome:
    """What happened in each row during one step, which may take several exchanges."""

    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]


class RowTable:
    """Keeps each agent in one row for the length of an episode.

    Args:
        space: The observation space of one row.
        n_players: Each player has a block of rows.
        rows_per_player: The size of that block.
    """

    def __init__(self, space: spaces.Dict, n_players: int, rows_per_player: int) -> None:
        self._rows_per_player = rows_per_player
        self.n_rows = n = n_players * rows_per_player
        self._sensor_keys = list(sensor_spaces(space))
        self._table = {key: np.zeros((n, *(part.shape or ())), part.dtype) for key, part in space.items()}
        self._agent_slots = AgentSlots()
        self._row_of_slot = np.empty(0, np.intp)
        self.occupied = np.zeros(n, bool)
        self._last_agent = np.full(n, -1, np.int64)
        self._vacant_since = np.zeros(n, np.int64)
        self._endings = 0

    def clear(self) -> None:
        self._agent_slots.clear()
        self._vacate(np.arange(self.n_rows))
        self._vacant_since[:] = 0
        self._last_agent[:] = -1

    def observations(self) -> dict[str, np.ndarray]:
        return {key: column.copy() for key, column in self._table.items()}

    @property
    def has_idle_rows(self) -> bool:
        return not self._table[DECIDING_KEY].all()

    @property
    def masks(self) -> np.ndarray | None:
        return self._table[MASK_KEY].astype(bool) if MASK_KEY in self._table else None

    def deciding_rows(self, reports: Reports) -> np.ndarray:
        """The row of each decision in the reports that wait for an answer."""
        return self._row_of_slot[self._agent_slots.find(reports.agents[reports.n_ended :])]

    def begin_step(self) -> Outcome:
        self._table[DECIDING_KEY][:] = 0
        return Outcome(np.zeros(self.n_rows, np.float32), np.zeros(self.n_rows, bool), [{} for _ in range(self.n_rows)])

    def apply(self, reports: Reports, outcome: Outcome) -> None:
        slot_update = self._agent_slots.update(reports)
        self._row_of_slot = grown(self._row_of_slot, self._agent_slots.n_slots)
        answered = self._row_of_slot[slot_update.slots[slot_update.answers]]
        outcome.rewards[answered] += (reports.rewards + reports.group_rewards)[slot_update.answers]

        for row, info in zip(
            answered, () if reports.infos is None else reports.infos[slot_update.answers], strict=False
        ):
            outcome.infos[row] = {key: value for key, value in numbers_in(info) if key != "episode"}

        ended = answered[: len(slot_update.episodes)]
        self._write(ended, reports, slot_update.answers[: len(ended)])
        for row, report, episode in zip(ended, slot_update.answers, slot_update.episodes, strict=False):
            final = {key: column[row].copy() for key, column in self._table.items()}
            outcome.infos[row] |= ending_info(reports, report, episode, final)
        outcome.dones[ended] = True
        self._vacate(ended)

        decisions = np.arange(reports.n_ended, len(reports))
        if len(decisions) > len(answered) - len(ended):
            newcomers = np.setdiff1d(decisions, slot_update.answers)
            self._row_of_slot[slot_update.slots[newcomers]] = self._assign(reports.agents[newcomers])
        self._write(self._row_of_slot[slot_update.slots[decisions]], reports, decisions)

    def _write(self, rows: np.ndarray, reports: Reports, chosen: np.ndarray) -> None:
        for key, values in zip(self._sensor_keys, reports.observations, strict=True):
            self._table[key][rows] = values[chosen]
        if MASK_KEY in self._table:
            self._table[MASK_KEY][rows] = reports.masks[chosen]
        self._table[DECIDING_KEY][rows] = 1

    def _vacate(self, rows: np.ndarray) -> None:
        for key, column in self._table.items():
            column[rows] = key == MASK_KEY  # Some policy will still sample from an empty row.
        self.occupied[rows] = False
        self._endings += 1
        self._vacant_since[rows] = self._endings

    def _assign(self, agents: np.ndarray) -> np.ndarray:
        rows = np.empty(len(agents), np.intp)
        players = players_of(agents)
        for player in np.unique(players):
            rows[players == player] = self._assign_in_block(agents[players == player], int(player))
        self.occupied[rows], self._last_agent[rows] = True, agents
        return rows

    def _assign_in_block(self, agents: np.ndarray, player: int) -> np.ndarray:
        block = np.arange(player * self._rows_per_player, (player + 1) * self._rows_per_player)
        vacant = block[~self.occupied[block]]
        if len(agents) > len(vacant):
            raise TooManyAgents(
                f"Player {player} has {len(block) - len(vacant) + len(agents)} agents at once, but there are rows for "
                f"{len(block)}. Pass max_agents with the most that the game can have."
            )
        # Longest vacant first, since `evaluate_policy` waits for episodes from every row.
        chosen = vacant[np.argsort(self._vacant_since[vacant], kind="stable")[: len(agents)]]
        # Among those, an agent that comes back gets its own row again.
        _, returning, own = np.intersect1d(agents, self._last_agent[chosen], return_indices=True)
        rows = np.full(len(agents), -1)
        rows[returning] = chosen[own]
        rows[rows < 0] = np.delete(chosen, own)
        return rows


class RowTables:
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
            if self._pool.lost_players and any(table.occupied.any() for table in self.tables.values()):
                raise UnityEnvironmentException("The game has started anew, so its episodes are lost. Call reset().")
            for behavior in self.tables.keys() & exchange.keys():
                self.tables[behavior].apply(exchange[behavior], outcomes[behavior])
            exchange = self._pool.step_idle_players(self.tables)
        self._clock = self._pool.clock
        return outcomes
