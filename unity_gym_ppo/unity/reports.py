"""The one batch type that every source yields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from mlagents_envs.base_env import ActionSpec, ActionTuple, BehaviorSpec

_ID_BITS = 32
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


def agent_keys(player: int | np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Make ids unique across players: each Unity process counts from 0."""
    return (ids.astype(np.int64) & (2**_ID_BITS - 1)) | (player << _ID_BITS)


def players_of(keys: np.ndarray) -> np.ndarray:
    return keys >> _ID_BITS


def ids_of(keys: np.ndarray) -> np.ndarray:
    return keys.astype(np.int32)


def sensor_key(index: int) -> str:
    """A sensor's name in observations and ONNX files. Unity's own sensor names need not be unique."""
    return f"obs_{index}"


def numbers_in(info: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return [pair for pair in info.items() if isinstance(pair[1], _NUMBERS)]


def idle_actions(spec: ActionSpec, masks: np.ndarray) -> ActionTuple:
    """For agents that no policy plays: zeros, or the first choice that the [N, sum of branches] ``masks`` leave."""
    actions, start = spec.empty_action(len(masks)), 0
    for branch, size in enumerate(spec.discrete_branches):
        actions.discrete[:, branch] = masks[:, start : (start := start + size)].argmax(axis=1) if size else 0
    return actions


def random_actions(spec: ActionSpec, masks: np.ndarray, rng: np.random.Generator) -> ActionTuple:
    """Uniform over the continuous range, and over the choices that the [N, sum of branches] ``masks`` leave."""
    actions = idle_actions(spec, masks * (1 + rng.random(masks.shape)))
    actions.continuous[:] = rng.uniform(-1, 1, actions.continuous.shape)
    return actions


@dataclass(slots=True)
class Reports:
    """What the agents of one behavior said in one exchange, a row per report.

    Endings come first, then requests for a decision. An agent has at most one of each, and when it has both the
    decision belongs to its next episode.
    """

    agents: np.ndarray  # int64 [N], see `agent_keys`
    observations: list[np.ndarray]  # [N, *shape] per sensor, images channel-first
    rewards: np.ndarray  # float32 [N], earned since the agent's previous report
    group_ids: np.ndarray  # int32 [N], 0 = no group
    group_rewards: np.ndarray  # float32 [N]
    masks: np.ndarray  # bool [N, sum of branches], True = allowed
    interrupted: np.ndarray  # bool [N], the ending is a time limit
    n_ended: int
    infos: np.ndarray | None = None  # object [N]: each one's ``info`` dict. Unity sends none.

    def __len__(self) -> int:
        return len(self.agents)

    @property
    def n_deciding(self) -> int:
        return len(self.agents) - self.n_ended

    @property
    def groups(self) -> np.ndarray:
        """int64 [N]: the group ids, made unique across players. 0 is still none."""
        return np.where(self.group_ids, agent_keys(players_of(self.agents), self.group_ids), 0)

    def decisions(self) -> "Reports":
        """The same without the endings."""
        return self.only(np.arange(len(self)) >= self.n_ended)

    def only(self, rows: np.ndarray) -> "Reports":
        """Those for which the bool [N] ``rows`` is true."""
        agents, sensors, *columns, n_ended, infos = (getattr(self, one.name) for one in fields(self))
        kept: Any = agents[rows], [one[rows] for one in sensors], *(one[rows] for one in columns)
        return Reports(*kept, int(rows[:n_ended].sum()), None if infos is None else infos[rows])  # type: ignore[call-arg]

    @staticmethod
    def empty(spec: BehaviorSpec) -> "Reports":
        return Reports(
            agents=np.empty(0, np.int64),
            observations=[np.empty((0, *sensor.shape), np.float32) for sensor in spec.observation_specs],
            rewards=np.empty(0, np.float32),
            group_ids=np.empty(0, np.int32),
            group_rewards=np.empty(0, np.float32),
            masks=np.empty((0, sum(spec.action_spec.discrete_branches)), bool),
            interrupted=np.empty(0, bool),
            n_ended=0,
        )

    @staticmethod
    def join(parts: Sequence["Reports"]) -> "Reports":
        """Merge batches about different agents. Endings and decisions each keep the order of ``parts``."""
        if len(parts) == 1:
            return parts[0]

        def merge(columns: Sequence[Any]) -> np.ndarray:
            endings = [column[: part.n_ended] for column, part in zip(columns, parts, strict=True)]
            decisions = [column[part.n_ended :] for column, part in zip(columns, parts, strict=True)]
            return np.concatenate(endings + decisions)

        return Reports(
            agents=merge([part.agents for part in parts]),
            observations=[merge(sensor) for sensor in zip(*(part.observations for part in parts), strict=True)],
            rewards=merge([part.rewards for part in parts]),
            group_ids=merge([part.group_ids for part in parts]),
            group_rewards=merge([part.group_rewards for part in parts]),
            masks=merge([part.masks for part in parts]),
            interrupted=merge([part.interrupted for part in parts]),
            n_ended=sum(part.n_ended for part in parts),
            infos=None if parts[0].infos is None else merge([part.infos for part in parts]),
        )
