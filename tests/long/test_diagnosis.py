"""Following each warning's advice makes its game learn, and healthy games raise none."""

import re

import pytest
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.learning_tasks import OUTSIDE_TASKS, config_for
from tests.broken_games import CASES, SETTINGS
from tests.run.test_diagnosis import play_broken, run_and_listen
from tests.scoring import expert_play, mean_return, random_play
from unity_gym_ppo import UnityVecEnv
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.scenes import catalog

pytestmark = pytest.mark.long
BUILT_IN = [name for name, location in catalog.SCENES.items() if location.startswith("unity_gym_ppo.")]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CASES)
def test_the_advice_makes_the_game_learn(name, seed):
    case = CASES[name]
    assert any(re.search(case.warning, text) for text in play_broken(case, seed)[1])
    changes = {**case.settings, **case.cure}
    result, findings = run_and_listen(
        {"default_settings": SETTINGS}, f"scene:{case.mended}", seed=seed, set=changes, run_id="mended"
    )
    low, high = (mean_return(case.mended, play, 20) for play in (random_play, expert_play))
    share = (mean_reward(result.models["Aim"], case.mended) - low) / (high - low)
    print(f"{name}, seed {seed}: share {share:.3f}")
    assert (share >= 0.9, findings) == (True, [])


def mean_reward(model, scene):
    with UnityVecEnv(f"scene:{scene}", seed=1000) as env:
        return evaluate_policy(model, env, 320, deterministic=False)[0]


@pytest.mark.parametrize("scene", BUILT_IN)
def test_a_built_in_scene_raises_none(scene, capsys):
    assert main(["inspect", f"scene:{scene}"]) == 0
    assert "Finding" not in capsys.readouterr().out
    assert run_and_listen(None, f"scene:{scene}", 60_000, seed=0)[1] == []


# KeyCorridor can go 20,000 decisions without a reward, and then the warning about that is right.
@pytest.mark.parametrize("task", [name for name in OUTSIDE_TASKS if name != "KeyCorridor"])
def test_a_benchmark_task_raises_none(task):
    pytest.importorskip("minigrid", reason="needs the extra benchmarks")
    run = config_for("auto", task), OUTSIDE_TASKS[task].source, 50_000
    assert run_and_listen(*run, seed=0, set={"summary_freq": 10_000})[1] == []
