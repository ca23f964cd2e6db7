"""The manual's code blocks run, and its tutorial is the simulated scene's game."""

import os
import subprocess
import sys

import pytest
import yaml

from tests.helpers import needs_posix
from tests.manual import ROOT, blocks
from tests.stand_in_hub import stand_in_hub
from unity_gym_ppo.scenes.catalog import settings_file

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@needs_posix
@pytest.mark.extras
@pytest.mark.timeout(600)
@pytest.mark.usefixtures("samples")
def test_every_code_block_runs(tmp_path):
    (folder := tmp_path / "files").mkdir()
    with stand_in_hub(tmp_path / "home") as hub:
        environment = {**os.environ, **hub.environment, "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
        command = [sys.executable, "-m", "tests.manual", *filter(blocks, PAGES)]
        assert subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL).returncode == 0
    assert "Seeker.onnx" in hub.repos["my-name/seeker"]


def test_the_tutorials_settings_are_its_scenes():
    [text] = [text for language, text in blocks(ROOT / "docs/tutorial.md") if language == "yaml"]
    assert yaml.safe_load(text) == yaml.safe_load(settings_file("seeker").read_text())
