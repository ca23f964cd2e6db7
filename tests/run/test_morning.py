"""What a run leaves for someone who was not watching."""

import re
import warnings
from pathlib import Path

import pytest

from tests.algorithms.test_ppo import read_scalars
from tests.helpers import quick_config
from tests.run.test_run import RUN
from unity_gym_ppo import train
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.config.yaml_file import dump_yaml

CONSOLE = RUN / "run_logs/console.log"


def test_the_console_is_kept_once_with_its_warnings_and_errors_and_goes_on_after_a_resume(capsys):
    Path("run.yaml").write_text(dump_yaml(quick_config(max_steps=200, behaviors={"Absent": {}}, stop_at_reward=99)))
    assert main(["train", "run.yaml", "--env=scene:level", "--behavior=Toy"]) == 0
    shown = "".join(capsys.readouterr()).splitlines()
    kept = [re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d  (.*)", line)[1] for line in CONSOLE.read_text().splitlines()]
    assert sorted(kept) == sorted(shown)
    assert "warning: Toy has ended short of its stop_at_reward of 99. Its mean reward is 0.000." in kept

    show = warnings.showwarning
    with pytest.raises(Exception, match="reported nan"), pytest.warns(UserWarning, match="explores nothing"):
        train(quick_config(environment_parameters={"poison": 0}), "scene:poisoned", run_id="nan", deterministic=True)
    assert re.search(
        "warning: .*explores.*error: .*reported nan", Path("results/nan/run_logs/console.log").read_text(), re.S
    )
    assert warnings.showwarning is show

    train(quick_config(max_steps=300), "scene:level", resume=True)
    assert re.search("step 200 .*Resuming.*step 300 ", CONSOLE.read_text(), re.DOTALL)
    train(quick_config(max_steps=100), "scene:level", force=True)
    assert "step 200 " not in CONSOLE.read_text()


def test_a_run_that_reaches_its_reward_is_not_called_short(recwarn):
    train(quick_config(stop_at_reward=1, environment_parameters={"level": 2}), "scene:level")
    assert not [one for one in recwarn if "short" in str(one.message)]


def test_parameters_reach_tensorboard():
    ranges = {"sampler_type": "multirangeuniform", "sampler_parameters": {"intervals": [[0, 1], [4, 7]]}}
    train(quick_config(max_steps=100, environment_parameters={"level": 2, "mass": ranges}), "scene:level")
    scalars = read_scalars(RUN / "Toy")[0]
    assert [scalars[f"Environment/Parameters/{name}"][-1][1] for name in ("level", "mass")] == [2, 4.25]


@pytest.mark.parametrize(("threshold", "lesson"), [(1100, 1), (5000, 0)])
def test_a_lesson_can_end_on_a_rating(threshold, lesson):
    criteria = {"behavior": "Toy", "measure": "Elo", "threshold": threshold}
    lessons = [{"name": "A", "value": 1, "completion_criteria": criteria}, {"name": "B", "value": 2}]
    parameters = {"level": {"curriculum": lessons}}
    config = quick_config(environment_parameters=parameters, self_play={"team_change": 10**6})
    assert train(config, "scene:teams", seed=0).models["Toy"].training_state.run.lessons == {"level": lesson}
    with pytest.raises(ValueError, match="the measure elo, which needs self_play in Toy"):
        train(quick_config(environment_parameters=parameters), "scene:teams", force=True)
    train(quick_config(environment_parameters=parameters, max_steps=100), "scene:teams", force=True, self_play=True)
