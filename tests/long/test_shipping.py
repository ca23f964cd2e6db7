"""Bots of a chosen strength and size."""

import json

import pytest

from tests.helpers import share_of_gap
from unity_gym_ppo import UnityPPO, train
from unity_gym_ppo.cli.main import main

pytestmark = [pytest.mark.long, pytest.mark.parametrize("seed", range(3))]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def last_json(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def test_three_temperatures_give_three_ordered_win_rates(seed, capsys):
    model = train(None, "scene:duel", seed=seed).models["Duel"]
    matches = []
    for temperature in (1, 4, 10):
        bot = model.export_onnx("bot", temperature=temperature)
        flags = ["--env", "scene:duel", "--games", 1000, "--seed", seed]
        matches += last_json(capsys, "match", bot, "results/ppo/Duel.onnx", *flags)["pairings"]
    print([round(one["wins"] / (one["wins"] + one["losses"]), 3) for one in matches])
    strong, medium, weak = (one["interval"] for one in matches)
    assert (strong[0] > medium[1], medium[0] > weak[1]) == (True, True)


@pytest.mark.parametrize(("scene", "hidden_units"), [("forage", 12), ("hallway", 8)])
def test_a_student_with_a_tenth_of_the_weights_keeps_its_teachers_share(scene, hidden_units, seed, capsys):
    [teacher] = train(None, f"scene:{scene}", seed=seed).models.values()
    flags = ["--env", f"scene:{scene}", "--hidden-units", hidden_units, "--seed", seed]
    report = last_json(capsys, "distill", "results/ppo", *flags)
    shares = [share_of_gap(model, scene, 400) for model in (teacher, UnityPPO.load("student"))]
    print(scene, report, shares)
    assert report["student"]["weights"] <= report["teacher"]["weights"] / 10
    assert shares[1] >= 0.95 * shares[0]
