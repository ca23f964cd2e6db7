"""Each trainer's ``hyperparameters`` in ML-Agents' YAML, and the table from their names to the constructor's."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, model_validator

from unity_gym_ppo.config.section import Section
from unity_gym_ppo.config.settings import ScheduleKind
from unity_gym_ppo.config.validation import Count, Fraction, Integer, KeyProblem, NonNegative, Positive

_PYTHON_NAMES = {
    "epsilon": "clip_range",
    "epsilon_schedule": "clip_range_schedule",
    "beta": "ent_coef",
    "beta_schedule": "ent_coef_schedule",
    "num_epoch": "n_epochs",
    "lambd": "gae_lambda",
    "buffer_init_steps": "learning_starts",
}


class Hyperparameters(Section):
    @model_validator(mode="before")
    @classmethod
    def _name_the_other_trainer(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            for trainer, other in BY_TRAINER.items():
                if key in other.model_fields and key not in cls.model_fields and data[key] is not None:
                    raise KeyProblem(
                        key, f"is a setting of trainer_type: {trainer}, which this behavior does not have."
                    )
        return data

    def arguments(self) -> dict[str, Any]:
        """Without the keys that concern the network or the run."""
        return {
            _PYTHON_NAMES.get(key, key): value
            for key, value in self
            if key not in ("shared_critic", "save_replay_buffer")
        }


class PPOHyperparameters(Hyperparameters):
    batch_size: Count = 1024
    buffer_size: Count = 10240
    learning_rate: NonNegative = 3e-4
    beta: NonNegative = 5e-3
    epsilon: NonNegative = 0.2
    lambd: Fraction = 0.95
    num_epoch: Count = 3
    shared_critic: bool = False
    learning_rate_schedule: ScheduleKind = "linear"
    beta_schedule: ScheduleKind = "linear"
    epsilon_schedule: ScheduleKind = "linear"

    @model_validator(mode="before")
    @classmethod
    def _follow_the_rates_schedule(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or not (schedule := data.get("learning_rate_schedule")):
            return data
        return {**data, **{key: data.get(key) or schedule for key in ("beta_schedule", "epsilon_schedule")}}


class SACHyperparameters(Hyperparameters):
    batch_size: Count = 128
    buffer_size: Count = 50_000
    learning_rate: NonNegative = 3e-4
    learning_rate_schedule: ScheduleKind = "constant"
    buffer_init_steps: Annotated[Integer, Field(ge=0)] = 0
    tau: Fraction = 0.005
    steps_per_update: Positive = 1.0
    save_replay_buffer: bool = False
    init_entcoef: Positive = 1.0
    reward_signal_steps_per_update: Positive = Field(default_factory=lambda given: given.get("steps_per_update", 1.0))


BY_TRAINER: dict[str, type[Hyperparameters]] = {"ppo": PPOHyperparameters, "sac": SACHyperparameters}
