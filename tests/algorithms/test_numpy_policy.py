"""The NumPy shortcut against the torch modules that define it."""

from unittest.mock import mock_open, patch

import numpy as np
import pytest
import torch
from mlagents_envs.base_env import ActionSpec

from tests import toy_scenes
from tests.helpers import quick_model, quick_sac
from tests.networks.test_policy import as_tensors, make_policy, random_observations
from unity_gym_ppo import UnityPolicy, UnityPPO, UnityVecEnv
from unity_gym_ppo.algorithms import hardware
from unity_gym_ppo.algorithms.numpy_policy import NumpyPolicy
from unity_gym_ppo.algorithms.ppo.rollout import Minibatch
from unity_gym_ppo.networks.memory import Sequences
from unity_gym_ppo.training.optimizers import quick_step


@pytest.mark.parametrize("seed", range(30))
def test_it_acts_and_takes_gradients_as_autograd_does(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(4))
    actions = ActionSpec(size, tuple(rng.integers(1, 5, rng.integers(0 if size else 1, 4)).tolist()))
    shared, normalize, clips_values = (rng.random(3) < 0.5).tolist()
    streams = ["a", "b", "c"][: rng.integers(1, 4)]
    settings = {
        "hidden_units": 9,
        "num_layers": int(rng.integers(1, 4)),
        "shared_critic": shared,
        "normalize": normalize,
        "memory_size": 6 if seed % 2 else None,
    }
    model = UnityPPO("MlpPolicy", None, vf_coef=0.7, _init_setup_model=False)
    model.policy = policy = make_policy(actions, streams=streams, **settings)
    for weight in policy.parameters():
        weight.data += torch.from_numpy(rng.normal(0, 0.2, weight.shape))
    if size > 2:
        policy.action_head.log_std.data[0, 0] = 2.5  # Beyond its bound.
    observations = random_observations(policy, 40, rng)
    policy.inputs.update_statistics(observations, slice(3))

    states = rng.normal(size=(40, 6)).astype(np.float32) if policy.memory_size else None
    *acted, next_states = NumpyPolicy(policy).act(observations, rng, states)
    (chosen, log_probs), tensors = map(torch.from_numpy, acted), as_tensors(observations)
    distribution, expected_states = policy.run_actor(tensors, None if states is None else torch.from_numpy(states))
    torch.testing.assert_close(log_probs, distribution.log_prob_parts(chosen), atol=1e-4, rtol=0)
    if policy.memory_size:
        np.testing.assert_allclose(next_states, expected_states.detach(), atol=1e-5)

    def noise(*shape):
        return torch.from_numpy(rng.normal(0, 0.3, shape)).float()

    values = policy._values(tensors).detach()
    batch = Minibatch(
        tensors,
        chosen,
        log_probs + noise(*chosen.shape),
        noise(40),
        values + noise(*values.shape),
        noise(*values.shape),
        Sequences(torch.tensor([7, 1, 20, 12]), noise(4, 6), noise(4, 6)) if policy.memory_size else None,
    )
    coefficients = {"clip_range": 0.2, "ent_coef": 0.05, **({"clip_range_vf": 0.1} if clips_values else {})}
    loss, expected_terms = model.compute_loss(batch, coefficients)
    expected = torch.autograd.grad(loss, list(policy.parameters()))
    terms = NumpyPolicy(policy).compute_gradients(batch, coefficients, 0.7)
    torch.testing.assert_close([weight.grad for weight in policy.parameters()], list(expected), atol=1e-5, rtol=1e-4)
    terms = {name: torch.as_tensor(value) for name, value in terms.items()}
    torch.testing.assert_close(terms, {**expected_terms, "loss": loss}, atol=1e-4, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*masked every")
@pytest.mark.parametrize("seed", range(20))
def test_sacs_gradients_and_acting_are_autograds(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(4))
    actions = ActionSpec(size, tuple(rng.integers(2, 5, rng.integers(0 if size else 1, 4)).tolist()))
    monkeypatch.setattr(toy_scenes.Chaos, "spec", toy_scenes.Chaos.spec._replace(action_spec=actions))
    n_choices = sum(actions.discrete_branches)
    monkeypatch.setattr(
        toy_scenes.Chaos, "allowed", lambda _, seats: rng.random((len(seats), n_choices)) < 0.8 + seed % 2
    )
    signals = dict(
        list(
            {
                "extrinsic": {},
                "rnd": {"gamma": 0.5, "network_settings": {"normalize": True}},
                "own": {"source": "group"},
            }.items()
        )[: rng.integers(1, 4)]
    )
    network = {"hidden_units": 9, "num_layers": int(rng.integers(1, 4)), "normalize": True}
    model = quick_sac(
        UnityVecEnv("scene:chaos", max_agents=5), learning_starts=99, reward_signals=signals, policy_kwargs=network
    )
    policy, batch = model.learn(60).policy, model._trainer.draw_batch(model.replay_buffer)
    for weight in [*policy.parameters(), *model.critics.parameters()]:
        weight.data += torch.from_numpy(rng.normal(0, 0.2, weight.shape))
    if size > 2:
        policy.action_head.log_std_layer.bias.data[0] = 2.2  # About its bound.
    trained = [weight for group in policy.optimizer.param_groups for weight in group["params"]]
    policy.generator.manual_seed(seed)
    loss, expected_terms = model.compute_loss(batch, {})
    expected = torch.autograd.grad(loss, trained)
    policy.generator.manual_seed(seed)
    policy.optimizer.zero_grad()
    terms = {name: torch.tensor(float(value)) for name, value in model._shortcut().soft_gradients(batch).items()}
    torch.testing.assert_close([weight.grad for weight in trained], list(expected), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(terms, expected_terms, atol=1e-5, rtol=1e-5)

    observations = {**batch.transitions.observations, **batch.masks}
    chosen, log_probs, _ = model._shortcut().act({key: one.numpy() for key, one in observations.items()}, rng)
    np.testing.assert_allclose(
        log_probs, policy.get_distribution(observations).log_prob_parts(torch.from_numpy(chosen)).detach(), atol=1e-3
    )
    model.critics.q2_head.requires_grad_(False)
    assert model._shortcut() is None


def test_a_wide_network_acts_alike_on_few_rows():
    policy, rng = make_policy(ActionSpec(3, (4,)), hidden_units=512), np.random.default_rng(0)
    observations = random_observations(policy, 10, rng)
    chosen, log_probs = map(torch.from_numpy, NumpyPolicy(policy).act(observations, rng)[:2])
    distribution, _ = policy.run_actor(as_tensors(observations), None)
    torch.testing.assert_close(log_probs, distribution.log_prob_parts(chosen), atol=1e-4, rtol=0)


def test_it_samples_from_the_distribution():
    policy = make_policy(ActionSpec(1, (3,)))
    policy.action_head.logits.bias.data = torch.tensor([0.0, 5, 1])
    policy.action_head.log_std.data -= 1
    zeros = {
        "obs_0": np.zeros((20_000, 3)),
        "obs_1": np.zeros((20_000, 2)),
        "action_mask": np.array([[True, False, True]]),
    }
    actions, *_ = NumpyPolicy(policy).act(zeros, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions[:, 1].astype(int)) / 20_000, [0.269, 0, 0.731], atol=0.012)
    assert actions[:, 0].std() == pytest.approx(np.exp(-1), rel=0.03)


def test_the_quick_step_is_adams_own():
    def after_three_steps(choose):
        policy = make_policy(ActionSpec(1, (3,)), seed=0)
        for weight in policy.parameters():
            weight.grad = weight.detach().cos()
        policy.optimizer.step()
        step = choose(policy.optimizer)
        step(), step()
        return step == policy.optimizer.step, policy.state_dict(), policy.optimizer.state_dict()["state"]

    (is_own, *quick), (_, *plain) = after_three_steps(quick_step), after_three_steps(lambda optimizer: optimizer.step)
    assert not is_own
    torch.testing.assert_close(quick, plain, atol=0, rtol=0)


def test_any_change_to_the_network_or_the_loss_turns_it_off():
    class MyPolicy(UnityPolicy):
        pass

    class MyPPO(UnityPPO):
        def compute_loss(self, *arguments):
            return super().compute_loss(*arguments)

    with UnityVecEnv("scene:toy") as env:
        plain, hooked, frozen = (quick_model(env) for _ in range(3))
        hooked.policy.actor_body.register_forward_hook(lambda *_: None)
        frozen.policy.actor_body.requires_grad_(False)
        assert plain._shortcut() is not None
        assert quick_model(env, policy_kwargs={"conditional_sigma": True})._shortcut() is None
        for model in (hooked, frozen, quick_model(env, MyPPO), quick_model(env, policy=MyPolicy)):
            assert model._shortcut() is None


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this torch has no MKL")
@pytest.mark.parametrize(("batch_size", "updates_in_numpy"), [(512, True), (1024, False)])
def test_intel_takes_large_minibatches_in_torch_and_learns_the_same(monkeypatch, batch_size, updates_in_numpy):
    def train(is_intel):
        monkeypatch.setattr(hardware, "_is_intel", lambda: is_intel)
        settings = {"batch_size": batch_size, "buffer_size": 1024, "time_horizon": 8, "seed": 0}
        with (
            patch.object(NumpyPolicy, "act", autospec=True, side_effect=NumpyPolicy.act) as acting,
            patch.object(
                NumpyPolicy, "compute_gradients", autospec=True, side_effect=NumpyPolicy.compute_gradients
            ) as updating,
            UnityVecEnv("scene:ball") as env,
        ):
            model = UnityPPO("MlpPolicy", env, policy_kwargs={"hidden_units": 256}, **settings).learn(2000)
        assert acting.called
        assert model._n_updates == 6
        return updating.called, torch.nn.utils.parameters_to_vector(model.policy.parameters())

    (used_on_intel, on_intel), (used_elsewhere, elsewhere) = train(True), train(False)
    assert (used_on_intel, used_elsewhere) == (updates_in_numpy, True)
    # The mean, since Adam magnifies the rounding of the odd gradient that is nearly 0. One step moves weights by 3e-4.
    assert (on_intel - elsewhere).abs().mean() < 1e-6


@pytest.mark.parametrize(("maker", "is_intel"), [("GenuineIntel", True), ("AuthenticAMD", False)])
def test_the_processors_maker_is_read_on_linux_and_windows(maker, is_intel):
    uncached = hardware._is_intel.__wrapped__
    with patch("builtins.open", mock_open(read_data=f"processor\t: 0\nvendor_id\t: {maker}\n".encode())):
        assert uncached() is is_intel
    with (
        patch("platform.processor", return_value=f"AMD64 Family 6 Model 106 Stepping 6, {maker}"),
        patch("builtins.open", side_effect=FileNotFoundError),
    ):
        assert uncached() is is_intel
