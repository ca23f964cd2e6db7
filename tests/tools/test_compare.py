"""``compare``, and what a run records for it."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from tests.helpers import quick_config, write_build
from unity_gym_ppo import load_config, train
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.run.game import open_game

REWARD = "Environment/Cumulative Reward"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rows(monkeypatch, capsys):
    """Gives the rows of the runs in results, by their runs' names. No picture is drawn, since that takes longest."""
    monkeypatch.setattr("unity_gym_ppo.run.hooks.summaries.draw_curve", lambda *_: b"")
    monkeypatch.setattr("unity_gym_ppo.tools.tuning.comparison.draw", lambda _: b"")

    def compare(*flags):
        capsys.readouterr()
        assert main(["compare", "results", "--json", *flags]) == 0
        return {" ".join(row["runs"]): row for row in json.loads(capsys.readouterr().out)["Toy"]["rows"]}

    return compare


def run(name, source="scene:level", max_steps=80, **flags):
    train(quick_config(max_steps=max_steps, summary_freq=20), source, run_id=name, **flags)


def write_unity_build(program):
    """The layout of a build, which cannot be started."""
    for name in ("level0", "Managed/Assembly-CSharp.dll"):
        (file := Path(f"{program}_Data", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("first")
    return write_build(program)


def write_summaries(name, summaries, origin=None):
    """A run with these values by tag, at every 1000th step."""
    with SummaryWriter(f"results/{name}/Toy") as writer:
        for number, summary in enumerate(summaries, 1):
            for tag, value in summary.items():
                (writer.add_histogram if tag.endswith("_hist") else writer.add_scalar)(tag, value, 1000 * number)
    Path(f"results/{name}/configuration.yaml").write_text("{behaviors: {Toy: {}}, env_settings: {env_path: Game}}")
    Path(f"results/{name}/run_logs").mkdir()
    Path(f"results/{name}/run_logs/training_status.json").write_text(json.dumps({"metadata": {"origin": origin}}))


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


def test_runs_of_other_lengths_starts_or_earlier_settings_are_not_seeds(rows, tmp_path):
    for name, steps in [("resumed", 80), ("longer", 160)]:
        run(name, max_steps=steps)
    shutil.copytree("results/resumed", "results/whole")
    run("changed", set={"beta": 0.5})
    run("tuned", initialize_from=tmp_path / "results" / "longer")
    shutil.copytree("results/tuned", "results/tuned-too")
    for name in ("resumed", "longer", "changed", "tuned"):
        run(name, resume=True)
    found = rows()
    assert found.keys() == {"resumed whole", "longer", "changed", "tuned tuned-too"}
    assert (found["longer"]["steps"], found["changed"]["steps"]) == (160, 80)
    assert found["changed"]["settings"]["default_settings.hyperparameters.beta_until_80"] == 0.5
    status = json.loads(Path("results/tuned/run_logs/training_status.json").read_text())
    assert re.fullmatch("[0-9a-f]{10}", status["metadata"]["origin"]["started_from"])
    assert tmp_path.name not in json.dumps(status["metadata"])


def test_a_run_that_was_cut_short_is_not_a_seed_of_a_finished_one(rows):
    for name, length in [("a", 40), ("b", 39), ("aborted", 4)]:
        write_summaries(name, [{REWARD: 1}] * length, {"build": "b", "started_from": None})
    assert {name: row["steps"] for name, row in rows().items()} == {"a b": 39_000, "aborted": 4000}


def test_a_rebuilt_game_is_another_and_the_editors_is_not_known(rows, monkeypatch, capsys):
    # Starting a real player for each run would take seconds.
    play = lambda config, _, seed, *a, **k: open_game(config, "scene:level", seed)  # noqa: E731
    monkeypatch.setattr("unity_gym_ppo.run.train.open_game", play)
    write_unity_build(Path("Game"))
    run("a", "Game")
    Path("Game_Data/ML-Agents/Timers").mkdir(parents=True)
    Path("Game_Data/ML-Agents/Timers/Scene_timers.json").write_text("{}")
    os.utime("Game_Data/level0", (0, 0))
    run("b", "Game")
    Path("Game_Data/StreamingAssets").mkdir()
    Path("Game_Data/StreamingAssets/levels.csv").write_text("1")
    run("c", "Game")
    Path("Game_Data/Managed/Assembly-CSharp.dll").write_text("other")
    run("rebuilt", "Game")
    run("editor", None)
    shutil.copytree("results/editor", "results/editor-too")
    assert rows().keys() == {"a b", "c", "rebuilt", "editor", "editor-too"}
    assert rows("--as-seeds").keys() == {"a b c", "rebuilt", "editor editor-too"}
    assert main(["compare", "results"]) == 0
    assert "add --as-seeds" in capsys.readouterr().out


def test_a_fingerprint_follows_recordings_and_reads_only_so_much_of_a_build(monkeypatch):
    from unity_gym_ppo.run.origin import fingerprints

    write_unity_build(Path("Game"))
    Path("play.demo").write_text("first")
    with open("Game_Data/resources.assets", "wb") as file:
        file.truncate(2**28)
    config = load_config(quick_config(behavioral_cloning={"demo_path": "play.demo"}), env_path="Game")
    before = fingerprints(config)
    Path("play.demo").write_text("other")
    os.utime("Game_Data/resources.assets", (0, 0))
    assert [key for key, value in fingerprints(config).items() if value != before[key]] == ["build", "recordings"]


def test_the_short_episodes_that_end_first_do_not_flatter_a_run_of_mlagents(rows):
    def summary(reward, length, count):
        return {REWARD: reward, "Environment/Episode Length": length - 1, f"{REWARD}_hist": np.full(count, reward)}

    # Of 40 agents, 10 win after 10 steps and 30 lose after 100. Then they do so again, and the run stops in between.
    wave = [summary(1, 10, 10), {"Policy/Entropy": 1}, summary(-1, 100, 30)]
    write_summaries("theirs", [*wave, *wave[:2]])
    assert [(row["final"], row["best"], row["steps"]) for row in rows().values()] == [(-0.5, -0.5, 5000)]


def test_a_later_lesson_ranks_first_and_a_run_without_a_score_is_named(rows, capsys):
    for name, reward, lesson in [("easy", 1, 0), ("hard", 0.5, 1)]:
        write_summaries(name, [{REWARD: reward, "Environment/Lesson Number/wall": lesson}])
    write_summaries("young", [{"Policy/Entropy": 1}])
    shutil.copytree("results/young/Toy", "results/hard/Slow")
    assert list(rows()) == ["hard", "easy"]
    assert main(["compare", "results"]) == 0
    output = capsys.readouterr()
    assert "hard (lesson 1)" in output.out
    assert "so far in young" in output.err
    assert f"Slow has no summary of {REWARD!r} so far in hard" in output.err


def test_ratings_of_different_runs_are_not_ranked(rows):
    for name, elo in [("a", 1200), ("b", 1500)]:
        write_summaries(name, [{"Self-play/ELO": elo}])
    assert list(rows()) == ["a", "b"]


def test_an_lfs_pointer_is_named(capsys):
    Path("results/a/Toy").mkdir(parents=True)
    Path("results/a/Toy/events.out.tfevents.1.host").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert main(["compare", "results"]) == 1
    assert "git lfs pull" in capsys.readouterr().err
