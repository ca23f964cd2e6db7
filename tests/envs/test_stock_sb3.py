import numpy as np
import pytest
import torch
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnvWrapper, VecExtractDictObs, VecFrameStack, VecMonitor, VecNormalize

from tests.helpers import game_stats, quick_model, weights
from unity_gym_ppo import DecisionRolloutBuffer, UnityVecEnv

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")]
SMALL = {"seed": 0, "device": "cpu"}
SHORT = {"n_steps": 16, "batch_size": 32, "n_epochs": 1, **SMALL}


def ragged(kind="discrete", seed=0):
    return UnityVecEnv(f"scene:{kind}chaos", seed=seed, max_agents=5)


@pytest.mark.parametrize(
    ("algorithm", "policy", "source", "settings"),
    [
        (PPO, "MultiInputPolicy", "player:ball", SHORT),
        (A2C, "MultiInputPolicy", "scene:ball", SMALL),
        (SAC, "MultiInputPolicy", "scene:ball", {"buffer_size": 1000, "batch_size": 16, **SMALL}),
        (MaskablePPO, "MultiInputPolicy", "scene:hallway", SHORT),
        (RecurrentPPO, "MultiInputLstmPolicy", "scene:ball", SHORT),
    ],
)
def test_stock_algorithms_train_where_agents_decide_together(algorithm, policy, source, settings):
    with UnityVecEnv(source) as env:
        model = algorithm(policy, env, **settings)
        before = weights(model)
        model.learn(600)
        assert len(model.ep_info_buffer) > 0  # In ball, a fall comes in an exchange of its own.
        assert not torch.equal(before, weights(model))


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO])
def test_only_a_maskable_algorithm_keeps_to_the_masks(algorithm):
    with UnityVecEnv("scene:gridworld", seed=0) as env:
        algorithm("MultiInputPolicy", env, **SHORT).learn(1)
        assert ("Scene/Masked Actions" in game_stats(env)) == (algorithm is PPO)


@pytest.mark.parametrize(
    ("algorithm", "policy", "kind", "remedy"),
    [
        (PPO, "MultiInputPolicy", "discrete", "rollout_buffer_class=DecisionRolloutBuffer"),
        (A2C, "MultiInputPolicy", "continuous", "rollout_buffer_class=DecisionRolloutBuffer"),
        (MaskablePPO, "MultiInputPolicy", "discrete", "rollout_buffer_class=DecisionRolloutBuffer"),
        (RecurrentPPO, "MultiInputLstmPolicy", "discrete", "use UnityPPO, with a memory_size"),
        (SAC, "MultiInputPolicy", "continuous", "cannot leave rows out"),
        (DQN, "MultiInputPolicy", "discrete", "cannot leave rows out"),
    ],
)
def test_what_would_learn_from_idle_rows_is_refused_before_it_does(algorithm, policy, kind, remedy):
    model = algorithm(policy, ragged(kind), **SMALL, **({"buffer_size": 100} if algorithm in (SAC, DQN) else {}))
    before = weights(model)
    with pytest.raises(ValueError, match=f"do not all decide together.*{algorithm.__name__} would learn.*{remedy}"):
        model.learn(1000)
    assert torch.equal(before, weights(model))
    assert len(evaluate_policy(model, ragged(kind), 5, return_episode_rewards=True)[0]) == 5


def test_a_decorator_on_a_wrapper_does_not_hide_the_algorithm():
    class Decorated(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        @torch.no_grad()
        def step_wait(self):
            return self.venv.step_wait()

    with pytest.raises(ValueError, match="PPO would learn from them"):
        PPO("MultiInputPolicy", Decorated(ragged()), **SHORT).learn(100)


class Samples(BaseCallback):
    """Each trained decision's return by its state, and what the buffer took each state to be worth."""

    def __init__(self):
        super().__init__()
        self.returns, self.values, self.count = {}, {}, 0

    def _on_step(self):
        states = self.locals["obs_tensor"]["obs_0"].tolist()
        self.values.update(zip(map(tuple, states), self.locals["values"].flatten().tolist(), strict=True))
        for info in self.locals["infos"]:
            if info:
                final = self.model.policy.obs_to_tensor(info["terminal_observation"])[0]
                self.values[tuple(final["obs_0"][0].tolist())] = self.model.policy.predict_values(final).item()
        return True

    def _on_rollout_end(self):
        for batch in self.model.rollout_buffer.get(7):
            assert batch.observations["deciding"].all()
            self.count += len(batch.returns)
            self.returns.update(
                zip(map(tuple, batch.observations["obs_0"].tolist()), batch.returns.tolist(), strict=True)
            )


@pytest.mark.parametrize("seed", range(6))
def test_the_buffer_holds_each_real_decision_once_with_the_ledgers_reward(seed):
    """With a lambda of 0, a return is the reward plus the discounted value of what the agent reported next."""
    env, samples = ragged(seed=seed), Samples()
    settings = {**SHORT, "seed": seed, "n_steps": 9, "gamma": 0.5, "gae_lambda": 0, "learning_rate": 0}
    model = PPO("MultiInputPolicy", env, rollout_buffer_class=DecisionRolloutBuffer, **settings)
    model.learn(600, samples).learn(600, samples)  # The second call resets the game.
    [scene] = env.player_pool.players[0].scenes.values()
    ledger = {state: (reward, terminated, after) for state, _, _, reward, terminated, after in scene.ledger}
    assert samples.count == len(samples.returns) >= len(ledger) - 2 * env.num_envs > 100
    for state, found in samples.returns.items():
        reward, terminated, after = ledger[state]
        assert found == pytest.approx(reward + (0 if terminated else 0.5 * samples.values[after]), abs=1e-3, rel=1e-5)


def test_in_lock_step_the_buffer_agrees_with_sb3s_own_on_finished_episodes():
    settings = {**SHORT, "n_steps": 12, "batch_size": 24, "gamma": 0.9, "gae_lambda": 0.7}
    model, ours = (
        PPO("MultiInputPolicy", UnityVecEnv("scene:sensors"), **settings, rollout_buffer_class=buffer).learn(1)
        for buffer in (None, DecisionRolloutBuffer)
    )
    np.testing.assert_allclose(*(np.sort(one.rollout_buffer.advantages.ravel()) for one in (model, ours)), atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "kind", "settings"),
    [
        (PPO, "continuous", SHORT),
        (A2C, "discrete", SMALL),
        (TRPO, "continuous", {"n_steps": 16, "batch_size": 16, **SMALL}),
        (MaskablePPO, "discrete", SHORT),
    ],
)
def test_on_policy_algorithms_train_through_the_buffer_and_load_again(algorithm, kind, settings, tmp_path):
    env = ragged(kind)
    model = algorithm("MultiInputPolicy", env, rollout_buffer_class=DecisionRolloutBuffer, **settings)
    before = weights(model)
    model.learn(400, EvalCallback(ragged(kind), eval_freq=50, verbose=0)).save(tmp_path / "model")
    assert weights(model).isfinite().all()
    assert not torch.equal(before, weights(model))
    assert algorithm is not MaskablePPO or "Scene/Masked Actions" not in game_stats(env)
    assert type(algorithm.load(tmp_path / "model", ragged(kind)).learn(1).rollout_buffer) is DecisionRolloutBuffer


def test_the_buffer_names_what_it_needs():
    with pytest.raises(ValueError, match="needs a Dict observation with 'deciding'"):
        PPO("MlpPolicy", "CartPole-v1", rollout_buffer_class=DecisionRolloutBuffer)


WRAPPERS = {
    "VecMonitor": VecMonitor,
    "VecNormalize": lambda env: VecNormalize(env, norm_obs_keys=["obs_0"]),
    "VecFrameStack": lambda env: VecFrameStack(VecExtractDictObs(env, "obs_0"), 2),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", WRAPPERS)
def test_wrappers_that_would_count_idle_rows_are_refused_by_name(name):
    env = WRAPPERS[name](ragged())
    with pytest.raises(ValueError, match=f"some rows are idle. {name} would"):
        evaluate_policy(quick_model(env), env)
    with pytest.raises(ValueError, match=f"some rows are idle. {name} would"):
        quick_model(WRAPPERS[name](ragged())).learn(500)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_in_lock_step_the_wrappers_take_effect_under_unity_ppo():
    envs = {name: wrap(UnityVecEnv("scene:ball")) for name, wrap in WRAPPERS.items()}
    models = {name: quick_model(env).learn(600) for name, env in envs.items()}
    assert envs["VecMonitor"].episode_count == len(models["VecMonitor"].ep_info_buffer) > 0
    assert envs["VecNormalize"].obs_rms["obs_0"].count == pytest.approx(models["VecNormalize"].num_timesteps + 12)
    assert models["VecFrameStack"].policy.inputs.shapes == {"obs_0": (16,)}


def test_a_wrapper_that_hides_the_deciding_key_hides_no_idle_row():
    with pytest.raises(ValueError, match="some rows are idle"):
        PPO("MlpPolicy", VecExtractDictObs(ragged(), "obs_0"), **SHORT).learn(500)
    with pytest.warns(UserWarning, match="action_masks"), pytest.raises(ValueError, match="some rows are idle"):
        quick_model(VecExtractDictObs(ragged(), "obs_0")).learn(500)
