"""Every kind of network, users' own layers, and stock SB3 models, in onnxruntime."""

import importlib.util

import numpy as np
import onnx
import pytest
import torch
from mlagents_envs.base_env import ActionSpec
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecExtractDictObs, VecFrameStack, VecMonitor, VecNormalize
from torch import nn

from tests.export.test_export import assert_matches_predict, livelier, run
from tests.helpers import quick_model
from tests.networks.kinds import CAMERA, KINDS, VECTOR, policy_of, spec_of
from tests.networks.test_policy import make_policy, random_observations
from unity_gym_ppo import OnnxPolicy, UnityPolicy, UnityPPO, UnityVecEnv, export_onnx
from unity_gym_ppo.export.contract import check_contract


@pytest.mark.parametrize("kind", KINDS)
def test_onnxruntime_matches_predict(tmp_path, kind):
    policy, rng = policy_of(kind), np.random.default_rng(0)
    policy.inputs.update_statistics(random_observations(policy, 20, rng), slice(None))
    path = export_onnx(livelier(policy), tmp_path / "model")
    assert check_contract(onnx.load(path), spec_of(kind), strict=True) == []
    played = OnnxPolicy(path)
    for count in (1, 7):
        state = played_state = None
        for _ in range(50 if policy.memory_size else 3):
            observations, starts = random_observations(policy, count, rng), rng.random(count) < 0.02
            expected, state = policy.predict(observations, state, starts, deterministic=True)
            actions, played_state = played.predict(observations, played_state, starts, deterministic=True)
            np.testing.assert_allclose(actions["continuous"], expected["continuous"], atol=1e-5, rtol=0)
            np.testing.assert_array_equal(actions["discrete"], expected["discrete"])
            np.testing.assert_allclose(played_state or 0, state or 0, atol=1e-5, rtol=0)

    zeros = {key: np.zeros((1, *space.shape)) for key, space in policy.observation_space.items()}
    outputs = run(path, zeros, recurrent_in=np.zeros((1, 1, policy.memory_size)))
    assert all(np.isfinite(values).all() for values in outputs.values())
    assert outputs["discrete_actions"].tolist() == [[0, 0]]

    one = {**random_observations(policy, 1, rng), "action_mask": np.array([[1, 0, 1, 1, 1]])}
    many = {key: values.repeat(200, axis=0) for key, values in one.items()}
    rounds = 4 if any(values.ndim == 4 for values in one.values()) else 20
    ours, theirs = (
        np.vstack([np.hstack([*each.predict(many)[0].values()]) for _ in range(rounds)]) for each in (policy, played)
    )
    assert 1 not in theirs[:, 2]
    for power in (1, 2):  # Within five standard errors.
        spread = np.maximum((ours**power).std(axis=0), (theirs**power).std(axis=0))
        assert (
            np.abs((ours**power).mean(axis=0) - (theirs**power).mean(axis=0))
            <= 5 * spread * np.sqrt(2 / len(ours)) + 1e-5
        ).all()


def test_the_lstm_sits_in_the_same_nodes_as_in_unitys_own_model(samples, tmp_path):
    def around_lstm(path):
        nodes = onnx.load(path).graph.node
        makers = {name: node for node in nodes for name in node.output}

        def chain(name):
            return [makers[name].op_type, *chain(makers[name].input[0])] if name in makers else []

        [lstm] = [node for node in nodes if node.op_type == "LSTM"]
        reader = next(node for node in nodes if node.op_type == "Gemm" and "LSTM" in chain(node.input[0]))
        return chain(reader.input[0])[:6], chain("recurrent_out")[:3], [chain(name) for name in lstm.input[1:]]

    assert around_lstm(export_onnx(policy_of("memory"), tmp_path / "ours")) == around_lstm(
        samples / "onnx/Hallway.onnx"
    )


@pytest.mark.parametrize("kind", ["everything", "resnet"])
def test_export_checks_itself_without_onnxruntime(tmp_path, monkeypatch, kind):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "onnxruntime" else find_spec(name, *rest)
    )
    monkeypatch.setattr("unity_gym_ppo.export.verification.open_session", None)
    assert export_onnx(policy_of(kind), tmp_path / "model").exists()


class Handmade(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4 * 4 + 2 + 1 + 3)
        self.eyes = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding="same", bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.AvgPool2d((9, 11)),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
        )
        self.mind = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3), nn.Dropout(), nn.ELU(), nn.Softmax(dim=1))
        self.eyes[1].running_mean += 0.3

    def forward(self, inputs):
        vector = inputs["obs_1"]
        near, far = vector.split([2, 3], dim=1)
        near = (1 - near) * (near > 0)
        near *= 2 / (near.abs() + 1)
        return torch.cat(
            [self.eyes(inputs["obs_0"]), near, vector[..., -1, None].tanh(), self.mind(far).view(len(far), -1)], dim=-1
        )


def test_a_users_layers_are_exported(tmp_path):
    policy = livelier(make_policy(ActionSpec(2, (3,)), [CAMERA, VECTOR], features_extractor_class=Handmade))
    path, observations = (
        export_onnx(policy, tmp_path / "model"),
        random_observations(policy, 7, np.random.default_rng(0)),
    )
    assert policy.training
    assert_matches_predict(run(path, observations), policy.predict(observations, deterministic=True)[0])


def policy_with(layer):
    class Custom(UnityPolicy):
        def make_body(self):
            body = super().make_body()
            body.layers.append(layer)
            return body

    return Custom


class Branching(nn.Module):
    def forward(self, features):
        return features if features[:, 0].sum(dim=0).item() > 0 else -features


class ThroughAView(nn.Module):
    def forward(self, features):
        features[:, :4].clamp_(-1, 1)
        return features + 1


class BatchSized(nn.Module):
    def forward(self, features):
        return features + torch.ones(features.shape)


class Moody(nn.Module):
    def forward(self, features):
        return features + 5 * torch.randn(features.shape[1])


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (nn.GELU(), r"\(GELU\).* uses gelu"),
        (Branching(), r"\(Branching\).* uses sum"),
        (BatchSized(), r"\(BatchSized\).* batch's size"),
    ],
)
def test_a_layer_that_unity_cannot_run_warns_trains_and_is_refused_by_name(tmp_path, layer, named):
    with pytest.warns(UserWarning, match=f"actor_body.layers.4 {named}.*will train"):
        model = quick_model(UnityVecEnv("scene:both"), policy=policy_with(layer))
    assert model.learn(1)._n_updates == 2
    with pytest.raises(ValueError, match=f"actor_body.layers.4 {named}"):
        model.export_onnx(tmp_path / "model")
    assert not list(tmp_path.iterdir())


class Lopsided(nn.Module):
    """From 16 features to 16, through a layer on an image of 2 x 6 x 8."""

    def __init__(self, layer):
        super().__init__()
        self.before, self.layer = nn.Linear(16, 96), layer
        self.after = nn.Linear(layer(torch.zeros(1, 2, 6, 8)).numel(), 16)

    def forward(self, features):
        return self.after(self.layer(self.before(features).reshape(-1, 2, 6, 8)).flatten(1))


@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d((3, 2), (2, 3), (1, 0)),
        nn.AvgPool2d((1, 3)),
        nn.AdaptiveAvgPool2d(1),
        nn.Conv2d(2, 3, (3, 2), stride=(2, 3), padding=(0, 1)),
        nn.Conv2d(2, 3, (5, 3), padding="same"),
    ],
)
def test_a_layer_that_is_not_square_leaves_barracuda_nothing_to_swap(tmp_path, layer):
    model = quick_model(env := UnityVecEnv("scene:both"), policy=policy_with(Lopsided(layer)))
    model.policy.action_head.mean.weight.data *= 10
    exported = onnx.load(model.export_onnx(tmp_path / "model"))
    for node in exported.graph.node:  # As Barracuda reads them.
        for field in node.attribute:
            if field.name in ("strides", "pads") or (field.name == "kernel_shape" and node.op_type != "Conv"):
                field.ints[:] = np.reshape(field.ints, (-1, 2))[:, ::-1].ravel().tolist()
    onnx.save(exported, tmp_path / "swapped.onnx")
    seen = {
        key: values + np.random.default_rng(0).random(values.shape, np.float32) for key, values in env.reset().items()
    }
    seen["action_mask"] = np.ones_like(seen["action_mask"])
    np.testing.assert_allclose(
        run(tmp_path / "swapped.onnx", seen)["deterministic_continuous_actions"],
        model.predict(seen, deterministic=True)[0]["continuous"],
        atol=1e-5,
    )


def test_a_change_through_a_view_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\(ThroughAView\).* in place"):
        export_onnx(make_policy(ActionSpec(1, ()), policy_class=policy_with(ThroughAView())), tmp_path / "model")


def test_a_stock_model_samples_as_it_does_in_python(tmp_path):
    model = PPO("MultiInputPolicy", env := UnityVecEnv("scene:ball"), seed=0, device="cpu")
    model.policy.log_std.data = torch.tensor([-2.0, 0.3])
    many = {key: values[:1].repeat(40_000, axis=0) for key, values in env.reset().items()}
    with pytest.raises(ValueError, match="VecNormalize.*Pass the model"):
        export_onnx(model.policy, tmp_path / "model")
    sampled = run(export_onnx(model, tmp_path / "model"), many)["continuous_actions"]
    np.testing.assert_allclose(sampled.std(axis=0), model.predict(many)[0].std(axis=0), rtol=0.03)


def test_a_graph_that_disagrees_with_predict_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="graph and predict disagree"):
        quick_model(UnityVecEnv("scene:both"), policy=policy_with(Moody())).export_onnx(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("algorithm", "scene"),
    [
        (PPO, "ball"),
        (PPO, "sorter"),
        (PPO, "sensors"),
        (A2C, "ball"),
        (A2C, "hallway"),
        (MaskablePPO, "hallway"),
        (MaskablePPO, "gridworld"),
    ],
)
def test_stock_models_meet_the_contract_and_match_predict(tmp_path, algorithm, scene):
    env = UnityVecEnv(f"scene:{scene}", seed=0)
    model = algorithm(
        "MultiInputPolicy", env, n_steps=32, policy_kwargs={"normalize_images": False}, seed=0, device="cpu"
    )
    model.policy.action_net.weight.data *= 300
    path = export_onnx(model, tmp_path / "model")
    assert check_contract(onnx.load(path), env.behavior_spec, strict=True) == []
    observations, masks = env.reset(), {}
    for _ in range(12):
        if algorithm is MaskablePPO:
            masks = {"action_masks": env.action_masks()}
        elif "action_mask" in observations:
            assert (
                np.take_along_axis(observations["action_mask"], run(path, observations)["discrete_actions"][:, :1], 1)
            ).all()
            observations["action_mask"][:] = 1
        actions = model.predict(observations, deterministic=True, **masks)[0]
        assert_matches_predict(run(path, observations), actions)
        observations = env.step(actions)[0]


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
@pytest.mark.parametrize(
    "make", [lambda env: PPO("MultiInputPolicy", env, n_steps=16, n_epochs=1, device="cpu"), quick_model]
)
def test_vec_normalize_is_folded_in_and_never_forgotten(tmp_path, make):
    env = VecNormalize(VecMonitor(UnityVecEnv("scene:ball")), norm_obs_keys=["obs_0"], clip_obs=1.5)
    model = make(env).learn(100)
    observations = env.reset()
    outputs = run(export_onnx(model, tmp_path / "model"), env.get_original_obs())
    assert_matches_predict(outputs, model.predict(observations, deterministic=True)[0])
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="trained through VecNormalize"):
        export_onnx(type(model).load(tmp_path / "model.zip", device="cpu"), tmp_path / "again")


def stacked(env):
    return VecFrameStack(VecExtractDictObs(env, "obs_0"), 2)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda env: PPO("MlpPolicy", stacked(env)), "wrapped in VecFrameStack"),
        (lambda env: UnityPPO("MlpPolicy", VecExtractDictObs(env, "obs_0")), "wrapped in VecExtractDictObs"),
        (lambda env: PPO("MultiInputPolicy", env, use_sde=True), "use_sde"),
        (lambda env: RecurrentPPO("MultiInputLstmPolicy", env), "Recurrent.*Choices: UnityPPO"),
        (lambda env: SAC("MultiInputPolicy", env, buffer_size=99), "sac.*Choices: UnityPPO"),
    ],
)
def test_what_unity_could_not_reproduce_is_refused_by_name(tmp_path, make, named):
    with pytest.raises(ValueError, match=named):
        export_onnx(make(UnityVecEnv("scene:ball")), tmp_path / "model")
