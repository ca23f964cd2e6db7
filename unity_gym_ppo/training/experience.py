"""Experience from a ragged feed, in flat arrays."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.agent_slots import SlotUpdate, grown
from unity_gym_ppo.players.spaces import MASK_KEY
from unity_gym_ppo.unity import frames
from unity_gym_ppo.unity.reports import Reports

NONE = -1
_GROWTH = 1.5
SelfExperience = TypeVar("SelfExperience", bound="Experience")


class Experience:
    """A row per report, in order of arrival, so each observation is stored once.

    A decision's row is *open* until its agent reports again. It then gets that report's reward, a link to that
    report's row, and a place in the agent's current *segment*. A segment is *finished* by an ending, a cut, or
    reaching ``time_horizon``. Updates use finished segments only; the rest stays for a later one. A segment that stays
    after its update, among the `n_remembered` latest rows, is *used*.

    Args:
        sensor_keys: The key of each sensor.
        action_size: The columns of an action: continuous actions plus branches.
        memory_size: The size of an agent's state; 0 without memory.
        sequence_length: Segments are trained on in sequences of this length; 1 without memory.
        expected_rows: About how many rows an update uses.
        info_keys: The ``info`` values that are kept with each transition.
    """

    _filled_by_updates: tuple[str, ...] = ("critic_state",)
    #: Of what `hand_over` returns: the rows that have also stayed, where they are now the first.
    rows_left_behind: np.ndarray

    def __init__(
        self,
        sensor_keys: Sequence[str],
        action_size: int,
        memory_size: int,
        sequence_length: int,
        expected_rows: int,
        info_keys: Sequence[str] = (),
    ) -> None:
        self.sequence_length, self.info_keys = sequence_length, info_keys
        self._sensor_keys = list(sensor_keys)
        self._capacity = self._first_capacity(expected_rows)
        self.size = 0
        #: The sensors and, with discrete actions, the mask. Allocated from the first reports.
        self.observations: dict[str, np.ndarray] = {}
        self.columns = {
            "actions": self.allocate((action_size,), np.float32),
            "log_probs": self.allocate((action_size,), np.float32),
            "rewards": self.allocate((), np.float32),
            "group_rewards": self.allocate((), np.float32),
            "terminated": self.allocate((), bool),
            "truncated": self.allocate((), bool),
            "infos": self.allocate((len(info_keys),), np.float32),
            "next_row": self.allocate((), np.intp),
            "segment": self.allocate((), np.int64),
            # Memory before the row's observation. The critic's is filled in at an update, where a sequence starts.
            "actor_state": self.allocate((memory_size,), np.float32),
            "critic_state": self.allocate((memory_size,), np.float32),
        }
        #: The rows in finished segments. As in ML-Agents, a segment counts as padded to whole sequences.
        self.n_finished = 0
        self.n_finished_rows = 0  # Without the padding.
        #: Whether rows may have been played before the latest update, since that ran while the game played.
        self.lags = False
        #: So many of the latest rows stay after an update, to be learned from again.
        self.n_remembered = 0
        self._used = np.empty(0, np.int64)  # The numbers of the segments that they are in.
        # By agent slot.
        self._open_row = np.empty(0, np.intp)
        self._segment = np.empty(0, np.int64)
        self._segment_length = np.empty(0, np.int64)
        self._next_state = np.empty((0, memory_size), np.float32)
        self._n_segments = 0

    @classmethod
    def for_policy(
        cls: type[SelfExperience], policy: UnityPolicy, rows: int, info_keys: Sequence[str]
    ) -> SelfExperience:
        spec, length = policy.action_spec, policy.settings.sequence_length if policy.memory_size else 1
        return cls(
            list(policy.inputs.shapes),
            spec.continuous_size + spec.discrete_size,
            policy.memory_size,
            length,
            rows,
            info_keys,
        )

    def add(self, reports: Reports, slot_update: SlotUpdate, n_slots: int, time_horizon: int) -> np.ndarray:
        """Store an exchange. Returns the rows of the decisions that it answers, as in ``slot_update.answers``."""
        if n_slots > len(self._open_row):
            self._add_slots(n_slots)
        first_row = self._append(reports)

        answers, n_ended = slot_update.answers, len(slot_update.episodes)
        slots = slot_update.slots[answers]
        closed, columns = self._open_row[slots], self.columns
        columns["rewards"][closed] = reports.rewards[answers]
        columns["group_rewards"][closed] = reports.group_rewards[answers]
        columns["next_row"][closed] = first_row + answers
        columns["segment"][closed] = self._segment[slots]
        if self._next_state.size:
            columns["actor_state"][first_row : self.size] = columns["critic_state"][first_row : self.size] = 0
            columns["actor_state"][first_row + answers] = self._next_state[slots]
        self._segment_length[slots] += 1
        finished = self._segment_length[slots] >= time_horizon
        if n_ended:
            columns["terminated"][closed[:n_ended]] = ~reports.interrupted[answers[:n_ended]]
            columns["truncated"][closed[:n_ended]] = reports.interrupted[answers[:n_ended]]
            self._open_row[slots[:n_ended]] = NONE
            finished[:n_ended] = True
        if finished.any():
            self._finish(slots[finished])
        self._open_row[slot_update.slots[reports.n_ended :]] = np.arange(first_row + reports.n_ended, self.size)
        return closed

    @property
    def n_answered(self) -> int:
        """The rows in all segments, finished or not."""
        return self.n_finished_rows + int(self._segment_length.sum())

    def actor_states(self, slots: np.ndarray) -> np.ndarray:
        """The memory with which these agents meet their open decisions."""
        return self.columns["actor_state"][self._open_row[slots]]

    def record_actions(
        self, slots: np.ndarray, actions: np.ndarray, log_probs: np.ndarray, next_states: np.ndarray | None
    ) -> None:
        if next_states is not None:
            self._next_state[slots] = next_states
        rows = self._open_row[slots]
        self.columns["actions"][rows], self.columns["log_probs"][rows] = actions, log_probs

    def cut(self, slots: np.ndarray) -> None:
        """Finish these segments. An open decision is never trained on; its observation only bootstraps the rest."""
        self._finish(slots)
        self._open_row[slots] = NONE

    def finish_early(self, slots: np.ndarray | None = None) -> None:
        """Finish these segments, or all, as ``time_horizon`` would. Their open decisions stay open."""
        slots = np.arange(len(self._segment)) if slots is None else slots
        self._finish(slots[self._segment_length[slots] > 0])

    def finished_segments(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the finished rows, segment after segment and each in time order, and the segments' lengths."""
        segment = self.columns["segment"][: self.size]
        rows = np.flatnonzero((segment != NONE) & ~np.isin(segment, self._segment))
        rows = rows[segment[rows].argsort(kind="stable")]
        return rows, np.unique(segment[rows], return_counts=True)[1]

    def discard_finished(self) -> None:
        self._discard(in_place=True)

    def hand_over(self: SelfExperience) -> SelfExperience:
        """As `discard_finished`, but what stays moves to new arrays. Returns the old ones, for an update to read."""
        handed = copy.copy(self)
        vars(handed).update(observations=dict(self.observations), columns=dict(self.columns))
        self._segment = self._segment.copy()
        handed.rows_left_behind = self._discard(in_place=False)
        return handed

    def take_back(self, handed: "Experience") -> None:
        """After that update, which has filled in the critic's memory for the rows that stayed."""
        for name in self._filled_by_updates:
            self.columns[name][: len(handed.rows_left_behind)] = handed.columns[name][handed.rows_left_behind]
        self.lags = True

    def _discard(self, in_place: bool) -> np.ndarray:
        """Returns the rows that stay, by their earlier numbers."""
        is_open, keep = self._open_row != NONE, self._rows_to_keep()
        kept, new_row = np.flatnonzero(keep), np.cumsum(keep) - 1
        for table in (self.observations, self.columns):
            for key, column in table.items():
                table[key] = column if in_place else self.allocate(column.shape[1:], column.dtype)
                table[key][: len(kept)] = column[kept]
        self._open_row[is_open] = new_row[self._open_row[is_open]]
        self.size, self.n_finished, self.n_finished_rows = len(kept), 0, 0
        self._renumber(new_row)
        self._used = np.setdiff1d(self.columns["segment"][: self.size], self._segment)
        return kept

    def is_used(self, rows: np.ndarray) -> np.ndarray:
        return np.isin(self.columns["segment"][rows], self._used)

    def _rows_to_keep(self) -> np.ndarray:
        """bool [size]."""
        segments, first = self.columns["segment"][: self.size], max(self.size - self.n_remembered, 0)
        keep = np.isin(segments, self._segment)
        keep[self._open_row[self._open_row != NONE]] = keep[first:] = True
        if self._next_state.size:  # The critic's memory is known only where a segment starts, so none may be cut.
            keep |= (segments != NONE) & np.isin(segments, segments[first:])
        return keep

    def _renumber(self, new_row: np.ndarray) -> None:
        links = self.columns["next_row"][: self.size]
        links[links != NONE] = new_row[links[links != NONE]]

    @staticmethod
    def _first_capacity(expected_rows: int) -> int:
        return int(_GROWTH * expected_rows)

    def row_bytes(self, sensors: Mapping[str, spaces.Space[Any]]) -> int:
        """Known before any report. Images count as 8-bit until one is not."""
        shapes = [sensor.shape or () for sensor in sensors.values()]
        observations = sum(math.prod(shape) * (1 if len(shape) == 3 else 4) for shape in shapes)
        return observations + sum(column[:1].nbytes for column in self.columns.values())

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return np.zeros((self._capacity, *shape), dtype)  # Pages that are never written take no memory.

    def _append(self, reports: Reports) -> int:
        arrived = dict(zip(self._sensor_keys, reports.observations, strict=True))
        if reports.masks.shape[1]:
            arrived[MASK_KEY] = reports.masks
        if not self.observations:
            self.observations = {
                key: self.allocate(values.shape[1:], _stored_type(values)) for key, values in arrived.items()
            }
        self._make_room(len(reports))
        rows = slice(self.size, self.size + len(reports))
        for key, values in arrived.items():
            self._store(key, rows, values)
        self.columns["next_row"][rows] = self.columns["segment"][rows] = NONE
        self.columns["terminated"][rows] = self.columns["truncated"][rows] = False
        self.size = rows.stop
        return rows.start

    def _store(self, key: str, rows: slice, values: np.ndarray) -> None:
        column = self.observations[key]
        if column.dtype == np.uint8 and values.dtype.kind == "f":
            if (levels := frames.as_bytes(values)) is not None:
                values = levels
            else:
                self._widen(key, self.size)
        self.observations[key][rows] = values

    def _widen(self, key: str, n_rows: int) -> None:
        """This sensor is not 8-bit after all, and rounding would change what the agent saw."""
        column = self.observations[key]
        self.observations[key] = self.allocate(column.shape[1:], np.float32)
        self.observations[key][:n_rows] = frames.as_floats(column[:n_rows])

    def _make_room(self, count: int) -> None:
        """Make sure that ``count`` more rows fit, from the row ``size`` on."""
        if self.size + count <= self._capacity:
            return
        self._capacity = int(_GROWTH * (self.size + count))
        for table in (self.observations, self.columns):
            for key, column in table.items():
                table[key] = self.allocate(column.shape[1:], column.dtype)
                table[key][: self.size] = column[: self.size]

    def _add_slots(self, n_slots: int) -> None:
        added = np.arange(len(self._open_row), n_slots)
        self._open_row = grown(self._open_row, n_slots, NONE)
        self._segment, self._segment_length = grown(self._segment, n_slots), grown(self._segment_length, n_slots)
        self._next_state = grown(self._next_state, n_slots)
        self._finish(added)

    def _finish(self, slots: np.ndarray) -> None:
        sequences = -(-self._segment_length[slots] // self.sequence_length)
        self.n_finished += int(sequences.sum()) * self.sequence_length
        self.n_finished_rows += int(self._segment_length[slots].sum())
        self._segment_length[slots] = 0
        self._segment[slots] = np.arange(self._n_segments, self._n_segments + len(slots))
        self._n_segments += len(slots)


def _stored_type(values: np.ndarray) -> Any:
    """Images start out as bytes."""
    if values.dtype.kind != "f":
        return values.dtype
    return np.uint8 if values.ndim == 4 else np.float32
