"""Judging a model's play against its record."""

import math
from collections.abc import Iterator
from typing import Any

from unity_gym_ppo.diagnosis.columns import Columns, columns_of
from unity_gym_ppo.envs.behavior_env import BehaviorEnv
from unity_gym_ppo.players.spaces import layout_changes, noted_roles, sensor_spaces
from unity_gym_ppo.results.record import About, Record
from unity_gym_ppo.unity.action_layout import ActionLayout
from unity_gym_ppo.unity.rays import bare_name

# Standard errors. More than usual, since a gate runs every night, and a best model was picked for a lucky record.
_BEYOND_CHANCE = 3.5
_MOST_SHARE = 0.75  # Of the record in the spread. With more, two or three rare failures would fail a model.
# Of the reward. The saved weights are an update or two newer than those that played, and may be that much worse.
_SLACK = 0.02


def margin(then: Record, now: Record) -> float:
    """The largest change of the mean reward that chance explains."""
    # If nothing has changed, both have one spread. Either may have missed a rare failure, and so understate it.
    share = min(then.episodes / (then.episodes + now.episodes), _MOST_SHARE)
    pooled = share * then.std_reward**2 + (1 - share) * now.std_reward**2
    variance = pooled * (1 / then.episodes + 1 / now.episodes) + then.drift**2
    return _BEYOND_CHANCE * math.sqrt(variance) + _SLACK * abs(then.mean_reward)


def why_no_comparison(about: About | None) -> str | None:
    if about is not None and about.rating is not None:
        return "It was trained in self-play, so its reward depends on its rival, which --other can fix"
    if about is None or about.record is None:
        return "It has no record of how it played, which a model gets in 20 episodes of training with 0.3.0 or later"
    return None


def columns_of_model(model: Any, about: About | None) -> list[Columns]:
    shapes = [space.shape or () for space in sensor_spaces(model.observation_space).values()]
    return columns_of(shapes, about.sensor_names, about.ray_tags) if about else columns_of(shapes, (), ())


def shape_changes(model: Any, about: About | None, env: BehaviorEnv) -> Iterator[str]:
    """What keeps the model from playing this game at all."""
    roles, names = noted_roles(env.observation_space), about.sensor_names if about else ()
    before = _sensors(columns_of_model(model, about), model, names)
    shapes = [sensor.shape for sensor in env.behavior_spec.observation_specs]
    after = _sensors(columns_of(shapes, roles["sensor_names"], roles["ray_tags"]), env, roles["sensor_names"])
    if [shape for *_, shape in before] == [shape for *_, shape in after]:
        yield from layout_changes(dict(about or {}), roles)
    else:
        yield from _size_changes(before, after)
    had, has = ActionLayout(model.action_space).spec, env.behavior_spec.action_spec
    if had.continuous_size != has.continuous_size:
        yield f"the agent had {had.continuous_size} continuous actions, and has {has.continuous_size}"
    if (branches := list(had.discrete_branches)) != list(has.discrete_branches):
        yield f"the agent's discrete branches had the sizes {branches}, and have {list(has.discrete_branches)}"


_Sensor = tuple[str, Columns, tuple[int, ...]]  # What stays of its name when it changes, its columns, and its shape.


def _sensors(columns: list[Columns], owner: Any, names: tuple[str, ...]) -> list[_Sensor]:
    shapes = (tuple(space.shape or ()) for space in sensor_spaces(owner.observation_space).values())
    return list(zip(map(bare_name, names or [""] * len(columns)), columns, shapes, strict=True))


def _size_changes(before: list[_Sensor], after: list[_Sensor]) -> Iterator[str]:
    """Sensors are paired by their names. Unity sorts them by those, so a new one moves the others."""
    unpaired = list(after)
    for name, columns, shape in before:
        if (pair := next((one for one in unpaired if name in (one[0], "")), None)) is None:
            yield f"the sensor {columns.title} is gone"
            continue
        unpaired.remove(pair)
        if pair[2] != shape:
            yield f"{columns.title} had {_in_words(columns, shape)}, and has {_in_words(*pair[1:])}"
        elif pair[1].key != columns.key and len(before) == len(after):
            yield f"{columns.title} has moved to {pair[1].key}"
    yield from (f"the sensor {columns.title} is new" for _, columns, _ in unpaired)


def _in_words(columns: Columns, shape: tuple[int, ...]) -> str:
    if columns.is_image:
        return f"{shape[2]} by {shape[1]} pixels in {shape[0]} channels"
    if len(shape) == 2:
        return f"up to {shape[0]} entities of {shape[1]} values"
    return (
        f"{shape[0]} values{'' if columns.n_tags is None else f' ({columns.n_rays} rays with {columns.n_tags} tags)'}"
    )
