"""Episodes in the order in which they began, which is what makes their mean reward a fair one."""

import heapq
from collections.abc import Sequence
from typing import Any

import numpy as np

from unity_gym_ppo.players.agent_slots import AgentSlots, SlotUpdate, grown

_UNCOUNTED = np.iinfo(np.int64).max
# An episode may never end. It is waited for until this many later ones have begun for each agent in the game, so
# that at most one episode in this many is missing from a mean. It still counts if it does end.
_PATIENCE = 20
_REPORTS_TO_VANISH = 1000


class EpisodeOrder:
    """Holds each episode that ends back until all that began before it, or with it, have ended too.

    With many agents, the first episodes to end are the short ones, such as those that began next to the goal. Their
    mean can be far from the policy's. The first episodes to begin are a fair sample.

    Args:
        agent_slots: What gives the updates. It tells which agents have vanished without an ending.
    """

    def __init__(self, agent_slots: AgentSlots) -> None:
        self._agent_slots, self._n_begun = agent_slots, 0
        self._places = np.empty(0, np.int64)  # By agent slot: how many episodes had begun before its first exchange.
        self._held: list[tuple[int, int, dict[str, Any]]] = []  # A heap: place, slot and episode.

    def update(self, slot_update: SlotUpdate, episodes: Sequence[dict[str, Any] | None]) -> list[dict[str, Any]]:
        """Returns the episodes that count from now on. ``episodes`` has a summary, or None, for each ending."""
        slots, answers = slot_update.slots, slot_update.answers
        if episodes:
            ended = slots[answers[: len(episodes)]]
            for place, slot, episode in zip(self._places[ended].tolist(), ended.tolist(), episodes, strict=True):
                if place != _UNCOUNTED and episode is not None:
                    heapq.heappush(self._held, (place, slot, episode))
            self._places[ended] = _UNCOUNTED
        if len(answers) < len(slots):
            starting = slots[slot_update.starts]
            self._places = grown(self._places, self._agent_slots.n_slots, _UNCOUNTED)
            self._places[starting] = self._n_begun
            self._n_begun += len(starting)
        return self._release() if episodes else []

    def restart(self) -> None:
        """Count only the episodes that begin from now on.

        When some open episodes will never end, those that are held back are the short ones among their neighbors, and
        the other open ones are the long ones. So neither kind counts.
        """
        self._places[:] = _UNCOUNTED
        self._held.clear()

    def _release(self) -> list[dict[str, Any]]:
        places = self._places.copy()
        places[self._agent_slots.overdue(_REPORTS_TO_VANISH)] = _UNCOUNTED
        places[places < self._n_begun - _PATIENCE * len(places)] = _UNCOUNTED
        first_open, released = int(places.min()), []
        while self._held and self._held[0][0] < first_open:
            released.append(heapq.heappop(self._held)[-1])
        return released
