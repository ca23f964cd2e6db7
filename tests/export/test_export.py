import numpy as np
import onnx
import onnxruntime
import pytest
from mlagents_envs.base_env import ActionSpec

from tests.helpers import quick_model
from tests.networks.test_policy import make_policy, random_observations
from unity_gym_ppo import export_onnx

ACTIONS = [ActionSpec(2, ()), ActionSpec(0, (3,)), ActionSpec(0, (3, 2, 4)), ActionSpec(3, (2, 3))]


def run(path, observations, **more):
    session = onnxruntime.InferenceSession(path)
    given = {**observations, "action_masks": observations.get("action_mask"), **more}
    feed = {tensor.name: np.float32(given[tensor.name]) for tensor in session.get_inputs()}
    return dict(zip([tensor.name for tensor in session.get_outputs()], session.run(None, feed), strict=True))


def assert_matches_predict(outputs, actions):
    parts = (
        actions if isinstance(actions, dict) else {"continuous" if actions.dtype.kind == "f" else "discrete": actions}
    )
    for kind, expected in parts.items():
        np.testing.assert_allclose(
            outputs[f"deterministic_{kind}_actions"], expected.reshape(len(expected), -1), atol=1e-5, rtol=0
        )


def signature(tensors):
    return {
        tensor.name: (
            tensor.type.tensor_type.elem_type,
            [size.dim_value or "B" for size in tensor.type.tensor_type.shape.dim],
        )
        for tensor in tensors
    }


def livelier(policy):
    """Fresh heads are nearly flat, which would hide mistakes."""
    for weight in policy.action_head.parameters():
        weight.data *= 10
    return policy


def test_the_tensors_are_those_that_unity_demands(tmp_path):
    model = onnx.load(export_onnx(make_policy(ActionSpec(3, (2, 3))), tmp_path / "model"))
    assert signature(model.graph.input) == {
        "obs_0": (1, ["B", 3]),
        "obs_1": (1, ["B", 2]),
        "action_masks": (1, ["B", 5]),
    }
    constants = {
        "version_number": [3],
        "memory_size": [0],
        "continuous_action_output_shape": [3],
        "discrete_action_output_shape": [[2, 3]],
    }
    assert signature(model.graph.output) == {
        **{name: (1, list(np.shape(value))) for name, value in constants.items()},
        **{f"{kind}continuous_actions": (1, ["B", 3]) for kind in ("", "deterministic_")},
        **{f"{kind}discrete_actions": (7, ["B", 2]) for kind in ("", "deterministic_")},
    }
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor).tolist() for tensor in model.graph.initializer}
    assert {name: stored[name] for name in constants} == constants
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 9)]


@pytest.mark.parametrize("actions", ACTIONS)
def test_onnxruntime_matches_predict(tmp_path, actions):
    policy, rng = livelier(make_policy(actions, normalize=True)), np.random.default_rng(0)

    def observe(count):
        observations = random_observations(policy, count, rng)
        observations["obs_0"] = observations["obs_0"] * np.float32([100, 0, 1]) + np.float32([1800, 7, 0])
        return observations

    policy.inputs.update_statistics(observe(5000), slice(None))
    path = export_onnx(policy, tmp_path / "model.onnx")
    for count in (1, 7, 200):
        observations = observe(count)
        assert_matches_predict(run(path, observations), policy.predict(observations, deterministic=True)[0])


def test_sampling_follows_predict_and_obeys_masks(tmp_path):
    policy = livelier(make_policy(ActionSpec(2, (4, 3))))
    policy.action_head.log_std.data[0, 0] = -1
    one = random_observations(policy, 1, np.random.default_rng(0))
    one["action_mask"][:] = [1, 0, 1, 1, 0, 0, 0]
    many = {key: values.repeat(40_000, axis=0) for key, values in one.items()}
    outputs, expected = run(export_onnx(policy, tmp_path / "model"), many), policy.predict(many)[0]
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(
            statistic(outputs["continuous_actions"], 0), statistic(expected["continuous"], 0), atol=0.012
        )
    shares = [
        np.bincount(choices[:, 0], minlength=4) / 40_000
        for choices in (outputs["discrete_actions"], expected["discrete"])
    ]
    np.testing.assert_allclose(*shares, atol=0.02)
    assert (shares[0][1], outputs["discrete_actions"][:, 1].max(), np.abs(outputs["continuous_actions"]).max()) == (
        0,
        0,
        1,
    )


def test_an_ordinary_envs_action_range_is_in_the_graph(tmp_path):
    model = quick_model("Pendulum-v1").learn(1)
    observations = np.random.default_rng(0).normal(size=(7, 3))
    outputs = run(model.export_onnx(tmp_path / "pendulum"), {"obs_0": observations})
    assert_matches_predict(outputs, model.predict(observations, deterministic=True)[0])


def test_a_failed_export_leaves_the_earlier_file(tmp_path):
    policy = make_policy(ActionSpec(1, ()))
    before = export_onnx(policy, tmp_path / "model").read_bytes()
    policy.action_head.mean.bias.data[0] = np.inf
    with pytest.raises(ValueError, match="NaN or infinity"):
        export_onnx(policy, tmp_path / "model")
    with pytest.raises(ValueError, match=r"observes Discrete\(16\)"):
        quick_model("FrozenLake-v1").export_onnx(tmp_path / "model")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
