"""Experience that knows who was in each agent's group, and what they earned.

An agent's *mates* are the other members of its group. As in `Experience`, each report of an agent is a *row*.
"""

from typing import Any

import numpy as np

from unity_gym_ppo.players.agent_slots import SlotUpdate, grown
from unity_gym_ppo.training.experience import NONE, Experience
from unity_gym_ppo.unity.reports import Reports

MOST_MEMBERS = 256
_VACANT = 0  # The group of a slot that holds no agent.


class GroupExperience(Experience):
    """Adds to each row what POCA's critic needs to know of the agent's group.

    For a decision, the column ``members`` holds the row of each member's latest decision, this one included. For an
    ending, it holds the rows from which the critic estimates the future: those of the mates that play on, or, if the
    whole group has ended, the group's last observations.

    The column ``group_rewards`` holds the group's reward, plus the individual rewards that the mates have reported
    between the agent's decision and its next report.

    An agent may end before its mates, as when it dies for them. Its last decision then *waits*: it keeps collecting
    both kinds of reward until a mate next reports, so that it is credited with what its ending brought about.
    """

    _filled_by_updates = ("critic_state", "baseline_state")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.columns["members"] = self.allocate((1,), np.int32)  # Widens with the largest group; NONE pads it.
        # Whether the whole group has ended, and not by a time limit.
        self.columns["group_terminated"] = self.allocate((), bool)
        # A running sum of the group's reward. A mate's sum minus an ended agent's is the reward that came after the
        # ending. That only works if their sums started alike, so a newcomer's is NaN until it can copy a mate's.
        self.columns["group_total"] = self.allocate((), np.float64)
        self.columns["baseline_state"] = np.zeros_like(self.columns["critic_state"])
        self.has_seen_group = False
        #: Whether members have come back without a group, as happens when a game forgets to register them again.
        self.has_lost_members = False
        self._most_members = self._n_alone_then = 0
        # By agent slot: its group's id. An agent without a group is a group of one, with a negative id.
        self._group = np.empty(0, np.int64)
        # By agent slot: individual rewards in its group since its last report, and its episode's group reward.
        self._from_mates, self._group_return = np.empty(0), np.empty(0)
        # The rows of the decisions that wait, and their groups.
        self._waiting, self._waiting_groups = np.empty(0, np.intp), np.empty(0, np.int64)

    def add(self, reports: Reports, slot_update: SlotUpdate, n_slots: int, time_horizon: int) -> np.ndarray:
        """As `Experience.add`. It also writes two keys into each of ``slot_update.episodes``.

        ``group_r`` is the episode's group reward, and ``ends_group`` tells whether no mate plays on.
        """
        closed, columns = super().add(reports, slot_update, n_slots, time_horizon), self.columns
        arrived = slice(self.size - len(reports), self.size)
        self._set_members(arrived, np.arange(arrived.start, arrived.stop)[:, None])
        columns["group_terminated"][arrived], columns["baseline_state"][arrived] = False, 0
        answers, n_ended = slot_update.answers, len(slot_update.episodes)
        slots, rows = slot_update.slots[answers], arrived.start + answers
        groups, earned = self._group[slots], reports.rewards[answers].astype(np.float64)

        # Rewards for the decisions that this exchange answers. An agent's own reward is already in "rewards".
        columns["group_total"][rows] = columns["group_total"][closed] + reports.group_rewards[answers]
        self._group_return[slots] += reports.group_rewards[answers]
        self._from_mates += _by_group(self._group, groups, earned, 0).sum(axis=1)
        columns["group_rewards"][closed] += self._from_mates[slots] - earned
        self._from_mates[slots] = 0

        # Agents that have ended leave their groups, and their last decisions begin to wait.
        self._group[slots[:n_ended]] = _VACANT
        plays_on = np.isin(groups[:n_ended], self._group) if n_ended else groups[:0]
        for episode, total, others in zip(slot_update.episodes, self._group_return[slots], plays_on, strict=False):
            episode.update(group_r=round(float(total), 6), ends_group=not others)
        if n_ended or len(self._waiting):
            columns["group_rewards"][self._waiting] += _by_group(self._waiting_groups, groups, earned, 0).sum(axis=1)
            self._waiting = np.append(self._waiting, closed[:n_ended])
            self._waiting_groups = np.append(self._waiting_groups, groups[:n_ended])
            self._follow_endings(groups, rows, n_ended, reports.interrupted[answers[:n_ended]])
        self._enter_decisions(reports, slot_update)
        if len(self._waiting):  # Only now are all mates that play on known, since some may just have joined.
            self._set_members(columns["next_row"][self._waiting], self._open_rows_of(self._waiting_groups))
            self._wait_on(~np.isin(self._waiting_groups, groups[n_ended:]))
        return closed

    def cut(self, slots: np.ndarray) -> None:
        super().cut(slots)
        self._group[slots] = _VACANT
        self._wait_on(np.isin(self._waiting_groups, self._group))

    def _follow_endings(self, groups: np.ndarray, rows: np.ndarray, n_ended: int, interrupted: np.ndarray) -> None:
        """Pay the waiting decisions any group reward that came after their ending, and settle groups that are over.

        ``groups`` and ``rows`` are those of the reports that answer a decision. The first ``n_ended`` are endings.
        """
        columns, endings = self.columns, self.columns["next_row"][self._waiting]
        latest = _by_group(self._waiting_groups, groups, rows, NONE).max(axis=1, initial=NONE)
        totals = columns["group_total"][np.where(latest == NONE, endings, latest)]
        late = np.nan_to_num(totals - columns["group_total"][endings])
        columns["group_rewards"][self._waiting] += late
        columns["group_total"][endings] += late

        if not (is_over := ~np.isin(self._waiting_groups, self._group)).any():
            return
        over, groups, rows = self._waiting_groups[is_over], groups[:n_ended], rows[:n_ended]
        is_cut_short = np.isin(groups, groups[interrupted])
        # If a time limit has stopped the group, its future is estimated from the interrupted members alone.
        last = interrupted == is_cut_short
        self._set_members(endings[is_over], _by_group(over, groups[last], rows[last], NONE))
        columns["group_terminated"][self._waiting[is_over]] = ~np.isin(over, groups[interrupted])
        self._wait_on(~is_over)

    def _enter_decisions(self, reports: Reports, slot_update: SlotUpdate) -> None:
        """Note the group and the members of each agent that asks for a decision."""
        slots, groups = slot_update.slots[reports.n_ended :], reports.groups[reports.n_ended :]
        self.has_seen_group |= bool(groups.any())
        groups, rows = np.where(groups, groups, -1 - slots), self._open_row[slots]
        totals = self.columns["group_total"]
        if (joins := self._group[slots] != groups).any():
            self._group_return[slots[self._group[slots] == _VACANT]] = 0
            self._group[slots], self._from_mates[slots[joins]], totals[rows[joins]] = groups, 0, np.nan
            if (largest := np.unique(self._group[self._group != _VACANT], return_counts=True)[1].max()) > MOST_MEMBERS:
                raise ValueError(
                    f"A group has {largest} agents, and POCA takes at most {MOST_MEMBERS}. Give each training area a "
                    "group of its own, and see that each removed agent reports an ending, or use trainer_type: ppo."
                )
            self._count_members()
            self._wait_on(np.isin(self._waiting_groups, self._group))  # Their last mates may have left.
        self._set_members(rows, members := self._open_rows_of(groups))
        if (is_unknown := np.isnan(totals[rows])).any():
            # Copy the sum of a mate that asks in this exchange too. If all members ask and none has one, start at 0.
            members = members[is_unknown]
            asks = members >= rows[0]
            known = np.fmax.reduce(np.where(asks, totals[members], np.nan), axis=1)
            totals[rows[is_unknown]] = np.where((asks | (members == NONE)).all(axis=1), np.nan_to_num(known), known)

    def _count_members(self) -> None:
        """Members count as lost if more agents are alone now than when the groups were fullest."""
        n_members, n_alone = int((self._group > _VACANT).sum()), int((self._group < _VACANT).sum())
        if n_members >= self._most_members:
            self._most_members, self._n_alone_then = n_members, n_alone
        self.has_lost_members |= n_alone > self._n_alone_then

    def _open_rows_of(self, groups: np.ndarray) -> np.ndarray:
        return _by_group(groups, self._group, self._open_row, NONE)

    def _set_members(self, rows: np.ndarray | slice, members: np.ndarray) -> None:
        column, size = self.columns["members"], members.shape[1]
        if size > column.shape[1]:
            column = self.columns["members"] = np.pad(
                column, [(0, 0), (0, size - column.shape[1])], constant_values=NONE
            )
        column[rows, :size], column[rows, size:] = members, NONE

    def _wait_on(self, chosen: np.ndarray) -> None:
        """Only the chosen decisions go on waiting."""
        self._waiting, self._waiting_groups = self._waiting[chosen], self._waiting_groups[chosen]

    def _rows_to_keep(self) -> np.ndarray:
        """A row that stays for the next update needs its members' rows, even those that have been trained on."""
        own = super()._rows_to_keep()
        members, keep = self.columns["members"][: self.size][own], own.copy()
        keep[members[members != NONE]] = True
        self._only_mates = ~own[keep]
        return keep

    def _renumber(self, new_row: np.ndarray) -> None:
        # Rows that stay only as another row's members must not be trained on again.
        for name in ("segment", "next_row", "members"):
            self.columns[name][: self.size][self._only_mates] = NONE
        super()._renumber(new_row)
        members = self.columns["members"][: self.size]
        members[members != NONE] = new_row[members[members != NONE]]
        self._waiting, self._waiting_groups = self._waiting[:0], self._waiting_groups[:0]

    def _add_slots(self, n_slots: int) -> None:
        super()._add_slots(n_slots)
        self._group = grown(self._group, n_slots, _VACANT)
        self._from_mates, self._group_return = grown(self._from_mates, n_slots), grown(self._group_return, n_slots)


def _by_group(wanted: np.ndarray, groups: np.ndarray, values: np.ndarray, padding: int) -> np.ndarray:
    """[len(wanted), most found]: for each wanted group, the values whose entry in ``groups`` is that one."""
    order = groups.argsort(kind="stable")
    starts, stops = groups.searchsorted(wanted, "left", order), groups.searchsorted(wanted, "right", order)
    places = starts[:, None] + np.arange((stops - starts).max(initial=0))
    return np.where(places < stops[:, None], values[order].take(places, mode="clip"), padding)
