"""ML-Agents' self-play: one team learns at a time, against earlier versions of the others."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mlagents_envs.base_env import BehaviorSpec

from unity_gym_ppo.config.mlagents_schema import SelfPlay
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.players.behaviors import team_of, without_team
from unity_gym_ppo.players.fixed_policy import FixedPolicy
from unity_gym_ppo.players.scoreboard import Scoreboard
from unity_gym_ppo.results.status import TrainingStatus
from unity_gym_ppo.run.hooks.base import BehaviorRun, Request
from unity_gym_ppo.run.hooks.self_play.base import SelfPlayHook, playing_copy, start_state
from unity_gym_ppo.run.team_router import FixedPolicyLearner, Roles
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.training.run_state import SelfPlayState, Snapshot
from unity_gym_ppo.unity.reports import Reports


class _Result(NamedTuple):
    """A finished game, as between the learner and one of its rivals."""

    behavior: str
    score: float
    weight: float  # The rivals share one game's weight.
    rival: str  # The rival's behavior.
    rival_step: int | None  # The step of the rival's snapshot, or None for its latest weights.
    rival_elo: float


class GhostTrainer:
    """One behavior's rating and snapshots. All that lasts is in ``state``, which is saved in its model's zip."""

    def __init__(self, behavior: BehaviorRun, settings: SelfPlay, first_elo: float) -> None:
        self.behavior, self.model, self.settings = behavior, behavior.model, settings
        self.state = start_state(behavior, first_elo)
        # A league's average would be out of date by the time that one took it up again.
        self.state.average, self.state.learner = {}, None
        if not self.state.snapshots:
            self._save_snapshot()
        self._ghost_policy: UnityPolicy | None = None
        self.opponent: Snapshot | None = None  # What its ghosts play with, or None for the latest weights.

    def new_ghost(self, name: str, spec: BehaviorSpec) -> FixedPolicyLearner:
        if self._ghost_policy is None:
            self._ghost_policy = playing_copy(self.model.policy, int(self.model.training_state.rng.integers(2**62)))
            self.swap()
        deterministic = self.behavior.settings.network_settings.deterministic
        return FixedPolicyLearner(FixedPolicy(self._ghost_policy, name, spec, deterministic))

    def swap(self) -> None:
        self.state.ghost_steps = 0
        if self._ghost_policy is None:
            return
        rng, snapshots = self.model.training_state.rng, self.state.snapshots
        plays_latest = rng.random() < self.settings.play_against_latest_model_ratio
        self.opponent = None if plays_latest else snapshots[rng.integers(len(snapshots))]
        weights = self.opponent.weights if self.opponent else self.model.policy.actor_state()
        self._ghost_policy.load_state_dict(weights, strict=False)

    def save_and_swap(self, ghost_steps: int) -> None:
        if self.model.num_timesteps - self.state.saved_at > self.settings.save_steps:
            self._save_snapshot()
        self.state.ghost_steps += ghost_steps
        if self.state.ghost_steps > self.settings.swap_steps:
            self.swap()

    def rated(self, step: int | None, elo: float) -> SelfPlayState | Snapshot:
        """What holds the rating of the latest weights, or of a snapshot. One that has been dropped keeps ``elo``."""
        if step is None:
            return self.state
        for snapshot in (*self.state.snapshots, self.opponent):
            if snapshot and snapshot.step == step:
                # Before format 3, ratings could drift apart without end, and the learner's would now fall to meet it.
                if snapshot.trained_under is False:
                    snapshot.elo, snapshot.trained_under = self.state.elo, None
                return snapshot
        return Snapshot(step, elo, weights={})

    def _save_snapshot(self) -> None:
        state, weights = self.state, self.model.policy.actor_state()
        state.saved_at = self.model.num_timesteps
        snapshot = Snapshot(state.saved_at, state.elo, weights, self.model.training_state.trained_under)
        state.snapshots = [*state.snapshots, snapshot][-self.settings.window :]


class GhostController(SelfPlayHook):
    """Decides which team learns."""

    def __init__(self, status: TrainingStatus, ranks: Ranks) -> None:
        super().__init__()
        self._status, self._ranks, self._trainers = status, ranks, dict[str, GhostTrainer]()
        self._scoreboard = Scoreboard()
        self._results: list[_Result] = []  # Not rated yet.
        self._shared: set[str] = set()  # The behaviors whose state has come from the leader.
        self._has_changed_team = False
        self._metadata = status.entry("metadata")  # It keeps the learning team from one part of a run to the next.
        self._metadata.setdefault("learning_team", None)

    def roles_in(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> dict[str, Roles]:
        return {name: {self._role_of(name): None} for name in exchange}

    def _role_of(self, name: str) -> str:
        if (behavior := without_team(name)) not in self._trainers:
            return behavior
        self._names.add(name)
        if self._learning_team is None:
            self._metadata["learning_team"] = team_of(name)
        return behavior if team_of(name) == self._learning_team else name

    def new_ghost(self, name: str, spec: BehaviorSpec) -> FixedPolicyLearner:
        return self._trainers[without_team(name)].new_ghost(name, spec)

    def on_behavior(self, behavior: BehaviorRun) -> None:
        if (settings := behavior.settings.self_play) is not None:
            # ML-Agents' checkpoints hold no rating. It keeps that in the status.
            first_elo = float(self._status.entry(behavior.name).get("elo", settings.initial_elo))
            self._trainers[behavior.name] = GhostTrainer(behavior, settings, first_elo)

    def after_exchange(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> list[Request]:
        """Rate, save and swap, and have the game reset if another team learns from now on."""
        if not self._trainers:
            return []
        ghosts = sorted(name for name in self._names if team_of(name) != self._learning_team)
        for player in lost_players:
            self._scoreboard.forget(player)
        self._judge_games(exchange, ghosts)
        for behavior, trainer in self._trainers.items():
            own_ghosts = (name for name in ghosts if name in exchange and without_team(name) == behavior)
            trainer.save_and_swap(self._ranks.size * sum(exchange[name].n_deciding for name in own_ghosts))
        if self._has_changed_team:
            self._has_changed_team = False
            return [Request.CHANGE_LEARNERS]
        learning = [self._trainers[without_team(name)] for name in self._unfinished() if name not in ghosts]
        if learning and all(one.behavior.step - one.state.team_since <= one.settings.team_change for one in learning):
            return []
        return self._change_team()

    def before_exchange(self, requests: list[Request]) -> None:
        if {Request.RESET, Request.CHANGE_LEARNERS} & {*requests}:
            self._scoreboard.forget()

    def on_ranks_synchronized(self) -> None:
        """Steps are counted only now, so every rank saves a snapshot and changes teams at the same point."""
        if not self._trainers:
            return
        for name in sorted(self._trainers.keys() - self._shared):
            trainer = self._trainers[name]
            trainer.state = trainer.behavior.state.self_play = self._ranks.share(trainer.state)
            trainer.swap()
            self._shared.add(name)
        if (team := self._ranks.share(self._learning_team)) not in (None, self._learning_team):
            self._metadata["learning_team"], self._has_changed_team = team, True
        self._rate_games()

    def _judge_games(self, exchange: Mapping[str, Reports], ghosts: list[str]) -> None:
        learners = sorted(map(without_team, self._names.difference(ghosts)))
        sides = {role: exchange[role] for role in (*learners, *ghosts) if role in exchange}
        for behavior, ghost, _, score, _ in self._scoreboard.update(sides, itertools.product(learners, ghosts)):
            if score is not None:
                trainer = self._trainers[rival := without_team(ghost)]
                step, elo = (one.step, one.elo) if (one := trainer.opponent) else (None, trainer.state.elo)
                self._results.append(_Result(behavior, score, 1 / len(ghosts), rival, step, elo))
        if self._results and self._ranks.size == 1:
            self._rate_games()

    def _rate_games(self) -> None:
        """Apply the results of all ranks, in the same order on each. A game moves a rating by less than 1."""
        results, self._results = self._results, []
        for result in itertools.chain(*self._ranks.gather(results)):
            own = self._trainers[result.behavior].state
            other = self._trainers[result.rival].rated(result.rival_step, result.rival_elo)
            change = result.weight * (result.score - 1 / (1 + 10 ** ((other.elo - own.elo) / 400)))
            own.elo += change
            other.elo -= change

    @property
    def _learning_team(self) -> int | None:
        return self._metadata["learning_team"]

    def _unfinished(self) -> list[str]:
        return [name for name in self._names if not self._trainers[without_team(name)].behavior.collector.finished]

    def _change_team(self) -> list[Request]:
        current = self._learning_team or 0
        waiting = set(map(team_of, self._unfinished())) - {current}
        for trainer in self._trainers.values():
            trainer.state.team_since = trainer.behavior.step
        if not waiting:
            return []
        self._metadata["learning_team"] = min(waiting, key=lambda team: (team < current, team))
        for trainer in self._trainers.values():
            trainer.swap()
        return [Request.CHANGE_LEARNERS]
