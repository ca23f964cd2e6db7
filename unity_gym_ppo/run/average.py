"""The actor's weights, averaged over its latest updates.

In self-play the learner chases its own weak spots in circles. Its average lies near their middle, and is harder to
beat. So the average is what a run saves and exports. The learner's own weights are saved beside it, to resume from.
"""

from torch import Tensor

from unity_gym_ppo._signals import holding_signals
from unity_gym_ppo.training.run_state import SelfPlayState, Snapshot
from unity_gym_ppo.training.state import TrainingState

_SPAN = 0.1  # The mean age of what is averaged, as a share of the steps so far.


class ActorAverage:
    """It takes over any average that the ``state`` was saved with."""

    def __init__(self, state: TrainingState) -> None:
        self._state, self._step, self._n_updates = state, state.progress.num_timesteps, state.progress.n_updates
        stored = self._stored
        if stored.learner is not None and stored.learner.step != self._step:  # It has been trained outside the run.
            stored.learner = None
        stored.average = stored.average or self._parameters()
        self.hide()

    def follow_updates(self) -> None:
        progress, stored = self._state.progress, self._stored
        if progress.n_updates != self._n_updates:
            kept = (self._step / max(progress.num_timesteps, 1)) ** (1 / _SPAN - 1)
            stored.average = {key: new.lerp(stored.average[key], kept) for key, new in self._parameters().items()}
            self._step, self._n_updates = progress.num_timesteps, progress.n_updates

    def show(self) -> None:
        """Put the average into the policy."""
        with holding_signals():
            if (stored := self._stored).learner is None:
                stored.learner = Snapshot(self._state.progress.num_timesteps, stored.elo, self._parameters())
                self._state.policy.load_state_dict(stored.average, strict=False)
                stored.average = {}

    def hide(self) -> None:
        """Give the policy the learner's weights back."""
        with holding_signals():
            if (learner := (stored := self._stored).learner) is not None:
                stored.average, stored.learner = self._parameters(), None
                self._state.policy.load_state_dict(learner.weights, strict=False)

    @property
    def _stored(self) -> SelfPlayState:
        assert self._state.run.self_play is not None
        return self._state.run.self_play

    def _parameters(self) -> dict[str, Tensor]:
        """Without the normalizer's statistics, which are an average already."""
        names = dict(self._state.policy.named_parameters())
        return {key: value for key, value in self._state.policy.actor_state().items() if key in names}
