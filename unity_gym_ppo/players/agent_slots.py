"""A slot number for each agent that is in the middle of an episode."""

import time
from typing import Any, NamedTuple

import numpy as np

from unity_gym_ppo.unity.reports import Reports, ids_of, players_of

_VACANT = -1
_MOST_SILENT, _MOST_REMEMBERED = 10_000, 100_000
_NO_AGENTS = np.empty(0, np.int64)


class SlotUpdate(NamedTuple):
    """Where a batch of reports belongs. A slot that an ending frees may go to a decision of the same batch."""

    #: int [N]: each report's slot. -1 for the ending of an agent that has no decision open.
    slots: np.ndarray
    #: int [K], rising: the reports that answer an open decision. The other decisions start an episode.
    answers: np.ndarray
    #: Monitor's summary for each ending among ``answers``, where they come first.
    episodes: list[dict[str, Any]]

    @property
    def starts(self) -> np.ndarray:
        """int, rising: the reports that start an episode."""
        begins = self.slots != _VACANT
        begins[self.answers] = False
        return np.flatnonzero(begins)


def ending_info(reports: Reports, report: int, episode: dict[str, Any], observation: Any) -> dict[str, Any]:
    """SB3's ``info`` for the ending in row ``report``."""
    return {
        "terminal_observation": observation,
        "TimeLimit.truncated": bool(reports.interrupted[report]),
        "episode": episode,
        "agent_id": int(ids_of(reports.agents[report : report + 1])[0]),
    }


def grown(array: np.ndarray, length: int, fill: Any = 0) -> np.ndarray:
    """``array``, padded along its first axis to at least ``length``."""
    if len(array) >= length:
        return array
    return np.concatenate([array, np.full((length - len(array), *array.shape[1:]), fill, array.dtype)])


class AgentSlots:
    """Gives each agent a small, reusable slot number from its episode's first decision to its ending.

    Whoever keeps something per agent keeps it in an array over slots, so ever-new ids cost no memory.
    """

    def __init__(self) -> None:
        self._agents = np.empty(0, np.int64)
        self._returns = np.empty(0, np.float64)
        self._lengths = np.empty(0, np.int64)
        self._by_agent = np.empty(0, np.intp)  # Sorts `_agents`.
        # Most often the agents that asked last time ask again, and nothing else happens.
        self._usual: SlotUpdate | None = None
        self._usual_agents = b""
        self._started = time.time()
        # Silence is measured in reports of other agents. `_heard_at` lags for the usual slots.
        self._clock = self._longest_silence = 0
        self._heard_at = np.empty(0, np.int64)
        self._most_silent = _MOST_SILENT
        self._forgotten = _NO_AGENTS  # Sorted.

    @property
    def n_slots(self) -> int:
        return len(self._agents)

    def clear(self, player: int | None = None) -> np.ndarray:
        """Forget one player's agents, or all. Returns the slots that they may have had."""
        slots = np.arange(self.n_slots) if player is None else np.flatnonzero(players_of(self._agents) == player)
        self._silent_since(0)  # Brings the usual slots up to date.
        self._agents[slots], self._usual, self._forgotten = _VACANT, None, _NO_AGENTS
        self._by_agent = self._agents.argsort()
        return slots

    def update(self, reports: Reports) -> SlotUpdate:
        n_ended, earned = reports.n_ended, reports.rewards + reports.group_rewards
        before, self._clock = self._clock, self._clock + len(reports)
        if not n_ended and self._usual is not None and reports.agents.tobytes() == self._usual_agents:
            self._returns[self._usual.slots] += earned
            self._lengths[self._usual.slots] += 1
            return self._usual
        if self._usual is not None:
            self._heard_at[self._usual.slots] = before
        slots = self.find(reports.agents)
        ending = slots[:n_ended][slots[:n_ended] != _VACANT]
        if len(ending):
            self._agents[ending] = _VACANT
            # An agent that ends and decides in one batch has begun another episode.
            deciding = slots[n_ended:]
            deciding[self._agents[deciding] == _VACANT] = _VACANT
        answers = np.flatnonzero(slots != _VACANT)
        # A first decision's reward was earned by no action, so it counts nowhere.
        self._returns[slots[answers]] += earned[answers]
        self._lengths[slots[answers]] += 1
        self._longest_silence = max(self._longest_silence, before - self._heard_at[slots[answers]].min(initial=before))
        episodes = self._summarize(ending)
        if len(ending) or len(answers) < len(slots):
            self._assign(reports.agents[n_ended:], slots[n_ended:])
        self._usual_agents = reports.agents[n_ended:].tobytes()
        self._usual = SlotUpdate(slots[n_ended:], np.arange(reports.n_deciding), [])
        return SlotUpdate(slots, answers, episodes)

    def overdue(self, n_reports: int) -> np.ndarray:
        """The slots that have been silent for so many reports, and for twice as long as any agent that came back."""
        return self._silent_since(self._clock - max(n_reports, 2 * self._longest_silence))

    def forget_vanished(self) -> np.ndarray:
        """Free the slots that have been silent longest, if very many are. Returns them.

        An agent that a game drops without an ending looks like a slow one, so only their number tells.
        """
        if self.n_slots <= self._most_silent or len(silent := self._silent_since(self._clock)) <= self._most_silent:
            return self._by_agent[:0]
        slots = silent[self._heard_at[silent].argsort(kind="stable")[: len(silent) - self._most_silent * 3 // 4]]
        remembered = _NO_AGENTS if len(self._forgotten) > _MOST_REMEMBERED else self._forgotten
        self._forgotten = np.sort(np.concatenate([remembered, self._agents[slots]]), kind="stable")
        self._agents[slots] = _VACANT
        self._by_agent = self._agents.argsort()
        return slots

    def _silent_since(self, clock: int) -> np.ndarray:
        if self._usual is not None:
            self._heard_at[self._usual.slots] = self._clock
        return np.flatnonzero((self._agents != _VACANT) & (self._heard_at < clock))

    def find(self, agents: np.ndarray) -> np.ndarray:
        if not self.n_slots:
            return np.full(len(agents), _VACANT)
        slots = self._by_agent.take(self._agents.searchsorted(agents, sorter=self._by_agent), mode="clip")
        slots[self._agents[slots] != agents] = _VACANT
        return slots

    def _summarize(self, slots: np.ndarray) -> list[dict[str, Any]]:
        if not len(slots):
            return []
        elapsed = round(time.time() - self._started, 6)
        totals = zip(self._returns[slots].round(6).tolist(), self._lengths[slots].tolist(), strict=True)
        return [{"r": total, "l": length, "t": elapsed} for total, length in totals]

    def _assign(self, agents: np.ndarray, slots: np.ndarray) -> None:
        """Fill in the vacant entries of ``slots``."""
        newcomers = np.flatnonzero(slots == _VACANT)
        needed = int(np.count_nonzero(self._agents != _VACANT)) + len(newcomers)
        forgotten, new = self._forgotten, agents[newcomers]
        if len(forgotten) and (forgotten.take(forgotten.searchsorted(new), mode="clip") == new).any():
            # A forgotten agent has come back, so this game's agents are only slow. Wait for more of them.
            self._most_silent, self._forgotten = 2 * max(self._most_silent, len(forgotten)), _NO_AGENTS
        self._heard_at = grown(self._heard_at, needed)
        self._agents = grown(self._agents, needed, _VACANT)
        self._returns, self._lengths = grown(self._returns, needed), grown(self._lengths, needed)
        slots[newcomers] = free = np.flatnonzero(self._agents == _VACANT)[: len(newcomers)]
        self._agents[free] = new
        self._returns[free] = self._lengths[free] = 0
        self._by_agent = self._agents.argsort()
