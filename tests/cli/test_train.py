import re
import signal
import subprocess
import sys

import onnx
import pytest

from tests.algorithms.test_ppo import read_scalars
from tests.helpers import needs_posix, weights
from unity_gym_ppo import UnityPPO
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.results.folder import file_name

CONFIG = """\
default_settings:
  max_steps: 400
  summary_freq: 100
  checkpoint_interval: 100
  keep_checkpoints: 2
  time_horizon: 8
  hyperparameters: {buffer_size: 64, batch_size: 32}
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.yaml").write_text(CONFIG)


def test_a_run_writes_its_model_and_says_where(tmp_path, capsys):
    arguments = ["train", "run.yaml", "--env", "player:ball", "--run-id", "my run", "--seed", "3", "--num-envs", "2"]
    assert main([*arguments, "--env-args", "--agents", "2"]) == 0
    run = tmp_path / "results" / "my run"
    printed = capsys.readouterr().out.splitlines()
    said = dict(map(str.strip, line.split(":", 1)) for line in printed[-5:] if ":" in line)
    assert [tmp_path / said[title] for title in ("Model for Unity", "Checkpoint", "TensorBoard logs")] == [
        run / "3DBall.onnx",
        run / "3DBall/checkpoint.zip",
        run / "3DBall",
    ]
    assert onnx.load(run / "3DBall.onnx").graph.input[0].name == "obs_0"
    assert sorted(path.name for path in run.glob("*/*.zip")) == [
        "3DBall-300.zip",
        "3DBall-400.zip",
        "best.zip",
        "checkpoint.zip",
    ]
    assert [step for step, _ in read_scalars(run / "3DBall")[0]["Policy/Learning Rate"]] == [100, 200, 300, 400]
    first = weights(UnityPPO.load(run / "3DBall/checkpoint"))

    assert main(arguments) == 1
    assert "--force" in capsys.readouterr().err
    assert main([*arguments, "--force", "--env", "no/such/build"]) == 1
    assert (run / "3DBall.onnx").exists()
    assert main([*arguments, "--force", "--env", "scene:ball", "--env-args", "--agents", "2"]) == 0
    assert weights(UnityPPO.load(run / "3DBall/checkpoint")).equal(first)
    assert len(list(run.glob("*/events*"))) == 1


def test_force_never_empties_a_folder_that_is_no_run(tmp_path, capsys):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/draft.txt").touch()
    assert main(["train", "run.yaml", "--env", "scene:toy", "--results-dir", ".", "--run-id", "thesis", "--force"]) == 1
    assert "not a run" in capsys.readouterr().err
    assert (tmp_path / "thesis/draft.txt").exists()


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("My Behavior", "My Behavior"),
        ("..", ".%2E"),
        ("../a\\b:c", "..%2Fa%5Cb%3Ac"),
        ("NUL", "%4EUL"),
        ("Größe", "Größe"),
    ],
)
def test_users_text_stays_one_file_name(text, name):
    assert file_name(text) == name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.yaml"], "absent.yaml"),
        (["--env", "scene:bal"], "Did you mean 'ball'"),
        (["--env", "scene:ball", "--num-envs", "0"], "num_envs .* not '0'"),
        (["run.yaml", "--env", "scene:together", "--behavior", "Erly"], "Did you mean 'Early"),
        (["--env", "scene:ball", "--resume"], "no run 'ppo'"),
        (["--env", "scene:ball", "--initialize-from", "first"], "no run 'first'"),
        (["--env", "scene:ball", "--width", "wide"], "width should be a number"),
        (["--env", "scene:ball", "--import", "absent"], "No module named 'absent'"),
        (["run.yaml", "--env", "scene:toy", "--torch-device", "gpu"], "device 'gpu'"),
    ],
)
def test_a_users_mistake_is_one_message(arguments, message, capsys):
    assert main(["train", *arguments]) == 1
    assert re.fullmatch(f"error: .*{message}.*\n", capsys.readouterr().err)


def test_a_run_that_fails_saves_first(tmp_path, capsys):
    (tmp_path / "run.yaml").write_text(CONFIG + "environment_parameters: {poison: 0, from: 45}")
    assert main(["train", "run.yaml", "--env", "scene:poisoned"]) == 1
    assert "reported nan" in capsys.readouterr().err
    assert UnityPPO.load(tmp_path / "results/ppo/Toy/checkpoint")._n_updates == 3
    assert (tmp_path / "results/ppo/Toy.onnx").exists()


def test_a_failed_export_costs_no_checkpoint_and_does_not_end_training(tmp_path, capsys, monkeypatch):
    def blocked(*_):
        raise PermissionError("The file is open in another program.")

    with monkeypatch.context() as patch:
        patch.setattr("unity_gym_ppo.export.exporter.atomic_write", blocked)
        assert main(["train", "run.yaml", "--env", "scene:toy"]) == 1
    assert capsys.readouterr().err.count("its checkpoint is safe") >= 4
    assert UnityPPO.load("results/ppo/Toy/checkpoint").num_timesteps == 400
    assert main(["export", "results/ppo/Toy/checkpoint.zip", "-o", "toy_v1.5"]) == 0
    assert onnx.load(tmp_path / "toy_v1.5.onnx").graph.input[0].name == "obs_0"


@needs_posix
@pytest.mark.extras
def test_ctrl_c_saves_and_exports(tmp_path):
    command = [sys.executable, "-m", "unity_gym_ppo", "train", "--env", "player:basic"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        next(line for line in run.stdout if "mean reward" in line)
        run.send_signal(signal.SIGINT)
        rest = run.stdout.read()
    assert (run.returncode, "Stopped early" in rest, "Traceback" in rest) == (0, True, False)
    assert 2000 <= UnityPPO.load(tmp_path / "results/ppo/Basic/checkpoint").num_timesteps < 12000
    assert (tmp_path / "results/ppo/Basic.onnx").exists()
