"""What a model's file says about the model: where it comes from, and how it played when it was saved.

The names of the fields are keys in the zip and in the ``.onnx``, so renaming one takes a new format version.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

LEAST_EPISODES = 20  # A model is judged on at least this many.


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Spread(_Stored):
    """Of each of a sensor's columns, over ``count`` observations."""

    count: PositiveInt
    mean: list[float]
    std: list[NonNegativeFloat]

    @model_validator(mode="after")
    def _check(self) -> "Spread":
        if len(self.mean) != len(self.std):
            raise ValueError("a sensor has more means than spreads, or fewer")
        return self


class Record(_Stored):
    episodes: PositiveInt
    mean_reward: float
    std_reward: NonNegativeFloat
    #: How far the true mean reward moved about while these episodes were played, since the model was learning.
    drift: NonNegativeFloat
    mean_length: float
    #: The share of episodes that reached a time limit.
    timed_out: float
    #: The game's own. One that is a sum is given for an episode.
    statistics: dict[str, float]
    #: By sensor. What an episode begins with is up to the game alone. What follows is also up to the model.
    at_start: list[Spread]
    in_play: list[Spread]

    def summary(self) -> dict[str, Any]:
        """As ``eval --json`` has it."""
        return self.model_dump(exclude={"at_start", "in_play", "drift"})


class About(_Stored):
    run: str | None = None
    step: int
    #: With self-play, the ELO.
    rating: float | None = None
    sensor_names: tuple[str, ...] = ()
    ray_tags: tuple[tuple[str, NonNegativeInt], ...] = ()
    record: Record | None = None
