import contextlib
import gc
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
import torch

from tests import broken_games, toy_scenes
from tests.pretended_gpu import pretended_gpu  # noqa: F401
from unity_gym_ppo.run.hooks.summaries import draw_curve
from unity_gym_ppo.scenes import catalog

ROOT = Path(__file__).parents[1]
# Player processes import the toy scenes too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
os.environ["TEST_PROCESS"] = str(os.getpid())
for module in (toy_scenes, broken_games):
    catalog.SCENES.update({name: f"{module.__name__}:{attribute}" for name, attribute in module.NAMES.items()})
# A shell starts background jobs with Ctrl-C ignored, and nohup with hang-ups ignored. The tests' own processes would
# inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.platform != "win32":
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
torch.set_num_threads(1)  # The tests run in parallel processes.
_pictures = {}
_started = []  # Looking through all processes takes longer than most tests, so it follows only those that start one.
sys.addaudithook(lambda event, _: _started.append(event) if event == "subprocess.Popen" else None)


def pytest_collection_finish():
    """Each full garbage collection would go through all that torch has imported, which takes longer than most tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def samples():
    """The folder of files that real Unity and mlagents-learn wrote."""
    if "UNITY_SAMPLES" not in os.environ:
        pytest.skip("UNITY_SAMPLES does not name a folder of real Unity files")
    return Path(os.environ["UNITY_SAMPLES"]).resolve(strict=True)


@pytest.fixture(autouse=True)
def _each_kind_of_curve_is_drawn_once(monkeypatch):
    """Drawing takes longer than most runs here. A new name, a second panel or extreme values are still drawn."""

    def draw(behavior, points, ratings):
        if not all(abs(value) < 1e6 for point in points for value in point):
            return draw_curve(behavior, points, ratings)
        if (kind := (behavior, bool(ratings))) not in _pictures:
            _pictures[kind] = draw_curve(behavior, points, ratings)
        return _pictures[kind]

    monkeypatch.setattr("unity_gym_ppo.run.hooks.summaries.draw_curve", draw)


@pytest.fixture(autouse=True)
def _no_player_is_left():
    _started.clear()
    yield
    assert not _started or not psutil.wait_procs(running_players(), timeout=5)[1], "a player outlived its test"


def running_players():
    """The players that this process has started, found by their environment so that orphans count too."""
    players = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if "--mlagents-port" in process.cmdline() and process.environ().get("TEST_PROCESS") == str(os.getpid()):
                players.append(process)
    return players
