"""ML-Agents' PPO behind SB3's API."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import Tensor

from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.algorithms.ppo.rollout import Minibatch
from unity_gym_ppo.algorithms.ppo.trainer import PPOTrainer
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.finite import all_or_nothing
from unity_gym_ppo.training.run_state import RunState
from unity_gym_ppo.training.threaded import BackgroundUpdate


class UnityPPO(UnityAlgorithm, OnPolicyAlgorithm):
    """PPO with ML-Agents' network and numerics, for Unity games and any other env.

    With ``threaded``, it updates on a thread while play goes on. Without ``summary_freq``, it logs after updates. To
    change the loss, override `compute_loss`.
    """

    trainer_type, _trainer_class = "ppo", PPOTrainer
    _trainer: PPOTrainer
    policy: UnityPolicy  # type: ignore[assignment]

    def compute_loss(self, batch: Minibatch, coefficients: Mapping[str, float]) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of one minibatch.

        Args:
            batch: The transitions.
            coefficients: The present ``learning_rate``, ``clip_range``, ``ent_coef`` and any ``clip_range_vf``.

        Returns:
            The loss, and scalars that are logged under ``train/``. Beside them, the [B, A] ``log_ratios`` give
            ``approx_kl`` and ``clip_fraction``.
        """
        return self._trainer.loss(batch, {**coefficients, "vf_coef": self._trainer.value_coefficient})

    _stock_loss = compute_loss

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        raise NotImplementedError(
            f"{type(self).__name__} collects inside learn. Use a callback's on_rollout_start and on_rollout_end."
        )

    def _sb3_arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        shared = ("n_steps", "gamma", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm")
        return {name: settings[name] for name in shared} | {
            "use_sde": False,
            "sde_sample_freq": -1,
            "_init_setup_model": False,
        }

    def _setup_model(self) -> None:
        super()._setup_model()
        for head in (self.policy.value_head, self.policy.critic_size_head):
            if self._settings().normalize_value and isinstance(head, torch.nn.Linear):
                torch.nn.init.zeros_(head.weight)  # Any other first values would be huge beside tiny rewards.

    def _check_settings(self) -> None:
        super()._check_settings()
        settings, optimizer_class = self._settings(), self.policy_kwargs.get("optimizer_class", torch.optim.Adam)
        if settings.muon is True and not issubclass(optimizer_class, torch.optim.Adam):
            raise ValueError(f"muon takes its momentum from Adam. With {optimizer_class.__name__}, pass muon=False.")
        if settings.n_steps is not None and settings.buffer_size is not None:
            raise ValueError(f"Pass n_steps ({settings.n_steps}) or buffer_size ({settings.buffer_size}), not both.")
        if self.threaded and (type(self).train is not UnityPPO.train or "train" in vars(self)):
            raise ValueError("With threaded, updates do not go through train, which this model overrides.")
        if self.threaded and "compute_loss" in vars(self):
            raise ValueError("With threaded, a copy of the model is trained, so override compute_loss in a subclass.")

    def _train_in_background(self) -> BackgroundUpdate:
        """On a copy of the model, so that acting, callbacks and checkpoints only ever see whole updates."""
        assert self._collector is not None
        state, trainer = self.training_state, self._trainer
        with all_or_nothing({"signals": self.signals}):
            rollout = trainer.make_rollout(self._collector.experience)

        double: UnityPPO = copy.copy(self)
        learned = {"training_state", *(name.partition(".")[0] for name in state.user_parts)} & vars(self).keys()
        # In one go, so that each optimizer keeps to its own weights. An update reads none of what is left out.
        shared: dict[int, Any] = {id(self): double, id(state.run): RunState(), id(state.episodes): None}
        vars(double).update(copy.deepcopy({name: vars(self)[name] for name in learned}, shared))
        double.training_state.rng = np.random.default_rng(state.rng.integers(2**62))
        double._logger, double._trainer = Logger(None, []), double._make_trainer()  # type: ignore[assignment]
        double._trainer.stats, double._trainer.n_threads = trainer.stats.split_off(), max(trainer.n_threads - 1, 1)
        before = dict(vars(double))

        def take_results() -> None:
            state.adopt_update(double.training_state)
            trainer.stats.take_in(double._trainer.stats)
            # A user's loss may have set attributes, and logged.
            vars(self).update({name: value for name, value in vars(double).items() if value is not before.get(name)})
            for tag, value in double.logger.name_to_value.items():
                self.logger.record(tag, value, double.logger.name_to_excluded[tag])
            self._record_update()

        return BackgroundUpdate(partial(double._trainer.learn_from, rollout), take_results)
