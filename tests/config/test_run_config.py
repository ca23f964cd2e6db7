import codecs
import random
import re

import numpy as np
import pytest

from unity_gym_ppo import UnityPPO, UnityVecEnv
from unity_gym_ppo.config.run_config import load_config

CLEAN = """\
default_settings:
  hyperparameters:
    batch_size: 32
    beta: 0.01
behaviors:
  Toy:  # Größe
    max_steps: 500000
    hyperparameters:
      learning_rate: 0.0003
      learning_rate_schedule: constant
      beta_schedule: linear
    network_settings:
      normalize: true
environment_parameters:
  mass: 2
  size:
    sampler_type: uniform
    sampler_parameters: {min_value: 1, max_value: 1.5}
"""


def read(tmp_path, content):
    (tmp_path / "run.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config(tmp_path / "run.yaml")


def test_a_file_becomes_a_model(tmp_path):
    config = read(tmp_path, CLEAN)
    sampler = {"sampler_type": "uniform", "sampler_parameters": {"seed": -1, "min_value": 1, "max_value": 1.5}}
    assert [one.curriculum[0].value.for_env() for one in config.environment_parameters.values()] == [2, sampler]
    assert load_config(config.as_dict()).as_dict() == config.as_dict()
    assert (config.behavior("Other").hyperparameters.beta, config.behavior("Other").network_settings.normalize) == (
        0.01,
        False,
    )
    model = UnityPPO.from_config(
        tmp_path / "run.yaml", UnityVecEnv("scene:toy"), n_epochs=5, policy_kwargs={"num_layers": 1}
    )
    assert (model.batch_size, model.ent_coef, model.buffer_size, model.n_epochs, model.max_steps) == (
        32,
        0.01,
        10240,
        5,
        500_000,
    )
    assert (model.learning_rate_schedule, model.clip_range_schedule, model.ent_coef_schedule) == (
        "constant",
        "linear",  # As in ML-Agents, default_settings has already settled it.
        "linear",
    )
    assert (model.policy.settings.normalize, model.policy.settings.num_layers) == (True, 1)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("500000", "5.0e5").replace("0.0003", "3e-4"),
        CLEAN.replace("500000", "500_000").replace("true", "True").replace("constant", "Constant"),
        CLEAN.replace("  hyperparameters:\n    batch", "  hyperparameters: &base\n    batch").replace(
            "      learning_rate:", "      <<: *base\n      learning_rate:"
        ),
        CLEAN.replace("    max_steps", "    self_play:\n    reward_signals:\n    max_steps"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    config, clean = read(tmp_path, content), read(tmp_path, CLEAN)
    assert (config.behaviors, config.environment_parameters) == (clean.behaviors, clean.environment_parameters)


@pytest.mark.parametrize("seed", range(40))
def test_every_encoding_keeps_names_and_comments_as_typed(tmp_path, seed):
    rng = random.Random(seed)
    western = ["Bär", "Él", "Niño", "Straße", "Señor Ação", "€5", "naïve", "Ångström", "Ball", "ÜBER", "2 °C", "œuf"]
    words = western + ["Мяч", "球", "ボール", "공", "Piłka", "🎮"] * (seed % 2)
    name, comment = rng.choice(words), " ".join(rng.choices([*words, "=" * 40, "-*-"], k=rng.randrange(6)))
    text = f"# {comment}\n" * bool(comment) + f"behaviors:\n  {name}:\n" + "    # nothing here\n" * rng.choice([0, 999])
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", *["cp1252"] * (1 - seed % 2)]:
        assert list(read(tmp_path, text.encode(encoding)).behaviors) == [name], encoding
    assert list(read(tmp_path, codecs.BOM_UTF16_BE + text.encode("utf-16-be")).behaviors) == [name]


def test_names_stay_text_and_the_last_duplicate_wins(tmp_path):
    with pytest.warns(UserWarning, match="line 4: max_steps is set twice"):
        config = read(
            tmp_path, "behaviors:\n  No:\n    max_steps: 1\n    max_steps: 2\ncheckpoint_settings: {run_id: 007}"
        )
    assert (config.behavior("No").max_steps, config.checkpoint_settings.run_id) == (2, "007")
    with pytest.raises(ValueError, match="no settings for the behavior 'Yes'. Choices: 'No'"):
        config.behavior("Yes")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("beta_schedule", "beta_shedule"),
            r"line 11: behaviors.Toy.hyperparameters.beta_shedule .*mean 'beta_schedule'",
        ),
        (CLEAN.replace("32", "many"), "line 3: default_settings.hyperparameters.batch_size .* not 'many'"),
        (CLEAN.replace("0.01", "0,01"), "line 4: .* point for decimals"),
        (CLEAN.replace("500000", "1.5"), "line 7: .*integer"),
        (
            CLEAN.replace("    max_steps: 500000", "    trainer_type: dqn"),
            "line 7: .* should be 'ppo' or 'sac' or 'poca'",
        ),
        (
            CLEAN.replace("    max_steps: 500000", "    self_play: {save_steps: 0}"),
            "line 7: behaviors.Toy.self_play.save_steps .* not '0'",
        ),
        (CLEAN.replace("min_value: 1,", "min_value: 2,"), "line 18: .*minimum 2 above the maximum 1.5"),
        (CLEAN.replace("min_value", "mean"), "line 18: .*uniform sampler has no mean"),
        (CLEAN.replace("mass: 2", "mass: heavy"), "line 15: .*should be a number"),
        (
            CLEAN + "  wall:\n    curriculum:\n    - {name: a, value: 1}\n    - {name: b, value: 2}",
            "line 20: .*never leave the lesson 'a'",
        ),
        (
            CLEAN + "  wall:\n    curriculum:\n    - {name: a, value: 1}\n    - {name: b}",
            "line 22: .*1.value is needed",
        ),
        (CLEAN.replace("    max_steps", "\tmax_steps"), "line 7: .*spaces, not tabs"),
        ("default:\n  trainer: ppo\n", "before ML-Agents 0.17"),
        ("", "not an ML-Agents configuration"),
        ("a: &a [*a]", "32 levels"),
        ("[" * 5000, "levels"),
        ("a: !!python/object/apply:print [1]\nb: !!python/name:print", "line 1"),
        (bytes(range(256)), "not a text file"),
    ],
)
def test_a_wrong_file_gives_its_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"run.yaml.*{message}"):
        read(tmp_path, content)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_mangled_file_reads_or_is_refused_by_name(tmp_path):
    rng, errors = np.random.default_rng(0), []
    for _ in range(300):
        text = list(CLEAN)
        for place in rng.integers(len(text), size=rng.integers(1, 4)):
            text[place] = rng.choice([*" \n:-[]{}&*!#'\"?|", "", "~", "<<"])
        try:
            read(tmp_path, "".join(text))
        except ValueError as error:
            errors.append(str(error))
    assert 100 < len(errors) < 300
    assert all("run.yaml" in error for error in errors)


def test_what_ml_agents_passes_over_is_a_warning_with_its_line(tmp_path):
    content = CLEAN.replace(
        "      normalize: true", "      normalize: true\n      use_recurrent: false\n      memory: {memory_sise: 8}"
    )
    content = content.replace(
        "    max_steps", "    framework: pytorch\n    behavioral_cloning: {demo_path: a.demo, gamma: 1}\n    max_steps"
    )
    lessons = (
        "{name: a, value: 1, completion_criteria: {behavior: Tyo}}, "
        "{name: b, value: 2, completion_criteria: {behavior: Toy}}"
    )
    with pytest.warns(UserWarning, match="run.yaml, line") as caught:
        config = read(tmp_path, f"{content}  wall: {{curriculum: [{lessons}]}}")
    expected = [
        "7: .*framework",
        "16: .*use_recurrent",
        "8: .*cloning.gamma",
        "17: .*mean 'memory_size'",
        "23: .*mean 'Toy'",
        "23: the last lesson",
    ]
    assert [bool(re.search(pattern, str(one.message))) for pattern, one in zip(expected, caught, strict=True)] == [
        True
    ] * 6
    assert config.behaviors["Toy"].network_settings.memory.memory_size == 128


@pytest.mark.filterwarnings("ignore:Both resume")
@pytest.mark.parametrize(
    ("written", "flags", "expected"),
    [
        ({"initialize_from": "a"}, {"resume": True}, (True, None)),
        ({"resume": True}, {"initialize_from": "a"}, (False, "a")),
        ({"resume": True, "initialize_from": "a"}, {}, (True, None)),
        ({}, {"load_model": True, "initialize_from": "a"}, (True, None)),
    ],
)
def test_a_flag_decides_between_resuming_and_initializing(written, flags, expected):
    settings = load_config(load_config({"checkpoint_settings": written}, **flags)).checkpoint_settings
    assert (settings.resume, settings.initialize_from) == expected


def test_real_files_read(samples):
    ball = load_config(samples / "configs/official/ppo/3DBall.yaml").behavior("3DBall").arguments()
    assert (ball["buffer_size"], ball["gae_lambda"], ball["time_horizon"], ball["ent_coef_schedule"]) == (
        12000,
        0.99,
        1000,
        "linear",
    )
    users = load_config(samples / "configs/users/Bob__bob_free_throw-eb87.yaml")
    assert users.checkpoint_settings.run_id == "bob-v0"
    assert list(load_config(samples / "configs/official/ppo/3DBall_randomize.yaml").environment_parameters) == [
        "mass",
        "scale",
    ]
