"""A game is judged by comparing the sides' results, whatever their signs and however many sides there are."""

import json

import numpy as np
import pytest

from tests.algorithms.test_group_experience import batch, report
from tests.helpers import quick_config
from tests.tools.test_match import bidding
from unity_gym_ppo import train
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.players.scoreboard import Scoreboard
from unity_gym_ppo.training.run_state import RunState

PAYOFFS = [(1, -1), (-0.01, -1), (1, 0), (10, 5)]


def elo_after(scene, learning_rate, **parameters):
    self_play = {"play_against_latest_model_ratio": 0, "save_steps": 10**6}
    hyperparameters = {"learning_rate": learning_rate}
    config = quick_config(self_play=self_play, hyperparameters=hyperparameters, environment_parameters=parameters)
    return train(config, scene, seed=0, force=True).scores["Toy"]


@pytest.mark.parametrize(
    ("scene", "win", "loss", "lag"), [("tworivals", -0.01, -1, 0), ("tworivals", 1, 0, 1), ("fourrivals", 1, -1, 0)]
)
def test_the_rating_of_a_model_against_its_equals_stays_where_it_is(scene, win, loss, lag):
    # 400 even games move it by 10 points or so. Those that all seem won or lost move it by over 100.
    assert elo_after(f"scene:{scene}", 1e-9, win=win, loss=loss, lag=lag) == pytest.approx(1200, abs=35)


def test_the_rating_rises_as_play_improves_though_every_reward_is_negative():
    assert elo_after("scene:tworivals", 0.02, win=-0.01, loss=-1) > 1235


@pytest.mark.filterwarnings("ignore:.*no update")
def test_a_rating_that_ran_away_in_an_earlier_release_does_not_fall_after_a_resume():
    config = quick_config(self_play={"play_against_latest_model_ratio": 0}, max_steps=8)
    model = train(config, "scene:tworivals", seed=0).models["Toy"]
    stored = model.training_state.run.stored()
    stored["self_play"]["elo"] = 6440.0
    del stored["self_play"]["snapshots"][0]["trained_under"]  # Format 2 has none.
    model.training_state.run = RunState.from_stored(stored)
    model.save("results/ppo/Toy/checkpoint.zip")
    result = train(config, "scene:tworivals", resume=True, set={"max_steps": 200})
    assert result.scores["Toy"] == pytest.approx(6440, abs=35)


@pytest.mark.parametrize(("scene", "lag"), [("tworivals", 0), ("tworivals", 1), ("fourrivals", 0), ("fourrivals", 1)])
def test_a_match_has_the_same_outcome_with_any_payoffs(scene, lag, capsys):
    models, records = [bidding(0.5, "high.zip"), bidding(0.1, "low.zip"), "--deterministic"], set()
    for win, loss in PAYOFFS:
        parameters = ["--parameter", "win", str(win), "--parameter", "loss", str(loss), "--parameter", "lag", str(lag)]
        assert main(["match", *models, "--games", "24", "--env", f"scene:{scene}", *parameters, "--json"]) == 0
        [pairing] = json.loads(capsys.readouterr().out)["pairings"]
        records.add((pairing["wins"], pairing["draws"], pairing["losses"]))
    [(wins, draws, losses)] = records
    # Of four teams, the stronger model also plays a third, which may win in its place.
    assert (wins + draws, losses, wins > 0) == (24, 0, True)
    assert scene == "fourrivals" or draws == 0


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("n_rivals", "lag"), [(1, 0), (2, 0), (1, 2)])
def test_the_verdicts_in_many_arenas_are_close_to_what_happened(seed, n_rivals, lag):
    rng, board, truth, verdicts, late = np.random.default_rng(seed), Scoreboard(), [], [], {}
    everyone = {"own": range(8), "rival": range(8 * n_rivals)}
    for time in range(150):
        endings = {"own": [], "rival": []}
        for arena in [one for one in range(8) if time and one not in late and rng.random() < 0.15]:
            truth.append(score := rng.choice([1, 0.5, 0], p=[0.6, 0.2, 0.2]))
            endings["own"].append(report(arena, score - 3, group=0))
            late[arena] = time + lag, [report(arena + 8 * one, -score - 2, group=0) for one in range(n_rivals)]
        for arena in [one for one, (due, _) in late.items() if due == time]:
            endings["rival"] += late.pop(arena)[1]
        exchange = {side: batch(0, endings[side], [report(one, group=0) for one in everyone[side]]) for side in endings}
        verdicts += [one.score for one in board.update(exchange, [("own", "rival")])]
    assert len(verdicts) > 0.75 * len(truth)
    for score in (1, 0.5, 0):
        assert verdicts.count(score) / len(verdicts) == pytest.approx(truth.count(score) / len(truth), abs=0.1)


def test_a_side_that_never_ends_its_episodes_is_named():
    config = quick_config(self_play={}, max_steps=800)
    with pytest.warns(UserWarning, match="only one ends its episodes"):
        assert train(config, "scene:endlessrival").scores["Toy"] == 1200


def test_a_game_that_ends_before_a_side_has_moved_counts_for_it_too():
    board = Scoreboard()
    board.update({"rival": batch(0, [], [report(9, group=0)])}, [])
    board.update({"own": batch(0, [], [report(one, group=0) for one in range(2)])}, [])
    exchange = {
        "own": batch(0, [report(0, -1, group=0), report(1, -1, group=0)], []),
        "rival": batch(0, [report(2, 1, group=0), report(3, 1, group=0), report(4, 0, group=0)], []),
    }
    assert [verdict.score for verdict in board.update(exchange, [("own", "rival")])] == [0, 0]
