"""What a recording's own data say about two things that it does not state: its alignment and its float order."""

import numpy as np
from mlagents_envs.base_env import ActionSpec

from unity_gym_ppo.demos.records import Records

_SAMPLED_IMAGES, _SAMPLED_PAIRS, _MOST_FEATURES = 64, 4096, 512


def as_channel_last(images: np.ndarray) -> np.ndarray:
    """[N, C, H, W] images that were read in that order, as they look if their floats came as H,W,C."""
    count, channels, height, width = images.shape
    return images.reshape(count, height, width, channels).transpose(0, 3, 1, 2)


def smoother_order(images: np.ndarray) -> str | None:
    """The float order in which neighbouring pixels are far more alike, if there is one."""
    sample = images[:: max(len(images) // _SAMPLED_IMAGES, 1)].astype(np.float64)
    plain, turned = (
        sum(np.abs(np.diff(view, axis=axis)).sum() for axis in (2, 3)) for view in (sample, as_channel_last(sample))
    )
    return "chw" if 2 * plain < turned else "hwc" if 2 * turned < plain else None


def within_range(choices: np.ndarray, spec: ActionSpec) -> np.ndarray:
    return ((choices >= 0) & (choices < spec.discrete_branches) & (choices == np.floor(choices))).all(axis=1)


def breaks_mask(choices: np.ndarray, masks: np.ndarray, spec: ActionSpec) -> np.ndarray:
    """bool [N]. A choice that is out of range breaks none."""
    valid = within_range(choices, spec)
    places = np.where(valid[:, None], choices, 0).astype(np.intp) + np.cumsum([0, *spec.discrete_branches])[:-1]
    return valid & ~np.take_along_axis(masks, places, axis=1).all(axis=1)


def sign_of_no_lag(records: Records, rows: np.ndarray) -> str | None:
    """Why the decisions in ``rows`` seem to hold their own action, not the previous one, if they do."""
    spec = records.codec.spec.action_spec
    own, following = records.actions[rows], records.actions[rows + 1]
    broken_own, broken_following = (
        breaks_mask(actions[:, spec.continuous_size :], records.masks[rows], spec).sum() for actions in (own, following)
    )
    if broken_own != broken_following:
        return (
            f"its actions break {broken_following} masks when shifted and {broken_own} as they stand"
            if broken_own < broken_following
            else None
        )
    fit_own, fit_following = (_explained(records, rows, actions) for actions in (own, following))
    if fit_own > max(0.8, fit_following + 0.3):
        return (
            f"the change in each observation explains {fit_own:.0%} of its own record's action, "
            f"and {fit_following:.0%} of the next one's"
        )
    if np.isnan(records.actions[-1]).all() and not np.isnan(records.actions[0]).any():
        return "only its last record lacks an action, as when they have been moved up by one"
    return None


def _explained(records: Records, rows: np.ndarray, actions: np.ndarray) -> float:
    """R² of the actions on what changed in the vector sensors; 0 where there is too little data to tell."""
    usable = (
        ~records.dones[rows + 1] & records.finite[rows] & records.finite[rows + 1] & np.isfinite(actions).all(axis=1)
    )
    rows, targets = rows[usable][:_SAMPLED_PAIRS], actions[usable][:_SAMPLED_PAIRS].astype(np.float64)
    changes = [
        values[rows + 1].astype(np.float64) - values[rows] for values in records.sensors.values() if values.ndim == 2
    ]
    features = np.column_stack([np.ones(len(rows)), *changes])[:, :_MOST_FEATURES]
    if len(rows) < 10 * features.shape[1] or not (spread := targets.var(axis=0).sum()):
        return 0.0
    residuals = targets - features @ np.linalg.lstsq(features, targets, rcond=None)[0]
    return float(1 - residuals.var(axis=0).sum() / spread)
