"""Each built-in scene is learned with its own settings, on each of three seeds."""

import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from tests.helpers import game_stats, score, share_of_gap, train_scene
from unity_gym_ppo import UnityPPO, UnityVecEnv

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200), pytest.mark.parametrize("seed", range(3))]


def test_basic(seed):
    assert evaluate_policy(train_scene("scene:basic", seed), UnityVecEnv("scene:basic"), 3)[0] == pytest.approx(0.93)


def test_ball(seed):
    print(f"ball: {(reward := score(train_scene('scene:ball', seed), 'ball', 48))}")
    assert reward > 90


def test_forage_over_the_wire(seed):
    model = train_scene("player:forage", seed)
    print(f"forage: {(share := share_of_gap(model, 'forage', 800, 50)):.3f}")
    assert share > 0.9
    assert "Scene/Masked Actions" not in game_stats(model.env)


def test_cartpole(seed):
    settings = {"buffer_size": 2048, "batch_size": 128, "learning_rate": 1e-3, "learning_rate_schedule": "linear"}
    model = UnityPPO("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=seed, **settings).learn(100_000)
    print(f"CartPole-v1: {(reward := evaluate_policy(model, make_vec_env('CartPole-v1', 10, seed=1000), 100)[0])}")
    assert reward >= 475


@pytest.mark.parametrize("scene", ["gridworld", "hallway", "sorter"])
def test_the_scenes_of_each_network_part(scene, seed):
    model = train_scene(f"scene:{scene}", seed)
    share, reward = share_of_gap(model, scene, 1440, 150), score(model, scene, 1440)
    print(f"{scene}: share {share:.3f}, return {reward}")
    assert share > 0.9
    assert scene != "hallway" or reward > 0.9


@pytest.mark.parametrize(
    ("scene", "episodes"),
    [
        ("basic", 200),
        ("hallway", 1440),
        ("forage", 800),
        ("ball", 48),
        ("gridworld", 1440),
        ("sorter", 1440),
        ("maze", 160),
        ("seeker", 800),
    ],
)
def test_the_preset_learns_a_scene_in_its_own_steps(scene, episodes, seed):
    share = share_of_gap(train_scene(f"scene:{scene}", seed, preset="auto"), scene, episodes, 50)
    print(f"{scene} with the preset: share {share:.3f}")
    assert share > 0.9


def test_hallway_is_guesswork_without_memory(seed):
    reward = score(train_scene("scene:hallway", seed, policy_kwargs={"memory_size": None}), "hallway", 1440)
    print(f"hallway without memory: {reward}")
    assert reward == pytest.approx(0.45, abs=0.06)  # Four standard errors.
