"""The preset as constructor arguments."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from unity_gym_ppo.algorithms.ppo.settings import YamlHyperparameters
from unity_gym_ppo.config.hyperparameters import NETWORK_KEYS
from unity_gym_ppo.config.presets import AUTO, for_gamma
from unity_gym_ppo.config.settings import EXTRINSIC, AlgorithmSettings
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.training.schedules import with_implied

Constructor = TypeVar("Constructor", bound=Callable[..., None])
_GAMMA_KEYS = ("gamma", "reward_signals")


def _gamma_of(arguments: Mapping[str, Any]) -> float:
    """The extrinsic stream's."""
    common = validate(AlgorithmSettings, {key: arguments[key] for key in _GAMMA_KEYS if arguments.get(key) is not None})
    own = (common.reward_signals or {}).get(EXTRINSIC, {}).get("gamma", common.gamma)
    return validate(AlgorithmSettings, {"gamma": own}).gamma


def filling_in_preset(constructor: Constructor) -> Constructor:
    """Only the call tells a keyword that was left out from one that was given its default value."""
    signature = inspect.signature(constructor)

    @functools.wraps(constructor)
    def construct(*arguments: Any, **keywords: Any) -> None:
        if keywords.get("preset") is None:
            return constructor(*arguments, **keywords)
        given, names = signature.bind(*arguments, **keywords).arguments, YamlHyperparameters.python_names
        keys = AUTO["hyperparameters"] | for_gamma(_gamma_of(given))
        chosen = {names.get(key, key): value for key, value in keys.items()}
        network = {**AUTO["network_settings"], **{key: chosen.pop(key) for key in NETWORK_KEYS if key in chosen}}
        network.update(given.pop("policy_kwargs", None) or {})
        chosen.update(time_horizon=AUTO["time_horizon"], policy_kwargs=network)
        return constructor(**chosen | with_implied(given, signature.parameters))

    return cast(Constructor, construct)
