"""``eval`` as a gate, and the record that it compares with."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from mlagents_envs.base_env import ActionSpec, BehaviorSpec
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from tests.cli.test_eval_and_inspect import _in_a_scratch_folder, say  # noqa: F401
from tests.helpers import quick_config, quick_model, quick_sac
from tests.toy_scenes import Lookout, image
from unity_gym_ppo import OnnxPolicy, UnityPPO, UnityVecEnv, train
from unity_gym_ppo.diagnosis.columns import columns_of
from unity_gym_ppo.diagnosis.recorder import Recorder
from unity_gym_ppo.export.about import about_model
from unity_gym_ppo.players.agent_slots import AgentSlots
from unity_gym_ppo.scenes.scene import vector_sensor
from unity_gym_ppo.unity.reports import Reports

GAME = ("--env", "scene:lookout", "--seed", 0)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    fast = {"learning_rate": 0.01, "buffer_size": 256, "batch_size": 128}
    config = quick_config(max_steps=8000, summary_freq=2000, checkpoint_interval=3000, hyperparameters=fast)
    return train(config, "scene:lookout", results_dir=str(tmp_path_factory.mktemp("results")), run_id="night", seed=0)


@pytest.fixture
def run(trained):
    return shutil.copytree(trained.folder, Path("results/night"))


@pytest.fixture
def check(capsys):
    from unity_gym_ppo.cli.main import main

    def exit_code_and_text(*arguments):
        return main(["eval", *map(str, arguments)]), "".join(capsys.readouterr())

    return exit_code_and_text


def test_an_unchanged_game_passes_and_shows_then_and_now(run, check):
    for model in (run, run / "Toy.onnx", run / "Toy-best.onnx"):
        code, text = check(model, "--check", *GAME)
        assert (code, "moved" in text) == (0, False)
        assert re.search(r"When saved +Now.*Mean reward.*Timed out.*Toy/Right.*Passed", text, re.DOTALL)


@pytest.mark.parametrize(
    ("sensor", "change", "finding"),
    [
        (0, lambda x: x[:, [0, 2, 1]], r"the rays of RayPerceptionSensor \(obs_0\) look mirrored"),
        (0, lambda x: x[..., [1, 0, 2, 3]], r"RayPerceptionSensor \(obs_0\), tag 0 and tag 1 look swapped"),
        (1, lambda x: x[:, [1, 0]], r"\(obs_1\), value 0 and value 1 look swapped"),
        (1, lambda x: x * [-1, 1], r"\(obs_1\), value 0 looks negated"),
        (1, lambda x: x * [0.01, 1], r"\(obs_1\), value 0 looks about 0.01\d* times as large"),
    ],
)
def test_a_changed_sensor_fails_and_is_named(run, check, monkeypatch, sensor, change, finding):
    def observe(self, seats, own=Lookout.observe):
        values = own(self, seats)
        parts = values[sensor].reshape(len(seats), 3, 4) if sensor == 0 else values[sensor]
        values[sensor] = change(parts).reshape(values[sensor].shape).astype(np.float32)
        return values

    monkeypatch.setattr(Lookout, "observe", observe)
    code, text = check(run / "Toy.onnx", "--check", *GAME)
    assert (code, bool(re.search(f"Found: .*{finding}", text)), "FAILED" in text) == (3, True, True), text


def test_changed_rules_fail_and_blame_no_sensor(run, check, monkeypatch):
    monkeypatch.setattr(Lookout, "prize", 0.5)
    code, text = check(run, "--check", "--json", *GAME)
    result = json.loads(text)
    assert (code, result["passed"], result["cause"], result["moved"]) == (3, False, None, [])
    assert result["mean_reward"] < result["least_reward"] < result["when_saved"]["mean_reward"]
    monkeypatch.setattr(Lookout, "prize", 2)
    code, text = check(run, "--check", *GAME)
    assert (code, "It earns more than when it was saved" in text) == (0, True)
    monkeypatch.setattr(Lookout, "end_episode", lambda *_: None)
    code, text = check(run, "--check", "--max-steps", 1000, *GAME)
    assert (code, "its episodes took 1.0 decisions, and now hardly end" in text) == (3, True)


def test_changed_shapes_are_told_in_words(run, check, monkeypatch):
    sensors = [image((3, 20, 30), "Camera"), Lookout.spec.observation_specs[0], vector_sensor(5)]
    monkeypatch.setattr(Lookout, "spec", BehaviorSpec(sensors, ActionSpec(1, (2, 2))))
    monkeypatch.setattr(
        Lookout, "observe", lambda _, seats: [np.ones((len(seats), *one.shape), "f") for one in sensors]
    )
    code, text = check(run / "Toy.onnx", "--check", *GAME)
    assert code == check(run, "--min-reward", 0, *GAME)[0] == 3
    assert (
        "VectorSensor_size2 (obs_1) had 2 values, and has 5 values; the sensor Camera (obs_0) is new; the agent had 0 "
        "continuous actions, and has 1" in text
    )


def test_min_reward_judges_any_model_and_a_model_without_a_record_says_so(run, check, say):  # noqa: F811
    assert [check(run, "--min-reward", least, *GAME)[0] for least in (1, 2.5)] == [0, 3]
    say("export", run, "--temperature", 5, "-o", "easy.onnx")
    for model in ("easy.onnx", "random"):
        code, text = check(model, "--check", *GAME)
        assert (code, "It has no record of how it played" in text) == (1, True)
    assert check("random", "--check", "--min-reward", 1.5, *GAME)[0] == 3
    assert check(run, "--check", "--env", "missing")[0] == 1
    assert "take one model" in check(run, "random", "--check")[1]


def test_a_model_of_self_play_is_not_compared_by_its_reward(check):
    train(None, "scene:duel", set={"max_steps": 100})
    assert "trained in self-play" in check("results/ppo", "--check")[1]


def test_each_file_says_what_it_is_and_holds_no_path(run, trained, say):  # noqa: F811
    about = about_model(UnityPPO.load(run))
    assert OnnxPolicy(run / "Toy.onnx").about == about
    assert (about.run, about.step, about.sensor_names[0]) == ("night", 8000, "RayPerceptionSensor")
    assert about.record.mean_reward == pytest.approx(trained.scores["Toy"], abs=0.1)
    assert trained.folder.parent.name not in str(onnx.load(run / "Toy.onnx").metadata_props)
    for file in ("Toy.onnx", "Toy/checkpoint.zip"):
        shown = say("inspect", run / file)
        assert re.search("step 8000 of the run night.*RayPerceptionSensor.*mean reward [12].*Toy/Right", shown, re.S)


def test_eval_ranks_models_in_the_game_of_their_run(run, check, monkeypatch):
    starts = []
    monkeypatch.setattr(Lookout, "meet", lambda *_: starts.append(None))
    code, text = check(run, "random", "--all")
    assert (code, len(starts), "Playing scene:lookout, as in training." in text) == (0, 1, True)
    assert re.search(r"Reward +95% interval +Length +Timed out +Toy/Right +Model", text)
    rows = json.loads(check("random", run, "--all", "--json")[1])["models"]
    names = {"Toy-3008.zip", "Toy-6000.zip", "Toy-8000.zip", "best.zip", "random"}
    assert ({Path(row["model"]).name for row in rows}, rows[-1]["model"]) == (names, "random")
    assert rows[-1]["interval"][0] < rows[-1]["mean_reward"] < rows[-1]["interval"][1] < rows[0]["interval"][0]


def test_the_build_that_a_strangers_run_names_is_not_started(run, check, monkeypatch):
    text = (run / "configuration.yaml").read_text()
    (run / "configuration.yaml").write_text(text.replace("scene:lookout", "builds/Game"))
    assert "No Unity player found at 'builds/Game'" in check(run)[1]
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    assert "was trained on another computer" in check(run)[1]


def test_export_takes_the_best_model(run, say):  # noqa: F811
    shutil.copy(run / "Toy/Toy-3008.zip", run / "Toy/best.zip")
    say("export", run, "--best", "-o", "best.onnx")
    assert OnnxPolicy("best.onnx").about.step == 3008
    assert "Only a run's folder" in say("export", run / "Toy/best.zip", "--best", "-o", "x", code=1)


def test_eval_gives_timeouts_and_the_games_statistics(check):
    result = json.loads(check("random", "--env", "scene:staggered", "--episodes", 16, "--json")[1])
    assert result["timed_out"] == 0.5
    result = json.loads(check("random", "--json", "--episodes", 800, *GAME)[1])
    assert result["statistics"] == {"Toy/Right": pytest.approx(result["mean_reward"])}, "a sum, for an episode"


def test_a_student_has_a_record_of_its_own(run, say, check):  # noqa: F811
    say("distill", run, "--hidden-units", 4, "--steps", 64, "--episodes", 32, *GAME)
    assert OnnxPolicy("student.onnx").about.record.episodes == 32
    assert check("student.onnx", "--check", *GAME)[0] == 0


@pytest.mark.parametrize("make", [quick_model, quick_sac])
def test_a_record_holds_only_for_the_weights_and_the_game_that_it_was_played_with(make):
    def reward(model):
        return (record := about_model(model).record) and record.mean_reward

    model = make(env := UnityVecEnv("scene:level", environment_parameters={"level": 2})).learn(300)
    model.save("model")
    assert (reward(model), reward(type(model).load("model"))) == (2, 2)
    model.learn(1)
    assert reward(model) == reward(type(model).load("model", env).learn(1)) == 2, "a short call loses nothing"
    env.set_environment_parameters(level=5)
    if make is quick_model:  # It makes no update in these steps, so it is still a model of the level 2.
        model.buffer_size, stop = 1000, ConvertCallback(lambda *_: model.num_timesteps < 400)
        assert reward(model.learn(500, stop)) == 2
        model.buffer_size = 64
    assert reward(model.learn(300)) == 5
    model.set_parameters("model")
    assert reward(model) is None
    assert reward(make(UnityVecEnv("scene:level", transform_reward=lambda own, _: own + 1)).learn(300)) is None
    normalized = VecMonitor(VecNormalize(UnityVecEnv("scene:level"), norm_obs=False))
    assert reward(quick_model(normalized).learn(300)) is None


def test_copies_of_a_model_tie_though_a_reset_plays_a_step(check):
    model = quick_model(UnityVecEnv("scene:staggered"))
    model.policy.action_head.logits.bias.data[1] = 50  # Each step pays 1, but for one that a reset plays.
    model.save("a")
    rows = json.loads(check("a.zip", "a.zip", "--env=scene:staggered", "--episodes=32", "--json")[1])["models"]
    assert [row["mean_reward"] - row["mean_length"] for row in rows] == [0, 0]


def test_a_file_in_a_run_plays_with_that_runs_other_behaviors(check):
    train(quick_config(max_steps=100), "scene:twotasks")
    for model in ("results/ppo/Toy.onnx", "results/ppo/Toy"):
        code, text = check(model, "--min-reward", -99)
        assert (code, "Toy?team=0  100 episodes" in text, "acts with zeros" in text) == (0, True, False)


def play(recorder, shapes, rewards):
    """An episode of one step for each reward."""
    slots, rng = AgentSlots(), np.random.default_rng(0)
    for reward in rewards:
        observations = [rng.normal(0, 1e-6, (2, *shape)).astype(np.float32) for shape in shapes]
        flags, earned = np.zeros(2, bool), np.array([reward, 0], np.float32)
        reports = Reports(np.zeros(2, int), observations, earned, flags, 0 * earned, np.ones((2, 0), bool), flags, 1)
        update = slots.update(reports)
        recorder.add(reports, update, update.episodes, dict)
    return recorder.record()


def test_a_record_is_of_the_latest_play_and_small_whatever_the_sensors():
    noise = np.random.default_rng(0).normal(0, 0.1, 4000)
    record = play(Recorder([], is_learning=True), [], noise + np.minimum(np.arange(4000) / 3000, 1))
    assert (record.mean_reward, record.drift) == pytest.approx((1, 0), abs=0.02)
    assert record.episodes > 700
    assert play(Recorder([], is_learning=True), [], [1] * 15) is None
    shapes = [(5000,), (5000,), (50, 2000), (600, 10, 10)]
    record = play(Recorder(columns_of(shapes, (), ()), is_learning=True), shapes, [1] * 30)
    assert 30_000 < len(json.dumps({"record": record.model_dump()}, indent=1)) < 42_000, "as a zip has it"
    assert play(Recorder([], is_learning=True), [], [np.inf] * 30) is None
