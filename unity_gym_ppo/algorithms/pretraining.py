"""Cloning a recording outside `learn`."""

import os
import warnings
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from stable_baselines3.common.utils import update_learning_rate

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo.algorithms.finite import all_or_nothing
from unity_gym_ppo.algorithms.hardware import is_small, torch_threads
from unity_gym_ppo.config.settings import DemoSource
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.demos.demonstrations import Demonstrations
from unity_gym_ppo.demos.loading import load_demo
from unity_gym_ppo.envs.spaces import action_space_of, annotate, observation_space_of
from unity_gym_ppo.networks.policy import UnityPolicy
from unity_gym_ppo.rewards.cloning import actor_optimizer, clone

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm

ModelT = TypeVar("ModelT", bound="UnityAlgorithm")


def model_for_demo(
    model_class: type[ModelT], demo: str | os.PathLike[str] | Demonstrations, settings: dict[str, Any]
) -> ModelT:
    if not isinstance(demo, Demonstrations):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They concern the transitions, and come when those are used.
            demo = load_demo(demo)
    # Old recordings list an empty vector sensor, which today's Unity leaves out.
    spec = demo.spec._replace(observation_specs=[sensor for sensor in demo.spec.observation_specs if all(sensor.shape)])
    model = model_class(settings.pop("policy", UnityPolicy), None, _init_setup_model=False, **settings)
    model.observation_space = annotate(observation_space_of(spec), spec, transformed=False)
    model.action_space, model.n_envs = action_space_of(spec.action_spec), 1
    model._setup_model()
    return model


def pretrain(
    model: "UnityAlgorithm",
    demo: str | os.PathLike[str] | Demonstrations,
    n_epochs: int,
    batch_size: int,
    learning_rate: float,
) -> None:
    check_integer("n_epochs", n_epochs, 1)
    check_integer("batch_size", batch_size, 1)
    if not isinstance(learning_rate, int | float) or not 0 < learning_rate < float("inf"):
        raise ValueError(f"learning_rate must be a number above 0, not {learning_rate!r}.")
    if not isinstance(demo, Demonstrations):
        demo = model._teachers.load(validate(DemoSource, {"demo_path": demo}))
    if not len(demo):
        raise ValueError(f"This part of {demo._origin} has no transitions.")
    expert, policy = model._teachers.fit(demo), model.policy
    threads = 1 if is_small(policy, batch_size) else torch.get_num_threads()
    with torch_threads(threads), all_or_nothing({"policy": policy}):
        if model._normalizer_stage != "trained":
            policy.inputs.update_statistics(expert.columns, slice(None), restart=True)
        optimizer, losses = actor_optimizer(policy, learning_rate), []
        for epoch in range(n_epochs):
            update_learning_rate(optimizer, learning_rate * (1 - epoch / n_epochs))
            losses += clone(policy, optimizer, expert, 1, batch_size, model._rng)
    model._normalizer_stage = "trained"
    model._training = None  # What is in the buffer came from another policy.
    if model.verbose:
        print(f"Cloned {len(demo)} transitions; the loss went from {losses[0]:.4g} to {losses[-1]:.4g}.")
