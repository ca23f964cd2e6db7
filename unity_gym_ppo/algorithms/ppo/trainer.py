"""PPO's update."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import explained_variance
from torch import Tensor

from unity_gym_ppo.algorithms.ppo.loss import approximate_kl, clip_fraction, ppo_loss
from unity_gym_ppo.algorithms.ppo.outcomes import count_outcomes, of_game, rarity, share_of_hold
from unity_gym_ppo.algorithms.ppo.rates import (
    actor_factor,
    decay_logits,
    entropy_factor,
    follow_advantages,
    follow_kl,
    follow_returns,
    rates_by_part,
    start_value_head,
)
from unity_gym_ppo.algorithms.ppo.rollout import Minibatch, Rollout
from unity_gym_ppo.config.trainers.ppo import DEFAULT_BUFFER_SIZE, PPOSettings
from unity_gym_ppo.networks.heads import LOG_STD_RANGE
from unity_gym_ppo.rewards.registry import game_sources
from unity_gym_ppo.training.devices import torch_threads
from unity_gym_ppo.training.experience import Experience
from unity_gym_ppo.training.finite import all_or_nothing
from unity_gym_ppo.training.on_policy import OnPolicyTrainer
from unity_gym_ppo.training.optimizers import UpdateRule
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.training.working_copy import Double

# A loss on standardized returns is far larger than the actor's, and would have a shared body to itself.
_SHARED_CRITICS_WEIGHT = 0.1
_OF_THE_BACKGROUND = ("double", "ranks_in_background")


class PPOTrainer(OnPolicyTrainer[PPOSettings]):
    _rollout_class: type[Rollout] = Rollout
    _has_warned = False
    double: Double | None = None
    #: Whether, in this call of ``learn``, something has changed the model during an update in the background.
    was_overtaken = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: one for name, one in super().__getstate__().items() if name not in _OF_THE_BACKGROUND}

    @cached_property
    def ranks_in_background(self) -> Ranks:
        return self.ranks.for_another_thread()

    @property
    def rows_per_update(self) -> int:
        settings = self.settings()
        return (settings.n_steps or 0) * self.state.progress.n_envs or settings.buffer_size or DEFAULT_BUFFER_SIZE

    @property
    def uses_open_segments(self) -> bool:
        return self.settings().use_open_segments

    @property
    def value_scale(self) -> float:
        return (self.settings().normalize_value and self.state.progress.value_scale) or 1.0

    @property
    def value_coefficient(self) -> float:
        settings = self.settings()
        is_shared = settings.normalize_value and self.state.policy.settings.shared_critic
        return settings.vf_coef * (_SHARED_CRITICS_WEIGHT if is_shared else 1) / self.value_scale**2

    @property
    def n_buffers(self) -> int:
        return 1 + self.settings().reused_buffers

    @property
    def hold_chance(self) -> float:
        progress = self.state.progress
        return self.settings().hold_noise * share_of_hold(progress.n_outcomes, progress.lifetime_steps)

    @property
    def overlaps(self) -> bool:
        return (self.settings().threaded or self.settings().overlap_updates) and not self.was_overtaken

    def update(self, buffer: Experience) -> None:
        self.look_over(buffer)
        self.train_on(buffer, self.follow_schedules())

    def look_over(self, buffer: Experience) -> None:
        """The part of an update that cannot run in the background."""
        if not self._has_warned and (misfit := self._misfit(buffer)):
            self._has_warned = True
            warnings.warn(misfit, stacklevel=2)
        buffer.n_remembered = self.settings().reused_buffers * buffer.n_finished_rows

    def train_on(self, buffer: Experience, coefficients: dict[str, float]) -> None:
        with all_or_nothing({"signals": self.state.rewards.signals}):  # Their statistics move as they give rewards.
            self.learn_from(self.make_rollout(buffer), coefficients)

    def make_rollout(self, buffer: Experience) -> Rollout:
        """Rewards, values and advantages for the finished segments."""
        state, settings, streams = self.state, self.settings(), self.stream_settings()
        with torch_threads(self.n_threads):
            rollout = self._rollout_class(buffer, state.policy, streams, state.rewards, settings.gae_lambda, self.ranks)
            if (settings.scale_by_advantages or settings.hold_noise or settings.decay_logits) and any(of_game(streams)):
                self._note_outcomes(buffer, rollout)
            else:  # A count from earlier settings would stand still, and a wait would never end.
                state.progress.n_outcomes = None
        return rollout

    def learn_from(self, rollout: Rollout, coefficients: dict[str, float]) -> None:
        state, settings = self.state, self.settings()
        with torch_threads(self.n_threads), state.all_or_nothing():
            state.policy.set_training_mode(True)
            state.rewards.signals.train()
            # Before the critic has learned these returns.
            fit = explained_variance(rollout.values.ravel(), rollout.returns.ravel()) if len(rollout.rows) else 0.0
            if settings.entropy_per_game and not self._waits:
                factor = entropy_factor(state.progress, rollout.advantages, rollout.n_endings, self.ranks)
                coefficients = {**coefficients, "ent_coef": factor * coefficients["ent_coef"]}
            statistics = {} if self._waits else {**self._fit_to(rollout, coefficients), "explained_variance": fit}
            self.update_normalizer(rollout.stored, rollout.rows[rollout.is_new])
            self.finish_signals(len(rollout.rows))
            self.clone()
        state.progress.n_updates += settings.n_epochs
        self._log(rollout, statistics | coefficients)

    def loss(self, batch: Minibatch, coefficients: Mapping[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        return ppo_loss(self.state.policy, batch, coefficients, self.settings().joint_ratio)

    def allows_fast_path(self) -> bool:
        return True

    @property
    def _waits(self) -> bool:
        """Before any outcome there is nothing to learn.

        The critic waits too. It would spend all its units on the constant cost, and the first reward, which pulls the
        other way, would then switch them all off for tens of thousands of steps.
        """
        return self.settings().scale_by_advantages and self.state.has_met_no_outcome

    def _fit_to(self, rollout: Rollout, coefficients: Mapping[str, float]) -> dict[str, float]:
        """Train the actor and the critic. Returns the statistics to log."""
        state, settings = self.state, self.settings()
        if settings.normalize_value:
            follow_returns(state.progress, rollout.returns, self.ranks)
            start_value_head(state.policy, state.progress.value_scale or 0.0)
        share = self._actors_share(rollout) if settings.scale_by_advantages else 1.0
        counts = np.sum(self.ranks.gather([rollout.is_new.sum(), len(rollout.rows)]), axis=0)
        # Fewer passes over more rows, rounded up to whole ones.
        n_epochs = math.ceil(settings.n_epochs * counts[0] / counts[1])
        history = self._run_epochs(rollout, n_epochs, coefficients, share)
        if settings.decay_logits and state.progress.n_outcomes is not None:  # Weights that came trained can see.
            decay_logits(state.policy, coefficients["learning_rate"], share)
        return self._review_epochs(history, n_epochs, len(rollout.rows), coefficients, share)

    def _note_outcomes(self, buffer: Experience, rollout: Rollout) -> None:
        state, streams, progress = self.state, self.stream_settings(), self.state.progress
        # Weights that come trained need no help to get around, and a good agent may well meet no outcome.
        if progress.n_outcomes is None and not all(self.ranks.gather(state.is_untaught)):
            return
        rows, rewards = rollout.rows[rollout.is_new], rollout.rewards[rollout.is_new][:, of_game(streams)]
        progress.n_outcomes = (progress.n_outcomes or 0) + sum(self.ranks.gather(count_outcomes(buffer, rows, rewards)))
        if self.settings().behavioral_cloning or not all(of_game(streams)):
            progress.n_outcomes += 1  # The actor has another teacher, so it must not wait for the game for ever.

    def _actors_share(self, rollout: Rollout) -> float:
        """Of its rate."""
        progress, settings = self.state.progress, self.settings()
        # With earlier buffers at hand, a buffer without a surprise is still worth a full step.
        least = rarity(progress.n_outcomes) if settings.reused_buffers else 0.0
        return max(follow_advantages(progress, rollout.advantages, self.ranks), least)

    def _misfit(self, buffer: Experience) -> str | None:
        """Why another trainer would suit this game better."""
        has_own_stream = game_sources(self.stream_settings(), "group")
        if has_own_stream or not buffer.columns["group_rewards"][: buffer.size].any():
            return None
        return (
            "The game sends group rewards. PPO adds them to each agent's own, but cannot tell who has earned them, and "
            "an agent that dies gets none of what follows. For a team, use trainer_type: poca, or UnityPOCA."
        )

    def _run_epochs(
        self, rollout: Rollout, n_epochs: int, coefficients: Mapping[str, float], share: float
    ) -> dict[str, list[Any]]:
        """Step on each minibatch, the actor at ``share`` of its rate. Returns each term of the loss, by minibatch."""
        state, settings, history = self.state, self.settings(), defaultdict(list)
        max_kl = settings.target_kl and 1.5 * settings.target_kl  # As in SB3.
        if self._custom_loss() is None:  # A user's loss gets the scheduled settings alone.
            coefficients = {**coefficients, "vf_coef": self.value_coefficient}
        with (
            self.taking_gradients(settings.precision, variant=settings.joint_ratio) as take_gradients,
            rates_by_part(state.policy, settings, state.progress, share),
        ):
            rule = UpdateRule(state.policy, self.ranks, settings.max_grad_norm, max_kl)
            for batch in self._minibatches(rollout, n_epochs):  # None if other ranks have all of it.
                terms: dict[str, Any] = take_gradients(batch, coefficients) if batch else {}
                for name, value in terms.items():
                    history[name].append(value)
                kl = approximate_kl(torch.as_tensor(terms["log_ratios"])) if terms and max_kl else 0.0
                if not rule.step(len(batch.actions) if batch else 0, kl):
                    break
                self.step_signals(partial(rollout.transitions, batch.rows) if batch else None)
        if isinstance(log_std := getattr(state.policy.action_head, "log_std", None), torch.Tensor):
            log_std.data.clamp_(*LOG_STD_RANGE)  # Beyond its limits it has no gradient, and would never come back.
        return history

    def _review_epochs(
        self, history: dict[str, list[Any]], n_epochs: int, n_rows: int, coefficients: Mapping[str, float], share: float
    ) -> dict[str, float]:
        """Returns the statistics to log. With ``desired_kl``, it also sets the actor's rate for the next update."""
        progress, settings, statistics, last_epoch = self.state.progress, self.settings(), {}, {}
        if "log_ratios" in history:
            log_ratios = torch.cat(list(map(torch.as_tensor, history.pop("log_ratios"))))
            statistics["approx_kl"] = approximate_kl(log_ratios)
            statistics["clip_fraction"] = clip_fraction(log_ratios, coefficients["clip_range"])
            last_epoch["kl"] = approximate_kl(log_ratios[-len(log_ratios) // n_epochs :])
        if settings.desired_kl and (last_epoch := self.ranks.mean_of(last_epoch, n_rows)):
            statistics["actor_learning_rate"] = actor_factor(settings, progress, share) * coefficients["learning_rate"]
            if share:
                follow_kl(progress, settings, last_epoch["kl"] / share)
        return statistics | {name: float(sum(values) / len(values)) for name, values in history.items()}

    def _minibatches(self, rollout: Rollout, n_epochs: int) -> Iterator[Minibatch | None]:
        settings, state = self.settings(), self.state
        for index, count in enumerate([1] * n_epochs if settings.recompute_advantages else [n_epochs]):
            if index:
                rollout.estimate(state.policy)
            yield from rollout.minibatches(settings.batch_size, count, settings.normalize_advantage, state.rng)

    def _log(self, rollout: Rollout, statistics: dict[str, float]) -> None:
        policy = self.state.policy
        statistics = self.ranks.mean_of(statistics, len(rollout.rows))
        if isinstance(log_std := getattr(policy.action_head, "log_std", None), torch.Tensor):
            statistics["std"] = log_std.exp().mean().item()
        if (n_outcomes := self.state.progress.n_outcomes) is not None:
            statistics["outcomes"] = n_outcomes
        self.stats.add_update(statistics)
        self.stats.add_streams(policy.streams, rollout.values, rollout.rewards, self.ranks)
