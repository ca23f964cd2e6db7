"""The learning benchmark's tasks, and the settings that it compares on them."""

from typing import NamedTuple

import yaml

from benchmarks.outside_envs import source_of
from unity_gym_ppo.config.section import merged
from unity_gym_ppo.scenes import catalog


class Task(NamedTuple):
    source: str
    unitys: dict  # Unity's own settings for this kind of game, where they differ from ML-Agents' defaults.
    n_steps: int  # How long the baselines run.
    own: dict  # What describes the game, so that all settings have it.
    n_episodes: int = 64  # Of each score.
    is_held_out: bool = False


_SMALL_BATCHES = {"batch_size": 128, "buffer_size": 2048, "beta": 0.01}
_PUSH_BLOCK = {"hyperparameters": _SMALL_BATCHES, "network_settings": {"hidden_units": 256}, "max_steps": 2_000_000}
_FOOD_COLLECTOR = {"network_settings": {"hidden_units": 256, "num_layers": 1}, "max_steps": 2_000_000}
_PYRAMIDS = {
    "hyperparameters": _SMALL_BATCHES,
    "network_settings": {"hidden_units": 512},
    "reward_signals": {"extrinsic": {}, "curiosity": {"strength": 0.02, "network_settings": {"hidden_units": 256}}},
    "time_horizon": 128,
    "max_steps": 10_000_000,
}
_HALLWAY = {"hyperparameters": {"batch_size": 128, "buffer_size": 1024, "beta": 0.03}, "max_steps": 10_000_000}
_3D_BALL = {
    "hyperparameters": {"batch_size": 64, "buffer_size": 12_000, "beta": 0.001, "lambd": 0.99},
    "network_settings": {"normalize": True},
    "time_horizon": 1000,
}


def location_of(name):
    return f"benchmarks.ray_scenes.{name}:{name.title()}"


def _rays(name, unitys, n_steps, own=None, **more):
    catalog.SCENES[f"rays-{name}"] = location_of(name)
    return name, Task(f"scene:rays-{name}", unitys, n_steps, own or {}, **more)


def _outside(name, gamma=0.99, unitys=_3D_BALL, n_episodes=32, **more):
    own = {"max_steps": 1_000_000, "reward_signals": {"extrinsic": {"gamma": gamma}}}
    return name, Task(source_of(name), unitys, own["max_steps"], own, n_episodes, **more)


RAY_TASKS = dict(
    [
        _rays("push", _PUSH_BLOCK, 400_000),
        _rays("collect", _FOOD_COLLECTOR, 2_000_000),
        _rays("pyramids", _PYRAMIDS, 200_000),
        _rays("hallway", _HALLWAY, 1_000_000, {"network_settings": {"memory": {}}}, is_held_out=True),
        _rays("car", _PUSH_BLOCK, 1_000_000, is_held_out=True),  # Unity has no example of a car.
    ]
)
OUTSIDE_TASKS = dict(
    [
        _outside("HalfCheetah", n_episodes=16),
        _outside("Walker2d"),
        _outside("BipedalWalker", n_episodes=16),
        _outside("LunarLander", 0.999),
        _outside("Acrobot"),
        _outside("Breakout", n_episodes=128),
        _outside("Freeway", n_episodes=8),
        _outside("DoorKey", unitys=_PUSH_BLOCK),
        _outside("Swimmer", 0.999, n_episodes=16),
        _outside("Asterix", n_episodes=128, is_held_out=True),
        _outside("KeyCorridor", unitys=_PUSH_BLOCK, is_held_out=True),
    ]
)
[_SCENES_OWN] = yaml.safe_load(catalog.settings_file("gridworld").read_text())["behaviors"].values()
_GRID_WORLD = {key: _SCENES_OWN[key] for key in ("network_settings", "reward_signals", "max_steps")}
_GRID_WORLD["hyperparameters"] = {"shared_critic": _SCENES_OWN["hyperparameters"]["shared_critic"]}
#: The last has a camera. It is only for trying the preset's ingredients.
TASKS = RAY_TASKS | OUTSIDE_TASKS | {"gridworld": Task("scene:gridworld", {}, 150_000, _GRID_WORLD, 256)}

_PRESET = {"preset": "auto"}
_LARGE = {"hidden_units": 512, "num_layers": 3}  # `precision: auto` leaves a small network in float32.
_INGREDIENTS = (
    *("recompute_advantages", "desired_kl", "scale_by_advantages", "normalize_value", "critic_layer_norm"),
    *("muon", "log_std_init", "reused_buffers", "hold_noise", "decay_logits", "overlap_updates"),
)
#: None stands for the task's own ``unitys``.
BASELINES = {"unitys": None, "defaults": {"max_steps": 2_000_000}}
SETTINGS = {
    **BASELINES,
    "auto": _PRESET,
    **{f"times-{scale}": {**_PRESET, "reward_signals": {"extrinsic": {"strength": scale}}} for scale in (0.001, 1000)},
    **{f"no-{key}": {**_PRESET, "hyperparameters": {key: 0}} for key in _INGREDIENTS},
    **{
        f"large-{precision}": {**_PRESET, "hyperparameters": {"precision": precision}, "network_settings": _LARGE}
        for precision in ("float32", "auto")
    },
    "no-use_open_segments": {**_PRESET, "hyperparameters": {"use_open_segments": False}, "time_horizon": 64},
    "no-ray_sensors": {
        **_PRESET,
        "network_settings": {"ray_sensors": {}},
        "hyperparameters": {"critic_layer_norm": False, "muon": False},
    },
}


def config_for(label, name):
    task = TASKS[name]
    return {"default_settings": merged(SETTINGS[label] or task.unitys, task.own)}
