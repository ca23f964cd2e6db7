import numpy as np
import pytest
import torch

from tests.demos.unity_recorder import record_as_unity, write
from tests.helpers import quick_model, record_expert, score, weights
from unity_gym_ppo import UnityPPO, UnityVecEnv, load_demo
from unity_gym_ppo.rewards.demo_buffer import DemoBuffer
from unity_gym_ppo.training.cloning import cloning_loss


@pytest.fixture
def cue_demo(tmp_path):
    return write(tmp_path / "cue.demo", *record_as_unity("cue", 300))


def what_the_game_gets(model):
    env = UnityVecEnv("scene:cue", env_args=["--agents", "200"])
    [scene], observations = env.player_pool.players[0].scenes.values(), env.reset()
    cues, received = scene.cue.copy(), []
    scene.simulate = lambda: received.extend([scene.continuous[:, 0].copy(), scene.discrete[:, 0].copy()])
    env.step(model.predict(observations, deterministic=True)[0])
    return received[0] * np.sign(cues - 0.5), (received[1] == cues).mean()


@pytest.mark.parametrize(
    "network", [{}, {"tanh_squash": True}, {"memory_size": 64, "sequence_length": 4, "normalize": True}]
)
def test_pretraining_copies_the_cue_and_a_demonstrated_size_reaches_the_game(cue_demo, network):
    model = UnityPPO.from_demo(cue_demo, seed=0, policy_kwargs={"hidden_units": 32, **network})
    sizes, accuracy = what_the_game_gets(model.pretrain(cue_demo, 60, learning_rate=0.01))
    assert accuracy > 0.95
    np.testing.assert_allclose(sizes, 0.9, atol=0.02)
    assert not model.policy.action_head.log_std.any(), "the spread is left for exploring"


def test_cloning_beside_ppo_does_the_same_with_no_reward(cue_demo):
    cloning = {"demo_path": cue_demo, "strength": 30, "num_epoch": 10}
    model = quick_model(
        UnityVecEnv("scene:cue"), behavioral_cloning=cloning, reward_signals={"extrinsic": {"strength": 0}}
    )
    sizes, accuracy = what_the_game_gets(model.learn(300))
    assert accuracy > 0.95
    np.testing.assert_allclose(sizes, 0.9, atol=0.03)


def test_without_the_shift_the_cue_cannot_be_learned(cue_demo):
    model = UnityPPO.from_demo(cue_demo, seed=0).pretrain(load_demo(cue_demo, shift_actions=False), 20)
    assert np.abs(what_the_game_gets(model)[0]).max() < 0.6


@pytest.mark.long
def test_a_pretrained_model_remembers_saves_and_goes_on_in_the_game(tmp_path):
    path = record_expert("hallway", tmp_path / "hallway.demo", 160)
    model = UnityPPO.from_demo(
        path,
        seed=0,
        policy_kwargs={"hidden_units": 32, "num_layers": 1, "memory_size": 64, "sequence_length": 16},
        buffer_size=64,
    )
    model.pretrain(path, 100, batch_size=256, learning_rate=0.01).save(tmp_path / "model")
    assert score(model, "hallway", 64) > 0.9
    assert UnityPPO.load(tmp_path / "model", UnityVecEnv("scene:hallway")).learn(1).export_onnx(tmp_path / "a.onnx")


def test_masked_actions_take_no_part_in_the_loss(tmp_path):
    parameters, records = record_as_unity("cue", 9)
    for record, following in zip(records, records[1:], strict=False):  # noqa: RUF007
        record.agent_info.action_mask = (np.arange(3) != following.action_info.discrete_actions[0]).tobytes()
    demo = load_demo(write(tmp_path / "a.demo", parameters, records))
    model = UnityPPO.from_demo(demo)
    cloning_loss(
        model.policy, DemoBuffer(demo, model.observation_space, model.action_space), np.arange(8), np.ones(8, int)
    ).backward()
    assert not model.policy.action_head.logits.weight.grad.any()
    assert model.policy.action_head.mean.weight.grad.any()


@pytest.mark.parametrize(
    ("settings", "steps_per_update", "n_updates"),
    [
        ({}, 2 * (299 // 32), 3),
        ({"num_epoch": 1, "batch_size": 100}, 2, 3),
        ({"samples_per_update": 64}, 2 * 2, 3),
        ({"batch_size": 5000}, 2, 3),
        ({"steps": 10}, 18, 1),
        ({"strength": 0}, 0, 0),
    ],
)
def test_the_settings_decide_how_much_is_cloned(cue_demo, settings, steps_per_update, n_updates):
    model = quick_model(UnityVecEnv("scene:cue"), behavioral_cloning={"demo_path": cue_demo, **settings}).learn(220)
    assert model._n_updates == 3 * model.n_epochs
    steps = {int(state["step"]) for state in model.cloning_optimizer.state.values()}
    assert steps == ({steps_per_update * n_updates} - {0})


def test_the_rate_is_the_strengths_share_and_decays_over_its_steps(cue_demo):
    model = quick_model(
        UnityVecEnv("scene:cue"), behavioral_cloning={"demo_path": cue_demo, "strength": 0.5, "steps": 1000}
    )
    assert model.cloning_optimizer.param_groups[0]["lr"] == 1.5e-4
    assert model.learn(400).cloning_optimizer.param_groups[0]["lr"] == pytest.approx(
        1.5e-4 * (1 - model.num_timesteps / 1000), rel=1e-4
    )


def test_a_recording_of_something_else_is_refused_or_told(cue_demo, tmp_path):
    with pytest.raises(
        ValueError, match="cue.demo is not a recording of this behavior.*\\[\\(3,\\)\\].*\\[\\(8,\\)\\]"
    ):
        quick_model(UnityVecEnv("scene:ball"), behavioral_cloning={"demo_path": cue_demo})
    with pytest.raises(ValueError, match="behavioral_cloning.demo_path is needed"):
        quick_model(UnityVecEnv("scene:ball"), behavioral_cloning={})
    with pytest.warns(UserWarning, match="recorded from the behavior 'Toy\\?team=0', not 'Early"):
        quick_model(UnityVecEnv("scene:early")).pretrain(record_expert("toy", tmp_path / "a.demo", 1, max_steps=1), 1)
    model = quick_model(UnityVecEnv("scene:cue", transform_observation=lambda sensors: sensors))
    before = weights(model)
    with pytest.warns(UserWarning, match="changes its observations through transform_observation"):
        assert not torch.equal(before, weights(model.pretrain(cue_demo, 1)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["ExpertGridWorld", "testdcvis", "testhybridvis", "user-ants-grid-chw-masks"])
def test_real_recordings_are_cloned_with_no_game(samples, name):
    demo = load_demo(samples / f"demos/{name}.demo")
    model, everything = UnityPPO.from_demo(demo, seed=0), (np.arange(len(demo)), np.ones(len(demo), int))
    before = cloning_loss(model.policy, DemoBuffer(demo, model.observation_space, model.action_space), *everything)
    assert (
        cloning_loss(
            model.pretrain(demo, 8, learning_rate=3e-4).policy,
            DemoBuffer(demo, model.observation_space, model.action_space),
            *everything,
        )
        < before
    )
