"""``--set``, and the ``set`` of `load_config`."""

import random

import pytest

from unity_gym_ppo import load_config
from unity_gym_ppo.config.yaml_file import read_value
from unity_gym_ppo.run.configuration import flat

FILE = """
default_settings: {max_steps: 1000}
behaviors:
  A: {hyperparameters: {beta: 0.5}}
  B.v2:
environment_parameters:
  wall.height:
    curriculum:
      - {name: Low, value: 1, completion_criteria: {behavior: A}}
      - {name: High, value: 2}
"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "run.yaml").write_text(FILE)
    return path


def changes_made(source, key, text, **flags):
    before, after = (
        dict(flat(load_config(source, set=one, **flags).as_dict())) for one in ({}, {key: read_value(text)})
    )
    return {name: value for name, value in after.items() if before.get(name) != value}


def everywhere(key, value):
    return {f"{owner}.{key}": value for owner in ("default_settings", "behaviors.A", "behaviors.B.v2")}


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("beta", "1e-4", everywhere("hyperparameters.beta", 1e-4)),
        ("hyperparameters.beta", "0.25", everywhere("hyperparameters.beta", 0.25)),
        ("normalize", "True", everywhere("network_settings.normalize", True)),
        ("gamma", ".9", everywhere("reward_signals.extrinsic.gamma", 0.9)),
        ("max_steps", "2e6", everywhere("max_steps", 2_000_000)),
        ("behaviors.B.v2.batch_size", "64", {"behaviors.B.v2.hyperparameters.batch_size": 64}),
        ("behaviors.A.hyperparameters.beta", "", {"behaviors.A.hyperparameters.beta": 0.005}),
        ("run_id", "007", {"checkpoint_settings.run_id": "007"}),
        ("env_path", "C:\\Games: a #1", {"env_settings.env_path": "C:\\Games: a #1"}),
        (
            "environment_parameters.wall.height.curriculum.1.name",
            "no",
            {"environment_parameters.wall.height.curriculum.1.name": "no"},
        ),
    ],
)
def test_a_key_changes_what_it_names_and_nothing_else(file, key, text, expected):
    assert changes_made(file, key, text) == changes_made(load_config(file), key, text) == expected


def test_what_follows_from_a_key_follows_from_its_new_value():
    behavior = load_config(
        None, set={"learning_rate_schedule": "constant", "net_arch": read_value("[64, 32]")}
    ).behavior("A")
    assert (behavior.hyperparameters.beta_schedule, behavior.network_settings.net_arch["vf"]) == ("constant", (64, 32))
    signals = load_config(None, set={"reward_signals.curiosity.strength": 0.02}).behavior("A").reward_signals
    assert (signals.extrinsic.strength, signals.curiosity.strength) == (1, 0.02)
    chosen = load_config(None, preset="auto", set={"gamma": 0.999, "beta": 0.3}).behavior("A").hyperparameters
    assert (chosen.buffer_size, chosen.beta) == (4096, 0.3)


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("learning_rat", "1", "Did you mean 'learning_rate'"),
        ("beta", "much", "--set: default_settings.hyperparameters.beta should be a number"),
        ("hyperparameters.bet", "1", "--set: .*Did you mean 'beta'"),
        ("tau", "0.1", "--set: .*trainer_type: sac"),
        ("max_steps.more", "1", "max_steps has no part 'more'"),
        ("environment_parameters.wall.height.curriculum.2.value", "1", "has no part '2'"),
        ("net_arch", "[1, 2", "neither a list"),
    ],
)
def test_a_wrong_key_or_value_is_named(file, key, text, message):
    with pytest.raises(ValueError, match=message):
        load_config(file, set={key: read_value(text)})


@pytest.mark.filterwarnings("ignore")
def test_any_key_and_value_is_taken_or_refused_with_a_message(file):
    rng, config = random.Random(0), load_config(file)
    words = [*{part for key, _ in flat(config.as_dict()) for part in key.split(".")}]
    starts = ["behaviors", "behaviors.A", "default_settings", "reward_signals", "self_play", "environment_parameters"]
    outcomes = set()
    for _ in range(300):
        key = ".".join([rng.choice(starts), *rng.sample(sorted(words), rng.randrange(3))][rng.randrange(2) :])
        try:
            load_config(
                rng.choice([file, config]), set={key: read_value(rng.choice(["1", "", "x", "[1]", "{a: 1}", "{}"]))}
            )
            outcomes.add("taken")
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {"taken", "refused"}


def test_setting_a_size_wins_over_the_files_layers():
    content = {"default_settings": {"network_settings": {"net_arch": [8]}}, "behaviors": {"A": {}, "B": {}}}
    config = load_config(content, set={"behaviors.A.hidden_units": 256})
    assert [config.behavior(name).network_settings.net_arch for name in "AB"] == [None, {"pi": (8,), "vf": (8,)}]
