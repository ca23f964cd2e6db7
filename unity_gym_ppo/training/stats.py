"""What goes to TensorBoard beside SB3's own tags."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger

from unity_gym_ppo.config.parameter_schema import Sampler
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.envs.conditions import Conditions
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.unity.builtin_channels import Aggregation, Stat

# SB3's tag -> ML-Agents' tag for the same number.
_MLAGENTS_TAGS = {
    "train/policy_gradient_loss": "Losses/Policy Loss",
    "train/actor_loss": "Losses/Policy Loss",
    "train/q1_loss": "Losses/Q1 Loss",
    "train/q2_loss": "Losses/Q2 Loss",
    "train/discrete_ent_coef": "Policy/Discrete Entropy Coeff",
    "train/continuous_ent_coef": "Policy/Continuous Entropy Coeff",
    "train/value_loss": "Losses/Value Loss",
    "train/baseline_loss": "Losses/Baseline Loss",
    "train/entropy": "Policy/Entropy",
    "train/learning_rate": "Policy/Learning Rate",
    "train/clip_range": "Policy/Epsilon",
    "train/ent_coef": "Policy/Beta",
}
# The console's table would only repeat these, and it raises when two long tags shorten to the same text.
_NOT_ON_CONSOLE = ("stdout", "log")
_LAST_BIN = 9e19  # TensorBoard's writer fails on a histogram with nothing below about this.


class TrainingStats:
    """Keeps ML-Agents' statistics, which are means since the previous summary."""

    def __init__(self) -> None:
        self.sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))  # total, count
        self._episodes_since_update = 0
        self.latest: dict[str, float] = {}  # SB3's tags, which show the latest update.

    def add(self, tag: str, total: float, count: int = 1) -> None:
        self.sums[tag] += total, count

    def add_means(self, means: Mapping[str, float]) -> None:
        for tag, value in means.items():
            self.add(tag, value)

    def split_off(self) -> "TrainingStats":
        """Statistics for an update on another thread, which takes with it the episodes whose rewards it will count."""
        other = TrainingStats()
        other._episodes_since_update, self._episodes_since_update = self._episodes_since_update, 0
        return other

    def take_in(self, other: "TrainingStats") -> None:
        for tag, sums in other.sums.items():
            self.sums[tag] += sums
        self.latest.update(other.latest)

    def add_episodes(self, episodes: Iterable[Mapping[str, Any]]) -> None:
        for episode in episodes:
            self.add("Environment/Cumulative Reward", episode["r"] - episode.get("group_r", 0))
            if episode.get("ends_group"):  # An agent that died early has missed part of the group's reward.
                self.add("Environment/Group Cumulative Reward", episode["group_r"])
            self.add("Environment/Episode Length", episode["l"])

    def count_endings(self, count: int) -> None:
        self._episodes_since_update += count

    def add_update(self, statistics: Mapping[str, float]) -> None:
        for name, value in statistics.items():
            self.latest[tag := f"train/{name}"] = value
            if tag in _MLAGENTS_TAGS:
                self.add(_MLAGENTS_TAGS[tag], value)
        if "entropy" in statistics:
            self.latest["train/entropy_loss"] = -statistics["entropy"]

    def record_latest(self, logger: Logger) -> None:
        for tag, value in self.latest.items():
            logger.record(tag, value)
        self.latest.clear()

    def add_streams(self, names: Iterable[str], values: np.ndarray, rewards: np.ndarray, ranks: Ranks) -> None:
        """From an update's [N, streams] values and rewards."""
        own = len(values), values.sum(axis=0), rewards.sum(axis=0)
        count, values, rewards = map(np.add.reduce, zip(*ranks.gather(own), strict=True))
        for index, name in enumerate(names):
            title = name.capitalize()
            self.add(f"Policy/{title} Value Estimate", values[index], count)
            # Per episode, as in ML-Agents: all rewards, over the episodes that ended meanwhile.
            self.add(f"Policy/{title} Reward", rewards[index], self._episodes_since_update)
        self._episodes_since_update = 0

    def write(self, logger: Logger, game_stats: Mapping[str, Stat]) -> None:
        for tag in [tag for tag, (_, count) in self.sums.items() if count]:
            total, count = self.sums.pop(tag)
            logger.record(tag, float(total / count), exclude=_NOT_ON_CONSOLE)
        for tag, stat in game_stats.items():
            logger.record(tag, stat.value, exclude=_NOT_ON_CONSOLE)
            if stat.aggregation == Aggregation.HISTOGRAM:
                record_histogram(logger, tag, stat.recent)


def record_parameters(logger: Logger, conditions: Conditions) -> None:
    for name, condition in conditions.items():
        with contextlib.suppress(ValueError):  # An env takes a few values that a file may not have.
            mean = validate(Sampler, condition["value"]).mean
            logger.record(f"Environment/Parameters/{name}", mean, exclude=_NOT_ON_CONSOLE)


def record_histogram(logger: Logger, tag: str, values: Iterable[float]) -> None:
    if finite := [value for value in values if np.isfinite(value)]:
        logger.record(f"{tag}_hist", np.clip(finite, -_LAST_BIN, _LAST_BIN), exclude=(*_NOT_ON_CONSOLE, "csv", "json"))
