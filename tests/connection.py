"""The connection to one player, behind ML-Agents' own low-level API."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from mlagents_envs.base_env import ActionTuple, BaseEnv, BehaviorSpec, DecisionSteps, TerminalSteps
from mlagents_envs.exception import UnityActionException

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.players.sources import Source
from unity_gym_ppo.unity.launch_options import LaunchOptions
from unity_gym_ppo.unity.reports import Reports, ids_of


class UnityConnection(BaseEnv):
    """A ``BaseEnv`` that works on every supported Python, with channel-first images. It has been reset already.

    Args:
        source: As for `UnityVecEnv`.
        seed: The player's seed, or None for a random one.
        side_channels: Channels of this library or of ``mlagents_envs``.
        options: The fields of `LaunchOptions`.
    """

    def __init__(
        self, source: Source, *, seed: int | None = None, side_channels: Iterable[Any] = (), **options: Any
    ) -> None:
        self.player_pool = PlayerPool(source, 1, seed, side_channels, LaunchOptions(**options))
        self._actions: dict[str, ActionTuple] = {}
        try:
            self.reset()
        except BaseException:
            self.close()
            raise

    @property
    def behavior_specs(self) -> Mapping[str, BehaviorSpec]:
        return dict(self.player_pool.specs)

    def reset(self) -> None:
        self._actions = {}
        self.player_pool.reset()

    def step(self) -> None:
        actions, self._actions = self._actions, {}
        self.player_pool.step(actions)

    def close(self) -> None:
        self.player_pool.close()

    def get_steps(self, behavior_name: str) -> tuple[DecisionSteps, TerminalSteps]:
        reports = self._reports(behavior_name)
        ended, asking = slice(reports.n_ended), slice(reports.n_ended, None)
        branches = self.player_pool.specs[behavior_name].action_spec.discrete_branches
        forbidden = np.split(~reports.masks[asking], np.cumsum(branches[:-1]).astype(int), axis=1) if branches else None

        def columns(rows: slice) -> dict[str, Any]:
            return {
                "obs": [sensor[rows] for sensor in reports.observations],
                "reward": reports.rewards[rows],
                "agent_id": ids_of(reports.agents[rows]),
                "group_id": reports.group_ids[rows],
                "group_reward": reports.group_rewards[rows],
            }

        decisions = DecisionSteps(action_mask=forbidden, **columns(asking))
        return decisions, TerminalSteps(interrupted=reports.interrupted[ended], **columns(ended))

    def set_actions(self, behavior_name: str, action: ActionTuple) -> None:
        self._write(behavior_name, slice(None), action)

    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: ActionTuple) -> None:
        reports = self._reports(behavior_name)
        asking = ids_of(reports.agents[reports.n_ended :]).tolist()
        check_choice("deciding agent", agent_id, asking)
        self._write(behavior_name, slice(asking.index(agent_id), asking.index(agent_id) + 1), action)

    def _write(self, behavior: str, rows: slice, action: ActionTuple) -> None:
        count = self._reports(behavior).n_deciding
        pending = self._actions.setdefault(behavior, self.player_pool.specs[behavior].action_spec.empty_action(count))
        expected = pending.continuous[rows].shape, pending.discrete[rows].shape
        if (given := (action.continuous.shape, action.discrete.shape)) != expected:
            raise UnityActionException(
                f"{behavior!r} needs continuous and discrete actions of shapes {expected}, not {given}."
            )
        pending.continuous[rows], pending.discrete[rows] = action.continuous, action.discrete

    def _reports(self, behavior: str) -> Reports:
        check_choice("behavior", behavior, self.player_pool.specs)
        reports = (self.player_pool.reports or {}).get(behavior)
        return Reports.empty(self.player_pool.specs[behavior]) if reports is None else reports
