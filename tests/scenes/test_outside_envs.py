"""The sources ``gym:`` and ``pettingzoo:``."""

import json
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from stable_baselines3.common.vec_env import VecMonitor

from tests.algorithms.test_ppo import read_scalars
from tests.connection import UnityConnection
from tests.helpers import game_stats, quick_config
from unity_gym_ppo import OnnxPolicy, UnityVecEnv, train
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.env_scene import class_fields

COUNTER, PACK = "gym:tests.scenes.outside_envs:Tests/Counter-v0", "pettingzoo:tests.scenes.outside_envs"


@pytest.mark.parametrize("prefix", ["", "player:"])
def test_a_gymnasium_env_keeps_its_sensors_masks_bounds_and_kinds_of_ending(prefix):
    with UnityVecEnv(prefix + COUNTER, env_args=["--agents", "2"], environment_parameters={"level": 7}) as env:
        first, names = env.reset(), [sensor.name for sensor in env.behavior_spec.observation_specs]
        count, screen, level = (first[f"obs_{names.index(name)}"] for name in ("count", "screen", "level"))
        assert (env.behavior, count.tolist(), level.tolist()) == ("Counter-v0?team=0", [[1, 0, 0, 0]] * 2, [[7]] * 2)
        assert (screen.shape, np.argwhere(screen[0]).tolist(), screen.max()) == ((2, 3, 20, 24), [[0, 1, 2]], 1)
        assert first["action_mask"].tolist() == [[1, 0]] * 2
        endings = []
        for choice in (0, 1, 0):
            _, rewards, dones, infos = env.step({"continuous": [[-1], [0.5]], "discrete": [[choice], [0]]})
            assert rewards.tolist() == [2, 3.5]
            endings += [(infos[row]["episode"]["l"], infos[row]["TimeLimit.truncated"]) for row in dones.nonzero()[0]]
        assert endings == [(2, False), (3, True)]


@pytest.mark.parametrize(("source", "behavior"), [(COUNTER, None), (PACK, "wolf")])
@pytest.mark.filterwarnings("ignore:The behavior 'sheep")
def test_a_later_reset_plays_no_step(source, behavior):
    env = UnityVecEnv(source, behavior=behavior, env_args=["--agents", "1"])
    first = env.player_pool.reset()[env.behavior].observations[0]
    env.player_pool.step({})
    np.testing.assert_array_equal(env.player_pool.reset()[env.behavior].decisions().observations[0], first)


def test_copies_differ_and_a_seed_fixes_them():
    first, again, other = (UnityVecEnv("gym:CartPole-v1", seed=seed).reset()["obs_0"] for seed in (1, 1, 2))
    assert (len(np.unique(first, axis=0)), (first == again).all(), (first == other).any()) == (16, True, False)


def test_a_step_is_the_envs_own():
    env, own = UnityVecEnv("gym:Pendulum-v1", env_args=["--agents", "1"]), gymnasium.make("Pendulum-v1")
    cosine, sine, speed = env.reset()["obs_0"][0]
    own.reset()
    own.unwrapped.state = np.array([np.arctan2(sine, cosine), speed])
    (observation, reward, *_), expected = env.step([[0.25]]), own.step([0.5])
    np.testing.assert_allclose([*observation["obs_0"][0], *reward], [*expected[0], expected[1]], atol=1e-4)


@pytest.mark.parametrize("prefix", ["", "player:"])
def test_a_pettingzoo_env_has_behaviors_births_deaths_groups_and_a_group_reward(prefix):
    game, seen = UnityConnection(prefix + PACK, env_args=["--agents", "2"]), []
    assert sorted(game.behavior_specs) == ["sheep?team=0", "wolf?team=0"]
    for _ in range(3):
        game.step()
        seen.append(game.get_steps("wolf?team=0"))
    game.close()
    (born, none), (left, died), (fresh, timed_out) = seen
    assert (born.reward.tolist(), born.group_reward.tolist(), len(none)) == ([1, 0, 1, 0], [10, 0, 10, 0], 0)
    assert (born.group_id.tolist(), born.action_mask[0].tolist()) == ([1, 1, 3, 3], [[True, False, False]] * 4)
    assert (died.agent_id.tolist(), died.interrupted.any()) == (born.agent_id[::2].tolist(), False)
    assert (timed_out.agent_id.tolist(), timed_out.interrupted.all()) == (left.agent_id.tolist(), True)
    assert (timed_out.obs[0].ravel().tolist(), fresh.obs[0].ravel().tolist()) == ([3, 3], [0, 0])
    assert not set(fresh.agent_id) & set(born.agent_id)


@pytest.mark.extras
@pytest.mark.skipif(sys.version_info < (3, 11), reason="mlagents-envs holds PettingZoo back")
def test_players_that_take_turns_ask_in_turn_and_obey_their_masks(tmp_path):
    source = "pettingzoo:pettingzoo.classic.tictactoe_v3"
    env = UnityVecEnv(source, env_args=["--agents", "1"], max_agents=2)
    env.reset()
    steps = [env.step([square] * 2) for square in (0, 3, 1, 4, 2)]
    assert [step[0]["deciding"].sum() for step in steps] == [1] * 5
    assert sorted(info["episode"]["r"] for info in steps[-1][3]) == [-1, 1]
    result = train(quick_config(), source, results_dir=tmp_path)
    assert "Scene/Masked Actions" not in game_stats(result.models["player"].env)
    assert OnnxPolicy(result.onnx_files["player"]).action_space.n == 9


@pytest.mark.parametrize(
    ("teams", "expected"),
    [
        ([], {"wolf?team=0": 2, "sheep?team=1": 1}),
        (["sheep, wolf_1", "wolf_0"], {"sheep?team=0": 1, "wolf?team=0": 1, "wolf?team=1": 1}),
        (["wolf", "shep"], "Did you mean 'sheep'"),
        (["wolf"], "leaves out sheep"),
        (["wolf", "sheep,wolf_0"], "wolf_0 on two teams"),
    ],
)
def test_agents_are_put_on_teams(teams, expected):
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            catalog.load(PACK, teams)
    else:
        assert {f"{one.behavior}?team={one.team}": len(one.names) for one in catalog.load(PACK, teams)} == expected


@pytest.mark.extras
@pytest.mark.skipif(sys.version_info < (3, 11), reason="mlagents-envs holds PettingZoo back")
def test_a_board_game_trains_with_self_play_and_plays_a_match_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = "pettingzoo:pettingzoo.classic.tictactoe_v3"
    assert main(["train", "--env", source, "--self-play", "--seed", "0", "--set", "max_steps=8000"]) == 0
    assert "warning" not in capsys.readouterr().err
    assert main(["match", "results/ppo/player.onnx", "random", "--env", f"player:{source}", "--json"]) == 0
    [pairing] = json.loads(capsys.readouterr().out)["pairings"]
    assert pairing["wins"] + pairing["draws"] + pairing["losses"] == 200
    assert pairing["wins"] > pairing["losses"]
    assert main(["eval", "results/ppo", "--env", source, "--other", "player?team=1", "random", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_reward"] > 0.15


@pytest.mark.parametrize(
    ("source", "message"),
    [("gym:CartPol-v1", "Cannot make gym:CartPol-v1.*CartPole"), ("pettingzoo:json", "has no function parallel_env")],
)
def test_a_wrong_name_is_explained(source, message):
    with pytest.raises(ValueError, match=message):
        UnityVecEnv(source)


@pytest.mark.parametrize("space", [spaces.Sequence(spaces.Discrete(2)), spaces.Space()], ids=["list", "made up"])
def test_an_observation_that_no_sensor_can_hold_is_named(space):
    with pytest.raises(ValueError, match="fixed count of numbers"):
        class_fields(spaces.Dict({"mission": space}), spaces.Discrete(2))


@pytest.mark.parametrize("trainer_type", ["ppo", "sac", "poca"])
@pytest.mark.filterwarnings("ignore:No agent has been in a group")
def test_the_numbers_in_info_are_statistics_and_can_be_a_reward(tmp_path, trainer_type):
    signals = {"extrinsic": {}, "bonus": {"source": "info", "key": "bonus"}}
    network = {"hidden_units": 16, "vis_encode_type": "fully_connected"}
    config = quick_config(trainer_type=trainer_type, max_steps=300, reward_signals=signals, network_settings=network)
    model = train(config, COUNTER, results_dir=str(tmp_path), set={"buffer_size": 128}).models["Counter-v0"]
    experience = model._collector.experience
    assert set(experience.columns["infos"][: experience.size].ravel().tolist()) - {0} == {7}
    scalars = read_scalars(tmp_path / "ppo/Counter-v0")[0]
    assert (scalars["bonus"][-1][1], "name" in scalars) == (7, False)


def test_the_numbers_in_info_pass_through_wrappers():
    (env := VecMonitor(UnityVecEnv(COUNTER, env_args=["--agents", "1"]))).reset()
    assert env.step({"continuous": [[0]], "discrete": [[0]]})[3] == [{"bonus": 7}]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="UnityParallelEnv needs Python 3.11")
def test_a_step_with_info_is_no_ending_for_pettingzoo():
    from unity_gym_ppo import UnityParallelEnv

    (env := UnityParallelEnv(COUNTER, env_args=["--agents", "1"])).reset()
    [agent] = env.agents
    assert env.step({agent: {"continuous": [0], "discrete": [0]}})[2:4] == ({agent: False}, {agent: False})


def test_eval_shows_a_games_info_and_films_its_own_pictures_or_refuses_before_it_plays(tmp_path, capsys):
    film = ["--gif", str(tmp_path / "play.gif"), "--episodes", "20"]
    assert main(["eval", "random", "--env", COUNTER, *film]) == 0
    with Image.open(film[1]) as gif:
        assert (gif.size, gif.n_frames > 1, "  bonus: 7" in capsys.readouterr().out) == ((8, 6), True, True)
    assert UnityVecEnv(COUNTER).render().shape == (6, 8, 3)
    assert main(["eval", "random", "--env", PACK, "--behavior", "wolf", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["statistics"] == {"group_reward": 10}
    assert main(["eval", "random", "--env", PACK, "--behavior", "wolf", *film]) == 1
    shown = capsys.readouterr()
    assert (shown.out, "No GIF can be made" in shown.err) == ("", True)
