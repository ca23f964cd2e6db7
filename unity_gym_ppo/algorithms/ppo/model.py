"""ML-Agents' PPO behind SB3's API."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import Tensor

from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.algorithms.ppo.rollout import Minibatch
from unity_gym_ppo.algorithms.ppo.trainer import PPOTrainer
from unity_gym_ppo.networks.layers import drawing_from
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.background import BackgroundUpdate
from unity_gym_ppo.training.fast.path import runs_own_code_only
from unity_gym_ppo.training.finite import all_or_nothing
from unity_gym_ppo.training.run_state import RunState
from unity_gym_ppo.training.working_copy import Double, WorkingCopy, is_all_in_state_dicts


class UnityPPO(UnityAlgorithm, OnPolicyAlgorithm):
    """PPO with ML-Agents' network and numerics, for Unity games and any other env.

    With ``overlap_updates`` or ``threaded``, it updates on a thread while play goes on. Without ``summary_freq``, it
    logs after updates. To change the loss, override `compute_loss`.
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
        if self.threaded and self._overrides_train:
            raise ValueError("With threaded, updates do not go through train, which this model overrides.")
        if self.threaded and "compute_loss" in vars(self):
            raise ValueError("With threaded, a copy of the model is trained, so override compute_loss in a subclass.")

    def _train_in_background(self) -> BackgroundUpdate | None:
        """On a copy of the model, so that acting, callbacks and checkpoints only ever see whole updates."""
        assert self._collector is not None
        trainer, experience = self._trainer, self._collector.experience
        if not (self.threaded or all(trainer.ranks.gather(self._overlaps_safely))):
            return None
        trainer.look_over(experience)
        buffer, rollout = experience.hand_over(), None
        if not runs_own_code_only([self.signals]):  # A user's signal may keep counts that no copy would bring back.
            with all_or_nothing({"signals": self.signals}):
                rollout = trainer.make_rollout(buffer)
        double = self._caught_up_double()
        before, coefficients = dict(vars(double.model)), double.trainer.follow_schedules()

        def update(by: PPOTrainer, scheduled: dict[str, float]) -> None:
            return by.learn_from(rollout, scheduled) if rollout else by.train_on(buffer, scheduled)

        def take_results(goes_on: bool) -> None:
            trainer.was_overtaken = any(trainer.ranks.gather(double.working_copy.is_overtaken))
            if not trainer.was_overtaken:
                self._take_from(double, before)
            elif goes_on:  # The results would undo that change, so the update is made again.
                with drawing_from(self.training_state.layer_generator):
                    if rollout:
                        rollout.estimate(self.policy)
                    update(trainer, trainer.follow_schedules())
            else:
                return
            experience.take_back(buffer)
            self._record_update()

        return BackgroundUpdate(partial(update, double.trainer, coefficients), take_results)

    def _take_from(self, double: Double, before: Mapping[str, Any]) -> None:
        double.working_copy.hand_back()
        self._trainer.stats.take_in(double.trainer.stats)
        # A user's loss may have set attributes, and logged.
        after, logger = vars(double.model), double.model.logger
        vars(self).update({name: value for name, value in after.items() if value is not before.get(name)})
        for tag, value in logger.name_to_value.items():
            self.logger.record(tag, value, logger.name_to_excluded[tag])

    @property
    def _overrides_train(self) -> bool:
        return type(self).train is not UnityPPO.train or "train" in vars(self)

    @property
    def _overlaps_safely(self) -> bool:
        """Whether an update of a copy does all that one of the model would."""
        shares_gpus = self._trainer.ranks.size > 1 and self.device.type != "cpu"  # Two threads may deadlock NCCL.
        has_own_update = self._overrides_train or self._custom_loss() is not None
        return not (shares_gpus or has_own_update) and is_all_in_state_dicts(self.training_state)

    def _caught_up_double(self) -> Double:
        """One is kept for later updates if it can be, since making it and recording its fast path take long."""
        state, trainer, double = self.training_state, self._trainer, self._trainer.double
        learned = {"training_state", *(name.partition(".")[0] for name in state.user_parts)} & vars(self).keys()
        if double is None or not (double.working_copy.fits and is_all_in_state_dicts(state)):
            model: UnityPPO = copy.copy(self)
            # In one go, so that each optimizer keeps to its own weights. An update reads none of what is left out.
            shared: dict[int, Any] = {id(self): model, id(state.run): RunState(), id(state.episodes): None}
            shared[id(state.recorder)] = None
            vars(model).update(copy.deepcopy({name: vars(self)[name] for name in learned}, shared))
            double = trainer.double = Double(model, model._make_trainer(), WorkingCopy(state, model.training_state))
        unlearned = {name: value for name, value in vars(self).items() if name not in learned}
        vars(double.model).update(unlearned, _trainer=double.trainer, _logger=Logger(None, []))
        # A callback may change these in place.
        double.model.reward_signals = {name: dict(entry) for name, entry in self.reward_signals.items()}
        double.working_copy.catch_up()
        double.trainer.stats, double.trainer.ranks = trainer.stats.split_off(), trainer.ranks_in_background
        double.trainer.n_threads = max(trainer.n_threads - 1, 1)
        return double

    def _prepare_to_learn(self) -> None:
        # A kept double would lack the recordings and rates that are now taken up.
        self._trainer.double, self._trainer.was_overtaken = None, False
        super()._prepare_to_learn()
