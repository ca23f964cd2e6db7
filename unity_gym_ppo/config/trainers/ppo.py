"""PPO and POCA, which have the same settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from unity_gym_ppo.config.hyperparameters import hyperparameters_of
from unity_gym_ppo.config.settings import (
    AlgorithmSettings,
    LogStd,
    Preset,
    Scheduled,
    ScheduleKind,
    UnlessRays,
    setting,
)
from unity_gym_ppo.config.trainers.spec import RATE_SEARCH, TrainerSpec
from unity_gym_ppo.config.validation import AnyCase, Count, Fraction, Integer, NonNegative, Positive

DEFAULT_BUFFER_SIZE = 10_240


class PPOSettings(AlgorithmSettings):
    preset: Preset | None = setting(
        None, "`auto` chooses each setting of the optimization that you leave out.", yaml=False
    )
    buffer_size: Count | None = setting(
        None,
        f"An update starts when finished segments hold more transitions than this, over all agents. "
        f"{DEFAULT_BUFFER_SIZE:,} by default.",
        yaml="buffer_size",
        yaml_default=DEFAULT_BUFFER_SIZE,
    )
    n_steps: Count | None = setting(None, "Another way to set `buffer_size`, as `n_steps * num_envs`.", yaml=False)
    ent_coef: Scheduled = setting(5e-3, "The weight of the entropy bonus; a number or a function.", yaml="beta")
    clip_range: Scheduled = setting(0.2, "How far a ratio may be from 1; a number or a function.", yaml="epsilon")
    gae_lambda: Fraction = setting(0.95, "How far advantages rely on rewards rather than values.", yaml="lambd")
    n_epochs: Count = setting(3, "The passes over the buffer in an update.", yaml="num_epoch")
    ent_coef_schedule: ScheduleKind = setting(
        "constant", "`constant`, or `linear` for a decay to 1e-5.", yaml="beta_schedule", yaml_default="linear"
    )
    clip_range_schedule: ScheduleKind = setting(
        "constant", "`constant`, or `linear` for a decay to 0.1.", yaml="epsilon_schedule", yaml_default="linear"
    )
    clip_range_vf: Scheduled | None = setting(
        None,
        "Clips the value loss, as ML-Agents' formula does; a number or a function. It is off by default, since in "
        "ML-Agents that clip never takes effect.",
        yaml=False,
    )
    vf_coef: NonNegative = setting(0.5, "The weight of the value loss.", yaml=False)
    normalize_advantage: bool = setting(True, "Standardize the advantages, once over the whole buffer.", yaml=False)
    max_grad_norm: Positive | None = setting(None, "Clip the gradient to this norm.", yaml=False)
    target_kl: Positive | None = setting(
        None, "End an update once the policy has moved 1.5 times this far.", yaml=False
    )
    use_open_segments: bool = setting(False, "Train on every step so far, not waiting for endings or `time_horizon`.")
    desired_kl: NonNegative = setting(0.0, "Adapt the actor's rate, so that an update moves about this far. 0 is off.")
    scale_by_advantages: bool = setting(False, "Wait for an outcome, and slow the actor when advantages are small.")
    joint_ratio: bool = setting(False, "Clip one ratio for the whole action, not one for each of its parts.")
    normalize_value: bool = setting(False, "Train the critic alike at any scale of rewards.")
    muon: UnlessRays = setting(False, "Step the actor's hidden layers with Muon; with `auto`, unless it reads rays.")
    recompute_advantages: bool = setting(False, "Before each epoch, with the critic as it is then.")
    reused_buffers: Annotated[Integer, Field(ge=0)] = setting(0, "An update also draws on so many earlier buffers.")
    hold_noise: Fraction = setting(0.0, "The chance that an agent's noise lasts another step. Outcomes lower it.")
    decay_logits: bool = setting(False, "With a camera or grid, draw discrete choices back towards equal chances.")
    entropy_per_game: bool = setting(False, "Keep a whole game's entropy bonus in proportion to what is at stake.")
    overlap_updates: bool = setting(False, "Update while the game plays, unless your own code is part of an update.")
    precision: Annotated[Literal["float32", "bfloat16", "auto"], AnyCase] = setting(
        "float32", "Of the hidden layers in an update. `auto` takes `bfloat16` where it is quicker and exact enough."
    )


class POCAHyperparameters(hyperparameters_of(PPOSettings)):  # type: ignore[misc]
    critic_layer_norm: UnlessRays = setting(False, "In Python, one of the `policy_kwargs`.")
    log_std_init: LogStd = setting(0.0, "Likewise.")

    @model_validator(mode="before")
    @classmethod
    def _follow_the_rates_schedule(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or not (schedule := data.get("learning_rate_schedule")):
            return data
        return {**data, **{key: data.get(key) or schedule for key in ("beta_schedule", "epsilon_schedule")}}


class PPOHyperparameters(POCAHyperparameters):
    shared_critic: bool = False


PPO = TrainerSpec(
    "ppo",
    PPOSettings,
    PPOHyperparameters,
    entropy_key="beta",
    search_space={
        **RATE_SEARCH,
        "batch_size": [64, 128, 256, 512, 1024],
        "buffer_size": [2048, 4096, 10240, 20480],
        "beta": {"min": 1e-4, "max": 3e-2, "log": True},
        "num_epoch": [3, 5, 10],
        "lambd": {"min": 0.9, "max": 0.99},
    },
)
POCA = replace(PPO, name="poca", hyperparameters=POCAHyperparameters, has_groups=True)
