"""The scripts and the notebooks, at a small budget."""

import copy
import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.forked import Forked
from tests.helpers import write_build
from tests.stand_in_hub import stand_in_hub
from unity_gym_ppo import OnnxPolicy
from unity_gym_ppo.scenes.catalog import settings_file

PLAYER = ["-m", "unity_gym_ppo.scenes.player"]
ECHOING_PLAYER = """
import runpy
from unity_gym_ppo.scenes.academy import Academy

Academy._apply = lambda self, data: setattr(self, "heard", data if b"training" in data else b"")
Academy._collect_stats = lambda self: self.heard
runpy.run_module("unity_gym_ppo.scenes.player", run_name="__main__")
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    with Forked(*arguments) as process:
        output = process.stdout.read()
    assert process.wait() == 0, output
    return output


@pytest.mark.extras
@pytest.mark.parametrize("script", ["quick_start", "custom_policy", "custom_signal"])
def test_a_script_trains_saves_and_exports(script, tmp_path):
    assert "into Unity" in run(ROOT / f"examples/{script}.py", "--steps", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "model.zip"]


@pytest.mark.extras
def test_the_script_for_a_build_exports_its_best_model(tmp_path):
    build = write_build(tmp_path / "Game", *PLAYER, "hallway")
    assert "New best" in run(ROOT / "examples/own_build.py", build, settings_file("hallway"), "--steps", 1000)
    assert OnnxPolicy(tmp_path / "best.onnx").action_space.shape == (2,)


@pytest.mark.long
def test_the_script_for_the_editor_waits_for_play(tmp_path):
    command = [sys.executable, ROOT / "examples/editor.py", "--steps", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as trainer:
        assert any("Press Play" in line for line in trainer.stderr)
        run(*PLAYER, "ball")
    assert (trainer.returncode, OnnxPolicy(tmp_path / "model.onnx").action_space.shape) == (0, (2,))


@pytest.mark.extras
def test_the_script_with_a_side_channel_is_heard_and_answered(tmp_path):
    build = write_build(tmp_path / "Game", "-c", ECHOING_PLAYER, "ball")
    output = run(ROOT / "examples/custom_side_channel.py", build, "--steps", 1)
    assert output.count("The game says: training starts\n") == 1


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.name, marks=pytest.mark.extras if path.stem == "quick_start" else pytest.mark.long)
        for path in sorted(ROOT.glob("examples/*.ipynb"))
    ],
)
def test_a_notebook_plots_and_animates_with_each_cell_run_twice(name, tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "examples" / name, as_version=4)
    [budget] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    budget.source += "\nSTEPS, TRIALS, REPO_ID = 5000, 2, 'me/game'"
    notebook.cells = [copy.deepcopy(cell) for cell in notebook.cells for _ in range(2)]
    for number, cell in enumerate(notebook.cells):
        cell.id = str(number)
    shutil.copy(ROOT / "examples/display.py", tmp_path)
    with stand_in_hub(tmp_path / "home") as hub:
        NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute(env=os.environ | hub.environment)
    assert ("Soccer.onnx" in hub.repos.get("me/game", ())) == (name == "team_game.ipynb")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert {"image/png", "image/gif"} <= {kind for output in outputs for kind in output.get("data", ())}
    assert [
        output.text for output in outputs if "unity_gym_ppo" in output.get("text", "") and output.name == "stderr"
    ] == []
