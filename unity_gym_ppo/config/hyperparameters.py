"""The base of each trainer's ``hyperparameters`` in ML-Agents' YAML."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import model_validator

from unity_gym_ppo.config.registry import TRAINER_TYPES, hyperparameters_class
from unity_gym_ppo.config.section import Section
from unity_gym_ppo.config.validation import KeyProblem

#: Those that Python has in ``policy_kwargs``.
NETWORK_KEYS = ("shared_critic", "critic_layer_norm", "log_std_init")


class Hyperparameters(Section):
    #: A YAML key -> the constructor's name for it, where the two differ.
    python_names: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _name_the_other_trainer(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            for trainer in TRAINER_TYPES if key not in cls.model_fields and data[key] is not None else ():
                if key in hyperparameters_class(trainer).model_fields:
                    raise KeyProblem(
                        key, f"is a setting of trainer_type: {trainer}, which this behavior does not have."
                    )
        return data

    def arguments(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """From its written ``keys``, without those that concern the network or the run."""
        return {
            self.python_names.get(key, key): value
            for key, value in keys.items()
            if key not in (*NETWORK_KEYS, "save_replay_buffer")
        }
