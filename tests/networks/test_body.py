import numpy as np
import pytest
import torch
from mlagents_envs.base_env import ActionSpec
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN

from tests.helpers import quick_model, weights
from tests.networks.kinds import CAMERA, KINDS, VECTOR, policy_of
from tests.networks.test_policy import as_tensors, make_policy, random_observations
from tests.toy_scenes import image
from unity_gym_ppo import UnityPPO, UnityVecEnv


@pytest.mark.parametrize("kind", KINDS)
def test_every_weight_gets_a_gradient(kind):
    policy = policy_of(kind)
    observations = as_tensors(random_observations(policy, 9, np.random.default_rng(0)))
    values, log_probs, _ = policy.evaluate_actions(observations, policy(observations)[0].detach())
    (values.sum() + log_probs.sum()).backward()
    silent = [name for name, weight in policy.named_parameters() if not weight.grad.any()]
    assert all("weight_hh" in name or "key.bias" in name for name in silent)  # A zero state; softmax ignores a shift.


def test_entities_count_in_any_order_and_padding_does_not():
    policy, generator = policy_of("entities alone"), torch.Generator().manual_seed(0)
    real = torch.randn(1, 2, 3, generator=generator)
    padded, shuffled = (
        torch.cat([real, torch.zeros(1, 2, 3)], 1),
        torch.cat([torch.full((1, 2, 3), 0.01), real.flip(1)], 1),
    )
    first, second, empty = policy.predict_values({"obs_0": torch.cat([padded, shuffled, 0 * padded])})
    torch.testing.assert_close(first, second)
    assert empty.isfinite()
    assert empty != first


@pytest.mark.parametrize(("encoder", "side"), [("simple", 20), ("nature_cnn", 36), ("resnet", 15), ("match3", 5)])
def test_an_image_too_small_for_its_encoder_names_both_shapes(encoder, side):
    make_policy(ActionSpec(1, ()), [image((2, side, side), "Camera")], vis_encode_type=encoder)
    message = rf"obs_1 has the shape \(2, 40, {side - 1}\).* at least \(2, {side}, {side}\).*'fully_connected'"
    with pytest.raises(ValueError, match=message):
        make_policy(ActionSpec(1, ()), [VECTOR, image((2, 40, side - 1), "Camera")], vis_encode_type=encoder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory_size": 15}, "memory_size should be even, such as 16.* not 15"),
        ({"vis_encode_type": "cnn"}, "'simple', 'nature_cnn'.* not 'cnn'"),
        ({"goal_sensors": ["goal"]}, "goal_sensors.* 'goal'.*Choices: 'obs_0'"),
        ({"entity_sensors": ["obs_0"]}, "entity_sensors.* 'obs_0'"),
    ],
)
def test_wrong_network_settings_are_explained(settings, message):
    with pytest.raises(ValueError, match=message):
        make_policy(ActionSpec(1, ()), **settings)


def test_a_squashed_action_has_the_density_of_its_tanh():
    policy = make_policy(ActionSpec(2, ()), conditional_sigma=True, tanh_squash=True)
    observations = random_observations(policy, 5, np.random.default_rng(0))
    ours = policy.get_distribution(as_tensors(observations))
    expected = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(ours.mean, ours.std), [torch.distributions.TanhTransform()]
    )
    samples = ours.sample()
    torch.testing.assert_close(ours.log_prob(samples), expected.log_prob(samples.tanh()).sum(dim=1), atol=1e-3, rtol=0)
    assert len(ours.std.unique()) == 10
    np.testing.assert_allclose(
        policy.predict(observations, deterministic=True)[0], ours.mean.tanh().detach(), atol=1e-6
    )


def test_predict_carries_state_as_recurrent_ppo_does():
    policy, rng = policy_of("memory"), np.random.default_rng(0)
    first, second = (random_observations(policy, 3, rng) for _ in range(2))
    _, state = policy.predict(first)
    assert [half.shape for half in state] == [(1, 3, 6)] * 2
    kept, second["deciding"][2] = np.array(state), 0
    _, after = policy.predict(second, state, np.array([False, True, False]))
    _, fresh = policy.predict(second)
    after, fresh = np.array(after)[:, 0], np.array(fresh)[:, 0]
    assert (after[:, 0] != fresh[:, 0]).all()
    np.testing.assert_array_equal(after[:, 1], fresh[:, 1])
    np.testing.assert_array_equal(after[:, 2], kept[:, 0, 2])  # The idle row.
    np.testing.assert_array_equal(state, kept)
    alone = policy.predict({key: values[0] for key, values in first.items()})[1]
    np.testing.assert_allclose(np.array(alone)[:, 0, 0], kept[:, 0, 0], atol=1e-6)
    with pytest.raises(ValueError, match=r"\(1, 1, 6\).* two of \(1, 3, 6\)"):
        policy.predict(first, alone)


def test_an_sb3_extractor_replaces_the_encoders(tmp_path):
    arguments = {"features_extractor_class": CombinedExtractor, "features_extractor_kwargs": {"cnn_output_dim": 8}}
    model = quick_model(
        UnityVecEnv("scene:sensors"), policy_kwargs={**arguments, "memory_size": 4, "sequence_length": 4}
    )
    assert model.policy.actor_body.extractor.features_dim == 3 * 8 + 12 + 13  # No mask, no deciding.
    before = weights(model)
    assert (weights(model.learn(1)) != before).float().mean() > 0.3
    model.save(tmp_path / "model")
    assert weights(UnityPPO.load(tmp_path / "model")).equal(weights(model))
    assert (
        make_policy(ActionSpec(1, ()), [CAMERA], features_extractor_class=NatureCNN).actor_body.extractor.features_dim
        == 512
    )
