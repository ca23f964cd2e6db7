"""Measuring a bot against random play and against an opponent that studies it, and weakening it to a result."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from mlagents_envs.base_env import ActionSpec, BehaviorSpec

from tests.helpers import quick_model
from tests.toy_scenes import Toy
from unity_gym_ppo import UnityVecEnv
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.scene import vector_sensor
from unity_gym_ppo.tools.match.contestants import Contestant
from unity_gym_ppo.tools.match.difficulty import find_temperature
from unity_gym_ppo.tools.match.exploiting import train_opponent
from unity_gym_ppo.tools.match.playing import Record
from unity_gym_ppo.unity.layout import sensor_spec


class Hands(Toy):
    """Rock, paper and scissors, and a masked fourth choice. With the parameter ``ladder``, the higher choice wins."""

    spec, default_agents = BehaviorSpec([vector_sensor(1)], ActionSpec(0, (4,))), 128

    def meet(self, scenes):
        self.sides = scenes

    def allowed(self, seats):
        return np.tile([True, True, True, False], (len(seats), 1))

    def simulate(self):
        if self.team == 1:
            assert all(side.discrete.max() < 3 for side in self.sides)
            lead = self.sides[0].discrete[:, 0] - self.discrete[:, 0]
            result = np.sign(lead) if self.parameters.get("ladder") else (lead + 1) % 3 - 1
            for side, sign in zip(self.sides, (1, -1), strict=True):
                side.rewards += sign * result
                side.end_episode(self.seats)


BothHands = (Hands, type("OtherHands", (Hands,), {"team": 1}))
GAME = ["--env", "scene:hands", "--seed", "0"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(catalog.SCENES, "hands", f"{__name__}:BothHands")


@pytest.fixture
def run(capsys):
    def run(*line):
        capsys.readouterr()
        assert main([*line, *GAME, "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run


def playing(name, *logits):
    with pytest.warns(UserWarning, match="acts with zeros"):
        model = quick_model(UnityVecEnv("scene:hands", behavior="Toy?team=0"))
    model.policy.action_head.logits.weight.data.zero_()
    model.policy.action_head.logits.bias.data[:] = torch.tensor([*logits, 50])
    model.save(name)
    return name


def test_random_is_a_model_that_obeys_masks_unless_a_file_has_that_name(run, capsys):
    top, ladder = playing("top.zip", 0, 0, 30), ["--parameter", "ladder", "1"]
    [pairing] = run("match", top, "random", "--games", "600", *ladder)["pairings"]
    assert (pairing["wins"], pairing["losses"]) == (pytest.approx(400, abs=45), 0)
    scoring = ["--behavior", "Toy?team=0", "--episodes", "600", *ladder]
    for model, other, mean in ((top, "random", 2 / 3), ("random", top, -2 / 3)):
        result = run("eval", model, "--other", "Toy?team=1", other, *scoring)
        assert result["mean_reward"] == pytest.approx(mean, abs=0.08)
    assert (
        main(["distill", "random", "--hidden-units", "4", *GAME]),
        "nothing to teach" in capsys.readouterr().err,
    ) == (1, True)
    Path("random").write_bytes(Path(top).read_bytes())
    assert run("match", top, "random", *ladder)["pairings"][0]["draws"] == 200


def test_games_that_begin_with_a_reset_are_left_out(run, monkeypatch):
    def reset(scene):
        scene.parameters["ladder"] = True
        Toy.reset(scene)

    def simulate(scene):  # Until the first decision has been played, scissors beat rock.
        is_chosen = scene.team == 1 and any(side.discrete.any() for side in scene.sides)
        plain(scene)
        scene.parameters["ladder"] &= not is_chosen

    plain = Hands.simulate
    monkeypatch.setattr(Hands, "reset", reset)
    monkeypatch.setattr(Hands, "simulate", simulate)
    [pairing] = run("match", playing("rock.zip", 30, 0, 0), playing("scissors.zip", 0, 0, 30), "--games", "600")[
        "pairings"
    ]
    assert pairing["wins"] == 600


def test_a_match_shows_a_circle(run, capsys):
    models = [
        playing(f"{name}.zip", *30 * np.eye(3)[place]) for place, name in enumerate(("rock", "paper", "scissors"))
    ]
    assert run("match", *models, "random", "--games", "40")["circles"] == [["rock.zip", "scissors.zip", "paper.zip"]]
    assert run("match", *models, "--parameter", "ladder", "1")["circles"] == []
    assert run("match", *models, "--games", "2")["circles"] == [], "two games prove nothing"
    assert main(["match", *models, *GAME]) == 0
    assert "rock.zip beats scissors.zip, which beats paper.zip, which beats rock.zip." in capsys.readouterr().out


@pytest.mark.extras
def test_an_opponent_that_studies_a_bot_beats_a_habit_and_not_even_chances(run):
    flags = ["--exploit", "--steps", "8000", "--games", "600"]
    [habit], [even] = (run("match", playing("bot.zip", rock, 0, 0), *flags)["pairings"] for rock in (3, 0))
    assert habit["wins"] > 0.8 * 600
    assert (even["second"], even["wins"]) == ("bot.zip", pytest.approx(200, abs=45))


@pytest.mark.extras
def test_a_bot_for_a_win_rate_has_it_in_fresh_games(run, capsys):
    ladder = ["--parameter", "ladder", "1"]
    line = ["export", playing("full.zip", 0, 4, 6), "-o", "bot.onnx", *GAME, *ladder, "--win-rate"]
    assert main([*line, "0.3"]) == 0
    [pairing] = run("match", "bot.onnx", "full.zip", "--games", "6000", *ladder)["pairings"]
    assert pairing["wins"] / (pairing["wins"] + pairing["losses"]) == pytest.approx(0.3, abs=0.05)
    before = Path("bot.onnx").read_bytes()
    assert main([*line, "0.01", "--games", "100"]) == 1
    assert ("No bot was found" in capsys.readouterr().err, Path("bot.onnx").read_bytes()) == (True, before)


@pytest.mark.parametrize("win_rate", [0.1, 0.3, 0.45])
def test_the_search_ends_near_its_aim_on_curves_of_any_steepness(win_rate):
    def share(temperature):
        return 0.02 + 0.48 / (1 + (temperature / middle) ** steepness)

    def play(temperature, count):
        return Record(wins := int(rng.binomial(count, share(temperature))), 0, count - wins)

    rng, errors = np.random.default_rng(0), []
    for middle, steepness in zip(rng.uniform(1, 10, 10), rng.uniform(1, 8, 10), strict=True):  # noqa: B007
        errors.append(abs(share(find_temperature(play, win_rate, 1000)) - win_rate))
    assert max(errors) < 0.05


def test_a_check_that_is_nearly_all_draws_proves_nothing():
    with pytest.raises(ValueError, match="Nearly all games are drawn"):
        find_temperature(lambda temperature, count: Record(4, 20 * count, 6), 0.4, 1000)


@pytest.mark.filterwarnings("ignore:The learning rate has decayed")
def test_an_opponent_is_built_for_a_board_and_looks_as_far_ahead_as_the_bot(monkeypatch):
    monkeypatch.setattr(Hands, "spec", BehaviorSpec([sensor_spec((2, 6, 7), "Board")], Hands.spec.action_spec))
    with pytest.warns(UserWarning, match="acts with zeros"):
        env = UnityVecEnv("scene:hands", behavior="Toy?team=0")
    bot = quick_model(env, gamma=0.5, policy_kwargs={"vis_encode_type": "fully_connected"})
    opponent = train_opponent(
        env.player_pool, Contestant("bot", {None: bot}), 1, False, np.random.default_rng(0), print
    )
    assert {name: one.gamma for name, one in opponent.models.items()} == {"Toy?team=0": 0.5, "Toy?team=1": 0.5}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("match a.zip a.zip --exploit", "takes one model"),
        ("match a.zip a.zip --steps 5000", "is for --exploit"),
        ("match a.zip --exploit --env scene:tworivals", "cannot play this game"),
        ("export a.zip -o b --games 50", "are for --win-rate"),
        ("export a.zip -o b --parameter size 2", "are for --win-rate"),
        ("export a.zip -o b --win-rate 30", "between 0 and 1"),
        ("export a.zip -o b --win-rate 0.3 --temperature 2", "leave out --temperature"),
        ("export a.zip -o b --win-rate 0.3 --env scene:toy", "two Team Ids"),
    ],
)
def test_bad_input_is_named(line, message, capsys):
    playing("a.zip", 0, 0, 0)
    assert (main(line.split()), message in capsys.readouterr().err) == (1, True)
