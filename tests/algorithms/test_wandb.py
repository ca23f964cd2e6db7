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


@pytest.mark.extras
def test_the_callback_logs_settings_gradients_and_the_model_offline(tmp_path):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env={**os.environ, **offline}, capture_output=True, text=True
    )
    assert result.stdout.split() == ["UnityPPO", "60", "True"], result.stderr
    record = next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert b"gradients/action_head.mean.weight" in record
    assert b"rollout/ep_rew_mean" in record
    assert UnityPPO.load(tmp_path / "saved/model.zip").num_timesteps >= 1000
