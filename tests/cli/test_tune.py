"""``tune`` and ``compare``."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from PIL import Image

from tests.helpers import quick_config
from tests.run.processes import read_until
from unity_gym_ppo import UnityPPO, load_config, train
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.config.yaml_file import dump_yaml
from unity_gym_ppo.tuning.search_space import search_space

needs_optuna = pytest.mark.skipif(not importlib.util.find_spec("optuna"), reason="needs the extra tune")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(space, **settings):
    Path("run.yaml").write_text(dump_yaml({**quick_config(**settings), "search_space": space}))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"learning_rat": [1]}, "search_space names 'learning_rat'.*Did you mean"),
        ({"beta": 0.1}, "list of choices"),
        ({"beta": {"min": 1, "max": 0}}, "search_space.beta.min is above max"),
        ({"beta": {"min": 0, "max": 1, "log": True}}, "above 0"),
        ({"beta": {"low": 0, "max": 1}}, "low is not a setting"),
        ({"batch_size": [64, 0]}, "search_space: .*batch_size"),
    ],
)
def test_a_wrong_space_is_refused_before_any_trial(space, message):
    write_file(space)
    with pytest.raises(ValueError, match=message):
        search_space(load_config("run.yaml"))


def test_a_range_is_of_whole_numbers_if_its_setting_is_and_each_trainer_has_a_default():
    write_file({"num_epoch": {"min": 1, "max": 9}, "gamma": {"min": 0, "max": 1}, "net_arch": [[8], [8, 4]]})
    space = search_space(load_config("run.yaml"))
    assert (space["num_epoch"].whole, space["gamma"].whole, space["net_arch"]) == (True, False, [[8], [8, 4]])
    for changes, key in [({}, "num_epoch"), ({"trainer_type": "sac"}, "tau"), ({"preset": "auto"}, "desired_kl")]:
        assert key in search_space(load_config(None, set=changes))


@needs_optuna
def test_a_study_prunes_what_is_behind_and_repeats_what_was_cut_off(tmp_path):
    from unity_gym_ppo.tuning.study import Study

    (folder := tmp_path / "a#b%20").mkdir()
    space = search_space(load_config(None))
    study = Study(folder / "study.db", space, 0)
    first, *others = (study.ask() for _ in range(4))
    for trial in others[:2]:
        assert not study.is_poor(trial.number, 5, 1.0)
        study.tell(trial.number, float(trial.number), "")
    study.close()
    study = Study(folder / "study.db", space, 0)
    again = [study.ask(), study.ask()]
    assert sorted((one.changes for one in again), key=len) == [first.changes, others[2].changes]
    study.is_poor(again[0].number, 5, 1.0)
    study.tell(again[0].number, 0.0, "")
    assert [study.is_poor(again[1].number, tenth, 0.0) for tenth in (1, 5)] == [False, True]
    assert [one.number for one in study.ranking()] == [2, 1, again[0].number]
    study.close()


@needs_optuna
@pytest.mark.long
def test_a_search_survives_a_kill_and_its_best_file_trains(capsys):
    write_file({"learning_rate": [0.01]}, max_steps=3000, stop_at_reward=-9, hyperparameters={"learning_rate": 0})
    arguments = ["tune", "run.yaml", "--env", "scene:basic", "--trials", "3", "--jobs", "2", "--seed", "0"]
    with subprocess.Popen(
        [sys.executable, "-m", "unity_gym_ppo", *arguments], stdout=subprocess.PIPE, text=True
    ) as run:
        read_until(run, "Trial ")
        trials = psutil.Process(run.pid).children()
        run.kill()
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in psutil.wait_procs(trials, timeout=30)[1])
    for more, message in [([], "Go on with --resume"), (["--resume", "--set", "beta=1"], "other settings")]:
        assert main([*arguments, *more]) == 1
        assert message in capsys.readouterr().err
    assert main([*arguments, "--resume"]) == 0
    assert re.search("The best is trial .* with learning_rate=0.01", capsys.readouterr().out)
    result = train("results/tune/best.yaml")
    assert (
        result.models["Basic"].num_timesteps
        < 3000
        <= UnityPPO.load(max(Path("results/tune").glob("*/*/checkpoint.zip"))).num_timesteps
    )
    assert (result.folder, result.models["Basic"].learning_rate) == (Path("results/ppo"), 0.01)


@needs_optuna
@pytest.mark.long
def test_self_play_is_scored_by_matches(capsys):
    write_file({"learning_rate": [0.01]}, max_steps=4000, self_play={}, hyperparameters={"learning_rate": 0})
    assert main(["tune", "run.yaml", "--env", "scene:duel", "--trials", "3", "--jobs", "2", "--seed", "0"]) == 0
    assert re.search(
        "Ratings against each other.*The best is trial [12], which won .* against trial-0",
        capsys.readouterr().out,
        re.DOTALL,
    )


@needs_optuna
def test_tune_needs_a_build_and_leaves_a_run_alone(capsys):
    train(quick_config(), "scene:cue", run_id="tune")
    for more, message in [([], "needs a build"), (["--env", "scene:cue"], "something other than a search")]:
        assert main(["tune", *more]) == 1
        assert message in capsys.readouterr().err


def test_compare_joins_seeds_and_names_what_differs(capsys):
    for name, level, seed in [("a", 1, 0), ("b", 1, 1), ("$c_$", 3, 0)]:
        train(quick_config(environment_parameters={"level": level}), "scene:level", run_id=name, seed=seed)
    shutil.copytree("results/a", "results/bare", ignore=shutil.ignore_patterns("*.yaml"))
    capsys.readouterr()
    assert main(["compare", "results", "results/a", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["Toy"]["rows"]
    assert [(row["runs"], row["finals"], row["steps"], [*row["settings"].values()]) for row in rows] == [
        (["$c_$"], [3], 400, [3]),
        (["a", "b"], [1, 1], 400, [1]),
        (["bare"], [1], 400, []),
    ]
    with Image.open("compare.png") as picture:
        assert picture.size == (800, 450)
    assert main(["compare", "results/a", "--tag", "Environment/Episode Length"]) == 0
    assert re.search(r"1.000 +400  a", capsys.readouterr().out)
    for arguments, message in [(["results", "--tag", "Policy/Entrop"], "Did you mean"), (["a"], "no folder a")]:
        assert main(["compare", *arguments]) == 1
        assert message in capsys.readouterr().err


def test_compare_keeps_trainers_and_players_apart(capsys):
    for name, arguments in [("ours", []), ("crowd", ["--agents", "2"])]:
        train(quick_config(), "scene:level", run_id=name, env_args=arguments)
    shutil.copytree("results/ours", "results/theirs", ignore=shutil.ignore_patterns("*.zip"))
    Path("results/theirs/Toy/checkpoint.pt").touch()
    capsys.readouterr()
    assert main(["compare", "results", "--json"]) == 0
    assert {one["runs"][0]: one["settings"] for one in json.loads(capsys.readouterr().out)["Toy"]["rows"]} == {
        "ours": {"trainer": "unity-gym-ppo", "env_args": None},
        "crowd": {"trainer": "unity-gym-ppo", "env_args": "--agents 2"},
        "theirs": {"trainer": "mlagents-learn", "env_args": None},
    }
