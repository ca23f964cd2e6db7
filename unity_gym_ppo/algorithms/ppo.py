"""ML-Agents' PPO behind SB3's API."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import explained_variance
from torch import Tensor

from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm
from unity_gym_ppo.algorithms.finite import all_or_nothing
from unity_gym_ppo.algorithms.hardware import (
    is_small,
    numpy_threads,
    torch_outruns_numpy,
    torch_threads,
)
from unity_gym_ppo.algorithms.numpy_policy import NumpyPolicy, is_stock_network
from unity_gym_ppo.algorithms.on_policy_learner import OnPolicyLearner
from unity_gym_ppo.algorithms.ppo_loss import approximate_kl, clip_fraction, clipped_policy_loss, clipped_value_loss
from unity_gym_ppo.algorithms.rollout import Minibatch, Rollout
from unity_gym_ppo.algorithms.schedules import scheduled_value
from unity_gym_ppo.algorithms.stepping import quick_step
from unity_gym_ppo.config.settings import PPOSettings, Schedule
from unity_gym_ppo.envs.stream import Stream
from unity_gym_ppo.networks.policy import UnityPolicy

_DEFAULT_BUFFER_SIZE = 10_240


class UnityPPO(UnityAlgorithm, OnPolicyAlgorithm):
    """PPO with ML-Agents' network and numerics, for Unity games and any other env.

    To change the loss, override `compute_loss`.

    Args:
        policy: `UnityPolicy` or a subclass. ``"MlpPolicy"``, ``"CnnPolicy"`` and ``"MultiInputPolicy"`` all name it.
        env: A `UnityVecEnv`, any other ``VecEnv``, a Gymnasium env, or the id of one.
        learning_rate: A number, or a function of the share of training that remains.
        buffer_size: An update starts when finished segments hold more transitions than this, over all agents. 10,240
            by default.
        n_steps: Another way to set ``buffer_size``, as ``n_steps * num_envs``.
        batch_size: The transitions in a minibatch.
        n_epochs: The passes over the buffer in an update.
        time_horizon: The steps after which an agent's segment is cut and bootstrapped.
        gamma: The discount of the extrinsic stream.
        gae_lambda: ML-Agents' ``lambd``.
        clip_range: ML-Agents' ``epsilon``; a number or a function.
        clip_range_vf: Clips the value loss, as ML-Agents' formula does; a number or a function. It is off by default,
            since in ML-Agents that clip never takes effect.
        ent_coef: ML-Agents' ``beta``; a number or a function.
        vf_coef: The weight of the value loss.
        normalize_advantage: Standardize the advantages, once over the whole buffer.
        max_grad_norm: Clip the gradient to this norm.
        target_kl: End an update early when the policy has moved 1.5 times this far.
        learning_rate_schedule: ``"constant"``, or ``"linear"`` for a decay to 1e-10.
        clip_range_schedule: Likewise, to 0.1.
        ent_coef_schedule: Likewise, to 1e-5.
        max_steps: The length of the schedules, counted over all calls of `learn`. By default, the total of each call.
        reward_signals: Settings by stream name: ``extrinsic``, ``curiosity``, ``rnd`` and ``gail`` with ML-Agents'
            keys, a name with a ``source`` for another reward from the game, or one with a ``signal_class`` for a
            `RewardSignal` of your own. By default, the extrinsic stream alone.
        behavioral_cloning: Clone a recording after each update: ``demo_path``, and ML-Agents' other keys.
        threaded: Update on a thread while play goes on, and let no player wait for another. A seed then no longer fixes
            the run.
        summary_freq: Write the logs every this many steps, instead of after updates.
        stats_window_size: The episodes that ``rollout/`` statistics average over.
        tensorboard_log: The folder for TensorBoard's files.
        policy_kwargs: The policy's arguments.
        verbose: 1 prints the logs.
        seed: Fixes the whole run, the env included.
        device: A torch device. ``"auto"`` takes a GPU only for a network large enough to gain from it.
    """

    trainer_type, _settings_class = "ppo", PPOSettings
    policy: UnityPolicy  # type: ignore[assignment]
    buffer_size: int | None
    n_epochs: int
    clip_range: float | Schedule
    clip_range_vf: float | Schedule | None
    normalize_advantage: bool
    target_kl: float | None

    def __init__(
        self,
        policy: str | type[UnityPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        *,
        buffer_size: int | None = None,
        n_steps: int | None = None,
        batch_size: int = 1024,
        n_epochs: int = 3,
        time_horizon: int = 64,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        ent_coef: float | Schedule = 5e-3,
        vf_coef: float = 0.5,
        normalize_advantage: bool = True,
        max_grad_norm: float | None = None,
        target_kl: float | None = None,
        learning_rate_schedule: str = "constant",
        clip_range_schedule: str = "constant",
        ent_coef_schedule: str = "constant",
        max_steps: int | None = None,
        reward_signals: Mapping[str, Mapping[str, Any]] | None = None,
        behavioral_cloning: Mapping[str, Any] | None = None,
        threaded: bool = False,
        summary_freq: int | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        arguments = dict(locals())
        stored = {
            name: arguments[name] for name in ("n_steps", "gamma", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm")
        }
        self._initialize(arguments, **stored, use_sde=False, sde_sample_freq=-1, _init_setup_model=False)

    def train(self) -> None:
        """Update on the finished segments. `learn` calls this whenever the buffer is full."""
        with all_or_nothing({"signals": self.signals}):  # Their statistics move as they pay.
            self._update(self._rollout())

    def _rollout(self) -> Rollout:
        assert self._training is not None
        with torch_threads(self._threads_for_update):
            return Rollout(
                self._training[1].experience, self.policy, self._streams(), self.signals, self.gae_lambda, self._ranks
            )

    def _update(self, rollout: Rollout) -> None:
        policy = self.policy
        coefficients = self._follow_schedules()
        with torch_threads(self._threads_for_update), all_or_nothing(self._learned_parts):
            policy.set_training_mode(True)
            self.signals.train()
            shortcut = self._shortcut()
            if shortcut and torch_outruns_numpy(self.batch_size, policy.settings.hidden_units):
                shortcut = None
            with numpy_threads(self._threads_for_update if shortcut else 1):
                statistics = self._optimize(rollout, coefficients, shortcut)
            # Only now, so that the update saw what the actor saw. The priming rows are among these.
            if self._normalizer_stage == "primed":
                policy.inputs.forget()
            with self._ranks.merging_statistics([policy]):
                if len(rollout.rows):
                    policy.inputs.update_statistics(rollout.stored, rollout.rows)
            taught = self._teachers.finish_update(len(rollout.rows))
        for tag, value in taught.items():
            self._log.add(tag, value)
        self._normalizer_stage = "trained"
        self._n_updates += self.n_epochs
        self._record_update(rollout, {**statistics, **coefficients})

    def compute_loss(self, batch: Minibatch, coefficients: Mapping[str, float]) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of one minibatch.

        Args:
            batch: The transitions.
            coefficients: The present ``learning_rate``, ``clip_range``, ``ent_coef`` and any ``clip_range_vf``.

        Returns:
            The loss, and scalars that are logged under ``train/``. Beside them, the [B, A] ``log_ratios`` give
            ``approx_kl`` and ``clip_fraction``.
        """
        distribution, values = self.policy._evaluate(batch.observations, batch.sequences)
        log_ratios = distribution.log_prob_parts(batch.actions) - batch.old_log_probs
        policy_loss = clipped_policy_loss(log_ratios, batch.advantages, coefficients["clip_range"])
        value_loss = clipped_value_loss(values, batch.old_values, batch.returns, coefficients.get("clip_range_vf"))
        entropy = distribution.entropy().mean()
        loss = policy_loss.add(value_loss, alpha=self.vf_coef).sub(entropy, alpha=coefficients["ent_coef"])
        return loss, {
            "policy_gradient_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "log_ratios": log_ratios,
        }

    def _optimize(
        self, rollout: Rollout, coefficients: Mapping[str, float], shortcut: NumpyPolicy | None
    ) -> dict[str, float]:
        optimizer, history = self.policy.optimizer, defaultdict(list)
        step: Any = optimizer.step
        for index, batch in enumerate(
            rollout.minibatches(self.batch_size, self.n_epochs, self.normalize_advantage, self._rng)
        ):
            if batch is None:
                terms: dict[str, Any] = {}
            elif shortcut is None:
                optimizer.zero_grad()
                loss, terms = self.compute_loss(batch, coefficients)
                loss.backward()
                terms = {name: torch.as_tensor(value).detach() for name, value in {**terms, "loss": loss}.items()}
            else:
                terms = shortcut.compute_gradients(batch, coefficients, self.vf_coef)
            for name, value in terms.items():
                history[name].append(value)
            moved = approximate_kl(terms["log_ratios"]) if terms and self.target_kl is not None else 0.0
            everyones = self._ranks.average_gradients(optimizer, len(batch.actions) if batch else 0, moved)
            if self.target_kl is not None and everyones > 1.5 * self.target_kl:
                break
            if self.max_grad_norm is not None:
                torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            step()
            if shortcut is not None and not index:
                step = quick_step(optimizer)
            self._teachers.train_signals(
                partial(rollout.transitions, batch._rows) if batch and batch._rows is not None else None
            )
        statistics = {}
        if "log_ratios" in history:
            log_ratios = torch.cat(history.pop("log_ratios"))
            statistics["approx_kl"] = approximate_kl(log_ratios)
            statistics["clip_fraction"] = clip_fraction(log_ratios, coefficients["clip_range"])
        return statistics | {name: float(sum(values) / len(values)) for name, values in history.items()}

    def _shortcut(self) -> NumpyPolicy | None:
        """The NumPy form of the network and the loss, where it gives the same results sooner."""
        stock_loss = getattr(self.compute_loss, "__func__", None) is _STOCK_LOSS
        # A large LSTM is faster in torch's own kernel.
        fits = (
            stock_loss
            and not self.policy.settings.conditional_sigma
            and self.device.type == "cpu"
            and (not self.policy.memory_size or is_small(self.policy, self.batch_size))
        )
        return NumpyPolicy(self.policy) if fits and is_stock_network(self.policy) else None

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        raise NotImplementedError(
            "UnityPPO collects inside learn. Use a callback's on_rollout_start and on_rollout_end."
        )

    def _new_learner(self, stream: Stream, stats_reader: str) -> OnPolicyLearner:
        return OnPolicyLearner(self, stream, stats_reader)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.n_steps is not None and self.buffer_size is not None:
            raise ValueError(f"Pass n_steps ({self.n_steps}) or buffer_size ({self.buffer_size}), not both.")
        if self.threaded and (type(self).train is not UnityPPO.train or "train" in vars(self)):
            raise ValueError("With threaded, updates do not go through train, which this model overrides.")
        if self.threaded and "compute_loss" in vars(self):
            raise ValueError("With threaded, a copy of the model is trained, so override compute_loss in a subclass.")

    def _prepare_to_learn(self) -> None:
        if self.threaded and self._ranks.size > 1:
            raise ValueError("threaded cannot be used with several ranks, which already play at their own pace.")
        if self._ranks.size > 1 and getattr(self.get_vec_normalize_env(), "training", False):
            raise ValueError(
                "VecNormalize would keep other statistics on each rank. Use policy_kwargs={'normalize': True}."
            )
        super()._prepare_to_learn()

    @property
    def _rows_per_update(self) -> int:
        return self.n_steps * self.n_envs if self.n_steps else self.buffer_size or _DEFAULT_BUFFER_SIZE

    def _coefficients(self) -> dict[str, float]:
        values = super()._coefficients()
        if self.clip_range_vf is not None:
            remaining = self._current_progress_remaining
            values["clip_range_vf"] = scheduled_value("clip_range_vf", self.clip_range_vf, "constant", remaining)
        return values

    def _record_update(self, rollout: Rollout, statistics: dict[str, float]) -> None:
        if len(rollout.rows):
            statistics["explained_variance"] = explained_variance(rollout.values.ravel(), rollout.returns.ravel())
        statistics = self._ranks.mean_of(statistics, len(rollout.rows))
        if isinstance(log_std := getattr(self.policy.action_head, "log_std", None), Tensor):
            statistics["std"] = log_std.exp().mean().item()
        self._log.add_update(self.logger, statistics)
        self._log.add_streams(self.policy.streams, rollout, self._ranks)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")


_STOCK_LOSS = UnityPPO.compute_loss  # Kept here, so that a loss assigned to the class counts as another.
