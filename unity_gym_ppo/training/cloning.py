"""Behavioral cloning: teaching the actor to do what a recording does."""

import numpy as np
import torch
from torch import Tensor

from unity_gym_ppo.config.settings import AlgorithmSettings, CloningSettings
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.networks.distribution import SAMPLE_LIMIT
from unity_gym_ppo.networks.memory import Sequences
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.networks.sequences import cut_into_sequences, shuffled_batches, spans
from unity_gym_ppo.rewards.demo_buffer import DemoBuffer, DemoLoader
from unity_gym_ppo.training.background import end_if_abandoned
from unity_gym_ppo.training.schedules import scheduled_value, scheduled_values

_NEARLY_ONE = 0.999  # A tanh never reaches a recorded 1.
_DECAYED = 1e-10
_EPOCHS = 3  # For an algorithm that has no epochs of its own.


class BehavioralCloning:
    """The cloning that follows each update. The recording is opened only for training, so predicting needs no file."""

    def __init__(self) -> None:
        self.optimizer: torch.optim.Optimizer | None = None
        self._settings: CloningSettings | None = None

    def configure(self, policy: UnityPolicy, settings: AlgorithmSettings) -> None:
        entry = settings.behavioral_cloning
        self._settings = None if entry is None else validate(CloningSettings, entry, within=("behavioral_cloning",))
        if self._settings is not None and self.optimizer is None:
            self.optimizer = actor_optimizer(policy, _first_rate(settings, self._settings))

    def prepare(self, policy: UnityPolicy, settings: AlgorithmSettings, demos: DemoLoader) -> None:
        """Take up the present settings before training."""
        self.configure(policy, settings)
        if (own := self._settings) is not None and self.optimizer is not None:
            self.expert = demos.open(own)
            [group], rate = self.optimizer.param_groups, _first_rate(settings, own)
            group["lr"] = min(group["lr"], rate) if own.steps else rate

    def update(
        self, policy: UnityPolicy, settings: AlgorithmSettings, step: int, rng: np.random.Generator
    ) -> list[float]:
        """Returns each epoch's mean loss: none if cloning is off, or its ``steps`` are over."""
        if (own := self._settings) is None or self.optimizer is None:
            return []
        [group], losses = self.optimizer.param_groups, []
        if group["lr"] > _DECAYED:
            sizes = own.num_epoch or getattr(settings, "n_epochs", _EPOCHS), own.batch_size or settings.batch_size
            losses = clone(policy, self.optimizer, self.expert, *sizes, rng, own.samples_per_update)
        # Only afterwards, as in ML-Agents, so that the first update clones however few `steps` there are.
        remaining = max(0.0, 1 - step / own.steps) if own.steps else 1.0
        group["lr"] = scheduled_value("learning_rate", _first_rate(settings, own), "linear", remaining)
        return losses


def _first_rate(settings: AlgorithmSettings, own: CloningSettings) -> float:
    return scheduled_values(settings, 1.0)["learning_rate"] * own.strength


def cloning_loss(policy: UnityPolicy, expert: DemoBuffer, rows: np.ndarray, lengths: np.ndarray) -> Tensor:
    """The mean squared error of the Gaussian's mean, plus the mean cross-entropy over branches.

    Args:
        policy: The learner.
        expert: The recording.
        rows: Its rows, in sequences that lie end to end. Each starts from an empty memory.
        lengths: Of those sequences.
    """
    device = policy.device
    states = torch.zeros(len(lengths), policy.memory_size, device=device)
    sequences = Sequences(torch.from_numpy(lengths), states, states)
    distribution = policy.actor_distribution(expert.observations(rows, device), sequences)
    continuous, discrete = expert.actions(rows, device)
    loss = torch.zeros((), device=device)
    if distribution.mean is not None:
        # The sample that makes the game get the recorded action. Fitting the mean leaves the spread to exploration.
        squashed = policy.settings.tanh_squash
        target = continuous.clamp(-_NEARLY_ONE, _NEARLY_ONE).atanh() if squashed else SAMPLE_LIMIT * continuous
        loss = loss + (distribution.mean - target).square().mean()
    if distribution.branches:
        chosen = [branch.gather(1, discrete[:, index, None]) for index, branch in enumerate(distribution.branches)]
        loss = loss - torch.cat(chosen, dim=1).mean()
    return loss


def clone(
    policy: UnityPolicy,
    optimizer: torch.optim.Optimizer,
    expert: DemoBuffer,
    n_epochs: int,
    batch_size: int,
    rng: np.random.Generator,
    samples_per_epoch: int = 0,
) -> list[float]:
    """Pass over the recording, or over ``samples_per_epoch`` of it if that is not 0. Returns each epoch's mean loss."""
    sequence_length = policy.settings.sequence_length if policy.memory_size else 1
    lengths = cut_into_sequences(np.diff(np.flatnonzero(expert.demo.starts), append=len(expert)), sequence_length)
    starts, losses = np.cumsum(lengths) - lengths, []
    n_batches = max(samples_per_epoch // batch_size, 1) if samples_per_epoch else None
    policy.set_training_mode(True)
    for _ in range(n_epochs):
        epoch = []
        for chosen in shuffled_batches(len(lengths), batch_size // sequence_length, rng)[:n_batches]:
            end_if_abandoned()
            loss = cloning_loss(policy, expert, spans(starts[chosen], lengths[chosen]), lengths[chosen])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            epoch.append(loss.detach())
        losses.append(torch.stack(epoch).mean().item())
    return losses


def actor_optimizer(policy: UnityPolicy, learning_rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(policy.actor_parts.parameters(), learning_rate, fused=True)
