"""Self-play: one team learns at a time, against earlier versions of the others."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mlagents_envs.base_env import BehaviorSpec

from unity_gym_ppo.config.mlagents_schema import SelfPlay
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.behaviors import team_of, without_team
from unity_gym_ppo.players.fixed_policy import FixedPolicy
from unity_gym_ppo.run.hooks import BehaviorRun, Request, RunHook
from unity_gym_ppo.run.status import TrainingStatus
from unity_gym_ppo.run.team_router import FixedPolicyLearner
from unity_gym_ppo.unity.reports import Reports, players_of


def _acting_weights(policy: UnityPolicy) -> dict[str, Any]:
    weights = policy.state_dict().items()
    return {
        key: value.detach().cpu().clone() for key, value in weights if not key.startswith(("critic_", "value_head"))
    }


class GhostTrainer:
    """One behavior's rating and snapshots. All that lasts is in ``state``, which is saved in its model's zip."""

    def __init__(self, behavior: BehaviorRun, settings: SelfPlay) -> None:
        self.behavior, self.model, self.settings, step = behavior, behavior.model, settings, behavior.step
        self.state: dict[str, Any] = behavior.extras.setdefault("self_play", {})
        fresh = {"elo": settings.initial_elo, "snapshots": [], "saved_at": step, "team_since": step, "ghost_steps": 0}
        self.state.update({**fresh, **self.state})
        if not self.state["snapshots"]:
            self._save_snapshot()
        self._ghost_policy: UnityPolicy | None = None
        self.opponent = self.state  # What holds the rating of the weights that its ghosts play with.
        self._group_of: dict[int, tuple[int, int]] = {}

    def new_ghost(self, name: str, spec: BehaviorSpec) -> FixedPolicyLearner:
        if self._ghost_policy is None:
            self._ghost_policy = copy.deepcopy(self.model.policy, {id(self.model.policy.optimizer): None})
            self._ghost_policy.generator.manual_seed(int(self.model.training_state.rng.integers(2**62)))
            self.swap()
        deterministic = self.behavior.settings.network_settings.deterministic
        return FixedPolicyLearner(FixedPolicy(self._ghost_policy, name, spec, deterministic))

    def swap(self) -> None:
        self.state["ghost_steps"] = 0
        if self._ghost_policy is None:
            return
        rng, snapshots = self.model.training_state.rng, self.state["snapshots"]
        plays_latest = rng.random() < self.settings.play_against_latest_model_ratio
        self.opponent = self.state if plays_latest else snapshots[rng.integers(len(snapshots))]
        weights = _acting_weights(self.model.policy) if plays_latest else self.opponent["weights"]
        self._ghost_policy.load_state_dict(weights, strict=False)

    def save_and_swap(self, ghost_steps: int) -> None:
        if self.model.num_timesteps - self.state["saved_at"] > self.settings.save_steps:
            self._save_snapshot()
        self.state["ghost_steps"] += ghost_steps
        if self.state["ghost_steps"] > self.settings.swap_steps:
            self.swap()

    def rate(self, reports: Reports, rivals: "list[GhostTrainer]") -> None:
        """Count each game that its learning agents have just finished: won if the last reward is above 0."""
        for earned in (reports.rewards + reports.group_rewards)[self._finished_games(reports)].tolist():
            for rival in rivals:
                expected = 1 / (1 + 10 ** ((rival.opponent["elo"] - self.state["elo"]) / 400))
                change = (float(np.sign(earned)) + 1) / 2 - expected
                self.state["elo"] += change
                rival.opponent["elo"] -= change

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


class GhostController(RunHook):
    """Decides which team learns. The learning team's role is its behavior's name; a ghost's is its full name."""

    def __init__(self, status: TrainingStatus) -> None:
        self._status, self._trainers = status, dict[str, GhostTrainer]()
        self._metadata = status.entry("metadata")  # It keeps the learning team from one part of a run to the next.
        self._metadata.setdefault("learning_team", None)
        self._members: set[str] = set()  # Full names.

    def role_of(self, name: str) -> str:
        if (behavior := without_team(name)) not in self._trainers:
            return behavior
        self._members.add(name)
        if self._learning_team is None:
            self._metadata["learning_team"] = team_of(name)
        return behavior if team_of(name) == self._learning_team else name

    def new_ghost(self, name: str, spec: BehaviorSpec) -> FixedPolicyLearner:
        return self._trainers[without_team(name)].new_ghost(name, spec)

    def warn_if_no_rival(self) -> None:
        if len(set(map(team_of, self._members))) == 1:
            warnings.warn(
                "self_play has no rival, so ELO will not move. It needs two Team Ids, and self_play in each behavior.",
                stacklevel=2,
            )

    def on_behavior(self, behavior: BehaviorRun) -> None:
        if (settings := behavior.settings.self_play) is not None:
            if "elo" in (entry := self._status.entry(behavior.name)):  # ML-Agents keeps it there alone.
                behavior.extras.setdefault("self_play", {"elo": float(entry["elo"])})
            self._trainers[behavior.name] = GhostTrainer(behavior, settings)

    def after_exchange(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> list[Request]:
        """Rate, save and swap, and have the game reset if another team learns from now on."""
        if not self._trainers:
            return []
        ghosts = [name for name in self._members if team_of(name) != self._learning_team]
        rivals = [self._trainers[behavior] for behavior in sorted(set(map(without_team, ghosts)))]
        for behavior, trainer in self._trainers.items():
            for player in lost_players:
                trainer.forget_groups(player)
            if behavior in exchange:
                trainer.rate(exchange[behavior], rivals)
            own_ghosts = (name for name in ghosts if name in exchange and without_team(name) == behavior)
            trainer.save_and_swap(sum(exchange[name].n_deciding for name in own_ghosts))
        learning = [self._trainers[without_team(name)] for name in self._unfinished() if name not in ghosts]
        if learning and all(
            one.behavior.step - one.state["team_since"] <= one.settings.team_change for one in learning
        ):
            return []
        return self._change_team()

    def before_exchange(self, requests: list[Request]) -> None:
        for trainer in self._trainers.values() if {Request.RESET, Request.CHANGE_TEAMS} & {*requests} else ():
            trainer.forget_groups()

    @property
    def _learning_team(self) -> int | None:
        return self._metadata["learning_team"]

    def _unfinished(self) -> list[str]:
        return [name for name in self._members if not self._trainers[without_team(name)].behavior.collector.finished]

    def _change_team(self) -> list[Request]:
        current = self._learning_team or 0
        waiting = set(map(team_of, self._unfinished())) - {current}
        for trainer in self._trainers.values():
            trainer.state["team_since"] = trainer.behavior.step
        if not waiting:
            return []
        self._metadata["learning_team"] = min(waiting, key=lambda team: (team < current, team))
        for trainer in self._trainers.values():
            trainer.swap()
        return [Request.CHANGE_TEAMS]
