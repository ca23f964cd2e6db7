"""Temperatures, snapshots, the value, spread checkpoints, and distilling."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from stable_baselines3.common.callbacks import ConvertCallback

from tests.helpers import quick_config, quick_model, quick_sac
from unity_gym_ppo import OnnxPolicy, UnityPOCA, UnityPPO, UnityVecEnv, train
from unity_gym_ppo.cli.main import main


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outputs_of(path, count, masks=(1, 1, 1), memory=0):
    session = onnxruntime.InferenceSession(str(path))
    feed = {"obs_0": np.tile(np.float32([0, 1, 0]), (count, 1)), "action_masks": np.tile(np.float32(masks), (count, 1))}
    feed |= {"recurrent_in": np.zeros((count, 1, memory), np.float32)} if memory else {}
    return dict(zip((one.name for one in session.get_outputs()), session.run(None, feed), strict=True))


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_a_temperature_scales_the_noise_and_flattens_the_allowed_choices(temperature):
    model = quick_model(UnityVecEnv("scene:cue"), policy_kwargs={"log_std_init": -2}).learn(1)
    model.policy.action_head.log_std.data[:] = -2
    model.policy.action_head.logits.weight.data[:], model.policy.action_head.logits.bias.data[:] = (
        0,
        torch.tensor([0, 1, 5]),
    )
    path = model.export_onnx("model", temperature=temperature, value=True)
    outputs = outputs_of(path, 20_000, masks=(1, 1, 0))
    share = 1 / (1 + np.exp(-1 / temperature))
    np.testing.assert_allclose(outputs["discrete_action_probabilities"][0], [1 - share, share, 0], atol=1e-6)
    assert outputs["discrete_actions"].mean() == pytest.approx(share, abs=0.02)
    assert outputs["continuous_actions"].std() == pytest.approx(temperature * np.exp(-2) / 3, rel=0.05)
    assert (outputs["deterministic_discrete_actions"] == 1).all()


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (quick_model, {"preset": "auto"}),
        (quick_model, {"reward_signals": {"curiosity": {}, "extrinsic": {}}}),
        (quick_model, {"policy_kwargs": {"shared_critic": True, "memory_size": 8, "sequence_length": 4}}),
        (quick_sac, {}),
    ],
)
def test_the_value_is_the_critics_and_the_model_still_plays(make, settings):
    model = make(env := UnityVecEnv("scene:cue"), **settings).learn(100)
    path = model.export_onnx("model", value=True)
    expected = model.policy.predict_values({"obs_0": torch.tensor([[0.0, 1, 0]])}).item()
    assert outputs_of(path, 2, memory=model.policy.memory_size)["value_estimate"].ravel() == pytest.approx(
        [expected] * 2, abs=1e-4
    )
    assert OnnxPolicy(path).predict(env.reset())[0]["discrete"].shape == (4, 1)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"model_class": UnityPOCA}, {"value": True}, "whole group"),
        ({"policy_kwargs": {"memory_size": 8}}, {"value": True}, "shared_critic"),
        ({}, {"value": True}, "critic has not been trained"),
        ({}, {"temperature": 0}, "from 0.01 to 100"),
        ({}, {"temperature": float("nan")}, "from 0.01 to 100"),
    ],
)
def test_what_cannot_be_exported_is_named(settings, options, message):
    with pytest.raises(ValueError, match=message):
        quick_model(UnityVecEnv("scene:cue"), **settings).export_onnx("model", **options)


def test_a_value_comes_only_from_a_critic_that_has_learned_the_games_reward():
    env = UnityVecEnv("scene:cue")
    trained = quick_model(env).learn(1)
    trained.save("trained")
    quick_model(env).initialize_from("trained.zip").save("heir")
    assert main(["export", "heir.zip", "-o", "heir.onnx", "--value"]) == 0
    curious = quick_model(env, reward_signals={"curiosity": {}}).learn(1)
    curious.save("curious")
    with pytest.warns(UserWarning, match="start fresh"):
        changed = UnityPPO.load("curious", reward_signals={"curiosity": {}, "extrinsic": {}})
    stopped = quick_model(env).learn(1000, callback=ConvertCallback(lambda *_: False))
    assert stopped.num_timesteps > 0
    for model in (changed, stopped, quick_model(env).initialize_from(curious)):
        with pytest.raises(ValueError, match="critic has not been trained"):
            model.export_onnx("model", value=True)
    assert not Path("model.onnx").exists()


def test_distill_replaces_neither_file_unless_forced_and_its_student_has_no_value(capsys):
    quick_model(UnityVecEnv("scene:cue")).save("teacher")
    command = ["distill", "teacher.zip", "--env", "scene:cue", "--hidden-units", "4", "--steps", "8", "--episodes", "1"]
    Path("student.onnx").write_text("mine")
    assert main(command) == 1
    assert "would replace student.onnx" in capsys.readouterr().err
    assert (Path("student.onnx").read_text(), Path("student.zip").exists()) == ("mine", False)
    assert main([*command, "--force"]) == 0
    assert OnnxPolicy("student.onnx").action_space == UnityPPO.load("student").action_space
    assert main(["export", "student.zip", "-o", "valued.onnx", "--value"]) == 1
    assert "critic has not been trained" in capsys.readouterr().err


def test_a_snapshot_is_the_model_of_its_time(capsys):
    config = quick_config(self_play={"save_steps": 150}, network_settings={"normalize": True, "hidden_units": 8})
    with pytest.warns(UserWarning, match="no update"):
        untrained = train(config, "scene:duel", seed=0, run_id="untrained", set={"max_steps": 1}).models["Duel"]
    train(config, "scene:duel", seed=0)
    assert main(["export", "results/ppo", "--snapshot", "0", "-o", "first.onnx"]) == 0
    untrained.policy.inputs.forget()
    assert onnx.load("first.onnx").graph == onnx.load(untrained.export_onnx("untrained")).graph
    assert onnx.load("first.onnx").graph != onnx.load("results/ppo/Duel.onnx").graph
    assert ((about := OnnxPolicy("first.onnx").about).step, about.record) == (0, None)
    assert main(["export", "results/ppo", "--snapshot", "7", "-o", "none.onnx"]) == 1
    assert "Choices: 0, " in capsys.readouterr().err


def test_spread_checkpoints_cover_a_run_that_is_resumed():
    config = quick_config(checkpoint_interval=100, keep_checkpoints=4, spread_checkpoints=True, max_steps=600)
    train(config, "scene:cue")
    folder = train(config, "scene:cue", resume=True, set={"max_steps": 1600}).folder
    steps = sorted(int(path.stem.partition("-")[2]) for path in folder.glob("Toy/Toy-*.onnx"))
    assert (len(steps), steps[-1]) == (4, 1600)
    assert max(np.diff([0, *steps])) <= 2 * 1600 / 4


@pytest.mark.long
@pytest.mark.parametrize(("make", "memory"), [(quick_model, 4), (quick_sac, None)])
def test_a_student_takes_on_its_teachers_actions(make, memory, capsys):
    network = {"hidden_units": 64, "normalize": True, "memory_size": memory, "sequence_length": 4}
    teacher = make(env := UnityVecEnv("scene:cue"), policy_kwargs=network)
    teacher.learn(100).policy.action_head.logits.weight.data *= 30
    teacher.save("teacher")
    flags = [
        "--env",
        "scene:cue",
        "--hidden-units",
        "8",
        "--steps",
        "12000",
        "--episodes",
        "8",
        "--seed",
        "0",
        "--json",
    ]
    # An untrained memory is arbitrary, so a smaller one could not imitate it.
    assert main(["distill", "teacher.zip", *flags, "--memory-size", "8" if memory else "0"]) == 0
    report, seen = json.loads(capsys.readouterr().out), {"obs_0": torch.eye(3)}
    assert report["student"]["weights"] < report["teacher"]["weights"] / 5
    own, wanted = (model.policy.get_distribution(seen) for model in (UnityPPO.load("student"), teacher))
    torch.testing.assert_close(own.mean, wanted.mean, atol=0.05, rtol=0)
    torch.testing.assert_close(own.branches[0].exp(), wanted.branches[0].exp(), atol=0.05, rtol=0)
    assert OnnxPolicy("student.onnx").action_space == env.action_space
    assert main(["distill", "teacher.zip", *flags, "-o", "teacher", "--force"]) == 1
    assert main(["distill", "teacher.zip", *flags]) == 1
    assert "would replace student.zip" in capsys.readouterr().err
