import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from mlagents.trainers.demo_loader import load_demonstration
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.rpc_utils import steps_from_proto
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfig, EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

from tests.helpers import free_port, quick_model, weights, write_build, zero_actions
from tests.toy_scenes import Sensors, pattern
from tests.unity.test_codec import decode_demo
from unity_gym_ppo import UnityVecEnv
from unity_gym_ppo.scenes.catalog import settings_file
from unity_gym_ppo.unity import side_channel
from unity_gym_ppo.unity.builtin_channels import EngineChannel, ParametersChannel

DEMOS = "Expert3DBall ExpertBasic ExpertGridWorld ExpertHallway ExpertPyramid testhybridvis"
DEMOS += " user-ants-grid-chw-masks user-thesis-team1-masks"


def scene_build(folder, scene):
    return write_build(folder / "Game.x86_64", "-m", "unity_gym_ppo.scenes.player", scene)


@pytest.mark.parametrize("name", DEMOS.split())
def test_real_records_decode_to_the_same_arrays(samples, name):
    path = samples / "demos" / f"{name}.demo"
    spec, pairs, _ = load_demonstration(str(path))
    _, ours = decode_demo(path, "chw")  # As upstream reads a sensor that declares C,H,W.
    assert len(ours) == len(pairs)
    for row, pair in enumerate(pairs):
        decisions, endings = steps_from_proto([pair.agent_info], spec)
        theirs = decisions if len(decisions) else endings
        for sensor, expected in zip(ours.observations, theirs.obs, strict=True):
            # Upstream leaves this file's H,W,C camera as it is.
            expected = expected.transpose(0, 3, 1, 2) if name == "ExpertGridWorld" else expected
            np.testing.assert_array_equal(sensor[row], expected[0])
        columns = ours.agents, ours.rewards, ours.group_ids, ours.group_rewards
        assert [column[row] for column in columns] == [
            theirs.agent_id,
            theirs.reward,
            theirs.group_id[0],
            theirs.group_reward,
        ]
        if len(decisions) and decisions.action_mask:
            np.testing.assert_array_equal(ours.masks[row], ~np.concatenate(decisions.action_mask, axis=1)[0])


def test_built_in_channels_send_the_same_bytes():
    engine, parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
    config = EngineConfig(80, 60, 1, 2.5, 30, 50)
    engine.set_configuration(config)
    parameters.set_float_parameter("a", 1.5)
    parameters.set_uniform_sampler_parameters("b", 1, 2, 7)
    parameters.set_gaussian_sampler_parameters("c", 3, 4, 7)
    parameters.set_multirangeuniform_sampler_parameters("d", [(1, 2), (3, 4)], 7)

    our_engine, our_parameters = EngineChannel(), ParametersChannel()
    our_engine.configure(**config._asdict())
    our_parameters.set("a", 1.5, 7)
    for key, kind, numbers in [
        ("b", "uniform", {"min_value": 1, "max_value": 2}),
        ("c", "gaussian", {"mean": 3, "st_dev": 4}),
        ("d", "multirangeuniform", {"intervals": [(1, 2), (3, 4)]}),
    ]:
        our_parameters.set(key, {"sampler_type": kind, "sampler_parameters": numbers}, 7)
    expected = SideChannelManager([engine, parameters]).generate_side_channel_messages()
    assert side_channel.SideChannelManager([our_engine, our_parameters]).outgoing() == expected


def test_upstreams_channels_work_here():
    stats, parameters = StatsSideChannel(), EnvironmentParametersChannel()
    parameters.set_float_parameter("level", 6)
    with UnityVecEnv("player:mirror", side_channels=[stats, parameters]) as env:
        assert env.reset()["obs_0"][0, 5] == 6
        env.step(zero_actions(env))
    assert stats.get_and_reset_stats()["Game/SUM"][0][0] == 1


def test_a_stock_unity_environment_is_a_source(tmp_path):
    def train(source):
        with UnityVecEnv(source, seed=0) as env:
            if isinstance(source, str):
                env.set_float_properties(news=1)  # So that this one, too, is reset a second time.
            return weights(quick_model(env).learn(300))

    assert train(partial(UnityEnvironment, str(scene_build(tmp_path, "forage")), base_port=free_port())).equal(
        train("scene:forage")
    )


def test_upstream_reads_our_players_images(tmp_path):
    build = str(scene_build(tmp_path, "tests.toy_scenes:Sensors"))
    stock = UnityEnvironment(build, base_port=free_port(), additional_args=["--package-version", "4.0.1"])
    with UnityVecEnv(stock) as env:
        observations = env.reset()
    for index, sensor in enumerate(Sensors.spec.observation_specs):
        np.testing.assert_array_equal(observations[f"obs_{index}"][0], pattern(sensor.shape))


def mlagents_learn(folder, config, scene, seed):
    """Returns the mean reward at each summary, by step."""
    command = [Path(sys.executable).with_name("mlagents-learn"), config, "--env", scene_build(folder, scene)]
    command += ["--base-port", str(free_port()), "--seed", str(seed)]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return {
        int(step): float(reward)
        for step, reward in re.findall(r"Step: (\d+)\..*?Mean Reward: (-?\d+\.\d+)", run.stdout)
    }


@pytest.mark.long
def test_mlagents_learn_trains_on_our_player(tmp_path):
    (tmp_path / "short.yaml").write_text(settings_file("forage").read_text().replace("50000", "30000"))
    rewards = mlagents_learn(tmp_path, tmp_path / "short.yaml", "forage", seed=0)
    assert rewards[10_000] < 0 < 1.5 < rewards[30_000]


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(3))
def test_ball_takes_mlagents_learn_at_least_60000_steps(samples, tmp_path, seed):
    official = (samples / "configs/official/ppo/3DBall.yaml").read_text()
    (tmp_path / "ball.yaml").write_text(official.replace("500000", "168000"))
    rewards = mlagents_learn(tmp_path, tmp_path / "ball.yaml", "ball", seed)
    first = min(step for step, reward in rewards.items() if reward >= 90)
    print(f"mlagents-learn reached 90 at step {first}")
    assert first - 12_000 >= 60_000  # A summary covers the 12,000 steps before it.
