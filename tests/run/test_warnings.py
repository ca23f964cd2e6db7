"""What would give a wrong or empty result is put right, or said."""

import json
import shutil
import tracemalloc
from pathlib import Path

import pytest
import torch
import yaml
from stable_baselines3.common.callbacks import BaseCallback

from tests.helpers import quick_config, quick_sac
from tests.tools.test_match import bidding
from unity_gym_ppo import RewardSignal, UnityPPO, UnityVecEnv, train
from unity_gym_ppo.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:.*no update")


@pytest.mark.parametrize(
    "changes",
    [
        {"hyperparameters": {"buffer_size": 1000}},
        {"time_horizon": 1000},
        {"trainer_type": "sac", "hyperparameters": {"buffer_size": 1000, "buffer_init_steps": 500}},
    ],
)
def test_a_run_without_an_update_says_so(changes):
    with pytest.warns(UserWarning, match="no update") as caught:
        train(quick_config(max_steps=100, **changes), "scene:toy")
    assert "made no update in its 100 steps, so its model is untrained" in str(caught[-1].message)


def test_sac_says_so_if_learn_made_no_update():
    with pytest.warns(UserWarning, match="no update"):
        quick_sac(UnityVecEnv("scene:toy"), learning_starts=500).learn(100)


def test_the_steps_of_agents_that_vanish_are_trained_on():
    config = quick_config(max_steps=6000, time_horizon=64, summary_freq=6000, hyperparameters={"buffer_size": 512})
    assert train(config, "scene:vanishing").models["Toy"]._n_updates >= 3 * 8


@pytest.mark.extras
def test_agents_that_vanish_leave_no_memory_behind():
    held = []

    class Weigh(BaseCallback):
        def _on_step(self):
            if self.num_timesteps % 200_000 == 0:
                held.append(tracemalloc.get_traced_memory()[0])
            return True

    sizes = {"buffer_size": 10_000, "batch_size": 5000, "num_epoch": 1}
    config = quick_config(max_steps=600_000, time_horizon=64, summary_freq=10**6, hyperparameters=sizes)
    tracemalloc.start()
    try:
        train(config, "scene:vanishing", env_args=["--agents", "2000"], callback=Weigh())
    finally:
        tracemalloc.stop()
    assert held[-1] - held[0] < 5e6  # Keeping the 400,000 steps between would take over 20 MB.


def test_a_behavior_without_a_policy_takes_no_masked_action():
    with pytest.warns(UserWarning, match="'Other\\?team=0' has appeared, and acts with zeros"):
        assert train(quick_config(), "scene:maskedbystander", behavior="Toy").models["Toy"].num_timesteps == 400


def test_a_change_of_teams_plays_no_masked_action():
    teams = set()

    class Note(BaseCallback):
        def _on_step(self):
            teams.update(self.locals["new_obs"]["obs_0"].ravel().tolist())
            return True

    train(quick_config(self_play={"save_steps": 50, "team_change": 100}), "scene:maskedteams", callback=Note())
    assert teams == {0, 1}


def test_in_eval_a_model_also_plays_its_rival(capsys):
    arguments = ["--env", "scene:tworivals", "--behavior", "Toy?team=0", "--episodes", "200", "--seed", "0", "--json"]
    assert main(["eval", bidding(0.9, "high.zip"), *arguments]) == 0
    output, errors = capsys.readouterr()
    assert (abs(json.loads(output)["mean_reward"]) < 0.4, errors) == (True, "")  # It always beats a bid of 0.


def test_in_eval_a_run_plays_its_other_behaviors_and_a_file_warns_of_those_that_stand_still(capsys):
    train(quick_config(max_steps=80), "scene:unequalteams")
    arguments = ["--env", "scene:unequalteams", "--behavior", "Toy", "--episodes", "2"]
    capsys.readouterr()
    for model in ("results/ppo", "results/ppo/Toy.onnx"):
        assert main(["eval", model, *arguments]) == 0
        assert not capsys.readouterr().err
    assert main(["eval", shutil.copy("results/ppo/Toy.onnx", "."), *arguments]) == 0
    assert "--other 'Keeper?team=1' MODEL" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [{"resume": True}, {"run_id": "next", "initialize_from": "ppo"}])
def test_a_renamed_behavior_does_not_start_from_nothing(flags):
    train(quick_config(max_steps=1), "scene:toy")
    with pytest.raises(ValueError, match=r"has trained \['Toy'\].*--initialize-from .*checkpoint.zip"):
        train(quick_config(), "scene:early", **flags)
    assert not list(Path("results").glob("*/Early*"))


def test_a_run_whose_settings_are_gone_does_not_resume_with_the_defaults():
    train(quick_config(max_steps=1), "scene:toy")
    Path("results/ppo/configuration.yaml").unlink()
    with pytest.raises(FileNotFoundError, match="Name its YAML file"):
        train(None, "builds/Game", resume=True)


def test_from_config_sets_fixed_parameters_and_names_what_only_a_run_can_use():
    first = {"name": "low", "value": 0, "completion_criteria": {"behavior": "Toy"}}
    parameters = {"mass": 1, "size": 2, "wall": {"curriculum": [first, {"name": "high", "value": 1}]}}
    Path("run.yaml").write_text(yaml.safe_dump(quick_config(self_play={}, environment_parameters=parameters)))
    env = UnityVecEnv("scene:toy", environment_parameters={"size": 5})
    with pytest.warns(UserWarning, match="leaves out the file's self_play and curriculum"):
        UnityPPO.from_config("run.yaml", env)
    assert env.player_pool.channels.parameter_values == {"mass": 1, "size": 5}


def test_a_checkpoint_of_another_trainer_is_said_to_get_a_new_critic(samples, monkeypatch, capsys):
    from tests.export.test_from_mlagents import Turtle
    from unity_gym_ppo.scenes import catalog

    monkeypatch.setitem(catalog.SCENES, "turtle", f"{Turtle.__module__}:Turtle")
    source, folder = samples / "runs/turtle-long/Turtle/Turtle-1000032.pt", Path("results/ppo/Toy")
    content = torch.load(source, map_location="cpu", weights_only=True)
    # That is how POCA's critic is told.
    content["Optimizer:critic"] = {"network_body.self_attn.fc_q.weight": torch.zeros(4, 4)}
    folder.mkdir(parents=True)
    torch.save(content, folder / "checkpoint.pt")
    shutil.copyfile(source.with_suffix(".onnx"), folder / "Toy-1000032.onnx")
    train(quick_config(max_steps=1, network_settings={}), "scene:turtle", resume=True)
    assert "These start fresh: the critic" in capsys.readouterr().out


class Tagged(RewardSignal):
    def __init__(self, *spaces, tag, other, rate, sizes):
        super().__init__(*spaces)
        self.given = [tag, other, rate, sizes]

    def forward(self, transitions):
        return transitions.rewards


def test_a_custom_signal_gets_quoted_text_as_text_also_after_a_resume():
    signal = f"""{{signal_class: {__name__}.Tagged, tag: "007", other: '1e3', rate: 3e-4, sizes: [8, "8"]}}"""
    Path("run.yaml").write_text(f"default_settings: {{max_steps: 1, reward_signals: {{mine: {signal}}}}}")
    for config, flags in [("run.yaml", {}), ("results/ppo/configuration.yaml", {"resume": True})]:
        given = train(config, "scene:toy", **flags).models["Toy"].signals[0].given
        assert given == ["007", "1e3", 3e-4, [8, "8"]]
