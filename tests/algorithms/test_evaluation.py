"""EvalCallback, on an env with another number of agents."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy

from tests.helpers import game_stats, quick_model, weights
from unity_gym_ppo import UnityPPO, UnityVecEnv
from unity_gym_ppo.scenes.catalog import settings_file


class Collapse(BaseCallback):
    def _on_step(self):
        if self.num_timesteps > 0.9 * self.model.max_steps:
            with torch.no_grad():
                for weight in self.model.policy.actor_memory.parameters():
                    weight.zero_()
        return True


@pytest.mark.long
def test_the_best_model_outlives_a_collapse_with_its_masks_and_memory(tmp_path):
    env, others = UnityVecEnv("scene:hallway"), UnityVecEnv("scene:hallway", seed=1, env_args=["--agents", "5"])
    evaluation = EvalCallback(others, n_eval_episodes=52, eval_freq=120, best_model_save_path=str(tmp_path), verbose=0)
    model = UnityPPO.from_config(settings_file("hallway"), env, seed=0)
    model.learn(model.max_steps + 2000, [Collapse(), evaluation])
    assert evaluation.last_mean_reward < 0.7
    assert evaluate_policy(UnityPPO.load(tmp_path / "best_model"), others, 100)[0] > 0.9
    assert "Scene/Masked Actions" not in game_stats(others)


def test_evaluating_changes_neither_the_normalizer_nor_the_run():
    def train(callback):
        return weights(quick_model(UnityVecEnv("scene:ball"), policy_kwargs={"normalize": True}).learn(600, callback))

    evaluation = EvalCallback(UnityVecEnv("scene:ball", env_args=["--agents", "3"]), eval_freq=10, verbose=0)
    assert torch.equal(train(evaluation), train(None))
    assert np.isfinite(evaluation.best_mean_reward)


def test_short_episodes_are_not_over_counted():
    env = UnityVecEnv("scene:staggered")
    lengths = evaluate_policy(quick_model(env), env, 32, return_episode_rewards=True)[1]
    assert sorted(lengths) == sorted(2 * list(range(2, 18)))


def test_rows_that_have_played_their_episodes_keep_their_memory():
    env = UnityVecEnv("scene:staggered")
    model = quick_model(env, policy_kwargs={"memory_size": 8})
    evaluated = []
    evaluate_policy(model, env, 1, callback=lambda known, _: evaluated.append(known["states"][0]))
    env = UnityVecEnv("scene:staggered")
    observations, state, starts = env.reset(), None, None
    for found in evaluated:
        actions, state = model.predict(observations, state, starts, deterministic=True)
        np.testing.assert_array_equal(found, state[0])
        observations, _, starts, _ = env.step(actions)
    assert len(evaluated) == 17
    wiped = model.predict(observations, state, np.ones(16, bool))[1]
    np.testing.assert_array_equal(wiped, model.predict(observations)[1])
