import os
import subprocess
import sys

import pytest

from unity_gym_ppo import UnityPPO

SCRIPT = """
import wandb
from wandb.integration.sb3 import WandbCallback
from unity_gym_ppo import UnityPPO, UnityVecEnv

with wandb.init(project="test", sync_tensorboard=True) as run:
    env = UnityVecEnv("scene:ball")
    model = UnityPPO("MultiInputPolicy", env, buffer_size=240, batch_size=60, tensorboard_log="tb")
    model.learn(1000, WandbCallback(model_save_path="saved", model_save_freq=20, gradient_save_freq=2))
    print(run.config["algo"], run.config["batch_size"], run.offline)
"""
RUN = """
import wandb
from unity_gym_ppo import train

with wandb.init(project="test", sync_tensorboard=True):
    train({"default_settings": {"max_steps": 3000, "summary_freq": 1000}}, "scene:ball")
"""
pytestmark = pytest.mark.extras


def run_offline(script, folder):
    """Returns what it printed, and wandb's record of it."""
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(folder)}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env={**os.environ, **offline}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout, next(folder.glob("wandb/offline-run-*/*.wandb")).read_bytes()


@pytest.mark.long
def test_the_callback_logs_settings_gradients_and_the_model_offline(tmp_path):
    printed, record = run_offline(SCRIPT, tmp_path)
    assert printed.split() == ["UnityPPO", "60", "True"]
    assert b"gradients/action_head.mean.weight" in record
    assert b"rollout/ep_rew_mean" in record
    assert UnityPPO.load(tmp_path / "saved/model.zip").num_timesteps >= 1000


@pytest.mark.long
def test_a_runs_curves_are_synced(tmp_path):
    assert run_offline(RUN, tmp_path)[1].count(b"Environment/Cumulative Reward") >= 3
