import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import quick_model, write_build
from tests.toy_scenes import Toy
from unity_gym_ppo import UnityVecEnv
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.scenes.scene import vector_sensor


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def say(capsys):
    def run(*arguments, code=0):
        assert main(list(map(str, arguments))) == code
        return capsys.readouterr()[bool(code)]

    return run


def test_eval_scores_the_first_episodes_to_begin_not_the_short_ones(say):
    model = quick_model(UnityVecEnv("scene:staggered"))
    model.policy.action_head.logits.bias.data[1] = 50  # Each step pays 1.
    model.save("model")
    for path in ("model.zip", model.export_onnx("model")):
        result = json.loads(say("eval", path, "--env", "scene:staggered", "--episodes", 16, "--json"))
        assert sorted(result["rewards"]) == list(range(2, 18))
        assert (result["mean_reward"], result["std_reward"], result["mean_length"]) == (9.5, np.arange(16).std(), 9.5)
    refusal = say("eval", "model.zip", "--env", "scene:ball", code=1)
    assert "that behavior has the sensors [(8,)], 2 continuous actions" in refusal
    assert "Box(" not in refusal


def test_eval_takes_growing_crowds_a_rival_and_parameters_and_gives_up_on_endless_episodes(say):
    quick_model(UnityVecEnv("scene:toy")).save("toy")
    assert "20 episodes" in say("eval", "toy.zip", "--env", "scene:growing", "--episodes", 20)
    assert "Toy?team=1  100 episodes  mean reward -1.000" in say(
        "eval", "toy.zip", "--env", "scene:teams", "--other", "Toy?team=0", "toy.zip"
    )
    assert "mean reward 2.500" in say("eval", "toy.zip", "--env", "scene:level", "--parameter", "level", 2.5)
    assert "Only 0 of 100 episodes ended" in say("eval", "toy.zip", "--env", "scene:toy", "--max-steps", 50, code=1)


@pytest.mark.parametrize(("source", "size"), [("scene:gridworld", (288, 288)), ("player:gridworld", (40, 40))])
def test_eval_films_a_scene_or_a_camera(say, source, size):
    quick_model(UnityVecEnv("scene:gridworld")).save("model")
    say("eval", "model.zip", "--env", source, "--episodes", 9, "--gif", "play.gif", "--seed", 0)
    with Image.open("play.gif") as film:
        assert (film.size, film.n_frames > 3) == (size, True)


def test_unitys_own_model_is_scored(say, samples):
    assert "mean reward 0.930 +/- 0.000" in say(
        "eval", samples / "onnx/Basic.onnx", "--env", "scene:basic", "--deterministic"
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("configs/official/ppo/WallJump_curriculum.yaml", "min_lesson_length: 100"),
        ("demos/ExpertPyramid.demo", "1741 transitions.*obs_3: .4."),
        ("onnx/Hallway.onnx", "obs_0: .105.*branches .5.*memory: 128"),
        ("runs/turtle-long/Turtle/Turtle-1000032.pt", "step 1000032.*streams: extrinsic"),
    ],
)
def test_inspect_describes_a_real_file_and_refuses_it_cut_short(say, samples, name, expected):
    assert re.search(expected, say("inspect", samples / name), re.DOTALL)
    (cut := Path(Path(name).name)).write_bytes((samples / name).read_bytes()[:40])
    assert cut.name in say("inspect", cut, code=1)


def test_inspect_describes_a_build_and_a_checkpoint(say, tmp_path):
    build = write_build(tmp_path / "Game", "-m", "unity_gym_ppo.scenes.player", "tests.toy_scenes:EarlyAndLate")
    assert re.search(
        "Early.team=0: 1 to 1 .*Late Comer.team=0: .*branches .4.", say("inspect", build, "--seconds", 2), re.DOTALL
    )
    assert "exited with code 1" in say("inspect", write_build(tmp_path / "Broken", "-c", "1/0"), code=1)
    quick_model(UnityVecEnv("scene:ball")).learn(1).save("model")
    assert re.search("UnityPPO at step .*\\(8,\\).*network: hidden_units 16", say("inspect", "model.zip"), re.DOTALL)


def test_a_model_does_not_play_a_build_whose_values_have_moved(say, monkeypatch):
    def stack(frames):
        sensor = vector_sensor(12)._replace(name=f"StackingSensor_size{frames}_VectorSensor_size{12 // frames}")
        monkeypatch.setattr(Toy, "spec", Toy.spec._replace(observation_specs=[sensor]))

    stack(3)
    quick_model(UnityVecEnv("scene:toy")).save("model")
    stack(2)
    for command in (["eval"], ["distill", "--hidden-units", 4, "--steps", 8]):
        refusal = say(*command, "model.zip", "--env", "scene:toy", "--max-steps", 50, code=1)
        assert "obs_0 stacked 3 frames, and stacks 2" in refusal
    assert not Path("student.zip").exists()


def test_inspect_gives_nested_settings_in_words(say):
    quick_model(UnityVecEnv("scene:toy"), policy_kwargs={"net_arch": {"pi": [8], "vf": [8, 4]}}).save("model")
    assert "net_arch (pi [8], vf [8, 4])" in say("inspect", "model.zip")


def test_a_users_classes_come_in_with_import(say):
    Path("own_parts.py").write_text(
        "from unity_gym_ppo import UnityPolicy\nfrom tests.rewards.test_signals import Forecast\n"
        "class Own(UnityPolicy): pass\nclass Guess(Forecast): pass"
    )
    Path("run.yaml").write_text(
        "default_settings:\n  max_steps: 1\n  policy: own_parts.Own\n"
        "  reward_signals: {extrinsic: , mine: {signal_class: own_parts.Guess, start: 2.5}}"
    )
    assert "--import own_parts" in say("inspect", "run.yaml", code=1)
    assert "--import own_parts" in say("train", "run.yaml", "--env", "scene:toy", code=1)
    say("train", "run.yaml", "--env", "scene:toy", "--import", "own_parts.py")
    say("train", "results/ppo/configuration.yaml", "--resume")
    from unity_gym_ppo import UnityPPO

    model = UnityPPO.load("results/ppo/Toy/checkpoint")
    assert (type(model.policy).__name__, model.signals[1].guess.item()) == ("Own", 2.5)


def test_engine_flags_reach_the_players(say, tmp_path):
    spy = (
        "import runpy, sys; print(sys.argv, file=open('argv.txt', 'a')); "
        "runpy.run_module('unity_gym_ppo.scenes.player', run_name='__main__')"
    )
    Path("run.yaml").write_text("default_settings: {max_steps: 1}\nenv_settings: {num_envs: 5}")
    say(
        "train",
        "run.yaml",
        f"--env={write_build(tmp_path / 'Game', '-c', spy, 'ball')}",
        "--num-env",
        2,
        "--no-graphics-monitor",
        "--train",
    )
    assert sorted(
        ("Player-0" in line, "-nographics" in line) for line in Path("argv.txt").read_text().splitlines()
    ) == [(False, True), (True, False)]


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "--help"], ["train", "wrong.yaml"], ["inspect", "wrong.yaml"]]
)
def test_help_and_a_wrong_configuration_do_not_wait_for_torch(arguments):
    Path("wrong.yaml").write_text("behaviors: {Ball: {max_step: 5}}")
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "unity_gym_ppo", *arguments], capture_output=True, text=True
    )
    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)
    if "--help" in arguments:
        assert (result.returncode, result.stdout[:6]) == (0, "usage:")
    else:
        assert result.returncode == 1
        assert "line 1: behaviors.Ball.max_step is not a setting" in result.stderr
