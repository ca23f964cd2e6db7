import ctypes
import io
import shlex
import socket
import sys
import zipfile
from importlib.resources import files

import numpy as np
import pytest
import torch
from stable_baselines3.common.evaluation import evaluate_policy

from tests.scoring import expert_play, mean_return, random_play
from unity_gym_ppo import UnityPPO, UnitySAC, UnityVecEnv, record_demo
from unity_gym_ppo.scenes.catalog import settings_file

IS_WINDOWS = sys.platform == "win32"
#: Under Wine 8, gRPC's own client aborts when it sends several megabytes.
IS_WINE = IS_WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
needs_posix = pytest.mark.skipif(IS_WINDOWS, reason="needs a shell, signals, links or a file's mode")
needs_windows = pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows")
QUICK = {"buffer_size": 64, "batch_size": 32, "time_horizon": 8, "n_epochs": 2}


def quick_model(env, model_class=UnityPPO, policy="MultiInputPolicy", **changes):
    policy_kwargs = {"hidden_units": 16, **changes.pop("policy_kwargs", {})}
    return model_class(policy, env, **{**QUICK, "seed": 0, "policy_kwargs": policy_kwargs, **changes})


def quick_sac(env, model_class=UnitySAC, policy="MultiInputPolicy", **changes):
    policy_kwargs = {"hidden_units": 16, **changes.pop("policy_kwargs", {})}
    quick = {"buffer_size": 1000, "batch_size": 32, "steps_per_update": 8, "seed": 0, "policy_kwargs": policy_kwargs}
    return model_class(policy, env, **{**quick, **changes})


def quick_config(**changes):
    """A configuration for any behavior, for a few small updates."""
    settings = {"max_steps": 400, "summary_freq": 100, "time_horizon": 8, "network_settings": {"hidden_units": 16}}
    settings["hyperparameters"] = {"buffer_size": 64, "batch_size": 32, **changes.pop("hyperparameters", {})}
    rest = {key: changes.pop(key) for key in ("environment_parameters", "behaviors") if key in changes}
    return {"default_settings": {**settings, **changes}, **rest}


def write_build(path, *python_arguments):
    """An executable that stands in for a Unity build. On Windows it is one of the launchers that pip makes."""
    if IS_WINDOWS:
        line, script = [sys.executable, *map(str, python_arguments)], io.BytesIO()
        with zipfile.ZipFile(script, "w") as archive:
            call = f"os._exit(ctypes.c_int32(subprocess.call({line!r} + sys.argv[1:])).value)"
            archive.writestr("__main__.py", f"import ctypes, os, subprocess, sys; {call}")
        launcher = files("pip._vendor.distlib").joinpath("t64.exe").read_bytes()
        path = path.with_name(f"{path.name.removesuffix('.x86_64')}.exe")
        path.write_bytes(launcher + f'#!"{sys.executable}" -S\n'.encode() + script.getvalue())
        return path
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, *map(str, python_arguments)])} "$@"\n')
    path.chmod(0o755)
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def zero_actions(env):
    return env._action_layout.to_space(env.behavior_spec.action_spec.empty_action(env.num_envs))


def weights(model):
    return torch.cat([tensor.flatten().double().cpu() for tensor in model.policy.state_dict().values()])


def game_stats(env):
    return {key: stat.value for key, stat in env.player_pool.collect_stats().items()}


def train_scene(source, seed, **changes):
    """Train with the scene's own settings. Nothing is logged, so the env keeps the game's statistics."""
    with UnityVecEnv(source, seed=seed) as env:
        model = UnityPPO.from_config(
            settings_file(source.partition(":")[2]), env, seed=seed, summary_freq=None, **changes
        )
        return model.learn(model.max_steps, log_interval=None)


def record_expert(scene, path, n_episodes, env_args=(), **options):
    with UnityVecEnv(f"scene:{scene}", seed=2000, env_args=env_args) as env:
        [game] = env.player_pool.players[0].scenes.values()

        def expert(_):
            actions, chosen = env.behavior_spec.action_spec.empty_action(env.num_envs), expert_play(game, game.waiting)
            rows = env.row_tables.deciding_rows(env.behavior)
            for kind in ("continuous", "discrete"):
                if getattr(actions, kind).size:
                    getattr(actions, kind)[rows] = getattr(chosen, kind)
            return env._action_layout.to_space(actions)

        return record_demo(expert, env, path, n_episodes, **options)


def score(model, scene, episodes):
    """The mean return of the sampling policy, on a seed that no test trains on."""
    with UnityVecEnv(f"scene:{scene}", seed=1000) as env:
        mean, _ = evaluate_policy(model, env, episodes, deterministic=False)
        assert "Scene/Masked Actions" not in game_stats(env)
    return float(np.round(mean, 4))


def share_of_gap(model, scene, episodes, yardstick_episodes=20):
    """0 for random play and 1 for the scene's expert. A scene is learned at 0.9."""
    low, high = (mean_return(scene, play, yardstick_episodes) for play in (random_play, expert_play))
    return (score(model, scene, episodes) - low) / (high - low)
