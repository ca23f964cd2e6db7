"""All that training changes. Saving, resuming, ranks and threads each handle this, and no more."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np
import torch

from unity_gym_ppo.diagnosis.recorder import Recorder
from unity_gym_ppo.envs.conditions import Conditions
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.results.record import Record
from unity_gym_ppo.rewards.reward_streams import RewardStreams
from unity_gym_ppo.training.cloning import BehavioralCloning
from unity_gym_ppo.training.finite import all_or_nothing, copy_state
from unity_gym_ppo.training.run_state import RunState, Snapshot


class NormalizerStage(str, Enum):
    EMPTY = "empty"
    PRIMED = "primed"  # From the reports so far. The first update counts its rows in their place.
    TRAINED = "trained"


@dataclass
class Progress:
    n_envs: int = 1  # The transitions that count as one step for callbacks.
    num_timesteps: int = 0
    lifetime_steps: int = 0  # Unlike `num_timesteps`, never reset.
    n_updates: int = 0
    normalizer_stage: NormalizerStage = NormalizerStage.EMPTY
    remaining: float = 1.0  # The share of the schedules that was left at the latest update.
    actor_rate_factor: float = 1.0  # What `desired_kl` has made of the actor's learning rate.
    advantage_variance: float | None = None  # Of the recent updates, for `scale_by_advantages`.
    widest_advantages: float | None = None  # Their greatest spread so far, for `entropy_per_game`.
    value_scale: float | None = None  # The returns' spread, for `normalize_value`.
    n_outcomes: int | None = None  # The steps that paid other than the usual, if counted from the first update on.
    # Of the present call of `learn`.
    total_timesteps: int = 0
    steps_at_start: int = 0
    updates_at_start: int = 0

    def has_just_passed(self, interval: int) -> bool:
        """Whether the latest step crossed a multiple of it."""
        return self.num_timesteps % interval < self.n_envs


@dataclass
class TrainingState:
    """The fields without a default are there once the model has built its networks."""

    policy: UnityPolicy = field(init=False)
    rewards: RewardStreams = field(init=False)
    cloning: BehavioralCloning = field(default_factory=BehavioralCloning)
    #: What an algorithm trains beside the policy, such as SAC's ``critics``, by its name in the zip.
    networks: dict[str, torch.nn.Module] = field(default_factory=dict)
    #: Likewise, the modules and optimizers that a user's subclass names in ``_get_torch_save_params``.
    user_parts: dict[str, Any] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    rng: np.random.Generator = field(init=False)
    #: With a seed, it stands in for torch's global generator while a user's layers are built and trained.
    layer_generator: torch.Generator | None = None
    episodes: deque[dict[str, Any]] | None = None
    successes: deque[Any] | None = None
    #: How each image sensor that arrives as floats was read in training.
    float_orders: dict[str, str] = field(default_factory=dict)
    #: What changed the observations in training.
    trained_wrappers: list[str] = field(default_factory=list)
    #: The game's environment parameters at the latest update. None if they are not known.
    trained_under: Conditions | None = None
    #: The reward streams whose values the critic has learned. None if that has not been recorded.
    trained_streams: list[str] | None = None
    #: Notes how it plays. It starts at an update, so that all which it sees is played under ``trained_under``.
    recorder: Recorder | None = None
    #: How it played before a save or a change of the game. It stands until the recorder has seen enough.
    record: Record | None = None
    run: RunState = field(default_factory=RunState)

    @property
    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        optimizers = {
            "policy.optimizer": self.policy.optimizer,
            "signal_optimizer": self.rewards.optimizer,
            "cloning_optimizer": self.cloning.optimizer,
        }
        return {name: optimizer for name, optimizer in optimizers.items() if optimizer is not None}

    @property
    def parts(self) -> dict[str, Any]:
        """Everything that has a ``state_dict``, by its name in the zip."""
        signals = {"signals": self.rewards.signals} if self.rewards.signals.state_dict() else {}
        return {"policy": self.policy, **signals, **self.networks, **self.optimizers, **self.user_parts}

    def state_dicts(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.parts.items()}

    @property
    def valued_streams(self) -> list[str]:
        """Those whose values mean something. Without a record, all do once there has been an update."""
        if self.has_met_no_outcome:
            return []
        if self.trained_streams is None:
            return list(self.policy.streams) if self.progress.n_updates else []
        return self.trained_streams

    @property
    def has_met_no_outcome(self) -> bool:
        """Whether its updates so far have had nothing to learn from."""
        return self.progress.n_outcomes == 0

    @property
    def is_untaught(self) -> bool:
        return not self.progress.n_updates and self.trained_streams is None

    def latest_record(self) -> Record | None:
        return (self.recorder and self.recorder.record()) or self.record

    def stop_recording(self) -> None:
        """What is played from now on may be another game."""
        self.record, self.recorder = self.latest_record(), None

    def note_taught(self) -> None:
        """The actor has got its weights in another way than by updates."""
        self.record = self.recorder = None
        if self.is_untaught or self.has_met_no_outcome:
            self.trained_streams, self.progress.n_outcomes = [], None

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undo an update that fails, or that leaves a non-finite number."""
        progress = replace(self.progress)
        try:
            with all_or_nothing(self.parts):
                yield
        except BaseException:
            self.progress = progress
            raise

    def snapshot(self) -> Callable[[], None]:
        """Returns a function that puts the weights, optimizers, progress and run's state back as they are now."""
        states = copy_state(self.state_dicts())
        progress, run = replace(self.progress), deepcopy(self.run)
        trained = self.trained_under, self.trained_streams, self.latest_record()

        def restore() -> None:
            for name in states.keys() & self.parts.keys():
                self.parts[name].load_state_dict(states[name])
            self.progress, self.run = progress, run
            self.trained_under, self.trained_streams, self.record = trained
            self.recorder = None

        return restore

    @contextmanager
    def as_earlier_actor(self, actor: Snapshot) -> Iterator[None]:
        """Within it, the model and any file of it have that snapshot's weights, step, rating and lessons."""
        weights, progress, later = self.policy.actor_state(), self.progress, self.progress.num_timesteps - actor.step
        own = progress, self.run, self.trained_under, self.record, self.recorder
        try:
            self.policy.load_state_dict(actor.weights, strict=False)
            self.progress = replace(progress, num_timesteps=actor.step, lifetime_steps=progress.lifetime_steps - later)
            self.run, self.record, self.recorder = self.run.as_it_was_at(actor), None, None
            self.trained_under = actor.trained_under or self.trained_under
            yield
        finally:
            self.policy.load_state_dict(weights, strict=False)
            self.progress, self.run, self.trained_under, self.record, self.recorder = own

    def count_step(self) -> None:
        self.progress.num_timesteps += self.progress.n_envs
        self.progress.lifetime_steps += self.progress.n_envs
