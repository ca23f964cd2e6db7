"""What both schemes of self-play share. As in ML-Agents, a *ghost* plays and does not learn."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from mlagents_envs.base_env import BehaviorSpec

from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.behaviors import team_of
from unity_gym_ppo.run.hooks.base import BehaviorRun, RunHook
from unity_gym_ppo.run.team_router import FixedPolicyLearner, Roles
from unity_gym_ppo.training.run_state import SelfPlayState
from unity_gym_ppo.unity.reports import Reports


def playing_copy(policy: UnityPolicy, seed: int) -> UnityPolicy:
    """A copy of a policy to load snapshots into. It has no optimizer, and draws its own noise."""
    other = copy.deepcopy(policy, {id(policy.optimizer): None})
    other.generator.manual_seed(seed)
    return other


def start_state(behavior: BehaviorRun, first_elo: float) -> SelfPlayState:
    """That of a resumed run, or else a new one."""
    fresh = SelfPlayState(first_elo, [], saved_at=behavior.step, team_since=behavior.step, ghost_steps=0)
    state = behavior.state.self_play = behavior.state.self_play or fresh
    return state


class SelfPlayHook(RunHook, ABC):
    """For `TeamRouter`, a learner's role is its behavior's name, and a ghost's role is its name with ``?team=N``."""

    def __init__(self) -> None:
        self._names: set[str] = set()  # The full names with self-play that have appeared.

    @abstractmethod
    def roles_in(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> dict[str, Roles]:
        """Who plays each full name of an exchange, whether or not it has self-play."""

    @abstractmethod
    def new_ghost(self, name: str, spec: BehaviorSpec) -> FixedPolicyLearner: ...

    def warn_if_no_rival(self) -> None:
        if len(set(map(team_of, self._names))) == 1:
            warnings.warn(
                "self_play has no rival, so ELO will not move. It needs two Team Ids, and self_play in each behavior.",
                stacklevel=2,
            )
