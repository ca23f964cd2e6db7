"""Each gets one message that names the cause, and no traceback."""

import re
import tracemalloc
from pathlib import Path

import pytest
import torch
import yaml

from tests.helpers import IS_WINDOWS, quick_config, quick_model
from unity_gym_ppo import UnityPPO, UnityVecEnv, load_config
from unity_gym_ppo.cli.main import main

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a2146\nsize 12345\n"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def error_of(capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 1
        return re.fullmatch("(?:warning: .*\n)*error: (.*)\n", capsys.readouterr().err)[1]

    return run


def write(config):
    Path("run.yaml").write_text(config if isinstance(config, str) else yaml.safe_dump(config))
    return "run.yaml"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("scene:emptybranch", "a branch of size 0 among .2, 0."),
        ("scene:noactions", "has no actions"),
        ("scene:nosensors", "observes nothing"),
        ("scene:emptysensor", "observes nothing"),
        ("scene:mismatchedteams", "'Toy.team=0' has the sensors ..1,.*'Toy.team=1' has the sensors ..2,"),
    ],
)
def test_a_behavior_that_cannot_be_trained(error_of, source, cause):
    assert re.search(cause, error_of("train", write(quick_config()), "--env", source))
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("default_settings: {network_settings: {hidden_units: 1e6}}", "GB .* Lower hidden_units"),
        ("engine_settings: {width: 1e10}", "line 1: engine_settings.width should be less than 2147483648"),
        ("environment_parameters: {mass: 1e39}", "line 1: environment_parameters.mass.* as a float in Unity is"),
        ("default_settings: {threaded: !!bool maybe}", "line 1: .*'maybe' is not a bool"),
        pytest.param(
            "torch_settings: {device: mps}",
            "cannot use the device 'mps'",
            marks=pytest.mark.skipif(torch.backends.mps.is_available(), reason="this machine has it"),
        ),
    ],
)
def test_a_setting_that_cannot_work(error_of, text, cause):
    assert re.search(cause, error_of("train", write(text), "--env", "scene:toy"))


def test_a_file_that_repeats_a_long_text_is_refused_in_little_memory(error_of):
    write(f"env_settings:\n  env_args: [&long {'x' * 180_000}{', *long' * 3000}]")
    tracemalloc.start()
    try:
        assert "expands to over 4,000,000 characters" in error_of("inspect", "run.yaml")
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def numeric_keys(section, path=()):
    for key, value in section.items():
        if isinstance(value, dict):
            yield from numeric_keys(value, (*path, key))
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield (*path, key)


@pytest.mark.long
@pytest.mark.parametrize("trainer", ["ppo", "sac"])
@pytest.mark.parametrize("value", [0, -1, 1e10, 1e39])
def test_any_extreme_number_trains_or_is_refused_in_a_message(trainer, value, capsys):
    network = {"hidden_units": 8, "memory": {"memory_size": 4, "sequence_length": 4}}
    given = quick_config(trainer_type=trainer, max_steps=120, network_settings=network, self_play={})
    given["default_settings"]["reward_signals"] = {"extrinsic": {}, "curiosity": {}}
    keys = list(numeric_keys(load_config(given).as_dict()))
    assert len(keys) > 40
    for *parents, key in keys:
        section = config = load_config(given).as_dict()
        for parent in parents:
            section = section[parent]
        section[key] = value
        if value != 1e10 or key not in ("max_steps", "num_epoch"):  # Those would only take long.
            code = main(["train", write(config), "--env", "scene:teams", "--force"])
            assert code == len(re.findall("^error: ", capsys.readouterr().err, re.MULTILINE)), key


def test_no_layers_means_one_as_in_ml_agents():
    assert (
        main(["train", write(quick_config(max_steps=80, network_settings={"num_layers": 0})), "--env=scene:cue"]) == 0
    )
    assert UnityPPO.load("results/ppo/Toy/checkpoint").policy.settings.num_layers == 1


@pytest.mark.parametrize("name", ["a.onnx", "a.pt", "a.zip", "a.demo", "a.yaml", "a.exe" if IS_WINDOWS else "a.x86_64"])
def test_a_git_lfs_pointer_is_called_one(error_of, name):
    Path(name).write_text(POINTER)
    assert re.search(f"{name} is a Git LFS pointer.* git lfs pull", error_of("inspect", name))


@pytest.mark.parametrize(("name", "cause"), [("a.nn", "Barracuda"), ("a.json", "no build"), ("a.csv", "not a program")])
def test_inspect_does_not_take_any_file_for_a_build(error_of, name, cause):
    Path(name).write_text("{}")
    assert cause in error_of("inspect", name)


def test_a_model_of_version_2_is_described(samples, capsys):
    assert main(["inspect", str(samples / "onnx-old/collector-version2.onnx")]) == 0
    assert "Unity still runs it" in capsys.readouterr().out


def test_exporting_an_export_asks_for_the_checkpoint(error_of):
    path = quick_model(UnityVecEnv("scene:toy")).export_onnx("model")
    assert "checkpoint (a .zip" in error_of("export", path, "-o", "again")
