"""``tune``."""

import importlib.util
import json
import multiprocessing
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import torch
from mlagents_envs.exception import UnityEnvironmentException

from tests.helpers import quick_config
from tests.run.processes import read_until
from tests.tools.test_compare import write_unity_build
from tests.toy_scenes import Early, Level
from unity_gym_ppo import UnityPPO, load_config, train
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.config.yaml_file import dump_yaml
from unity_gym_ppo.run.game import open_game
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.tools.tuning.search_space import search_space

LevelAndEndless = (Level, Early)
needs_optuna = pytest.mark.skipif(not importlib.util.find_spec("optuna"), reason="needs the extra tune")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tune(monkeypatch, capsys):
    """Runs the command, and returns its exit code and output. Its trials are forked, which saves importing torch."""
    if not importlib.util.find_spec("optuna") or sys.platform != "linux":
        pytest.skip("needs the extra tune, and fork")
    forking = multiprocessing.get_context("fork")
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: forking)
    # Each trial would repeat these imports, which take longer than its training.
    torch.optim.Adam([torch.zeros(1)])
    importlib.import_module("unity_gym_ppo.export.exporter")
    monkeypatch.setattr("unity_gym_ppo.run.hooks.summaries.draw_curve", lambda *_: b"")

    def run(*arguments, env="scene:level"):
        code = main(["tune", "run.yaml", "--env", env, *arguments])
        return code, "".join(capsys.readouterr())

    return run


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
    from unity_gym_ppo.tools.tuning.study import Study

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


def test_a_search_goes_on_only_with_the_same_game(tune):
    write_file({"beta": [0.01]}, max_steps=160)
    assert tune("--trials", "1", "--seed", "1")[0] == 0
    for is_of_an_earlier_release in (False, True):
        if is_of_an_earlier_release:
            with closing(sqlite3.connect("results/tune/study.db")) as notes, notes:
                notes.execute("DELETE FROM study_user_attributes WHERE key = 'inputs'")
                [(text,)] = notes.execute("SELECT value_json FROM study_user_attributes WHERE key = 'settings'")
                text = json.dumps(json.dumps(json.loads(json.loads(text))[:5]))
                notes.execute("UPDATE study_user_attributes SET value_json = ? WHERE key = 'settings'", [text])
        for name, more in [
            ("env_args", ["--env-args", "--agents", "2"]),
            ("num_envs", ["--num-envs", "2"]),
            ("seed", ["--seed", "2"]),
            ("env" if is_of_an_earlier_release else "build", ["--env", "scene:cue"]),
        ]:
            code, output = tune("--trials", "1", "--resume", *more)
            assert (code, f"other settings or files ({name})" in output) == (1, True)
        assert tune("--trials", "1", "--resume", "--timeout-wait", "99", "--set", "summary_freq=7")[0] == 0


@pytest.mark.parametrize("buffer_size", [4096, pytest.param(148, marks=pytest.mark.extras)], ids=["never", "too late"])
def test_a_trial_that_has_not_updated_has_no_score(tune, buffer_size):
    write_file({"beta": [0.01]}, max_steps=160, hyperparameters={"buffer_size": buffer_size})
    code, output = tune("--trials", "1")
    assert (code, "Toy made no update" in output, Path("results/tune/best.yaml").exists()) == (1, True, False)


@pytest.mark.extras
def test_a_trial_has_no_score_while_one_behavior_has_none(tune, monkeypatch):
    monkeypatch.setitem(catalog.SCENES, "pair", f"{__name__}:LevelAndEndless")
    write_file({"beta": [0.01]}, max_steps=160)
    code, output = tune("--trials", "1", env="scene:pair")
    assert (code, "too few episodes of Early have ended" in output) == (1, True)


def test_trials_that_the_game_fails_do_not_count(tune, monkeypatch):
    write_file({"beta": [0.01]}, max_steps=160)
    assert tune("--trials", "1")[0] == 0

    def fail(self):
        raise UnityEnvironmentException("The game is gone.")

    with monkeypatch.context() as broken:
        broken.setattr(Level, "build", fail)
        code, output = tune("--trials", "2", "--resume")
    assert (code, "3 trials in a row have failed" in output, "The game is gone" in output) == (1, True, True)
    code, output = tune("--trials", "2", "--resume")
    assert (code, re.findall(r"Trial (\d) scored", output)) == (0, ["4"])


def test_a_build_that_is_missing_or_rebuilt_stops_the_search(tune, monkeypatch):
    write_file({"beta": [0.01]}, max_steps=160)
    build = write_unity_build(Path("Game"))
    # Starting a real player for each trial would take seconds.
    monkeypatch.setattr("unity_gym_ppo.run.train.open_game", lambda config, _, seed, *a, **k: play(config, seed))

    def play(config, seed):
        Path("Game_Data/StreamingAssets").mkdir(exist_ok=True)  # What the game itself writes is no change.
        Path("Game_Data/StreamingAssets/scores.csv").write_text(config.checkpoint_settings.run_id)
        if config.checkpoint_settings.run_id == "trial-1":
            Path("Game_Data/level0").write_text("rebuilt")
        return open_game(config, "scene:level", seed)

    code, output = tune("--trials", "2", env="Game")
    assert (code, "Trial 0 scored" in output, "changed during the search (build)" in output) == (1, True, True)
    assert "other settings or files (build)" in tune("--resume", env="Game")[1]
    build.unlink()
    code, output = tune("--trials", "2", "--resume", env="Game")
    assert (code, "No Unity player found" in output, "Trial" in output) == (1, True, False)


def test_a_full_disk_is_named_and_the_search_can_go_on(tune, monkeypatch):
    write_file({"beta": [0.01]}, max_steps=160)
    connect = sqlite3.connect

    def connect_to_a_small_disk(path):
        (connection := connect(path)).execute("PRAGMA max_page_count = 12")
        return connection

    with monkeypatch.context() as full:
        full.setattr(sqlite3, "connect", connect_to_a_small_disk)
        code, output = tune("--trials", "1")
    assert (code, "study.db: database or disk is full" in output) == (1, True)
    assert tune("--trials", "1", "--resume")[0] == 0


@needs_optuna
def test_a_trial_is_judged_by_its_present_score_and_settings_are_drawn_together(tmp_path, monkeypatch):
    from optuna.samplers import TPESampler

    from unity_gym_ppo.tools.tuning.study import Study

    write_file({"beta": {"min": 0, "max": 1}, "num_epoch": [1, 2]})
    with closing(Study(tmp_path / "study.db", search_space(load_config("run.yaml")), 0)) as study:
        for _ in range(5):
            study.is_poor((trial := study.ask()).number, 5, 0.5)
            study.tell(trial.number, 0.5, "")
        monkeypatch.setattr(TPESampler, "sample_independent", lambda *_: pytest.fail("one was drawn alone"))
        trial = study.ask()
        assert trial.changes.keys() == {"beta", "num_epoch"}
        assert [study.is_poor(trial.number, *report) for report in [(1, 0.9), (5, 0.1)]] == [False, True]
        study.tell(trial.number, 9.0, "scored 9.000 before any update")
        assert len(study.ranking()) == 5
