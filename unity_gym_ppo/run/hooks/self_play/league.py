"""One behavior's league: random play and its kept snapshots, and how its present model does against them.

A member's rating never changes. That of random play is ``initial_elo``, and a snapshot keeps the one that it was taken
with. So the present model's rating rises only if it beats these same opponents by more.
"""

import math
from operator import attrgetter

import numpy as np

from unity_gym_ppo.config.mlagents_schema import SelfPlay
from unity_gym_ppo.run.hooks.base import BehaviorRun
from unity_gym_ppo.run.hooks.self_play.base import start_state
from unity_gym_ppo.training.run_state import SelfPlayState, Snapshot

RANDOM = -1  # It stands for random play where a snapshot has its step.
_LEAST_CHANCE = 0.05  # Beside 0.25 for an equal, so that even the weakest member is met now and then.
# A new snapshot leaves this share of the results, which are of an older model by then, but at least so many games.
_KEPT_SHARE, _LEAST_GAMES = 0.25, 50
_CLEAR, _LEAST_LEAD = 3, 50  # To be clearly stronger: in standard errors of the games, and in points of rating.
_rating = attrgetter("elo")
_RATING_CHANGES = np.linspace(-1000, 1000, 201)


class League:
    """All that lasts is in `state`, which is saved in the model's zip. A member is known by its step."""

    def __init__(self, behavior: BehaviorRun, settings: SelfPlay) -> None:
        self.behavior, self._settings = behavior, settings
        start_state(behavior, settings.initial_elo)

    @property
    def state(self) -> SelfPlayState:
        assert self.behavior.state.self_play is not None
        return self.behavior.state.self_play

    @property
    def members(self) -> dict[int, Snapshot]:
        """The oldest first. Random play has no weights."""
        random = Snapshot(RANDOM, self._settings.initial_elo, weights={})
        return {member.step: member for member in (random, *self.state.snapshots)}

    def choose(self, rng: np.random.Generator) -> int:
        """A place among the `members`. Those that still win are likelier, since there is more to learn from them."""
        won, lost = np.transpose([self._result(step) for step in self.members]) + 1
        weights = np.square(lost / (won + lost)) + _LEAST_CHANCE
        return int(rng.choice(len(weights), p=weights / weights.sum()))

    def record(self, step: int, won: float, lost: float) -> None:
        """The present model has won and lost these points against a member. Rate it anew."""
        state, members = self.state, self.members
        if step not in members:  # It has been dropped meanwhile.
            return
        state.results[step] = np.add(self._result(step), [won, lost]).tolist()
        # With two draws against the latest snapshot, so that a model which never loses has a finite rating.
        points = np.array([*map(self._result, members), (1, 1)])
        ratings = np.array([*(member.elo for member in members.values()), members[max(members)].elo])
        candidates = state.elo + _RATING_CHANGES
        expected = 1 / (1 + 10 ** ((ratings - candidates[:, None]) / 400)) @ points.sum(axis=1)
        state.elo = float(np.interp(points[:, 0].sum(), expected, candidates))
        state.champion = self._champion()

    def add_snapshot_if_due(self) -> None:
        state, behavior, settings = self.state, self.behavior, self._settings
        n_games = sum(map(sum, state.results.values()))
        # A model that comes trained must first be rated against random play.
        is_first = not state.snapshots and (behavior.starts_untrained or n_games >= _LEAST_GAMES)
        if not is_first and behavior.step - state.saved_at <= settings.save_steps:
            return
        with behavior.as_shipped():
            weights = behavior.model.policy.actor_state()
        state.saved_at = behavior.step
        snapshot = Snapshot(behavior.step, state.elo, weights, behavior.model.training_state.trained_under)
        state.snapshots = _thinned([*state.snapshots, snapshot], settings.window)
        kept = np.clip(_LEAST_GAMES / (1 + n_games), _KEPT_SHARE, 1)
        state.results = {step: [float(kept * one) for one in self._result(step)] for step in self.members}

    def _champion(self) -> int | None:
        """The highest rated snapshot, from when the present model is clearly weaker until it has caught up."""
        higher = [snapshot for snapshot in self.state.snapshots if snapshot.elo > self.state.elo + _LEAST_LEAD]
        won, lost = np.reshape([self._result(snapshot.step) for snapshot in higher], (-1, 2)).sum(axis=0)
        needed = _CLEAR * math.sqrt(won + lost) if self.state.champion is None else 0
        return max(higher, key=_rating).step if lost - won > needed else None

    def _result(self, step: int) -> list[float]:
        return self.state.results.get(step, [0.0, 0.0])


def _thinned(snapshots: list[Snapshot], most: int) -> list[Snapshot]:
    """They lie further apart the older they are, so that a few span the whole run. The highest rated stays."""
    while len(snapshots) > max(most, 2):
        steps = np.array([snapshot.step for snapshot in snapshots])
        gaps, top = (steps[2:] - steps[:-2]) / np.sqrt(1 + steps[-1] - steps[1:-1]), max(snapshots, key=_rating)
        del snapshots[1 + np.where(steps[1:-1] == top.step, np.inf, gaps).argmin()]
    return snapshots[-most:]
