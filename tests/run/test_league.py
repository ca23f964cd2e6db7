"""Self-play in a league: who plays which game, the rating, the averaged weights and the best model."""

import itertools
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from mlagents_envs.base_env import ActionSpec, BehaviorSpec
from stable_baselines3.common.callbacks import ConvertCallback

from tests.algorithms.test_group_experience import batch, report
from tests.helpers import quick_config, weights
from tests.toy_scenes import Toy
from unity_gym_ppo import OnnxPolicy, UnityPPO, UnityVecEnv, load_config, train
from unity_gym_ppo.algorithms.ppo.rates import entropy_factor
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.config.mlagents_schema import SelfPlay
from unity_gym_ppo.run.hooks.self_play.league import RANDOM, League
from unity_gym_ppo.run.hooks.self_play.matchmaking import Matchmaker
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.scene import vector_sensor
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.training.run_state import RunState, Snapshot
from unity_gym_ppo.training.state import Progress

LEAGUE = {"league": True, "save_steps": 100}
NAMES = ("Toy?team=0", "Toy?team=1")


def test_the_preset_chooses_the_league_unless_a_key_of_mlagents_scheme_stands_beside_it():
    def read(self_play, preset=None, **flags):
        config = load_config({"default_settings": {"self_play": self_play, "preset": preset}}, **flags)
        own = config.default_settings
        assert load_config(config.as_dict()).default_settings == own
        return own.self_play and bool(own.self_play.league), own.hyperparameters.beta_schedule == "constant"

    assert read({}, "auto") == read({"window": 3, "swap_steps": None}, "auto") == (True, True)
    assert read(None, "auto", set={"league": True}) == (True, True)
    turned_off = load_config(quick_config(self_play={}), preset="auto", set={"league": False}).default_settings
    assert (turned_off.self_play.league, turned_off.hyperparameters.beta) == (False, 0.003)
    assert read({}) == read({"swap_steps": 9}, "auto") == read({"league": False}, "auto") == (False, False)
    assert read(None, "auto") == (None, False)
    unitys = {"default_settings": {"self_play": {"swap_steps": 9, "window": 3}}}
    flagged = load_config(unitys, preset="auto").default_settings.self_play
    assert (flagged.league, flagged.window) == (True, 3)
    with pytest.raises(ValueError, match="give all the same value of league"):
        load_config({"behaviors": {"A": {"self_play": LEAGUE}, "B": {"self_play": {}}}})


def test_the_flag_brings_the_recipe_to_a_recorded_run_and_spares_what_the_user_has_chosen():
    recorded = load_config({"default_settings": {"preset": "auto", "hyperparameters": {"desired_kl": 0.1}}}).as_dict()
    fresh = load_config(recorded | {"default_settings": {"preset": "auto", "self_play": {}}}, set={"desired_kl": 0.1})
    assert load_config(recorded, self_play=True) == fresh
    assert load_config(recorded, self_play=True, set={"beta": 0.003}).default_settings.hyperparameters.beta == 0.003
    behaviors = load_config({"behaviors": {"A": {"self_play": {"window": 3}}, "B": {}}}, self_play=True).behaviors
    assert (behaviors["A"].self_play.league, behaviors["A"].self_play.window, behaviors["B"].self_play) == (
        True,
        3,
        None,
    )


@pytest.mark.parametrize(("seed", "n_areas", "n_mates"), list(itertools.product(range(2), (1, 6), (1, 2))))
def test_a_member_plays_whole_games_on_one_side_and_is_credited_with_their_stakes(seed, n_areas, n_mates):
    """The member wins two games in three, each worth 1, and loses the third, worth 4."""
    rng, matchmaker, rounds, visited = np.random.default_rng(seed), Matchmaker(0.7), [], []
    ids = np.arange(2 * n_areas * n_mates).reshape(2, n_areas, n_mates)
    of_member, rewards = {}, np.zeros((2, n_areas))  # By the team and the area of each open game.
    for time in range(1200 // n_areas + 300):
        ended = np.flatnonzero(rng.random(n_areas) < 0.5 * bool(time))
        for area in ended:
            sides = [of_member.pop((team, area)) for team in (0, 1)]
            assert not all(sides)
            visited.append(any(sides))
            gain = rng.choice([1, 1, -4]) * (1 if sides[0] else -1)
            rewards[:, area] = gain, -gain
        exchange, areas = {}, [*ended, *range(n_areas)]
        for team, name in enumerate(NAMES):
            endings = [report(one, rewards[team, area], group=0) for area in ended for one in ids[team, area]]
            exchange[name] = batch(0, endings, [report(one, group=0) for one in ids[team].ravel()])
        marks = matchmaker.update(exchange)
        for team, name in enumerate(NAMES):
            own = marks.get(name, np.zeros(len(exchange[name]), bool)).reshape(len(areas), n_mates)
            assert (own == own[:, :1]).all(), "mates play for the same model"
            for area, mark in list(zip(areas, own[:, 0], strict=True))[len(ended) :]:
                assert of_member.setdefault((team, area), mark) == mark, "it changes in mid-game"
        rounds += filter(None, [matchmaker.move_on(NAMES)])
    assert 0.1 < np.mean(visited) <= 0.3
    assert np.sum(rounds, axis=0)[0] / np.sum(rounds) == pytest.approx(2 / 3, abs=0.1)


def league_of(ratings, **settings):
    league = League(SimpleNamespace(step=0, state=RunState()), SelfPlay(**settings))
    league.state.snapshots = [Snapshot(step, elo, {}) for step, elo in enumerate(ratings)]
    return league


def test_the_rating_is_what_explains_the_results_against_members_whose_own_stay_fixed():
    league = league_of([1200, 1500])
    for step, elo in {RANDOM: 1200, 0: 1200, 1: 1500}.items():
        league.record(step, 200 * 10 ** ((1600 - elo) / 400), 200)
    assert league.state.elo == pytest.approx(1600, abs=2)
    assert [member.elo for member in league.members.values()] == [1200, 1200, 1500]
    assert league.state.champion is None
    places = [league.choose(np.random.default_rng(seed)) for seed in range(300)]
    assert places.count(2) > 2 * places.count(0) > 0


@pytest.mark.parametrize(("n_games", "rival", "is_outdone"), [(200, 1500, True), (10, 1500, False), (200, 1000, False)])
def test_only_a_higher_snapshot_that_wins_beyond_chance_outdoes_the_model(n_games, rival, is_outdone):
    league = league_of([rival])
    league.record(RANDOM, 1000, 1000)
    league.record(0, 0.3 * n_games, 0.7 * n_games)
    assert league.state.champion == (0 if is_outdone else None)
    league.state.results[0] = [1, 2]
    league.record(0, 0, 0)
    assert league.state.champion == (0 if is_outdone else None), "it stays though the games are forgotten"
    league.record(0, 2, 0)
    assert league.state.champion is None


def test_kept_snapshots_span_the_run_and_a_model_that_learns_nothing_stays_near_random_play():
    self_play = {**LEAGUE, "window": 5}
    config = quick_config(self_play=self_play, max_steps=1500, summary_freq=2000, hyperparameters={"learning_rate": 0})
    state = train(config, "scene:tworivals", seed=0).models["Toy"].training_state.run.self_play
    steps = [snapshot.step for snapshot in state.snapshots]
    assert (len(steps), steps[0], steps[-1] > 1350) == (5, 0, True)
    assert np.diff(steps)[0] > np.diff(steps)[-1]
    assert state.results.keys() == {RANDOM, *steps}
    assert state.elo == pytest.approx(1200, abs=100)


class Tally(Toy):
    """Each agent sees its own number, its episode's and its move's. A game's length is random. The higher sum wins."""

    spec, default_agents = BehaviorSpec([vector_sensor(3)], ActionSpec(1, ())), 3

    def build(self):
        self.sums, self.episodes = np.zeros((2, self.n_agents))

    def meet(self, scenes):
        self.sides = scenes[:2]

    def begin_episode(self, seats):
        self.sums[seats] = 0
        self.episodes[seats] += 1

    def observe(self, seats):
        return [np.stack([self.ids, self.episodes, self.ticks], axis=1, dtype=np.float32)[seats] / 128]

    def simulate(self):
        self.sums += self.continuous[:, 0]
        if self.team == 1:
            over = np.flatnonzero(self.rng.random(self.n_agents) < 0.3)
            lead = np.sign(self.sides[0].sums - self.sums)[over]
            for side, sign in zip(self.sides, (1, -1), strict=True):
                side.rewards[over] += sign * lead
                side.end_episode(over)


Tallies = (Tally, type("OtherTally", (Tally,), {"team": 1}))
Watched = (*Tallies, type("Zebra", (Toy,), {"behavior": "Zebra"}))


@pytest.mark.parametrize("n_players", [1, 2])
def test_the_learner_gets_whole_games_of_both_teams_and_none_of_a_members(n_players, monkeypatch):
    monkeypatch.setitem(catalog.SCENES, "tallies", f"{__name__}:Tallies")
    config = quick_config(self_play=LEAGUE, max_steps=1200, hyperparameters={"buffer_size": 5000})
    with pytest.warns(UserWarning, match="no update"):
        experience = train(config, "scene:tallies", seed=0, num_envs=n_players).models["Toy"]._collector.experience
    seen = (128 * experience.observations["obs_0"][: experience.size]).round()
    links = experience.columns["next_row"][: experience.size]
    assert (seen[links[links >= 0]] - seen[links >= 0] == [0, 0, 1]).all()
    assert (seen[np.setdiff1d(np.arange(len(seen)), links), 2] == 0).all(), "it takes over in mid-game"
    for agent in range(6) if n_players == 1 else ():
        episodes = np.unique(seen[seen[:, 0] == agent, 1])
        assert 0.5 < len(episodes) / episodes.max() < 1


@pytest.mark.extras
def test_a_run_ships_the_average_and_resumes_from_the_learners_own_weights():
    def bias_of(model):
        return model.policy.action_head.mean.bias.item()

    config, seen = quick_config(self_play=LEAGUE, max_steps=2000, hyperparameters={"learning_rate": 0.003}), []
    watch = ConvertCallback(lambda *_: not seen.append(bias_of(watch.model)))
    result = train(config, "scene:tworivals", seed=0, callback=watch)
    model, saved = result.models["Toy"], UnityPPO.load(result.checkpoints["Toy"])
    assert seen[len(seen) * 2 // 3] < bias_of(model) < seen[-1]
    assert weights(saved).equal(weights(model))
    observation = UnityVecEnv("scene:toy").reset()
    for path in (result.onnx_files["Toy"], result.best_onnx_files["Toy"]):
        actions = (one.predict(observation, deterministic=True)[0] for one in (OnnxPolicy(path), model))
        np.testing.assert_allclose(*actions, atol=1e-5)
    assert result.scores["Toy"] > 1300

    last, seen[:] = seen[-1], []
    with pytest.warns(UserWarning, match="no update"):
        again = train(config, "scene:tworivals", resume=True, callback=watch, set={"max_steps": 2016}).models["Toy"]
    assert (seen[0], bias_of(again)) == (last, bias_of(model))

    saved.max_steps = 10_000
    saved.set_env(UnityVecEnv("scene:toy"))
    saved.learn(100, reset_num_timesteps=False).save(result.checkpoints["Toy"])
    seen.clear()
    train(
        config,
        "scene:tworivals",
        resume=True,
        callback=watch,
        set={"max_steps": 2400, "learning_rate_schedule": "constant"},
    )
    assert seen[0] == bias_of(saved), "training outside the run is kept"


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:.*Updates move too far")
def test_a_run_that_goes_back_to_a_snapshot_goes_back_to_its_lessons():
    snapshot = Snapshot(100, 1300, {}, {"size": {"value": 1.0, "lesson": 0}})
    run = RunState(lessons={"size": 2, "added": 1}, self_play=league_of([1200]).state)
    assert (run.as_it_was_at(snapshot).lessons, run.lessons["size"]) == ({"size": 0, "added": 1}, 2)


def test_the_best_model_stays_once_training_has_fallen_apart():
    def ruin(*_):
        head = watch.model.policy.action_head.mean
        head.bias.data.fill_(2 if watch.num_timesteps < 1500 else -2)
        return True

    self_play = {**LEAGUE, "save_steps": 200, "play_against_latest_model_ratio": 0.8}
    config = quick_config(self_play=self_play, max_steps=3500, summary_freq=500)
    result = train(config, "scene:tworivals", seed=0, callback=(watch := ConvertCallback(ruin)))
    best = UnityPPO.load(Path("results/ppo/Toy/best.zip"))
    assert best.policy.action_head.mean.bias > 1 > -1 > result.models["Toy"].policy.action_head.mean.bias
    assert result.best_scores["Toy"] > result.scores["Toy"]
    snapshots = result.models["Toy"].training_state.run.self_play.snapshots
    champion, about = max(snapshots, key=lambda one: one.elo), OnnxPolicy("results/ppo/Toy-best.onnx").about
    assert (about.step, about.rating, about.record) == (champion.step, champion.elo, None)
    train(config, "scene:tworivals", resume=True)
    assert weights(UnityPPO.load("results/ppo/Toy/best.zip")).equal(weights(best))
    shutil.copyfile("results/ppo/Toy/best.zip", "results/ppo/Toy/checkpoint.zip")
    config["default_settings"]["max_steps"] = champion.step + 600
    gone_back = train(config, "scene:tworivals", resume=True).models["Toy"]
    assert gone_back.policy.action_head.mean.bias > 1, "going back to it starts from the champion"
    assert (weights(gone_back) - weights(best)).abs().max() > 1e-4, "and its schedules have gone back too"
    state = gone_back.training_state
    assert state.progress.lifetime_steps == gone_back.num_timesteps
    assert all((np.diff([point[0] for point in line]) > 0).all() for line in (state.run.curve, state.run.ratings))

    config = quick_config(self_play=LEAGUE | {"save_steps": 500}, max_steps=1200, hyperparameters={"learning_rate": 0})
    started = train(config, "scene:tworivals", seed=0, run_id="next", initialize_from="results/ppo/Toy/best.zip")
    assert started.scores["Toy"] > 1350, "a model that comes trained is rated from random play too"


@pytest.mark.filterwarnings("ignore:.*(no update|episode)")
def test_a_bystander_on_a_team_does_not_hold_up_the_league(monkeypatch):
    monkeypatch.setitem(catalog.SCENES, "watched", f"{__name__}:Watched")
    config = quick_config(self_play=LEAGUE, max_steps=1500, behaviors={"Zebra": {"max_steps": 10}})
    state = train(config, "scene:watched", seed=0).models["Toy"].training_state.run.self_play
    assert sum(map(sum, state.results.values())) > 10


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:.*(rewards|group)")
@pytest.mark.parametrize(
    ("scene", "changes"),
    [
        ("squads", {"trainer_type": "poca", "preset": "auto"}),
        (
            "unequalteams",
            {
                "preset": "auto",
                "network_settings": {"hidden_units": 8, "memory": {"memory_size": 4, "sequence_length": 2}},
            },
        ),
        ("fourrivals", {"trainer_type": "sac", "hyperparameters": {"steps_per_update": 50}}),
        ("maskedteams", {"threaded": True}),
    ],
)
def test_it_serves_every_kind_of_run_and_the_schemes_can_follow_each_other(scene, changes):
    config = quick_config(self_play=LEAGUE, max_steps=600, **changes)
    for model in train(config, f"scene:{scene}", seed=0).models.values():
        state = model.training_state.run.self_play
        assert (len(state.snapshots) > 3, sum(map(sum, state.results.values())) > 0) == (True, True)
    if scene == "squads":
        for steps, league in ((800, False), (1000, True)):
            model = train(config, "scene:squads", resume=True, set={"max_steps": steps, "league": league}).models["Toy"]
            assert (model.training_state.run.self_play.learner is not None) == league


@pytest.mark.extras
def test_a_seed_fixes_a_run_that_the_flag_has_started(capsys):
    line = ["train", "--env", "scene:tworivals", "--self-play", "--seed", "1", "--force", "--set", "max_steps=1500"]
    runs = [main(line) or weights(UnityPPO.load("results/ppo/Toy/checkpoint.zip")) for _ in range(2)]
    assert runs[0].equal(runs[1])
    assert load_config("results/ppo/configuration.yaml").default_settings.hyperparameters.entropy_per_game
    assert "--self-play" not in capsys.readouterr().out
    assert main([*line[:3], *line[4:-1], "max_steps=20"]) == 0
    assert "If they play against each other, add --self-play" in capsys.readouterr().out


def test_the_entropy_bonus_grows_as_advantages_shrink_and_is_shared_out_over_a_long_game():
    def factor(spread, length=4):
        return entropy_factor(progress, np.tile([spread, -spread], 400), 800 // length, Ranks())

    progress = Progress()
    assert [factor(0), factor(2), factor(1), factor(0.01), factor(2, length=16)] == pytest.approx([1, 1, 2, 5, 1 / 8])
    assert factor(2, length=800) == 0.025
    factor(2000)
    assert factor(2) < 1.5, "one huge reward has raised it for good"
