"""PPO's update."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from stable_baselines3.common.utils import explained_variance

from unity_gym_ppo.algorithms.numpy_policy import NumpyPolicy, is_stock_network
from unity_gym_ppo.algorithms.ppo.loss import approximate_kl, clip_fraction, ppo_loss
from unity_gym_ppo.algorithms.ppo.rollout import Rollout
from unity_gym_ppo.algorithms.ppo.settings import DEFAULT_BUFFER_SIZE, PPOSettings
from unity_gym_ppo.training.devices import is_small, numpy_threads, torch_threads
from unity_gym_ppo.training.experience import Experience
from unity_gym_ppo.training.finite import all_or_nothing
from unity_gym_ppo.training.on_policy import OnPolicyTrainer
from unity_gym_ppo.training.optimizers import UpdateRule


class PPOTrainer(OnPolicyTrainer[PPOSettings]):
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

    def _run_epochs(self, rollout: Rollout, coefficients: Mapping[str, float]) -> dict[str, float]:
        """Returns the means of the loss's terms."""
        state, settings, history = self.state, self.settings(), defaultdict(list)
        max_kl = settings.target_kl and 1.5 * settings.target_kl
        rule = UpdateRule(state.policy, self.ranks, settings.max_grad_norm, max_kl)
        minibatches = rollout.minibatches(
            settings.batch_size, settings.n_epochs, settings.normalize_advantage, state.rng
        )
        # GRADIENT
        shortcut = self.fast_actor()

        def take_gradients(batch, coefficients):
            if shortcut:
                return shortcut.compute_gradients(batch, coefficients, settings.vf_coef)
            state.policy.optimizer.zero_grad()
            loss, terms = (
                self._custom_loss() or (lambda b, c: ppo_loss(state.policy, b, {"vf_coef": settings.vf_coef, **c}))
            )(batch, coefficients)
            loss.backward()
            return {name: torch.as_tensor(value).detach() for name, value in {**terms, "loss": loss}.items()}

        with numpy_threads(self.n_threads if shortcut else 1):
            for batch in minibatches:  # None if other ranks have all of it.
                terms: dict[str, Any] = take_gradients(batch, coefficients) if batch else {}
                for name, value in terms.items():
                    history[name].append(value)
                kl = approximate_kl(terms["log_ratios"]) if terms and max_kl else 0.0
                if not rule.step(len(batch.actions) if batch else 0, kl):
                    break
                self.step_signals(partial(rollout.transitions, batch.rows) if batch else None)
        statistics = {}
        if "log_ratios" in history:
            log_ratios = torch.cat(history.pop("log_ratios"))
            statistics["approx_kl"] = approximate_kl(log_ratios)
            statistics["clip_fraction"] = clip_fraction(log_ratios, coefficients["clip_range"])
        return statistics | {name: float(sum(values) / len(values)) for name, values in history.items()}

    def fast_actor(self) -> Any:
        policy = self.state.policy
        fits = (
            self._custom_loss() is None
            and not policy.settings.conditional_sigma
            and policy.device.type == "cpu"
            and (not policy.memory_size or is_small(policy, self.settings().batch_size))
        )
        return NumpyPolicy(policy) if fits and is_stock_network(policy) else None

    def _log(self, rollout: Rollout, statistics: dict[str, float]) -> None:
        policy = self.state.policy
        if len(rollout.rows):
            statistics["explained_variance"] = explained_variance(rollout.values.ravel(), rollout.returns.ravel())
        statistics = self.ranks.mean_of(statistics, len(rollout.rows))
        if isinstance(log_std := getattr(policy.action_head, "log_std", None), torch.Tensor):
            statistics["std"] = log_std.exp().mean().item()
        self.stats.add_update(statistics)
        self.stats.add_streams(policy.streams, rollout.values, rollout.rewards, self.ranks)
