"""The preset ``auto``: how to optimize, for any game. Whatever the user gives beside it wins."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from unity_gym_ppo.config.mlagents_schema import Behavior, SelfPlay
from unity_gym_ppo.config.section import merged, written
from unity_gym_ppo.config.settings import EXTRINSIC, AlgorithmSettings
from unity_gym_ppo.config.trainers.spec import TrainerSpec
from unity_gym_ppo.config.validation import validate

#: In a behavior's YAML keys, for a gamma up to 0.99. A model stores the values, so a later change leaves it as it is.
AUTO: dict[str, Any] = {
    "hyperparameters": {
        "batch_size": 256,
        "buffer_size": 1024,
        "learning_rate": 1e-3,
        "learning_rate_schedule": "linear",
        "beta": 0.003,
        "beta_schedule": "linear",
        "epsilon": 0.2,
        "epsilon_schedule": "constant",
        "lambd": 0.9,
        "num_epoch": 10,
        "use_open_segments": True,
        "desired_kl": 0.03,
        "scale_by_advantages": True,
        "normalize_value": True,
        "muon": "auto",
        "recompute_advantages": True,
        "critic_layer_norm": "auto",
        "log_std_init": 0.4,
        "reused_buffers": 4,
        "hold_noise": 0.8,
        "decay_logits": True,
        "overlap_updates": True,
    },
    "network_settings": {"normalize": True, "ray_sensors": "auto"},
    "time_horizon": 2048,
}
#: What changes with ``self_play``.
SELF_PLAY: dict[str, Any] = {
    "hyperparameters": {
        "beta": 0.2,
        "beta_schedule": "constant",
        "entropy_per_game": True,
        "desired_kl": 0.02,
        "reused_buffers": 2,  # Older ones were played against an opponent that has changed too much since.
    },
    "self_play": {"league": True, "play_against_latest_model_ratio": 0.8},
}
_OF_MLAGENTS_SCHEME = ("swap_steps", "team_change")


def behavior_with_preset(behavior: Behavior, *given: Mapping[str, Any] | None) -> Behavior:
    """If it names a preset, that fills in each key which none of the ``given`` sections of the file sets."""
    if not behavior.preset:
        return behavior
    base = merged(AUTO, SELF_PLAY) if behavior.self_play and _wants_league(behavior.self_play, given) else AUTO
    chosen = _choices(_gamma_of(behavior), base)
    for section in given:
        chosen = _not_set(chosen, section or {})
    return validate(Behavior, merged(written(behavior), chosen))


def behavior_with_league(behavior: Behavior) -> Behavior:
    """With a preset, each key that still has the preset's choice gets the one for self-play."""
    changes: dict[str, Any] = {"self_play": {"league": True}}
    if behavior.preset and not (behavior.self_play and behavior.self_play.league):
        usual, chosen = (_choices(_gamma_of(behavior), base) for base in (AUTO, merged(AUTO, SELF_PLAY)))
        own = (key for key, value in behavior.hyperparameters if value != usual["hyperparameters"].get(key, False))
        given = {"hyperparameters": dict.fromkeys(own, True), "self_play": written(behavior.self_play)}
        changes = merged(_not_set({key: chosen[key] for key in SELF_PLAY}, given), changes)
    return validate(Behavior, merged(written(behavior), changes))


def keywords_with_preset(spec: TrainerSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """A constructor's keywords, with the preset's choice for each that is left out."""
    known = {key: given[key] for key in ("gamma", "reward_signals") if given.get(key) is not None}
    common = validate(AlgorithmSettings, known)
    gamma = (common.reward_signals or {}).get(EXTRINSIC, {}).get("gamma", common.gamma)
    chosen = _choices(validate(AlgorithmSettings, {"gamma": gamma}).gamma)
    keywords = spec.hyperparameters.as_arguments(chosen.pop("hyperparameters"), chosen.pop("network_settings"))
    return merged(keywords | chosen, given)


def _gamma_of(behavior: Behavior) -> float:
    return extrinsic.gamma if (extrinsic := behavior.reward_signals.extrinsic) else 0.99


def _wants_league(self_play: SelfPlay, given: Iterable[Mapping[str, Any] | None]) -> bool:
    """Unless it is turned off, or a key is given that only ML-Agents' scheme has."""
    keys = {key for one in given for key, value in ((one or {}).get("self_play") or {}).items() if value is not None}
    return keys.isdisjoint(_OF_MLAGENTS_SCHEME) if self_play.league is None else self_play.league


def _choices(gamma: float, base: Mapping[str, Any] = AUTO) -> dict[str, Any]:
    """``base``, in which ``lambd`` and ``buffer_size`` grow as gamma goes from 0.99 to 0.999.

    The critic knows less about rewards that lie far ahead, so advantages lean on it less. That makes them noisier,
    so an update takes more of them. They replace earlier buffers, whose advantages cannot look far ahead.
    """
    usual, reach = base["hyperparameters"], math.log10(0.01 / min(max(1 - gamma, 0.001), 0.01))  # From 0 to 1.
    n_batches = round(usual["buffer_size"] * 4**reach / usual["batch_size"])
    grown = {"buffer_size": n_batches * usual["batch_size"], "lambd": round(1 - (1 - usual["lambd"]) * 0.2**reach, 3)}
    grown["reused_buffers"] = round((1 + usual["reused_buffers"]) / 4**reach) - 1
    return merged(base, {"hyperparameters": grown})


def _not_set(chosen: Mapping[str, Any], section: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the chosen keys, at every depth, that the section lacks or leaves blank."""
    return {
        key: _not_set(value, section.get(key) or {}) if isinstance(value, Mapping) else value
        for key, value in chosen.items()
        if isinstance(value, Mapping) or section.get(key) is None
    }
