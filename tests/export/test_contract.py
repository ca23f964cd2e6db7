import numpy as np
import onnx
import pytest
from mlagents_envs.base_env import ActionSpec
from onnx import TensorProto, helper, numpy_helper
from stable_baselines3.common.evaluation import evaluate_policy

from tests.networks.kinds import VECTOR, policy_of, spec_of
from tests.networks.test_policy import random_observations
from unity_gym_ppo import OnnxPolicy, UnityVecEnv, export_onnx
from unity_gym_ppo.export.contract import BrokenContract, check_contract

SPEC = spec_of("memory")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return export_onnx(policy_of("memory"), tmp_path_factory.mktemp("contract") / "model")


def named(tensors, name):
    return next(tensor for tensor in tensors if tensor.name == name)


def without(side, name):
    return lambda model: getattr(model.graph, side).remove(named(getattr(model.graph, side), name))


def declared(side, name, shape, kind=TensorProto.FLOAT):
    return lambda model: named(getattr(model.graph, side), name).CopyFrom(
        helper.make_tensor_value_info(name, kind, shape)
    )


def stored(name, values, dtype=np.float32):
    return lambda model: named(model.graph.initializer, name).CopyFrom(
        numpy_helper.from_array(np.array(values, dtype), name)
    )


def extra_input(name):
    return lambda model: model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 1]))


def extra_node(operator, **attributes):
    return lambda model: model.graph.node.append(helper.make_node(operator, [], ["extra"], **attributes))


def opset(version):
    return lambda model: setattr(model.opset_import[0], "version", version)


ERRORS = [
    *((without("input", name), f"lacks the input {name}") for name in ("obs_0", "action_masks", "recurrent_in")),
    *(
        (without("output", name), f"lacks the output {name}")
        for name in ("continuous_actions", "discrete_actions", "recurrent_out")
    ),
    *(
        (without("output", name), f"lacks the constant output {name}")
        for name in ("version_number", "memory_size", "continuous_action_output_shape", "discrete_action_output_shape")
    ),
    (stored("version_number", [2]), "version 2 and memory"),
    (stored("version_number", [4]), r"version_number is float32 \[4.0\]"),
    (stored("version_number", [3], np.int64), "version_number is int64"),
    (stored("version_number", 3), "version_number is float32 3.0"),
    (stored("memory_size", [0]), "nothing to feed to the input recurrent_in"),
    (stored("memory_size", [6]), r"recurrent_in has rows of shape \[1, 12\].*\[1, 6\]"),
    (stored("continuous_action_output_shape", [3]), r"must be float32 \[2\]"),
    (stored("discrete_action_output_shape", [3, 2]), r"must be float32 \[\[3, 2\]\]"),
    (stored("discrete_action_output_shape", [[2, 3]]), r"must be float32 \[\[3, 2\]\]"),
    (declared("input", "obs_0", ["batch", 6]), r"obs_0 has rows of shape \[6\].*\[5\]"),
    (declared("input", "obs_0", ["batch", "n"]), "dynamic"),
    (declared("input", "obs_0", [1, 5]), "obs_0 has a fixed batch size"),
    (declared("input", "obs_0", ["batch", 5], TensorProto.DOUBLE), "obs_0 is double"),
    (declared("input", "action_masks", ["batch", 5], TensorProto.BOOL), "action_masks is bool"),
    (declared("input", "action_masks", ["batch", 3]), "action_masks has rows"),
    (declared("input", "recurrent_in", ["batch", 12]), "recurrent_in has rows"),
    (declared("output", "discrete_actions", ["batch", 2]), "discrete_actions is float, but must be int64"),
    (declared("output", "discrete_actions", ["batch", 5], TensorProto.INT64), "discrete_actions has rows"),
    (declared("output", "deterministic_continuous_actions", ["batch", 1]), "deterministic_continuous_actions has rows"),
    *(
        (extra_input(name), f"nothing to feed to the input {name}")
        for name in ("obs_1", "prev_action", "sequence_length")
    ),
    *((extra_node(operator), f"operator {operator}") for operator in ("GRU", "If", "Loop")),
    (extra_node("Constant", value_float=1.0), "no value tensor"),
    (opset(18), "opset 18"),
    (lambda model: model.graph.initializer[-1].external_data.add(key="location", value="weights"), "external file"),
]
WARNINGS = [
    (without("output", "deterministic_discrete_actions"), "act with zeros"),
    (declared("output", "recurrent_out", [1, 1, 12]), "recurrent_out has a fixed batch size"),
    (extra_node("Erf"), "Barracuda does not run the operator Erf"),
    (extra_node("Gemm", alpha=2.0), "alpha"),
    (opset(13), "Barracuda wants 9"),
]


@pytest.mark.parametrize(("damage", "message"), ERRORS)
def test_each_way_of_breaking_the_contract_is_an_error(sound, damage, message):
    damage(model := onnx.load(sound))
    with pytest.raises(BrokenContract, match=message):
        check_contract(model, SPEC)


@pytest.mark.parametrize(("damage", "message"), WARNINGS)
def test_what_only_some_versions_mind_is_a_warning_but_an_error_for_us(sound, damage, message):
    damage(model := onnx.load(sound))
    assert [message in warning for warning in check_contract(model, SPEC)] == [True]
    with pytest.raises(BrokenContract, match=message):
        check_contract(model, SPEC, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observation_specs": [VECTOR, VECTOR]}, "lacks the input obs_1"),
        ({"action_spec": ActionSpec(0, (3, 2))}, "gives continuous_actions"),
        ({"action_spec": ActionSpec(2, (3, 3))}, "action_masks has rows"),
    ],
)
def test_a_model_for_another_behavior_is_an_error(sound, change, message):
    with pytest.raises(BrokenContract, match=message):
        check_contract(onnx.load(sound), SPEC._replace(**change))


@pytest.mark.parametrize(
    "name", ["3DBall", "Basic", "Hallway", "Sorter", "Visual3DBall", "hybrid0vis8vec_2c_2_3d_v2_0"]
)
def test_unitys_own_models_are_accepted_and_play(samples, name):
    path = samples / "onnx" / f"{name}.onnx"
    is_old = name.startswith(("Hallway", "hybrid"))
    assert any("lacks deterministic" in warning for warning in check_contract(onnx.load(path))) == is_old
    policy, state = OnnxPolicy(path), None
    for seed in range(2):
        actions, state = policy.predict(random_observations(policy, 3, np.random.default_rng(seed)), state)
    first = {key: part[0] for key, part in actions.items()} if isinstance(actions, dict) else actions[0]
    assert policy.action_space.contains(first)
    assert (state is not None) == is_old


def test_sb3_evaluates_an_onnx_policy(samples):
    assert evaluate_policy(OnnxPolicy(samples / "onnx/Basic.onnx"), UnityVecEnv("scene:basic"), 3)[0] == pytest.approx(
        0.93
    )
    old = OnnxPolicy(samples / "onnx/Hallway.onnx")
    with pytest.warns(UserWarning, match="predates deterministic outputs"):
        old.predict(old.observation_space.sample(), deterministic=True)


def test_a_file_that_is_cut_short_is_named(sound, tmp_path):
    whole = sound.read_bytes()
    for length in [0, len(whole) - 1, *np.random.default_rng(0).integers(len(whole), size=30)]:
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut.onnx is cut short.*again"):
            OnnxPolicy(tmp_path / "cut.onnx")
