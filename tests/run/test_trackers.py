"""``--track``, with each tracker's own offline store."""

import importlib.util
import os
import subprocess
import sys

import pytest

SCRIPT = """
from unity_gym_ppo.cli.main import main

flags = ["train", "--env", "scene:basic", "--track", "wandb", "--track", "mlflow", "--set", "summary_freq=200"]
assert main([*flags, "--set", "max_steps=400"]) == main([*flags, "--set", "max_steps=600", "--resume"]) == 0

import mlflow

[run] = mlflow.search_runs(search_all_experiments=True, output_format="list")
history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "Basic/Environment/Cumulative Reward")
print(run.info.run_name, run.info.status, run.data.params["behaviors.Basic.max_steps"], *(one.step for one in history))

mlflow.set_tracking_uri(mlflow.get_tracking_uri() + "2")
assert main([*flags[:3], *flags[5:], "--resume", "--set", "max_steps=9000", "--set", "learning_rate=1e30"]) == 1
print(*(run.info.status for run in mlflow.search_runs(search_all_experiments=True, output_format="list")))
"""


@pytest.mark.extras
@pytest.mark.skipif(not all(map(importlib.util.find_spec, ("wandb", "mlflow"))), reason="needs both trackers")
def test_both_get_the_settings_and_the_curves_and_a_resumed_run_stays_one(tmp_path):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path), "DO_NOT_TRACK": "true"}
    offline |= {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db", "MLFLOW_DISABLE_TELEMETRY": "true"}
    line = [sys.executable, "-c", SCRIPT]
    result = subprocess.run(line, cwd=tmp_path, env={**os.environ, **offline}, capture_output=True, text=True)
    lines = result.stdout.splitlines()
    assert ("ppo FINISHED 400 200 400 600" in lines, lines[-1]) == (True, "FAILED"), result.stderr
    records = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert (len(records), len({record.name for record in records})) == (2, 1)
    assert all(part in records[0].read_bytes() for part in (b"Basic/Environment/Cumulative Reward", b"batch_size"))
