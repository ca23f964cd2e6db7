import codecs

import numpy as np
import pytest

from unity_gym_ppo import UnityPPO, UnityVecEnv
from unity_gym_ppo.config.run_config import read_config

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
    return read_config(tmp_path / "run.yaml")


def test_a_file_becomes_a_model(tmp_path):
    config = read(tmp_path, CLEAN)
    sampler = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 1, "max_value": 1.5}}
    assert config.environment_parameters == {"mass": 2, "size": sampler}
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
        "constant",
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


def test_names_stay_text_and_the_last_duplicate_wins(tmp_path):
    with pytest.warns(UserWarning, match="line 4: max_steps is set twice"):
        config = read(
            tmp_path, "behaviors:\n  No:\n    max_steps: 1\n    max_steps: 2\ncheckpoint_settings: {run_id: 007}"
        )
    assert (config.behavior("No").max_steps, config.file.checkpoint_settings.run_id) == (2, "007")
    with pytest.raises(ValueError, match="no settings for the behavior 'Yes'. Choices: 'No'"):
        config.behavior("Yes")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("normalize", "normalise"),
            r"line 13: behaviors.Toy.network_settings.normalise .*mean 'normalize'",
        ),
        (CLEAN.replace("32", "many"), "line 3: default_settings.hyperparameters.batch_size .* not 'many'"),
        (CLEAN.replace("0.01", "0,01"), "line 4: .* point for decimals"),
        (CLEAN.replace("500000", "1.5"), "line 7: .*integer"),
        (CLEAN.replace("    max_steps: 500000", "    trainer_type: poca"), "line 7: .* not 'poca'"),
        (
            CLEAN.replace("    max_steps: 500000", "    self_play: {}"),
            "line 7: behaviors.Toy.self_play is not supported",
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


@pytest.mark.filterwarnings("ignore:.*set twice")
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


def test_real_files_read(samples):
    ball = read_config(samples / "configs/official/ppo/3DBall.yaml").behavior("3DBall").ppo_arguments()
    assert (ball["buffer_size"], ball["gae_lambda"], ball["time_horizon"], ball["ent_coef_schedule"]) == (
        12000,
        0.99,
        1000,
        "linear",
    )
    users = read_config(samples / "configs/users/Bob__bob_free_throw-eb87.yaml")
    assert users.file.checkpoint_settings.run_id == "bob-v0"
    assert list(read_config(samples / "configs/official/ppo/3DBall_randomize.yaml").environment_parameters) == [
        "mass",
        "scale",
    ]
