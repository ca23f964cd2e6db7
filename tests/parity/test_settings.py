"""Configurations and results folders, against ML-Agents' own readers and writers."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import yaml
from mlagents.trainers import cli_utils
from mlagents.trainers.exception import TrainerConfigError
from mlagents.trainers.learn import parse_command_line
from mlagents.trainers.settings import TrainerSettings

from tests.helpers import free_port, quick_config, write_build
from tests.run.test_run import Watch
from unity_gym_ppo import UnityPPO, load_config, train
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.cli.run_flags import _FLAGS
from unity_gym_ppo.cli.train import _WITHOUT_EFFECT

SAMPLES = Path(os.environ.get("UNITY_SAMPLES", "absent")).absolute()
OWN_FLAGS = {"--self-play", "--editor-port", "--preset", "--set", "--transport"}
FILES = sorted(SAMPLES.glob("configs/**/*.yaml"))


def their_settings(*arguments):
    TrainerSettings.default_override = None  # It leaks from one file to the next.
    cli_utils.DetectDefault.non_default_args.clear()
    try:
        return comparable(parse_command_line(list(map(str, arguments))).as_dict())
    finally:
        TrainerSettings.default_override = None


def comparable(settings):
    settings = yaml.safe_load(yaml.safe_dump(dict(settings, behaviors=dict(settings["behaviors"]))))
    settings["env_settings"]["env_args"] = settings["env_settings"]["env_args"] or []
    settings["env_settings"].setdefault("base_port", 5005)  # Unset, ours are free ports.
    settings["environment_parameters"] = settings["environment_parameters"] or {}
    return settings


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_real_file_gives_the_same_settings_however_it_is_saved(path, tmp_path):
    try:
        expected = their_settings(path)
    except TrainerConfigError:
        with pytest.raises(ValueError, match=path.name):
            load_config(path)
        return
    assert comparable(load_config(path).as_dict()) == expected
    text = path.read_text(encoding="utf-8-sig")
    resaved = [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        yaml.safe_dump(yaml.safe_load(text), default_flow_style=True).encode(),
    ]
    for content in resaved:
        (tmp_path / "resaved.yaml").write_bytes(content)
        assert comparable(load_config(tmp_path / "resaved.yaml").as_dict()) == expected
    (tmp_path / "written.yaml").write_text(yaml.safe_dump(load_config(path).as_dict()))
    assert their_settings(tmp_path / "written.yaml") == expected


def test_defaults_self_play_and_every_flag_give_the_same_settings(tmp_path, monkeypatch):
    assert {flag for action in cli_utils.parser._actions for flag in action.option_strings} - {
        "-h",
        "--help",
        "--debug",
    } == {*_FLAGS, *(f"--{name}" for name in _WITHOUT_EFFECT)} - OWN_FLAGS
    default = {
        "trainer_type": "ppo",
        "hyperparameters": {"learning_rate_schedule": "constant"},
        "self_play": {"save_steps": 7},
    }
    own = {
        "hyperparameters": {"learning_rate_schedule": "linear"},
        "even_checkpoints": True,
        "reward_signals": {"rnd": {"encoding_size": 9}},
    }
    content = {
        "default_settings": default,
        "behaviors": {"A": own, "B": {"self_play": None}},
        "env_settings": {"seed": 3, "num_areas": 2},
    }
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(content))
    flags = [tmp_path / "run.yaml"]
    for number, (flag, (_, parsing)) in enumerate(_FLAGS.items(), 2):
        if flag not in ("--load", "--deterministic", *OWN_FLAGS):
            flags += [flag] if "action" in parsing else [flag, number]
    read = []
    monkeypatch.setattr("unity_gym_ppo.run.train.run_training", lambda config, **_: read.append(config) or sys.exit())
    with pytest.raises(SystemExit), warnings.catch_warnings():
        main(["train", *map(str, flags)])
    assert comparable(read[0].as_dict()) == their_settings(*flags)


@pytest.mark.filterwarnings("ignore")
def test_a_run_of_mlagents_learn_resumes_here_at_its_step_lesson_and_rating(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    criteria = {"behavior": "Duel", "measure": "progress", "threshold": 0.5}
    course = {"curriculum": [{"name": "a", "value": 1, "completion_criteria": criteria}, {"name": "b", "value": 2}]}
    signals = {"extrinsic": {}, "curiosity": {}}
    config = quick_config(
        trainer_type="ppo",
        self_play={"save_steps": 100, "play_against_latest_model_ratio": 0},
        reward_signals=signals,
        environment_parameters={"size": course},
    )
    Path("run.yaml").write_text(yaml.safe_dump(config))
    build = write_build(tmp_path / "Game", "-m", "unity_gym_ppo.scenes.player", "duel")
    subprocess.run(
        [sys.executable, "-m", "mlagents.trainers.learn", "run.yaml", "--env", build, "--base-port", str(free_port())],
        check=True,
    )
    status = yaml.safe_load(Path("results/ppo/run_logs/training_status.json").read_text())
    theirs = UnityPPO.from_mlagents("results/ppo/Duel/checkpoint.pt", reward_signals=signals)

    model = train("results/ppo/configuration.yaml", resume=True).models["Duel"]
    assert (model.num_timesteps, model.training_state.run.self_play.elo) == (
        theirs.num_timesteps,
        status["Duel"]["elo"],
    )
    torch.testing.assert_close(model.policy.state_dict(), theirs.policy.state_dict())
    config["default_settings"]["max_steps"] = 10_000
    parameters = []

    train(
        config,
        build,
        resume=True,
        callback=Watch(lambda watch: bool(parameters.append(watch.model.env.player_pool.channels.parameter_values))),
    )
    assert parameters == [{"size": 2}]
