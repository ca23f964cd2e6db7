"""What a checkpoint of ML-Agents brings along."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.poca.optimizer_torch import POCASettings
from mlagents.trainers.poca.trainer import POCATrainer
from mlagents.trainers.ppo.optimizer_torch import PPOSettings
from mlagents.trainers.ppo.trainer import PPOTrainer
from mlagents.trainers.sac.optimizer_torch import SACSettings
from mlagents.trainers.sac.trainer import SACTrainer
from mlagents.trainers.settings import NetworkSettings, TrainerSettings

from tests.helpers import free_port, quick_config, write_build
from tests.run.test_run import Watch
from unity_gym_ppo import UnityPOCA, UnityPPO, UnitySAC, UnityVecEnv, train
from unity_gym_ppo.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_checkpoint(trainer_class, hyperparameters, spec, network, folder="."):
    """After two steps of Adam that move nothing, in which each weight's gradient is its cosine."""
    settings = TrainerSettings(hyperparameters=hyperparameters, network_settings=network)
    trainer = trainer_class("Toy", 10, settings, True, False, 0, folder)
    identity = BehaviorIdentifiers.from_name_behavior_id("Toy?team=0")
    trainer.add_policy(identity, trainer.create_policy(identity, spec))
    modules = trainer.model_saver.modules
    for optimizer in (one for one in modules.values() if isinstance(one, torch.optim.Adam)):
        for weight in (one for one in optimizer.param_groups[0]["params"] if one.requires_grad):
            weight.grad = weight.detach().normal_(std=0.1).cos()
        optimizer.param_groups[0]["lr"] = 0
        optimizer.step()
        optimizer.step()
    Path(folder).mkdir(parents=True, exist_ok=True)
    torch.save({name: module.state_dict() for name, module in modules.items()}, f"{folder}/checkpoint.pt")


@pytest.mark.parametrize(
    ("trainer_class", "hyperparameters", "model_class"),
    [
        (PPOTrainer, PPOSettings(), UnityPPO),
        (PPOTrainer, PPOSettings(shared_critic=True), UnityPPO),
        (POCATrainer, POCASettings(), UnityPOCA),
        (SACTrainer, SACSettings(), UnitySAC),
    ],
)
@pytest.mark.parametrize("scene", ["seeingcrew", "toy"])
def test_each_weight_gets_its_own_moments(trainer_class, hyperparameters, model_class, scene):
    env, memory = UnityVecEnv(f"scene:{scene}"), NetworkSettings.MemorySettings(4, 8)
    network = NetworkSettings(hidden_units=8, normalize=True, memory=memory if scene == "toy" else None)
    write_checkpoint(trainer_class, hyperparameters, env.behavior_spec, network)
    model = model_class.from_mlagents("checkpoint.pt", env, batch_size=64, buffer_size=200)
    optimizer = model.policy.optimizer
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    assert len(weights) - len(optimizer.state) == (model_class is UnitySAC), "its entropy coefficients are not saved"
    for weight, state in optimizer.state.items():
        assert state["step"] == 2
        torch.testing.assert_close(state["exp_avg"], (1 - 0.9**2) * weight.cos())
        torch.testing.assert_close(state["exp_avg_sq"], (1 - 0.999**2) * weight.cos() ** 2, atol=1e-8, rtol=1e-4)
    assert model.learn(210)._n_updates


@pytest.mark.parametrize(("trainer_type", "fresh"), [("poca", False), ("ppo", True)])
def test_a_run_of_poca_goes_on_whole_or_with_ppo_and_is_played_and_exported(trainer_type, fresh, capsys):
    spec = UnityVecEnv("scene:crew").behavior_spec
    write_checkpoint(POCATrainer, POCASettings(), spec, NetworkSettings(hidden_units=16), "results/ppo/Toy")
    config = quick_config(trainer_type=trainer_type, max_steps=6)
    for flags in ({"initialize_from": "ppo", "run_id": "new"}, {"resume": True}):
        model = train(config, "scene:crew", **flags).models["Toy"]
        assert ("start fresh" in capsys.readouterr().out) == fresh
    assert len(model.policy.optimizer.state) == len(
        list((model.policy.actor_parts if fresh else model.policy).parameters())
    )
    assert main(["eval", "results/ppo/Toy/checkpoint.pt", "--env", "scene:crew", "--episodes", "3"]) == 0


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_run_of_mlagents_learn_with_poca_resumes_with_no_drop_in_reward(tmp_path):
    optimization = {"buffer_size": 1024, "batch_size": 256, "learning_rate": 3e-3, "learning_rate_schedule": "constant"}
    config = quick_config(trainer_type="poca", max_steps=30_000, summary_freq=5000, hyperparameters=optimization)
    own = config["default_settings"]
    Path("run.yaml").write_text(yaml.safe_dump(config))
    build = write_build(tmp_path / "Game", "-m", "unity_gym_ppo.scenes.player", "tests.toy_scenes:GroupCue")
    flags = ["--env", build, "--base-port", str(free_port()), "--seed", "0"]
    subprocess.run([sys.executable, "-m", "mlagents.trainers.learn", "run.yaml", *flags], check=True)
    assert main(["export", "results/ppo/Toy/checkpoint.pt", "-o", "again.onnx"]) == 0
    own["max_steps"], returns = 45_000, []

    def note(watch):
        returns.extend(
            info["episode"]["group_r"] for info in watch.locals["infos"] if info.get("episode", {}).get("ends_group")
        )

    train(config, "scene:groupcue", resume=True, seed=0, callback=Watch(note))
    first, *later = map(np.mean, np.array_split(returns, 15))  # The first part comes before any update.
    print(f"group reward before the first update: {first:.3f}; afterwards: {np.round(later, 3)}")
    assert first > 9
    assert min(later) > first - 0.5
