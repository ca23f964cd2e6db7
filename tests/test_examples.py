import subprocess
import sys

from tests.conftest import ROOT


def test_the_quick_start_runs(tmp_path):
    command = [sys.executable, ROOT / "examples/quick_start.py", "--steps", "1"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Mean reward" in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "model.zip"]
