"""Stock SB3 algorithms learn the many-agent scenes, on each of three seeds."""

import pytest
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from tests.helpers import game_stats, share_of_gap
from tests.scoring import expert_play, mean_return, random_play
from unity_gym_ppo import UnityVecEnv

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200), pytest.mark.parametrize("seed", range(3))]


class CellsByGoal(BaseFeaturesExtractor):
    """SB3 only puts sensors side by side. Here the goal says what the picture means, so it gates the 5x5 cells."""

    def __init__(self, observation_space):
        super().__init__(observation_space, 2 * 3 * 5 * 5)

    def forward(self, observations):
        cells = torch.nn.functional.avg_pool2d(observations["obs_0"], 8).flatten(1)
        return (observations["obs_1"][:, :, None] * cells[:, None]).flatten(1)


@pytest.mark.parametrize(
    ("algorithm", "steps", "settings"),
    [
        (PPO, 150_000, {"n_steps": 256, "batch_size": 256, "n_epochs": 5}),
        (SAC, 48_000, {"gradient_steps": 2, "learning_starts": 1200, "policy_kwargs": {"net_arch": [64, 64]}}),
    ],
)
def test_ball_as_twelve_rows_of_one_player(algorithm, steps, settings, seed):
    with UnityVecEnv("player:ball", seed=seed) as env:
        assert env.num_envs == 12
        model = algorithm("MultiInputPolicy", env, 1e-3, seed=seed, device="cpu", **settings).learn(steps)
    print(f"{algorithm.__name__} on ball: share {(share := share_of_gap(model, 'ball', 24, 2)):.3f}")
    assert share > 0.9


def test_maskable_ppo_on_gridworld(seed):
    network = {"features_extractor_class": CellsByGoal, "net_arch": [128, 128], "activation_fn": torch.nn.ReLU}
    settings = {"n_steps": 128, "batch_size": 128, "n_epochs": 4, "gamma": 0.9, "ent_coef": 0.02}
    env, others = UnityVecEnv("scene:gridworld", seed=seed), UnityVecEnv("scene:gridworld", seed=1000)
    model = MaskablePPO("MultiInputPolicy", env, lambda left: 2e-3 * left, seed=seed, policy_kwargs=network, **settings)
    reward, _ = evaluate_with_masks(model.learn(240_000), others, 1440, deterministic=False)
    low, high = (mean_return("gridworld", play, 150) for play in (random_play, expert_play))
    print(f"MaskablePPO on gridworld: share {(share := (reward - low) / (high - low)):.3f}")
    assert share > 0.9
    assert "Scene/Masked Actions" not in game_stats(env) | game_stats(others)
