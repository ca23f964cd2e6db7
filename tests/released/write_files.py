"""Writes the stored files of the importable release: ``python -m tests.released.write_files FOLDER``.

Run it again, into a new folder, only when a format's version rises. It uses the public API and a toy scene.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import tests.conftest  # noqa: F401  # It lists the toy scenes.
from unity_gym_ppo import UnityPOCA, UnityPPO, UnitySAC, UnityVecEnv, record_demo, train
from unity_gym_ppo.cli.main import main

NETWORK = {"hidden_units": 4, "num_layers": 1, "normalize": True}
LESSONS = [
    {
        "name": "first",
        "value": 0,
        "completion_criteria": {"behavior": "Duel", "measure": "progress", "threshold": 0.5},
    },
    {"name": "second", "value": 1},
]
PRESET = {"preset": "auto"}  # From format 2 on.
SELF_PLAY = {
    "behaviors": {
        "Duel": {
            **PRESET,
            "max_steps": 1600,
            "summary_freq": 400,
            "checkpoint_interval": 800,
            "time_horizon": 16,
            "hyperparameters": {"buffer_size": 128, "batch_size": 64},
            "network_settings": NETWORK,
            "self_play": {"save_steps": 300, "team_change": 600, "window": 3, "play_against_latest_model_ratio": 0},
        }
    },
    "environment_parameters": {"level": {"curriculum": LESSONS}},
}
# From format 3 on.
LEAGUE = {"default_settings": {**SELF_PLAY["behaviors"]["Duel"], "self_play": {"save_steps": 300, "window": 3}}}


def record_forager():
    """The recording that the PPO model names, in the working folder."""
    with UnityVecEnv("scene:forage", seed=0) as env:
        record_demo(UnityPPO("MlpPolicy", env, seed=0, policy_kwargs=NETWORK), env, "forager.demo", 2)


def play(model):
    """Its likeliest actions over three fixed observations, carrying any memory."""
    rng, state, played = np.random.default_rng(0), None, []
    for _ in range(3):
        observation = {
            key: rng.normal(size=space.shape) if key.startswith("obs") else np.ones(space.shape, np.int8)
            for key, space in model.observation_space.items()
        }
        action, state = model.predict(observation, state, deterministic=True)
        played += np.hstack(list(action.values()) if isinstance(action, dict) else [action]).tolist()
    return played


def write(folder):
    record_forager()
    signals = {
        "extrinsic": {"gamma": 0.9},
        "curiosity": {"strength": 0.1, "network_settings": NETWORK},
        "rnd": {"strength": 0.1, "network_settings": NETWORK},
        "gail": {"demo_path": "forager.demo", "use_vail": True, "network_settings": NETWORK},
    }
    ppo = UnityPPO(
        "MlpPolicy",
        UnityVecEnv("scene:forage"),
        buffer_size=128,
        batch_size=64,
        time_horizon=8,
        clip_range=lambda remaining: 0.1 + 0.1 * remaining,
        reward_signals=signals,
        behavioral_cloning={"demo_path": "forager.demo", "steps": 5000},
        policy_kwargs={**NETWORK, "memory_size": 4, "sequence_length": 4},
        seed=0,
        **PRESET,
    )
    ppo.learn(1000).save(folder / "ppo.zip")
    sac = UnitySAC(
        "MlpPolicy",
        UnityVecEnv("scene:forage"),
        buffer_size=300,
        batch_size=16,
        steps_per_update=16,
        policy_kwargs=NETWORK,
        seed=0,
    )
    sac.learn(800).save(folder / "sac.zip")
    sac.save_replay_buffer(folder / "replay_buffer.zip")
    poca = UnityPOCA(
        "MlpPolicy", UnityVecEnv("scene:sacrifice"), buffer_size=128, batch_size=64, policy_kwargs=NETWORK, seed=0
    )
    poca.learn(500).save(folder / "poca.zip")
    rays = UnityPPO(
        "MlpPolicy", UnityVecEnv("scene:corridor"), buffer_size=128, policy_kwargs=NETWORK, seed=0, **PRESET
    )
    rays.learn(1000).save(folder / "rays.zip")
    student = ["-o", "student", "--hidden-units", "4", "--num-layers", "1", "--steps", "500", "--episodes", "2"]
    assert main(["distill", str(folder / "poca.zip"), "--env", "scene:sacrifice", "--seed", "0", *student]) == 0
    distilled = UnityPPO.load(shutil.copy("student.zip", folder / "distilled.zip"))
    duel = train(SELF_PLAY, "scene:duel", seed=0, run_id="duel").models["Duel"]
    league = train(LEAGUE, "scene:duel", seed=0, run_id="league").models["Duel"]
    shutil.make_archive(folder / "results", "zip", "results")
    models = {
        "ppo": ppo,
        "sac": sac,
        "poca": poca,
        "rays": rays,
        "distilled": distilled,
        "duel": duel,
        "league": league,
    }
    expected = {name: {"steps": model.num_timesteps, "actions": play(model)} for name, model in models.items()}
    expected["sac"]["transitions"] = sac.replay_buffer.n_transitions
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write(target)
