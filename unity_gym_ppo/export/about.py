"""What a model of any kind says about itself."""

from typing import Any

from unity_gym_ppo.results.record import About


def about_model(model: Any) -> About | None:
    """None for SB3's own models, and for an ``.onnx`` of ML-Agents or of a release before 0.3.0."""
    if (state := getattr(model, "training_state", None)) is None:
        return getattr(model, "about", None)
    return About(
        run=state.run.name,
        step=state.progress.num_timesteps,
        rating=state.run.self_play and state.run.self_play.elo,
        sensor_names=state.policy.settings.sensor_names,
        ray_tags=state.policy.settings.ray_tags,
        record=state.latest_record(),
    )
