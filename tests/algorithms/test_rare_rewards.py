"""Waiting for a first outcome, held noise, and learning from earlier buffers."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from mlagents_envs.base_env import ActionSpec

from tests.helpers import game_stats
from unity_gym_ppo import UnityPOCA, UnityPPO, UnityVecEnv
from unity_gym_ppo.algorithms.ppo.gae import estimate_advantages
from unity_gym_ppo.algorithms.ppo.outcomes import count_outcomes, share_of_hold
from unity_gym_ppo.algorithms.ppo.trainer import PPOTrainer
from unity_gym_ppo.training.noise import ActionNoise

MEMORY = {"memory_size": 4, "sequence_length": 4}
pytestmark = pytest.mark.filterwarnings("ignore:No agent has been in a group")


def auto(scene, model_class=UnityPPO, network=None, **changes):
    settings = {"buffer_size": 128, "batch_size": 64, "n_epochs": 2, "max_steps": 10**6, "seed": 0, **changes}
    network = {"hidden_units": 8, **(network or {})}
    return model_class("MlpPolicy", UnityVecEnv(f"scene:{scene}"), preset="auto", policy_kwargs=network, **settings)


def actor(model):
    return torch.nn.utils.parameters_to_vector(model.policy.actor_parts.parameters()).detach()


def rollouts_of(model, n_steps):
    made, learn_from = [], PPOTrainer.learn_from

    def keep(trainer, rollout, coefficients):
        firsts = rollout.rows[rollout._starts]  # Later rows will overwrite these.
        rollout.remembers = [rollout._columns[name][firsts].any(axis=1) for name in ("actor_state", "critic_state")]
        made.append(rollout)
        learn_from(trainer, rollout, coefficients)

    with mock.patch.object(PPOTrainer, "learn_from", keep):
        model.learn(n_steps)
    return made


def test_the_networks_stay_as_they_are_while_each_step_costs_the_same():
    model = auto("endlesscorridor")
    before = model.policy.parameters_to_vector()
    assert np.array_equal(model.learn(600).policy.parameters_to_vector(), before)
    assert model.training_state.progress.n_outcomes == 0


@pytest.mark.parametrize("scale", [2**-10, 2**10])
def test_the_value_head_starts_with_both_signs_on_the_scale_of_the_returns(scale):
    model = auto("corridor", learning_rate=0)
    model.env.set_environment_parameters(scale=scale)
    row = model.learn(1000).policy.value_head.weight[0]
    assert row.sum().item() == 0
    assert 0.02 < row.norm() / scale < 1


def test_a_model_that_has_only_waited_counts_as_untrained(tmp_path):
    (waited := auto("endlesscorridor").learn(300)).save(tmp_path / "waited")
    assert waited.logger.name_to_value["train/outcomes"] == 0
    with pytest.raises(ValueError, match="critic"):
        waited.export_onnx(tmp_path / "model", value=True)
    assert auto("corridor").initialize_from(waited).learn(1)._trainer.hold_chance > 0.6
    with pytest.warns(UserWarning, match="start fresh"):
        curious = UnityPPO.load(tmp_path / "waited", waited.env, reward_signals={"rnd": {}})
    assert not actor(curious.learn(1)).equal(actor(waited))
    assert waited.initialize_from(auto("corridor").learn(600)).learn(1)._trainer.hold_chance == 0


def test_held_noise_ends_by_steps_unless_outcomes_are_still_rare():
    assert (share_of_hold(300, 100_000), share_of_hold(300, 200_000)) == (pytest.approx(0.47, abs=0.01), 0)
    assert share_of_hold(0, 10**7) == 1


def test_outcomes_are_counted_only_for_a_setting_that_uses_them():
    model = auto("corridor", scale_by_advantages=False, hold_noise=0, decay_logits=False)
    assert model.learn(1).training_state.progress.n_outcomes is None


def test_a_signal_with_rewards_of_its_own_ends_the_wait():
    model = auto("endlesscorridor", reward_signals={"extrinsic": {}, "rnd": {}})
    before = actor(model)
    assert not actor(model.learn(300)).equal(before)
    assert model.training_state.progress.n_outcomes == 3  # One for each update, so that held noise fades.


@pytest.mark.parametrize(("rewards", "timed_out"), [([-1, -1, 0], True), ([100, 100, 100.01], False)])
def test_rewards_that_vary_at_all_are_outcomes(rewards, timed_out):
    experience = SimpleNamespace(columns={"truncated": np.full(3, timed_out), "terminated": np.zeros(3, bool)})
    assert count_outcomes(experience, np.arange(3), np.float32(rewards)[:, None]) == 1


@pytest.mark.parametrize("scene", ["ball", "corridor"])
def test_an_ending_is_an_outcome_whatever_it_pays(scene):
    model = auto(scene).learn(2000)
    endings = sum(episode["l"] < {"ball": 1000, "corridor": 40}[scene] for episode in model.ep_info_buffer)
    assert model.training_state.progress.n_outcomes >= endings > 5


def test_held_noise_lasts_by_its_chance_and_has_the_distribution_of_fresh_noise():
    noise, rng, slots = ActionNoise(ActionSpec(1, (3,))), np.random.default_rng(0), np.arange(20_000)
    first, (normal, gumbel) = noise.draw(slots, 0.8, rng), noise.draw(slots[::-1], 0.8, rng)
    assert (normal[::-1] == first[0]).mean() == (gumbel[::-1] == first[1]).mean() == pytest.approx(0.8, abs=0.01)
    assert (normal.std(), gumbel.mean()) == pytest.approx((1, np.euler_gamma), abs=0.02)


@pytest.mark.parametrize("network", [{}, {"activation_fn": "relu"}], ids=["in NumPy", "in torch"])
def test_held_noise_finds_the_door_more_often_and_obeys_masks(network):
    fresh, held = (auto("corridor", network=network, hold_noise=one, learning_rate=0).learn(2400) for one in (0, 0.8))
    assert held.training_state.progress.n_outcomes > 3 * fresh.training_state.progress.n_outcomes
    assert "Scene/Masked Actions" not in game_stats(held.env)


def test_held_noise_fades_with_frequent_rewards_and_trained_weights_get_none():
    model, chances = auto("cue", buffer_size=1024, batch_size=512, learning_rate=0), []
    for _ in range(7):
        chances.append(model.learn(1, reset_num_timesteps=False)._trainer.hold_chance)
    assert chances == sorted(chances, reverse=True)
    assert 0.4 > chances[0] > chances[-1] == 0
    trained = auto("corridor").learn(600)
    assert 0.8 > trained._trainer.hold_chance > 0.6
    assert auto("corridor").initialize_from(trained).learn(200)._trainer.hold_chance == 0
    (other := auto("corridor")).set_parameters(trained.get_parameters())
    assert other.learn(200)._trainer.hold_chance == 0


def test_a_trace_stops_where_its_decay_is_0():
    ones, gammas = np.ones((3, 1)), np.array([0.5])
    advantages = estimate_advantages(ones, 0 * ones, 0 * ones[:1], np.array([3]), gammas, np.array([1.0, 0, 1]))
    assert advantages.ravel().tolist() == [1.5, 1, 1]


@pytest.mark.parametrize(
    ("scene", "model_class", "network"),
    [
        ("cue", UnityPPO, {}),
        ("cue", UnityPPO, MEMORY),
        ("raggedcrew", UnityPOCA, {}),
        ("raggedcrew", UnityPOCA, MEMORY),
    ],
)
def test_an_unchanged_policy_gives_earlier_rows_the_weight_1(scene, model_class, network):
    """So the actions, masks and memories of those rows have stayed with their observations."""
    model = auto(scene, model_class, {"normalize": False, **network}, learning_rate=0, reused_buffers=2)
    rollouts = rollouts_of(model, 1200)
    assert len(rollouts[-1].rows) == pytest.approx(3 * rollouts[-1].is_new.sum(), rel=0.3)
    np.testing.assert_allclose(rollouts[-1]._weights, 1, atol=1e-4)
    assert sum(rollout.is_new.sum() for rollout in rollouts) == pytest.approx(model.num_timesteps, abs=20)


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize("reused_buffers", [0, 2])
def test_no_kept_sequence_loses_the_critics_memory(reused_buffers, overlaps):
    model = auto("cue", network=MEMORY, reused_buffers=reused_buffers, buffer_size=150, overlap_updates=overlaps)
    assert [np.array_equal(*rollout.remembers) for rollout in rollouts_of(model, 1200)] == [True] * 8


def test_rows_that_were_played_during_an_update_count_by_how_likely_it_has_made_their_actions():
    first, *_, last = rollouts_of(auto("cue", learning_rate=0.01, reused_buffers=0), 600)
    np.testing.assert_allclose(last.returns - last.values, last.advantages[:, None], atol=1e-5)  # None is cut short.
    was_right = last.rewards[:, 0] == 1
    assert (first._weights == 1).all()
    assert last._weights[~was_right].mean() < 0.97 < 1.03 < last._weights[was_right].mean()


def test_an_action_that_has_become_all_but_impossible_cannot_overflow_a_ratio():
    def flip(rollout):
        nonlocal sign
        model.policy.action_head.logits.bias.data[0] = (sign := -sign) * 200

    model, sign = auto("cue", overlap_updates=False), 1
    with mock.patch.object(PPOTrainer, "_actors_share", lambda _, rollout: flip(rollout) or 1.0):
        assert np.isfinite(model.learn(500).policy.parameters_to_vector()).all()


def test_earlier_rows_count_by_how_likely_their_actions_have_become():
    model = auto("cue", learning_rate=0.01, network={"normalize": True}, overlap_updates=False)
    last = rollouts_of(model, 1200)[-1]
    assert model.policy.inputs.normalizers[0].get_extra_state()[0, 0] == pytest.approx(model.num_timesteps, abs=5)
    was_right, earlier = last.rewards[:, 0] == 1, ~last.is_new
    assert last._weights[earlier & ~was_right].mean() < 0.8 < 1 < last._weights[earlier & was_right].mean() < 2
    np.testing.assert_allclose(last._weights[last.is_new], 1, atol=1e-4)


def test_the_scale_of_rare_rewards_changes_nothing():
    small, large = models = [auto("corridor"), auto("corridor")]
    for model, scale in zip(models, (2**-10, 2**10), strict=True):
        model.env.set_environment_parameters(scale=scale)
        model.learn(1000)
    assert small.training_state.progress.n_outcomes > 0
    torch.testing.assert_close(actor(small), actor(large), atol=1e-3, rtol=0)
