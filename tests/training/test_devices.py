"""The code for GPUs, on a pretended one."""

import numpy as np
import pytest
import torch

from tests.helpers import quick_model, quick_sac, record_expert, weights
from tests.rewards.test_signals import every_module
from unity_gym_ppo import UnityPOCA, UnityPPO, UnitySAC, UnityVecEnv, train
from unity_gym_ppo.envs.vec_env_feed import feed_of
from unity_gym_ppo.training.ranks import Ranks

pytestmark = pytest.mark.usefixtures("pretended_gpu")
NETWORK = {"memory_size": 8, "sequence_length": 4, "normalize": True}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: gpu[1:].exp().numpy(),
        lambda gpu, cpu: torch.stack([gpu[0], cpu[0]]),
        lambda gpu, cpu: np.asarray(gpu),
        lambda gpu, cpu: cpu[gpu.long()],
        lambda gpu, cpu: gpu.index_select(0, cpu.long()),
        lambda gpu, cpu: torch.nn.Linear(2, 2).to("cuda")(cpu),
        lambda gpu, cpu: torch.zeros_like(gpu).normal_(generator=torch.Generator()),
    ],
)
def test_the_pretended_gpu_refuses_what_a_real_one_does(mistake):
    with pytest.raises((RuntimeError, TypeError), match="cuda"):
        mistake(torch.ones(2, device="cuda"), torch.ones(2))


@pytest.mark.parametrize(
    ("model_class", "settings"),
    [(UnityPPO, {}), (UnityPPO, {"preset": "auto"}), (UnityPOCA, {}), (UnitySAC, {"steps_per_update": 40})],
)
@pytest.mark.filterwarnings("ignore:The game sends group rewards")
def test_each_trainer_learns_saves_and_exports_with_memory_cameras_and_signals(model_class, settings):
    make = quick_sac if model_class is UnitySAC else quick_model
    settings = {**every_module(record_expert("seeingcrew", "a.demo", 2)), **settings, "policy_kwargs": NETWORK}
    model = make(env := UnityVecEnv("scene:seeingcrew"), model_class, device="cuda", **settings)
    before = weights(model)
    model.pretrain("a.demo", 1).learn(150)
    assert (model.policy.device.type, weights(model).equal(before)) == ("cuda", False)
    model.predict(env.reset())
    model.export_onnx("model")
    model.save("model")
    for device in ("cpu", "cuda"):
        loaded = model_class.load("model", env, device=device)
        assert weights(loaded).equal(weights(model))
    assert loaded.initialize_from("model.zip").learn(70).policy.device.type == "cuda"


@pytest.mark.parametrize(
    ("scene", "flags"),
    [("corridor", {"preset": "auto"}), ("duel", {"preset": "auto", "self_play": True}), ("soccer", {})],
)
def test_a_run_names_its_device_and_resumes_on_it(scene, flags, capsys):
    changes = {"max_steps": 300, "summary_freq": 100, "buffer_size": 64, "batch_size": 32, "hidden_units": 16}
    train(None, f"scene:{scene}", device="cuda", set=changes, **flags)
    assert ", on cuda (Pretended)." in capsys.readouterr().out
    [model] = train(resume=True, set={"max_steps": 400}).models.values()
    assert (model.policy.device.type, model.num_timesteps >= 400) == ("cuda", True)


def test_auto_names_the_gpu_that_it_takes_and_a_seed_makes_that_repeatable(capsys):
    model = UnityPPO("MlpPolicy", UnityVecEnv("scene:toy"), batch_size=10**6, seed=0, verbose=1)
    assert (model.policy.device.type, capsys.readouterr().out) == ("cuda", "Using cuda (Pretended).\n")
    assert (torch.backends.cudnn.deterministic, torch.are_deterministic_algorithms_enabled()) == (True, True)
    assert not torch.backends.cuda.mem_efficient_sdp_enabled()


def test_a_card_that_is_too_old_is_passed_over_unless_it_is_asked_for(pretended_gpu):
    pretended_gpu.fault = "CUDA error: no kernel image is available for execution on the device\nFor debugging ..."
    with pytest.warns(UserWarning, match="The CPU is used.*no kernel image"):
        assert UnityPPO("MlpPolicy", UnityVecEnv("scene:toy"), batch_size=10**6).policy.device.type == "cpu"
    with pytest.raises(ValueError, match="cannot use the device 'cuda'.*no kernel image"):
        quick_model(UnityVecEnv("scene:toy"), device="cuda")


@pytest.mark.filterwarnings("ignore:.*flat colour")
def test_a_buffer_need_not_fit_on_the_gpu_and_a_minibatch_that_does_not_is_explained(pretended_gpu, monkeypatch):
    monkeypatch.setattr("unity_gym_ppo.algorithms.ppo.rollout._BYTES_ON_DEVICE", 10**6)
    env, image_bytes = UnityVecEnv("scene:dark", env_args=["--agents=100"]), 4 * 3 * 8 * 8
    settings = {"buffer_size": 2000, "batch_size": 1000, "policy_kwargs": {"vis_encode_type": "fully_connected"}}
    model = quick_model(env, device="cuda", **settings)
    pretended_gpu.room = 1500 * image_bytes
    assert model.learn(1)._n_updates
    pretended_gpu.room = 500 * image_bytes
    with pytest.raises(MemoryError, match="The GPU has run out of memory.*batch_size"):
        model.learn(1)


def test_ranks_that_name_the_same_card_are_refused(monkeypatch):
    model = quick_model(UnityVecEnv("scene:toy"), device="cuda:0")
    model._trainer.ranks = Ranks(0, 2)
    collector = model._make_collector(feed_of(model.env)[0], "")
    monkeypatch.setattr(Ranks, "gather", lambda _, value: [value, value])
    with pytest.raises(ValueError, match="Several ranks are on one GPU"):
        collector.start_from_leader()
    monkeypatch.setattr(Ranks, "gather", lambda _, value: [value, "GPU-1" if value == "GPU-0" else value])
    monkeypatch.setattr(Ranks, "share", lambda _, value, *source: value)
    collector.start_from_leader()
