"""Self-play: one team learns at a time, against earlier versions of the others."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from unity_gym_ppo.config.mlagents_schema import SelfPlay
from unity_gym_ppo.envs.behaviors import team_of, without_team
from unity_gym_ppo.envs.drivers import Driver
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.run.cast import Performer
from unity_gym_ppo.unity.reports import Reports, players_of

if TYPE_CHECKING:
    from mlagents_envs.base_env import BehaviorSpec

    from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm


def _acting_weights(policy: UnityPolicy) -> dict[str, Any]:
    weights = policy.state_dict().items()
    return {
        key: value.detach().cpu().clone() for key, value in weights if not key.startswith(("critic_", "value_head"))
    }


class Contender:
    """One behavior's rating and snapshots. All that lasts is in ``state``, which is saved in its model's zip."""

    def __init__(self, model: "UnityAlgorithm", settings: SelfPlay) -> None:
        self.model, self.settings = model, settings
        step = model.num_timesteps
        self.state: dict[str, Any] = model._run_state.setdefault("self_play", {})
        fresh = {"elo": settings.initial_elo, "snapshots": [], "saved_at": step, "team_since": step, "ghost_steps": 0}
        self.state.update({**fresh, **self.state})
        if not self.state["snapshots"]:
            self._save_snapshot()
        self._ghost_policy: UnityPolicy | None = None
        self._opponent = self.state  # What holds the rating of the weights that its ghosts play with.
        self._group_of: dict[int, tuple[int, int]] = {}

    def new_ghost(self, name: str, spec: "BehaviorSpec", deterministic: bool) -> Performer:
        if self._ghost_policy is None:
            self._ghost_policy = copy.deepcopy(self.model.policy, {id(self.model.policy.optimizer): None})
            self._ghost_policy.generator.manual_seed(int(self.model._rng.integers(2**62)))
            self.swap()
        return Performer(Driver(self._ghost_policy, name, spec, deterministic))

    def swap(self) -> None:
        self.state["ghost_steps"] = 0
        if self._ghost_policy is None:
            return
        rng, snapshots = self.model._rng, self.state["snapshots"]
        plays_latest = rng.random() < self.settings.play_against_latest_model_ratio
        self._opponent = self.state if plays_latest else snapshots[rng.integers(len(snapshots))]
        weights = _acting_weights(self.model.policy) if plays_latest else self._opponent["weights"]
        self._ghost_policy.load_state_dict(weights, strict=False)

    def keep_up(self, ghost_steps: int) -> None:
        if self.model.num_timesteps - self.state["saved_at"] > self.settings.save_steps:
            self._save_snapshot()
        self.state["ghost_steps"] += ghost_steps
        if self.state["ghost_steps"] > self.settings.swap_steps:
            self.swap()

    def rate(self, reports: Reports, rivals: "list[Contender]") -> None:
        """Count each game that its learning agents have just finished: won if the last reward is above 0."""
        for earned in (reports.rewards + reports.group_rewards)[self._finished_games(reports)].tolist():
            for rival in rivals:
                expected = 1 / (1 + 10 ** ((rival._opponent["elo"] - self.state["elo"]) / 400))
                change = (float(np.sign(earned)) + 1) / 2 - expected
                self.state["elo"] += change
                rival._opponent["elo"] -= change

    def forget_groups(self, player: int | None = None) -> None:
        self._group_of = {agent: group for agent, group in self._group_of.items() if player not in (None, group[0])}

    def _finished_games(self, reports: Reports) -> np.ndarray:
        """The endings that are no interruption, and that leave nobody of the agent's group playing."""
        endings = np.flatnonzero(~reports.interrupted[: reports.n_ended])
        if not reports.group_ids.any() and not self._group_of:
            return endings
        agents, groups = (
            reports.agents.tolist(),
            list(zip(players_of(reports.agents).tolist(), reports.group_ids.tolist(), strict=True)),
        )
        for agent in agents[: reports.n_ended]:
            self._group_of.pop(agent, None)
        playing = set(self._group_of.values())
        self._group_of.update(
            (agents[row], groups[row]) for row in range(reports.n_ended, len(agents)) if groups[row][1]
        )
        return endings[[groups[row] not in playing for row in endings]]

    def _save_snapshot(self) -> None:
        self.state["saved_at"] = self.model.num_timesteps
        snapshot = {
            "step": self.model.num_timesteps,
            "elo": self.state["elo"],
            "weights": _acting_weights(self.model.policy),
        }
        self.state["snapshots"] = [*self.state["snapshots"], snapshot][-self.settings.window :]


class League:
    """Decides which team learns. The learning team's role is its behavior's name; a ghost's is its full name.

    Args:
        learning_team: The team that learned last in an earlier part of this run, if any.
    """

    def __init__(self, learning_team: int | None) -> None:
        self.learning_team = learning_team
        self.contenders: dict[str, Contender] = {}
        self.members: set[str] = set()  # Full names.

    def role_of(self, name: str) -> str:
        self.members.add(name)
        if self.learning_team is None:
            self.learning_team = team_of(name)
        return without_team(name) if team_of(name) == self.learning_team else name

    def follow(self, exchange: Mapping[str, Reports], is_finished: Mapping[str, bool]) -> bool:
        """Rate, save and swap after an exchange by role. Returns whether another team learns from now on."""
        learning = self._of_team(self.learning_team)
        ghosts = [name for name in self.members if team_of(name) != self.learning_team]
        rivals = [self.contenders[behavior] for behavior in sorted(set(map(without_team, ghosts)))]
        for behavior, contender in self.contenders.items():
            if behavior in exchange:
                contender.rate(exchange[behavior], rivals)
            contender.keep_up(
                sum(exchange[name].n_deciding for name in ghosts if name in exchange and without_team(name) == behavior)
            )
        contenders = [self.contenders[behavior] for behavior in learning if not is_finished[behavior]]
        if contenders and all(
            one.model.num_timesteps - one.state["team_since"] <= one.settings.team_change for one in contenders
        ):
            return False
        return self._change_team(is_finished)

    def _of_team(self, team: int | None) -> list[str]:
        return [without_team(name) for name in self.members if team_of(name) == team]

    def _change_team(self, is_finished: Mapping[str, bool]) -> bool:
        current = self.learning_team or 0
        waiting = {team_of(name) for name in self.members if not is_finished[without_team(name)]} - {current}
        for contender in self.contenders.values():
            contender.state["team_since"] = contender.model.num_timesteps
        if not waiting:
            return False
        self.learning_team = min(waiting, key=lambda team: (team < current, team))
        for contender in self.contenders.values():
            contender.swap()
        return True
