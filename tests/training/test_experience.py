"""What is trained on is what happened."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback

from tests.envs.test_vec_env import scenes_of
from tests.helpers import quick_model
from unity_gym_ppo import RewardSignal, UnityPPO, UnityVecEnv
from unity_gym_ppo.algorithms.ppo.gae import estimate_advantages

pytestmark = pytest.mark.filterwarnings("ignore:The game sends group rewards")


class Spy(RewardSignal):
    def __init__(self, *spaces):
        super().__init__(*spaces)
        self.seen = []

    def forward(self, transitions):
        self.seen += zip(
            map(tuple, transitions.observations["obs_0"].tolist()),
            transitions.continuous_actions[:, 0].tolist(),
            transitions.discrete_actions[:, 0].tolist(),
            (transitions.rewards + transitions.group_rewards).tolist(),
            transitions.terminated.tolist(),
            map(tuple, transitions.next_observations["obs_0"].tolist()),
            strict=True,
        )
        return torch.zeros_like(transitions.rewards)


class Recording(UnityPPO):
    """Keeps what reaches the loss, one whole buffer at a time."""

    def compute_loss(self, batch, coefficients):
        self._batches = [*getattr(self, "_batches", []), batch]
        return super().compute_loss(batch, coefficients)


class Meddler(BaseCallback):
    def __init__(self, rng):
        super().__init__()
        self.rng = rng

    def _on_step(self):
        if self.rng.random() < 0.03:
            self.training_env.reset()
        return True


@pytest.mark.parametrize("seed", range(25))
def test_the_transitions_trained_on_are_the_scenes_ledger(seed):
    rng = np.random.default_rng(seed)
    agents, players, horizon, buffer_size = rng.integers([1, 1, 1, 5], [9, 4, 12, 80]).tolist()
    with UnityVecEnv("scene:chaos", seed=seed, n_players=players, env_args=["--agents", str(agents)]) as env:
        model = quick_model(
            env,
            Recording,
            seed=seed,
            time_horizon=horizon,
            buffer_size=buffer_size,
            batch_size=10_000,
            n_epochs=1,
            gamma=0,
            use_open_segments=seed % 3 == 0,
            reward_signals={"extrinsic": {}, "spy": {"signal_class": Spy}},
            policy_kwargs={"normalize": True},
        )
        model.learn(150, Meddler(rng)).learn(150, Meddler(rng), reset_num_timesteps=False)
        learner = model._collector
        learner.cut()  # Train on what is left, too.
        if learner.experience.n_finished:
            model.train()
        ledger = sorted(entry for scene in scenes_of(env) for entry in scene.ledger)
    assert len(ledger) >= 300
    assert sorted(model.signals[1].seen) == ledger
    trained = sorted(
        (tuple(state), round(float(np.clip(action[0], -3, 3)) / 3, 4), action[1], round(target[0] * 4) / 4)
        for batch in model._batches
        for state, action, target in zip(
            batch.observations["obs_0"].tolist(), batch.actions.tolist(), batch.returns.tolist(), strict=True
        )
    )
    assert [(entry[0], *entry[2:]) for entry in trained] == [(entry[0], *entry[2:4]) for entry in ledger]
    np.testing.assert_allclose([entry[1] for entry in trained], [entry[1] for entry in ledger], atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_gae_matches_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    lengths, gammas, gae_lambda = rng.integers(1, 70, rng.integers(1, 9)), rng.random(2), rng.random()
    rewards, values = rng.normal(size=(2, lengths.sum(), 2))
    next_values, expected, row = rng.normal(size=(len(lengths), 2)), np.zeros_like(values), lengths.sum()
    for length, following in zip(lengths[::-1], next_values[::-1], strict=True):
        advantage = 0
        for _ in range(length):
            row -= 1
            expected[row] = advantage = (
                rewards[row] + gammas * following - values[row] + gammas * gae_lambda * advantage
            )
            following = values[row]
    np.testing.assert_allclose(
        estimate_advantages(rewards, values, next_values, lengths, gammas, gae_lambda), expected, atol=1e-6
    )


class One(RewardSignal):
    def forward(self, transitions):
        return torch.ones_like(transitions.rewards)


def test_each_stream_has_its_own_gamma_strength_and_endings():
    streams = {
        "stops": {"signal_class": One, "gamma": 0.5, "strength": 2},
        "goes on": {"signal_class": One, "gamma": 0.25, "bootstrap_endings": True},
    }
    with UnityVecEnv("scene:staggered") as env:
        model = quick_model(
            env, Recording, reward_signals=streams, gae_lambda=0, n_epochs=1, batch_size=1000, time_horizon=3
        )
        model.policy.value_head.weight.data[:], model.policy.value_head.bias.data[:] = 0, 8
        [batch] = model.learn(1)._batches
    seat, step = batch.observations["obs_0"].T
    true_ending = (step == seat + 1) & (seat % 2 == 0)
    assert true_ending.any()
    assert ((step == seat + 1) & ~true_ending).any()
    assert batch.returns[:, 0].equal(torch.where(true_ending, 2.0, 2 + 0.5 * 8))
    assert batch.returns[:, 1].unique().tolist() == [1 + 0.25 * 8]


def test_the_first_update_sees_inputs_on_the_scale_of_its_buffer():
    """The balls start at rest, so the first reports tell nothing about their speeds."""
    with UnityVecEnv("scene:ball", seed=0) as env:
        model = quick_model(env, Recording, n_epochs=1, batch_size=1000, policy_kwargs={"normalize": True})
        model.buffer_size, during = 1000, []
        model.policy.optimizer.register_step_pre_hook(lambda *_: during.append(normalizer.std.clone()))
        [normalizer] = model.policy.inputs.normalizers
        [batch] = model.learn(1)._batches
    torch.testing.assert_close(during[0], batch.observations["obs_0"].std(dim=0), rtol=0.1, atol=0.02)


def test_the_first_ratio_of_each_later_update_is_1_although_the_normalizer_learns():
    class Checking(UnityPPO):
        def compute_loss(self, batch, coefficients):
            loss, terms = super().compute_loss(batch, coefficients)
            assert not self._n_updates or terms["log_ratios"].abs().max() < 1e-4
            return loss, terms

    with UnityVecEnv("scene:both") as env:
        model = quick_model(
            env, Checking, n_epochs=1, batch_size=96, learning_rate=0.01, policy_kwargs={"normalize": True}
        )
        model.learn(300)
    assert model.policy.inputs.normalizers[0].get_extra_state()[0].item() == 1 + model.num_timesteps == 1 + 4 * 96


def test_storage_stays_flat_while_ids_keep_changing():
    with UnityVecEnv("scene:forage", seed=0) as env:
        learner = quick_model(env).learn(8000)._collector
    assert learner._agent_slots.n_slots == 16
    assert len(learner.experience.columns["actions"]) < 500
