import numpy as np
import pytest
import torch
from gymnasium import spaces
from mlagents_envs.base_env import ActionSpec, BehaviorSpec

from unity_gym_ppo import UnityPolicy
from unity_gym_ppo.networks.normalizer import Normalizer
from unity_gym_ppo.players.spaces import action_space_of, observation_space_of
from unity_gym_ppo.scenes.scene import vector_sensor


def make_policy(actions, sensors=None, policy_class=UnityPolicy, **settings):
    spec = BehaviorSpec(sensors or [vector_sensor(3), vector_sensor(2)], actions)
    return policy_class(observation_space_of(spec), action_space_of(actions), lambda _: 1e-3, **{"seed": 0, **settings})


def random_observations(policy, count, rng):
    observations = {}
    for key, space in policy.observation_space.items():
        values = rng.random((count, *space.shape), np.float32)
        observations[key] = (
            values > 0.4 if key == "action_mask" else values if len(space.shape) == 3 else 4 * values - 2
        )
        if len(space.shape) == 2:  # Entity lists are padded with zeros, some entirely.
            observations[key] *= rng.random((count, space.shape[0], 1)) < 0.5
    observations["deciding"] = np.ones((count, 1), np.int8)
    return observations


def as_tensors(observations):
    return {key: torch.as_tensor(values) for key, values in observations.items()}


def test_the_normalizer_matches_a_float64_reference():
    rng = np.random.default_rng(0)
    values = np.float32(np.column_stack([rng.normal(1800, 0.5, 50_000), np.full(50_000, 7), rng.normal(0, 1, 50_000)]))
    normalizer = Normalizer(3)
    for part in np.split(values, np.sort(rng.choice(np.arange(1, 50_000), 200, replace=False))):
        normalizer.update(torch.from_numpy(part))
    seen = np.vstack([np.zeros(3), values])  # ML-Agents' imagined first sample.
    mean, std = seen.mean(axis=0), np.sqrt(seen.var(axis=0) + 1 / len(seen))
    np.testing.assert_allclose(normalizer.get_extra_state()[1], mean, rtol=1e-12)
    np.testing.assert_allclose(normalizer.std, std, rtol=1e-7)
    np.testing.assert_allclose(
        normalizer(torch.tensor([[1e9, 7, -1]])), [[5, *(([7, -1] - mean[1:]) / std[1:])]], atol=1e-4
    )


def test_a_huge_masked_branch_keeps_finite_losses_and_gradients():
    policy, rng = make_policy(ActionSpec(0, (1400,))), np.random.default_rng(0)
    policy.action_head.logits.weight.data *= 1e4
    observations = random_observations(policy, 64, rng)
    observations["action_mask"] = rng.random((64, 1400)).argsort(axis=1) < rng.integers(1, 4, (64, 1))
    tensors = as_tensors(observations)
    assert observations["action_mask"][np.arange(64), policy(tensors)[0]].all()
    _, log_probs, entropy = policy.evaluate_actions(tensors, tensors["action_mask"].int().argmax(dim=1))
    (log_probs.mean() + entropy.mean()).backward()
    assert -1e6 < log_probs.min() < -50  # No floor at log(1e-7).
    assert all(weight.grad.isfinite().all() for weight in policy.actor_body.parameters())


def test_a_fully_masked_branch_gives_action_0_and_no_gradient():
    policy = make_policy(ActionSpec(0, (2, 4)))
    observations = random_observations(policy, 50, np.random.default_rng(0))
    observations["action_mask"][:] = False
    actions, _, log_probs = policy(as_tensors(observations))
    log_probs.sum().backward()
    assert (actions.abs().sum(), log_probs.abs().sum(), policy.action_head.logits.weight.grad.abs().sum()) == (0, 0, 0)


def test_samples_follow_the_distribution():
    policy = make_policy(ActionSpec(1, (4,)))
    policy.action_head.logits.bias.data = torch.tensor([0.0, 1, 5, 2])
    policy.action_head.log_std.data -= 1
    inputs = {
        "obs_0": torch.zeros(20_000, 3),
        "obs_1": torch.zeros(20_000, 2),
        "action_mask": torch.tensor([[1, 1, 0, 1]]),
    }
    samples = policy.get_distribution(inputs).sample().detach().numpy()
    expected = np.exp([0, 1, -np.inf, 2]) / np.exp([0, 1, 2]).sum()
    np.testing.assert_allclose(np.bincount(samples[:, 1].astype(int)) / 20_000, expected, atol=0.012)
    assert samples[:, 0].std() == pytest.approx(np.exp(-1), rel=0.03)


@pytest.mark.parametrize(
    "actions", [ActionSpec(2, ()), ActionSpec(0, (3,)), ActionSpec(0, (3, 2)), ActionSpec(2, (3,))]
)
def test_sb3s_methods_agree_with_each_other(actions):
    policy = make_policy(actions, streams=["bonus", "extrinsic"])
    tensors = as_tensors(random_observations(policy, 7, np.random.default_rng(0)))
    chosen, values, log_probs = policy(tensors)
    again = policy.evaluate_actions(tensors, chosen)
    assert (values.shape, log_probs.shape, again[2].shape) == ((7, 1), (7,), (7,))
    torch.testing.assert_close((values, log_probs), again[:2])
    torch.testing.assert_close(policy.predict_values(tensors)[:, 0], policy.predict_stream_values(tensors)["extrinsic"])
    assert policy.action_space.contains(policy.predict({key: values[0].numpy() for key, values in tensors.items()})[0])


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([[0, 10]]), np.float32([[1, 30]])),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[5, 0]),
        spaces.MultiBinary(3),
    ],
)
@pytest.mark.parametrize(
    "observed", [spaces.Discrete(4, start=2), spaces.MultiDiscrete([2, 3]), spaces.Box(0, 1, (2, 2))]
)
def test_ordinary_spaces_work_batched_or_not(observed, space):
    policy = UnityPolicy(observed, space, lambda _: 1e-3, hidden_units=4, normalize=True)
    batch = policy.predict(np.array([observed.sample() for _ in range(20)]))[0]
    assert all(map(space.contains, batch))
    assert (batch.shape[0], policy.predict(observed.sample())[0].shape) == (20, space.shape)


def test_wrong_inputs_are_explained():
    policy = make_policy(ActionSpec(1, ()))
    with pytest.raises(ValueError, match=r"obs_0 has the shape \(4,\), but the policy needs \(3,\)"):
        policy.predict({"obs_0": np.zeros(4), "obs_1": np.zeros(2)})
    with pytest.raises(ValueError, match="needs .*obs_1"):
        policy.predict(np.zeros(3))
    with pytest.raises(ValueError, match="Pass the observation alone"):
        policy.predict(({}, {}))
    with pytest.raises(ValueError, match="hiden_units is not a setting here. Did you mean 'hidden_units'"):
        make_policy(ActionSpec(1, ()), hiden_units=3)


def test_a_seeded_policy_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    first, second, third = (make_policy(ActionSpec(1, ()), seed=seed).parameters_to_vector() for seed in (1, 1, 2))
    assert (first == second).all()
    assert (first != third).any()
    assert torch.get_rng_state().equal(before)
