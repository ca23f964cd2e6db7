import importlib
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3.common.env_checker import check_env as sb3_check

from tests.conftest import running_players
from tests.helpers import game_stats, quick_model, write_build
from unity_gym_ppo import UnityEnv, UnityVectorEnv, register_env

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.filterwarnings("ignore:The old environment creation API"),
]
SCENE_IDS = [
    f"unity_gym_ppo/{name}-v0" for name in ("Basic", "Ball", "Forage", "GridWorld", "Hallway", "Maze", "Sorter")
]


@pytest.fixture
def parallel_env():
    pytest.importorskip("pettingzoo", minversion="1.25")
    from unity_gym_ppo import UnityParallelEnv

    return UnityParallelEnv


@pytest.mark.parametrize("env_id", SCENE_IDS)
def test_each_registered_scene_passes_both_checkers(env_id):
    with gym.make(env_id) as env:
        gymnasium_check(env.unwrapped)
        sb3_check(env.unwrapped, skip_render_check=False)
        assert env.observation_space.contains(env.reset()[0])


@pytest.mark.parametrize("scene", ["ball", "gridworld"])
@pytest.mark.extras
def test_both_checkers_pass_over_the_wire(scene):
    with UnityEnv(f"player:{scene}") as env:
        gymnasium_check(env)
        sb3_check(env)
        assert env.metadata["render_modes"] == ["rgb_array"] * (scene == "gridworld")


def test_importing_the_package_registers_the_scenes_without_gym_or_torch():
    code = "import sys, gymnasium, unity_gym_ppo; print([*gymnasium.registry], {'gym', 'torch'} & {*sys.modules})"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert all(env_id in output for env_id in SCENE_IDS)
    assert output.endswith("set()\n")


def test_a_fall_terminates_and_a_step_limit_truncates():
    with gym.wrappers.RecordEpisodeStatistics(gym.make("unity_gym_ppo/Ball-v0")) as env:
        env.reset(seed=0)
        while not (step := env.step(np.ones(2, np.float32)))[2]:
            assert not step[3]
        final, reward, _, truncated, info = step
        assert (reward, truncated, info["episode"]["l"] > 1) == (-1, False, True)
        assert np.abs(final["obs_0"][[2, 4]]).max() > 3
        with pytest.raises(gym.error.ResetNeeded):
            env.unwrapped.step(np.ones(2))
        clock = env.unwrapped.vec_env.player_pool.clock
        assert np.abs(env.reset()[0]["obs_0"][[2, 4]]).max() <= 1.5
        assert env.unwrapped.vec_env.player_pool.clock == clock, "the game had begun that episode by itself"
    with UnityEnv("scene:sensors") as env:
        env.reset()
        assert [env.step([0, 0])[2:4] for _ in range(6)] == [(False, False)] * 5 + [(False, True)]


def test_a_parameter_set_between_episodes_holds_from_the_start_of_the_next():
    with UnityEnv("scene:sorter", seed=0, environment_parameters={"num_tiles": 1}) as env:
        observation, _ = env.reset()
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
        env.set_environment_parameters(num_tiles=4)
        [key] = [key for key, values in observation.items() if values.ndim == 2]
        assert (observation[key].any(axis=1).sum(), env.reset()[0][key].any(axis=1).sum()) == (1, 4)


@pytest.mark.filterwarnings("error")
def test_unity_ppo_knows_a_games_sensors_through_its_id():
    assert quick_model("unity_gym_ppo/GridWorld-v0").policy.settings.goal_sensors == ("obs_1",)
    assert quick_model("unity_gym_ppo/Ball-v0").learn(1).num_timesteps > 64
    with pytest.raises(TypeError, match="pass a UnityVecEnv"):
        quick_model(gym.make_vec("unity_gym_ppo/Ball-v0"))


def test_a_closed_env_opens_again_with_its_parameters():
    with UnityEnv("scene:mirror") as env:
        env.set_environment_parameters(level=3)
    assert env.reset()[0]["obs_0"][-1] == 3


def test_gymnasiums_statistics_are_refused_where_rows_are_idle():
    env = gym.wrappers.vector.RecordEpisodeStatistics(UnityVectorEnv("scene:forage", seed=0))
    env.reset()
    with pytest.raises(ValueError, match="RecordEpisodeStatistics would count"):
        [env.step(env.action_space.sample()) for _ in range(20)]


def test_one_agent_means_one():
    with pytest.raises(ValueError, match="'3DBall\\?team=0' has more at once. Use UnityVecEnv"):
        UnityEnv("player:ball", env_args=["--agents", "2"])
    assert not running_players()
    with pytest.raises(ValueError, match="n_players cannot be 2"):
        UnityEnv("scene:basic", n_players=2)
    with UnityEnv("scene:growing", env_args=["--agents", "3"]) as env:
        env.reset()
        with pytest.raises(ValueError, match="has more at once"):
            env.step(np.zeros(1))


def test_a_registered_build_starts_only_when_made(tmp_path, recwarn):
    build = write_build(tmp_path / "My Game", "-m", "unity_gym_ppo.scenes.player", "basic")
    for _ in range(2):
        register_env("tests/Mine-v0", build, seed=3)
    assert not running_players()
    assert not recwarn.list
    with gym.make("tests/Mine-v0") as env:
        env.reset()
        assert sum(env.step(2)[1] for _ in range(7)) == pytest.approx(0.93)
    with gym.make_vec("tests/Mine-v0", num_envs=2) as envs:
        assert (envs.num_envs, len({one.cmdline()[-3] for one in running_players()})) == (2, 2), "a port for each"


def test_make_vec_gives_a_scenes_own_agents_or_as_many_as_asked():
    assert [gym.make_vec("unity_gym_ppo/Ball-v0", **asked).num_envs for asked in ({}, {"num_envs": 5})] == [12, 5]


def test_the_vector_env_resets_in_the_same_step_and_suits_gymnasiums_wrappers():
    env = UnityVectorEnv("scene:staggered", render_mode="rgb_array")
    assert env.metadata["autoreset_mode"] is gym.vector.AutoresetMode.SAME_STEP
    recorded = gym.wrappers.vector.RecordEpisodeStatistics(env)
    recorded.reset(seed=0)
    for step in range(1, 4):
        observations, rewards, terminated, truncated, infos = recorded.step(np.ones(16, int))
        assert env.observation_space.contains(observations)
        assert (rewards == 1).all()
        assert (np.flatnonzero(terminated).tolist(), np.flatnonzero(truncated).tolist()) == (
            [0] * (step == 2),
            [1] * (step == 3),
        )
    assert (infos["final_obs"][1]["obs_0"].tolist(), observations["obs_0"][1].tolist()) == ([1, 3], [1, 0])
    assert (infos["_final_obs"].tolist(), infos["episode"]["r"][1]) == (truncated.tolist(), 3)
    assert env.render()[0].shape == (4, 4, 3)
    with pytest.raises(ValueError, match="resets a whole game"):
        env.reset(options={"reset_mask": truncated})


def test_the_vector_env_takes_its_own_samples_of_hybrid_actions():
    with UnityVectorEnv("scene:mirror") as env:
        env.reset()
        actions = env.action_space.sample()
        seen = env.step(actions)[0]["obs_0"]
    np.testing.assert_array_equal(seen[:, :5], np.hstack([actions["continuous"], actions["discrete"]]))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "source",
    ["scene:ball", "player:ball", "scene:basic", "scene:hallway", "player:forage", "scene:chaos", "scene:together"],
)
def test_pettingzoos_api_test_passes(parallel_env, source):
    from pettingzoo.test import parallel_api_test

    with parallel_env(source, max_agents=5 if source == "scene:chaos" else None) as env:
        parallel_api_test(env, num_cycles=150)
        assert "Scene/Masked Actions" not in game_stats(env.vec_env)


def test_a_pettingzoo_with_the_old_api_is_refused(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("pettingzoo"), "__version__", "1.15.0")
    monkeypatch.delitem(sys.modules, "unity_gym_ppo.envs.parallel_env", raising=False)
    with pytest.raises(ImportError, match="Python 3.11 or later. PettingZoo 1.15.0 is too old"):
        importlib.import_module("unity_gym_ppo.envs.parallel_env")


def test_every_behavior_plays_and_gets_exactly_its_actions(parallel_env):
    with parallel_env("player:together") as env:
        observations, _ = env.reset()
        assert list(observations) == ["Early?team=0/0", "Toy?team=0/0", "Toy?team=0/1"]
        actions = {agent: env.action_space(agent).sample() for agent in env.agents}
        actions["Toy?team=0/1"] = {"continuous": [0.25, -0.75], "discrete": [2, 0, 1]}
        assert env.step(actions)[0]["Toy?team=0/1"]["obs_0"][:5].tolist() == [0.25, -0.75, 2, 0, 1]
        with pytest.raises(ValueError, match="Early\\?team=0/0 has deciding 1, so it needs an action"):
            env.step({})
        with pytest.raises(ValueError, match="Wrong action for Early"):
            env.step({**actions, "Early?team=0/0": [1, 2]})
        with pytest.raises(ValueError, match="actions for 'nobody'"):
            env.step({**actions, "nobody": 0})


def test_a_late_behavior_joins_when_it_first_asks(parallel_env):
    with parallel_env("scene:earlyandlate", behavior=["Early", "Late Comer"]) as env:
        observations, _ = env.reset()
        counts = []
        for _ in range(30):
            asking = [agent for agent in env.agents if observations[agent]["deciding"]]
            observations = env.step({agent: env.action_space(agent).sample() for agent in asking})[0]
            counts.append((len(env.agents), len(asking)))
    assert counts == [(1, 1)] * 20 + [(2, 1), (2, 2)] + [(2, 1)] * 6 + [(2, 2), (2, 1)]


def test_agents_leave_as_they_end_with_their_final_observation(parallel_env):
    with parallel_env("scene:staggered") as env:
        env.reset()
        returns, finals = dict.fromkeys(env.agents, 0), {}
        while env.agents:
            observations, rewards, terminated, truncated, _ = env.step(dict.fromkeys(env.agents, 1))
            for agent, reward in rewards.items():
                returns[agent] += reward
                finals[agent] = (observations[agent]["obs_0"][1], terminated[agent], truncated[agent])
    assert list(returns.values()) == list(range(2, 18))
    assert list(finals.values()) == [(row + 2, row % 2 == 0, row % 2 == 1) for row in range(16)]
