"""ML-Agents' PPO behind SB3's API."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor

from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.algorithms.ppo.preset import filling_in_preset
from unity_gym_ppo.algorithms.ppo.rollout import Minibatch
from unity_gym_ppo.algorithms.ppo.settings import PPOSettings
from unity_gym_ppo.algorithms.ppo.trainer import PPOTrainer
from unity_gym_ppo.config.settings import Schedule
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.training.finite import all_or_nothing
from unity_gym_ppo.training.threaded import BackgroundUpdate


class UnityPPO(UnityAlgorithm, OnPolicyAlgorithm):
    """PPO with ML-Agents' network and numerics, for Unity games and any other env.

    To change the loss, override `compute_loss`.

    Args:
        policy: `UnityPolicy` or a subclass. ``"MlpPolicy"``, ``"CnnPolicy"`` and ``"MultiInputPolicy"`` all name it.
        env: A `UnityVecEnv`, any other ``VecEnv``, a Gymnasium env, or the id of one.
        learning_rate: A number, or a function of the share of training that remains.
        preset: ``"auto"`` chooses each setting of the optimization that you leave out.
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
        use_open_segments: Count and train on every step so far, without waiting for endings or ``time_horizon``.
        desired_kl: Adapt the actor's learning rate, so that each update moves the policy about this far. 0 is off.
        scale_by_advantages: Lower the actor's rate in an update whose advantages are smaller than of late.
        joint_ratio: Clip one ratio for the whole action, not one for each of its parts.
        normalize_value: Train the critic alike at any scale of rewards.
        muon: Step the actor's hidden layers with Muon in place of Adam.
        recompute_advantages: Before each epoch, with the critic as it is then.
        precision: Of the hidden layers in an update: ``"float32"``, ``"bfloat16"``, or ``"auto"`` for the latter where
            it is quicker and exact enough.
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

    trainer_type, _settings_class, _trainer_class = "ppo", PPOSettings, PPOTrainer
    _trainer: PPOTrainer
    policy: UnityPolicy  # type: ignore[assignment]
    buffer_size: int | None
    n_epochs: int
    clip_range: float | Schedule
    clip_range_vf: float | Schedule | None
    normalize_advantage: bool
    target_kl: float | None
    normalize_value: bool
    muon: bool

    @filling_in_preset
    def __init__(
        self,
        policy: str | type[UnityPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        *,
        preset: str | None = None,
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
        use_open_segments: bool = False,
        desired_kl: float = 0.0,
        scale_by_advantages: bool = False,
        joint_ratio: bool = False,
        normalize_value: bool = False,
        muon: bool = False,
        recompute_advantages: bool = False,
        precision: str = "float32",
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
        super().__init__(**{name: value for name, value in locals().items() if name not in ("self", "__class__")})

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
            if self.normalize_value and isinstance(head, torch.nn.Linear):
                torch.nn.init.zeros_(head.weight)  # Any other first values would be huge beside tiny rewards.

    def _check_settings(self) -> None:
        super()._check_settings()
        optimizer_class = self.policy_kwargs.get("optimizer_class", torch.optim.Adam)
        if self.muon and not issubclass(optimizer_class, torch.optim.Adam):
            raise ValueError(f"muon takes its momentum from Adam. With {optimizer_class.__name__}, pass muon=False.")
        if self.n_steps is not None and self.buffer_size is not None:
            raise ValueError(f"Pass n_steps ({self.n_steps}) or buffer_size ({self.buffer_size}), not both.")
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
        shared: dict[int, Any] = {id(self): double, id(state.extras): {}, id(state.episodes): None}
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
