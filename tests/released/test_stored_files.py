"""What users stored with a release opens whole, and trains on."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import weights
from tests.released.write_files import SELF_PLAY, play, record_forager
from unity_gym_ppo import OnnxPolicy, UnityPOCA, UnityPPO, UnitySAC, UnityVecEnv, load_config, train
from unity_gym_ppo.export.about import about_model

pytestmark = pytest.mark.filterwarnings("ignore:The game sends group rewards")

FOLDERS = ["format_1", "format_2", "format_3"]
# A run keeps the values that the preset had when it was written.
PRESET_THEN = {
    "format_2": {"lambd": 0.95, "beta": 0.01, "joint_ratio": True, "muon": True, "critic_layer_norm": True},
    "format_3": {"lambd": 0.9, "muon": "auto", "reused_buffers": 4, "overlap_updates": True},
}


@pytest.fixture(params=FOLDERS)
def files(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def expected(files):
    return json.loads((files / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, torch.Tensor | np.ndarray) else value


def contents(path):
    """All that a zip holds, but for the versions of the libraries that wrote it."""
    readers = {".pth": lambda file: torch.load(file, weights_only=True), ".npy": np.load}
    with zipfile.ZipFile(path) as archive:
        found = {
            name: plain(readers.get(Path(name).suffix, json.load)(io.BytesIO(archive.read(name))))
            for name in archive.namelist()
            if name != "_stable_baselines3_version"
        }
    del found["data" if "data" in found else "replay.json"]["library_version"]
    return found


MODELS = {
    "ppo": (UnityPPO, "forage"),
    "sac": (UnitySAC, "forage"),
    "poca": (UnityPOCA, "sacrifice"),
    "distilled": (UnityPPO, "sacrifice"),
    "rays": (UnityPPO, "corridor"),
}
FIRST_FOLDER = {"poca": "format_2", "distilled": "format_2", "rays": "format_3"}


@pytest.mark.parametrize(
    ("files", "name"),
    [(folder, name) for folder in FOLDERS for name in MODELS if folder >= FIRST_FOLDER.get(name, "")],
    indirect=["files"],
)
def test_a_model_acts_as_it_did_is_saved_again_with_nothing_lost_and_trains_on(files, expected, name):
    model_class, scene = MODELS[name]
    model = model_class.load(files / f"{name}.zip")
    np.testing.assert_allclose(play(model), expected[name]["actions"], atol=1e-5)
    model.save("again.zip")
    stored, again = contents(files / f"{name}.zip"), contents("again.zip")
    if (files.name, name) == ("format_2", "distilled"):  # A former setting, which is dropped in reading.
        assert stored["data"]["attributes"]["policy_kwargs"].pop("group_critic") is False
    if (version := stored["data"]["format_version"]) < 3:
        old, new = (one["data"]["attributes"] for one in (stored, again))
        assert {new.pop(key) for key in new.keys() - old.keys()} <= {None, False, 1.0, "float32"}, (
            "what was added is off"
        )
        if (version, name) == (
            1,
            "ppo",
        ):  # It trained with its extrinsic entry's gamma, but named the default.
            assert [one.pop("gamma") for one in (old, new)] == [0.99, 0.9]
        stored["data"]["format_version"] = 3
    assert again == stored

    if name == "ppo":
        record_forager()
    before = weights(model)
    model.set_env(UnityVecEnv(f"scene:{scene}"))
    assert model.learn(200, reset_num_timesteps=False).num_timesteps >= expected[name]["steps"] + 200
    assert not weights(model).equal(before)
    assert model.export_onnx("model").is_file()


@pytest.mark.parametrize("files", FOLDERS[2:], indirect=True)
def test_a_record_is_read_from_a_zip_and_from_an_export(files):
    shutil.unpack_archive(files / "results.zip", "results")
    about = OnnxPolicy("results/league/Duel.onnx").about
    assert about == about_model(UnityPPO.load("results/league"))
    assert (about.run, about.record.episodes >= 20, len(about.record.at_start)) == ("league", True, 1)


def test_a_replay_buffer_is_saved_again_with_nothing_lost_and_is_trained_on(files, expected):
    model = UnitySAC.load(files / "sac.zip")
    model.load_replay_buffer(files / "replay_buffer.zip")
    assert model.replay_buffer.n_transitions == expected["sac"]["transitions"]
    model.save_replay_buffer("again.zip")
    assert contents("again.zip") == contents(files / "replay_buffer.zip")
    before = weights(model)
    model.train(2)
    assert not weights(model).equal(before)


def test_a_self_play_run_resumes_with_its_rating_snapshots_lesson_and_curve(files, expected, capsys):
    shutil.unpack_archive(files / "results.zip", "results")
    run, steps = Path("results/duel"), expected["duel"]["steps"]
    stored = contents(run / "Duel/checkpoint.zip")
    given = {**SELF_PLAY["behaviors"]["Duel"], **({"preset": None} if files.name == "format_1" else {})}
    given["hyperparameters"] = given["hyperparameters"] | PRESET_THEN.get(files.name, {})
    assert load_config(run / "configuration.yaml").behaviors == load_config({"behaviors": {"Duel": given}}).behaviors

    model = train(run / "configuration.yaml", resume=True).models["Duel"]  # It has no steps left.
    np.testing.assert_allclose(play(model), expected["duel"]["actions"], atol=1e-5)
    again = contents(run / "Duel/checkpoint.zip")
    assert again["policy.pth"] == stored["policy.pth"]
    assert again["policy.optimizer.pth"]["state"] == stored["policy.optimizer.pth"]["state"]
    before, after = (one["pytorch_variables.pth"]["run"] for one in (stored, again))
    assert (after["curve"], after["lessons"]) == (before["curve"], {"level": 1})
    assert after["self_play"]["snapshots"] == before["self_play"]["snapshots"] != []
    assert after["self_play"]["elo"] == before["self_play"]["elo"] != 1200
    assert "level is in lesson 1" in capsys.readouterr().out

    longer = load_config(run / "configuration.yaml").as_dict()
    longer["behaviors"]["Duel"]["max_steps"] = 2 * steps
    assert train(longer, resume=True).models["Duel"].num_timesteps == 2 * steps
    assert contents(run / "Duel/checkpoint.zip")["policy.pth"] != stored["policy.pth"]
    status = json.loads((run / "run_logs/training_status.json").read_text())
    assert [entry["steps"] for entry in status["Duel"]["checkpoints"]] == [800, 1600, 2400, 3200]


@pytest.mark.parametrize("files", FOLDERS[2:], indirect=True)
def test_a_league_resumes_with_its_average_its_learner_and_its_results(files, expected):
    shutil.unpack_archive(files / "results.zip", "results")
    stored = contents(path := "results/league/Duel/checkpoint.zip")
    model = train(run_id="league", resume=True).models["Duel"]  # It has no steps left.
    np.testing.assert_allclose(play(model), expected["league"]["actions"], atol=1e-5)
    before, after = (one["pytorch_variables.pth"]["run"]["self_play"] for one in (stored, contents(path)))
    assert after == before
    assert {"learner", "results", "snapshots"} <= before.keys()
    longer = train(run_id="league", resume=True, set={"max_steps": 2000}).models["Duel"]
    assert not weights(longer).equal(weights(model))
