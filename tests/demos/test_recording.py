import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from tests.helpers import quick_model, record_expert
from unity_gym_ppo import UnityVecEnv, load_demo, record_demo

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("seed", range(3))
def test_a_ragged_game_is_recorded_as_its_ledger_has_it(tmp_path, seed):
    env = UnityVecEnv("scene:chaos", seed=seed, max_agents=5)
    model = quick_model(env, seed=seed, policy_kwargs={"memory_size": 4})
    demo = load_demo(record_demo(model, env, tmp_path / "chaos", 12))
    [scene] = env.player_pool.players[0].scenes.values()
    ledger = {state: (continuous, discrete, reward) for state, continuous, discrete, reward, *_ in scene.ledger}
    recorded = zip(demo.continuous_actions[:, 0], demo.discrete_actions[:, 0], demo.rewards, strict=True)
    assert list(recorded) == [ledger[tuple(state)] for state in demo.observations["obs_0"].tolist()]
    assert demo.dones.sum() == demo.starts.sum() == 12
    assert (demo.behavior, demo.action_masks.all()) == ("Toy?team=0", False)


@pytest.mark.parametrize("scene", ["sensors", "ramp", "dark"])
def test_every_sensor_comes_back_exactly(tmp_path, scene):
    demo = load_demo(record_expert(scene, tmp_path / "a.demo", 1, max_steps=3))
    env = UnityVecEnv(f"scene:{scene}")
    assert demo.spec == env.behavior_spec
    assert (len(demo), demo.dones.tolist()) == (3, [False, False, True])
    for key, values in demo.observations.items():
        np.testing.assert_array_equal(values[0], env.reset()[key][0])


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "FrozenLake-v1", "unity_gym_ppo/Forage-v0"])
def test_any_env_is_recorded_and_learned_from(tmp_path, env_id):
    path = record_demo(quick_model(env_id), env_id, tmp_path / "Ünïcödé and a long name.demo", 2)
    assert load_demo(path).dones.sum() == 2
    model = quick_model(env_id, reward_signals={"gail": {"demo_path": path}}, behavioral_cloning={"demo_path": path})
    assert model.learn(1).num_timesteps > 64


def test_actions_are_recorded_in_unitys_range_from_a_function_or_a_stock_model(tmp_path):
    path = record_demo(lambda observations: np.ones((1, 1)), gym.make("Pendulum-v1"), tmp_path / "a.demo", 1)
    assert load_demo(path).continuous_actions.ravel().tolist() == [0.5] * 200
    assert load_demo(record_demo(PPO("MlpPolicy", "CartPole-v1"), "CartPole-v1", path, 3)).dones.sum() == 3


def test_recording_in_a_models_own_env_cuts_its_open_episode(tmp_path):
    model = quick_model(gym.wrappers.TimeAwareObservation(gym.make("Pendulum-v1"))).learn(1)
    record_demo(model, model.get_env(), tmp_path / "expert_v1.5", 1)
    experience = model.learn(20, lambda *_: False, reset_num_timesteps=False)._collector.experience
    clock, following = experience.observations["obs_0"][:, -1], experience.columns["next_row"][: experience.size]
    linked = np.flatnonzero(following >= 0)
    assert set(clock[following[linked]] - clock[linked]) == {1}
    assert len(load_demo(tmp_path)) == 200


def test_a_vector_env_is_recorded_and_a_normalizer_is_told(tmp_path):
    env = gym.make_vec("unity_gym_ppo/Hallway-v0")
    assert load_demo(record_demo(quick_model(env.vec_env), env, tmp_path / "a", 2)).dones.sum() == 2
    model = quick_model("CartPole-v1")
    with pytest.warns(UserWarning, match="what VecNormalize gives"):
        record_demo(model, VecNormalize(model.env), tmp_path / "a", 1)


def test_a_failure_leaves_the_earlier_file(tmp_path):
    before = record_expert("cue", tmp_path / "a.demo", 1).read_bytes()
    with pytest.raises(ValueError, match="Expected discrete actions"):
        record_demo(lambda _: [], "CartPole-v1", tmp_path / "a.demo")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
