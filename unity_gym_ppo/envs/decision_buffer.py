"""A rollout buffer with which stock on-policy algorithms train on agents that decide at different times."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer
from torch import Tensor

from unity_gym_ppo.players.spaces import DECIDING_KEY

if TYPE_CHECKING:
    _Base = DictRolloutBuffer
else:
    try:  # MaskablePPO insists on a subclass of its own buffer.
        from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer as _Base
    except ImportError:
        _Base = DictRolloutBuffer

_CARRIED = ("actions", "values", "log_probs", "action_masks")


class DecisionRolloutBuffer(_Base):
    """Pass this as ``rollout_buffer_class`` to PPO, A2C, TRPO or MaskablePPO on a `UnityVecEnv`.

    It drops idle rows, credits each reward to its row's last decision, and discounts per decision. A decision that is
    still open when a rollout ends is trained on in the next one.
    """

    # Saved models name this class, and the package is the one home that will not move.
    __module__ = "unity_gym_ppo"

    def __init__(self, buffer_size: int, observation_space: Any, action_space: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(observation_space, spaces.Dict) or DECIDING_KEY not in observation_space.spaces:
            raise ValueError(
                f"DecisionRolloutBuffer needs a Dict observation with {DECIDING_KEY!r}, as UnityVecEnv gives, not "
                f"{observation_space}."
            )
        self._open: dict[str, Any] | None = None
        self._is_masked = False
        # Step 0 holds the decisions that the previous rollout left open.
        super().__init__(buffer_size + 1, observation_space, action_space, *args, **kwargs)

    def reset(self) -> None:
        if isinstance(self.action_space, spaces.Box):
            DictRolloutBuffer.reset(self)  # The maskable base has no mask for this space.
        else:
            super().reset()
        self.pos = 1

    def add(self, obs: Any, action: Any, reward: Any, episode_start: Any, *args: Any, **kwargs: Any) -> None:
        if self.pos == 1:
            self._restore_open(np.asarray(episode_start, bool))
        self._is_masked = "action_masks" in kwargs
        super().add(obs, action, reward, episode_start, *args, **kwargs)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        deciding = self.observations[DECIDING_KEY][:, :, 0].astype(bool)  # [steps, rows]
        ends = np.concatenate([self.episode_starts[1:], [dones]]).astype(bool)
        closed, still_open = np.zeros_like(deciding), np.zeros_like(deciding)
        # By row, going backwards: what the decision before this step earned, and what came after it.
        earned, next_value, next_advantage, open_reward = np.zeros((4, self.n_envs), np.float32)
        has_outcome = np.zeros(self.n_envs, bool)
        for step in reversed(range(self.buffer_size)):
            for column in (earned, next_value, next_advantage):
                column[ends[step]] = 0
            has_outcome |= ends[step]
            earned += self.rewards[step]
            closed[step], still_open[step] = deciding[step] & has_outcome, deciding[step] & ~has_outcome
            open_reward[still_open[step]] = earned[still_open[step]]
            advantage = earned + self.gamma * (next_value + self.gae_lambda * next_advantage) - self.values[step]
            self.advantages[step] = np.where(closed[step], advantage, 0)
            rows = deciding[step]
            earned[rows], next_value[rows], next_advantage[rows] = (
                0,
                self.values[step, rows],
                self.advantages[step, rows],
            )
            has_outcome |= rows
        self.returns = self.advantages + self.values
        self._keep_open(still_open, open_reward)
        if closed.sum() < 2:
            raise ValueError(
                f"A rollout of {self.buffer_size - 1} steps completed fewer than 2 decisions. Raise n_steps."
            )
        self.observations = {key: column[closed] for key, column in self.observations.items()}
        for name in (*self._columns, "advantages", "returns"):
            setattr(self, name, getattr(self, name)[closed])

    def get(self, batch_size: int | None = None) -> Iterator[Any]:  # type: ignore[override]
        count = len(self.advantages)
        sample = super()._get_samples if self._is_masked else DictRolloutBuffer._get_samples.__get__(self)  # noqa: SLF001
        # Even parts, since the count varies and a last part of one sample has no spread to standardize by.
        for indices in np.array_split(np.random.permutation(count), -(-count // (batch_size or count))):
            yield sample(indices)

    @property
    def _columns(self) -> list[str]:
        return [name for name in _CARRIED if hasattr(self, name)]

    def _keep_open(self, still_open: np.ndarray, rewards: np.ndarray) -> None:
        steps, rows = np.nonzero(still_open)
        self._open = {
            "rows": rows,
            "observations": {key: column[steps, rows] for key, column in self.observations.items()},
            "rewards": rewards[rows],
            **{name: getattr(self, name)[steps, rows] for name in self._columns},
        }

    def _restore_open(self, episode_starts: np.ndarray) -> None:
        kept, self._open = self._open, None
        if kept is None:
            return
        rows = kept.pop("rows")
        for key, values in kept.pop("observations").items():
            self.observations[key][0, rows] = values
        for name, values in kept.items():
            getattr(self, name)[0, rows] = values
        # An episode that starts here though the last one did not end: the env was reset, and the outcome is lost.
        self.observations[DECIDING_KEY][0, episode_starts] = 0
