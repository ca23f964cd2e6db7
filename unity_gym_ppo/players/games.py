"""One side's games. A group's game lasts until its last member ends, and any other agent's is its episode."""

from typing import NamedTuple

import numpy as np

from unity_gym_ppo.players.agent_slots import AgentSlots, SlotUpdate, grown
from unity_gym_ppo.unity.reports import Reports

_NONE = -1


class Game(NamedTuple):
    number: int  # From 0, in the order in which the games began.
    result: float  # The mean last reward, own and group's, of those who played to the end.
    interrupted: bool


class Games:
    def __init__(self) -> None:
        self.n_begun, self._agent_slots = 0, AgentSlots()
        self._game, self._group = np.empty(0, np.int64), np.empty(0, np.int64)  # By agent slot.
        self._first_game = np.empty(0, np.int64)  # Likewise. An agent moves to another game if it changes its group.
        self._has_decided = False  # Since the latest reset, after which Unity plays a step that nobody has chosen.
        #: [N]: for each of the latest reports, the game in which its episode began, or -1.
        self.of_reports = np.empty(0, np.int64)

    @property
    def open_numbers(self) -> list[int]:
        return np.unique(self._game[self._game != _NONE]).tolist()

    @property
    def n_open(self) -> int:
        return len(self.open_numbers)

    def update(self, reports: Reports) -> list[Game]:
        """Returns the games that these reports end."""
        self._game[self._agent_slots.forget_vanished()] = _NONE
        slot_update = self._agent_slots.update(reports)
        self._game = grown(self._game, self._agent_slots.n_slots, _NONE)
        self._group = grown(self._group, self._agent_slots.n_slots)
        endings = slot_update.answers[: len(slot_update.episodes)]
        finished = self._end(reports, endings, slot_update.slots[endings]) if len(endings) else []
        if len(endings) < reports.n_ended and self._has_decided:
            finished += self._end_unplayed(reports, np.setdiff1d(np.arange(reports.n_ended), endings), endings)
        self._begin(slot_update.slots[reports.n_ended :], reports.groups[reports.n_ended :])
        self._note_beginnings(slot_update, reports.n_ended)
        self._has_decided |= bool(reports.n_deciding)
        return finished

    def forget(self, player: int | None = None) -> None:
        """The open games of one player, or of all, will never end."""
        self._game[self._agent_slots.clear(player)], self._has_decided = _NONE, False

    def _note_beginnings(self, slot_update: SlotUpdate, n_ended: int) -> None:
        slots, answers = slot_update.slots, slot_update.answers
        self._first_game = grown(self._first_game, self._agent_slots.n_slots)
        self.of_reports = np.concatenate([np.full(n_ended, _NONE), self._game[slots[n_ended:]]])
        self.of_reports[answers] = self._first_game[slots[answers]]
        self._first_game[slots[n_ended:]] = self.of_reports[n_ended:]

    def _end(self, reports: Reports, endings: np.ndarray, slots: np.ndarray) -> list[Game]:
        numbers, places = np.unique(self._game[slots], return_inverse=True)
        self._game[slots] = _NONE
        results = np.bincount(places, (reports.rewards + reports.group_rewards)[endings]) / np.bincount(places)
        columns = numbers, results.round(6), np.bincount(places, reports.interrupted[endings]) > 0
        is_over = ~np.isin(numbers, self._game)
        return list(map(Game, *(column[is_over].tolist() for column in columns)))

    def _end_unplayed(self, reports: Reports, rows: np.ndarray, others: np.ndarray) -> list[Game]:
        """A game may be over before this side has moved, as when its rival folds at once. It is paid all the same."""
        results, groups = (
            (reports.rewards + reports.group_rewards).astype(float).round(6).tolist(),
            reports.groups.tolist(),
        )
        counted, games = {*self._group[self._game != _NONE].tolist(), *(groups[row] for row in others)}, []
        for row in rows:
            if results[row] and (not groups[row] or groups[row] not in counted):
                games.append(Game(self.n_begun, results[row], bool(reports.interrupted[row])))
                self.n_begun += 1
                counted.add(groups[row])
        return games

    def _begin(self, slots: np.ndarray, groups: np.ndarray) -> None:
        if not (joins := (self._game[slots] == _NONE) | (self._group[slots] != groups)).any():
            return
        slots, groups = slots[joins], groups[joins]
        own_games, self._game[slots] = self._game[slots], _NONE
        playing = (self._game != _NONE) & (self._group != 0)
        game_of = dict(zip(self._group[playing].tolist(), self._game[playing].tolist(), strict=True))
        for slot, group, game in zip(slots.tolist(), groups.tolist(), own_games.tolist(), strict=True):
            if (game := game_of.get(group, _NONE if self._group[slot] else game)) == _NONE:
                game, self.n_begun = self.n_begun, self.n_begun + 1
            self._game[slot], self._group[slot] = game, group
            if group:
                game_of[group] = game
