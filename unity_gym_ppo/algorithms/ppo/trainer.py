"""PPO's update."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import torch
from stable_baselines3.common.utils import explained_variance
from torch import Tensor

from unity_gym_ppo.algorithms.ppo.loss import approximate_kl, clip_fraction, ppo_loss
from unity_gym_ppo.algorithms.ppo.rollout import Minibatch, Rollout
from unity_gym_ppo.algorithms.ppo.settings import DEFAULT_BUFFER_SIZE, PPOSettings
from unity_gym_ppo.training.devices import WORK_FOR_THREADS, torch_threads, work_per_row
from unity_gym_ppo.training.experience import Experience
from unity_gym_ppo.training.finite import all_or_nothing
from unity_gym_ppo.training.on_policy import OnPolicyTrainer
from unity_gym_ppo.training.optimizers import UpdateRule


class PPOTrainer(OnPolicyTrainer[PPOSettings]):
    @cached_property
    def _work_per_row(self) -> int:
        return work_per_row(self.state.policy)

    @property
    def rows_per_update(self) -> int:
        settings = self.settings()
        return (settings.n_steps or 0) * self.state.progress.n_envs or settings.buffer_size or DEFAULT_BUFFER_SIZE

    def update(self, buffer: Experience) -> None:
        with all_or_nothing({"signals": self.state.rewards.signals}):  # Their statistics move as they give rewards.
            self.learn_from(self.make_rollout(buffer))

    def make_rollout(self, buffer: Experience) -> Rollout:
        """Rewards, values and advantages for the finished segments."""
        state, gae_lambda = self.state, self.settings().gae_lambda
        with torch_threads(self.n_threads):
            return Rollout(buffer, state.policy, self.stream_settings(), state.rewards, gae_lambda, self.ranks)

    def learn_from(self, rollout: Rollout) -> None:
        state, coefficients = self.state, self.follow_schedules()
        with torch_threads(self.n_threads), state.all_or_nothing():
            state.policy.set_training_mode(True)
            state.rewards.signals.train()
            statistics = self._run_epochs(rollout, coefficients)
            self.update_normalizer(rollout.stored, rollout.rows)
            self.finish_signals(len(rollout.rows))
            self.clone()
        state.progress.n_updates += self.settings().n_epochs
        self._log(rollout, {**statistics, **coefficients})

    def loss(self, batch: Minibatch, coefficients: Mapping[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        return ppo_loss(self.state.policy, batch, coefficients)

    def allows_fast_path(self) -> bool:
        # The fast path also draws the actions' noise from another generator, so a wider rule changes seeded runs.
        policy = self.state.policy
        return (
            self._custom_loss() is None
            and not policy.settings.conditional_sigma
            and (not policy.memory_size or self.settings().batch_size * self._work_per_row < WORK_FOR_THREADS)
        )

    def _run_epochs(self, rollout: Rollout, coefficients: Mapping[str, float]) -> dict[str, float]:
        """Returns the means of the loss's terms."""
        state, settings, history = self.state, self.settings(), defaultdict(list)
        max_kl = settings.target_kl and 1.5 * settings.target_kl
        rule = UpdateRule(state.policy, self.ranks, settings.max_grad_norm, max_kl)
        minibatches = rollout.minibatches(
            settings.batch_size, settings.n_epochs, settings.normalize_advantage, state.rng
        )
        if self._custom_loss() is None:  # A user's loss gets the scheduled settings alone.
            coefficients = {**coefficients, "vf_coef": settings.vf_coef}
        with self.taking_gradients() as take_gradients:
            for batch in minibatches:  # None if other ranks have all of it.
                terms: dict[str, Any] = take_gradients(batch, coefficients) if batch else {}
                for name, value in terms.items():
                    history[name].append(value)
                kl = approximate_kl(torch.as_tensor(terms["log_ratios"])) if terms and max_kl else 0.0
                if not rule.step(len(batch.actions) if batch else 0, kl):
                    break
                self.step_signals(partial(rollout.transitions, batch.rows) if batch else None)
        statistics = {}
        if "log_ratios" in history:
            log_ratios = torch.cat(list(map(torch.as_tensor, history.pop("log_ratios"))))
            statistics["approx_kl"] = approximate_kl(log_ratios)
            statistics["clip_fraction"] = clip_fraction(log_ratios, coefficients["clip_range"])
        return statistics | {name: float(sum(values) / len(values)) for name, values in history.items()}

    def _log(self, rollout: Rollout, statistics: dict[str, float]) -> None:
        policy = self.state.policy
        if len(rollout.rows):
            statistics["explained_variance"] = explained_variance(rollout.values.ravel(), rollout.returns.ravel())
        statistics = self.ranks.mean_of(statistics, len(rollout.rows))
        if isinstance(log_std := getattr(policy.action_head, "log_std", None), torch.Tensor):
            statistics["std"] = log_std.exp().mean().item()
        self.stats.add_update(statistics)
        self.stats.add_streams(policy.streams, rollout.values, rollout.rewards, self.ranks)
