"""``ray_sensors``: finding rays, and the form in which the network gets them."""

import numpy as np
import onnx
import pytest
import torch

from tests.helpers import quick_model, quick_sac, weights
from unity_gym_ppo import UnityPOCA, UnityPPO, UnityVecEnv, load_config, load_demo
from unity_gym_ppo.export.onnx_policy import OnnxPolicy
from unity_gym_ppo.networks.rays import RayFeatures
from unity_gym_ppo.run.configuration import settings_of_run
from unity_gym_ppo.tools.distillation.student import student_of

pytestmark = pytest.mark.filterwarnings("ignore:No agent has been in a group")


def model_with(ray_sensors, make=quick_model, critic_layer_norm=False, **settings):
    network = {"hidden_units": 8, "normalize": True, "ray_sensors": ray_sensors, "critic_layer_norm": critic_layer_norm}
    return make(UnityVecEnv("scene:corridor"), policy_kwargs=network, **settings)


def test_a_flag_grows_as_its_hit_comes_nearer():
    # The first tag at half the length, a miss, and something untagged right in front.
    rays = torch.tensor([[1, 0, 0, 0.5, 0, 0, 1, 1, 0, 0, 0, 0]])
    assert RayFeatures(12, 2)(rays).tolist() == [[1, 0, 0.25, 0.125, 0, 0, 0, 0, 0, 0, 0.625, 0.625]]


@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_lost_of_any_values(seed):
    rng = np.random.default_rng(seed)
    n_rays, n_tags = rng.integers(1, 8), rng.integers(5)
    features = RayFeatures(n_rays * (n_tags + 2), n_tags)
    for values in torch.from_numpy(rng.normal(0.5, 1, (10, 1, n_rays * (n_tags + 2))).astype(np.float32)):
        slopes = torch.autograd.functional.jacobian(features, values)[0, :, 0]
        # Each value bears only on itself and on those before it, and always in the same direction.
        assert not slopes.tril(-1).any()
        assert (slopes.diagonal() * features.factors.sign()).min() >= 0.125


def test_real_rays_are_not_normalized_and_a_sensor_that_only_looked_like_rays_is():
    inputs = model_with("auto").learn(300).policy.inputs
    rays = torch.from_numpy(UnityVecEnv("scene:corridor").reset()["obs_0"])
    assert inputs({"obs_0": rays})["obs_0"].equal(RayFeatures(12, 2)(rays))
    large = {"obs_0": 500 + 100 * torch.randn(5000, 12, generator=torch.Generator().manual_seed(0))}
    inputs.update_statistics(large, slice(None), restart=True)
    assert 0.1 < inputs(large)["obs_0"].std(dim=0).min() < inputs(large)["obs_0"].std(dim=0).max() < 3


@pytest.mark.parametrize(
    ("stated", "expected"),
    [("auto", {"obs_0": 2}), ({}, {}), ({"Eyes": 1}, {"obs_0": 1}), ({"obs_0": 4}, {"obs_0": 4})],
)
def test_a_key_states_or_denies_rays_also_beside_the_preset(stated, expected):
    config = load_config({"default_settings": {"preset": "auto", "network_settings": {"ray_sensors": stated}}})
    policy = UnityPPO.from_config(config.as_dict(), UnityVecEnv("scene:corridor")).policy
    assert (policy.inputs.ray_inputs, policy.settings.critic_layer_norm) == (expected, not expected)


@pytest.mark.parametrize(("ray_sensors", "is_on"), [("auto", False), ({}, True)])
def test_muon_is_left_off_with_rays(ray_sensors, is_on):
    chosen, same, other = (weights(model_with(ray_sensors, muon=one).learn(1)) for one in ("auto", is_on, not is_on))
    assert (chosen.equal(same), chosen.equal(other)) == (True, False)


@pytest.mark.parametrize("stated", [{}, {"Eyes": 1}])
def test_the_flag_for_the_preset_leaves_a_files_statement(stated):
    config = {"default_settings": {"network_settings": {"ray_sensors": stated}}, "behaviors": {"Toy": {}}}
    assert settings_of_run(config, {"preset": "auto"}, True).behavior("Toy").network_settings.ray_sensors == stated


@pytest.mark.parametrize(("trained", "wanted"), [({}, "auto"), ("auto", {})])
@pytest.mark.parametrize("name", ["source.zip", "parameters.pt"])
def test_weights_keep_their_form_of_rays_however_they_are_passed_on(trained, wanted, name, tmp_path):
    source, taker = (model_with(one, critic_layer_norm="auto") for one in (trained, wanted))
    source.learn(1).save(tmp_path / "source")
    torch.save(source.get_parameters(), tmp_path / "parameters.pt")
    taker.set_parameters(tmp_path / name if name.endswith(".zip") else torch.load(tmp_path / name, weights_only=True))
    taker.save(tmp_path / "taker")
    env = UnityVecEnv("scene:corridor")
    loaded = UnityPPO.load(tmp_path / "taker", custom_objects={"observation_space": env.observation_space})
    for model in (taker, loaded, student_of(taker, env, 4, 1, None, np.random.default_rng(0))):
        assert model.policy.inputs.ray_inputs == source.policy.inputs.ray_inputs
    changed = UnityPPO.load(tmp_path / "source", policy_kwargs=model_with(wanted).policy_kwargs)
    observations = source.policy.obs_to_tensor(env.reset())[0]
    for model in (taker, loaded, changed):
        assert model.policy.predict_values(observations).equal(source.policy.predict_values(observations))


@pytest.mark.parametrize(
    ("stated", "cause"), [({"Eye": 2}, "sensor in ray_sensors: 'Eye'"), ({"Eyes": 3}, "each ray has 5 values")]
)
def test_a_statement_that_does_not_fit_is_refused(stated, cause):
    with pytest.raises(ValueError, match=cause):
        model_with(stated)


@pytest.mark.parametrize(
    ("make", "settings"), [(quick_model, {}), (quick_model, {"model_class": UnityPOCA}), (quick_sac, {})]
)
def test_each_trainers_export_takes_the_raw_sensor(make, settings, tmp_path):
    model = model_with("auto", make, **settings).learn(300)
    seen = {"obs_0": np.random.default_rng(0).random((200, 12), np.float32), "action_mask": np.ones((200, 3), np.int8)}
    seen["deciding"] = np.ones((200, 1), np.int8)
    path = model.export_onnx(tmp_path / "rays")
    assert np.array_equal(*(one.predict(seen, deterministic=True)[0] for one in (OnnxPolicy(path), model)))
    plain = model_with({}, make, **settings).export_onnx(tmp_path / "plain")
    own, usual = ({node.op_type for node in onnx.load(one).graph.node} for one in (path, plain))
    assert own <= usual


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "expected"), [("Hallway", {"obs_0": 5}), ("Pyramid", {f"obs_{at}": 6 for at in range(3)}), ("Basic", {})]
)
def test_the_rays_of_a_real_recording_are_found(samples, name, expected):
    demo = load_demo(samples / "demos" / f"Expert{name}.demo")
    assert UnityPPO.from_demo(demo, preset="auto").policy.inputs.ray_inputs == expected
