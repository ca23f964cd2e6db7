"""A model keeps its skill when its game grows, a critic gains from its own sensor, and a search finds a rate."""

from pathlib import Path

import numpy as np
import pytest
from mlagents_envs.base_env import ActionSpec, ActionTuple, BehaviorSpec

from tests.broken_games import SETTINGS, Aim
from tests.helpers import share_of_gap
from tests.long.test_diagnosis import mean_reward
from tests.scoring import expert_play, mean_return
from unity_gym_ppo import UnityPPO, UnityVecEnv, train
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.scene import vector_sensor

pytestmark = [pytest.mark.long, pytest.mark.parametrize("seed", range(3))]


class Before(Aim):
    """Aim, and name the first number's sign. Each later game adds a way to earn 0.05 more a step."""

    spec = BehaviorSpec([vector_sensor(2, "Cue")], ActionSpec(2, (2, 2)))

    def build(self):
        super().build()
        self.news = np.zeros(self.n_agents, int)

    def simulate(self):
        aimed = 1 - np.square(self.continuous[:, :2] - self.cue).sum(axis=1)
        self.rewards += 0.1 * aimed + 0.05 * ((self.discrete[:, 0] == (self.cue[:, 0] > 0)) + self.bonus())
        self.cue[:], self.news[:] = (
            self.rng.uniform(-0.8, 0.8, self.cue.shape),
            self.rng.integers(2, size=self.n_agents),
        )

    def bonus(self):
        """0 on average for the earlier model, and 1 at best."""
        return 0.0

    def expert(self, seats):
        cue, (size, branches) = self.cue[seats], self.spec.action_spec
        choices = [cue[:, 0] > 0, self.news[seats] if branches[1] == 2 else 2 + 0 * seats, cue[:, 1] > 0]
        return ActionTuple(np.column_stack([cue, -cue])[:, :size], np.column_stack(choices[: len(branches)]))


class Observation(Before):
    spec = BehaviorSpec([vector_sensor(3, "Cue")], Before.spec.action_spec)

    def observe(self, seats):
        return [np.float32(np.column_stack([self.cue[seats], self.news[seats]]))]

    def bonus(self):
        return 2.0 * (self.discrete[:, 1] == self.news) - 1


class Sensor(Observation):
    spec = BehaviorSpec([vector_sensor(1, "Alarm"), vector_sensor(2, "Cue")], Before.spec.action_spec)

    def observe(self, seats):
        return [np.float32(self.news[seats, None]), self.cue[seats]]


class Continuous(Before):
    spec = BehaviorSpec(Before.spec.observation_specs, ActionSpec(3, (2, 2)))

    def bonus(self):
        return 4.7 * (self.cue[:, 0] ** 2 - (self.continuous[:, 2] + self.cue[:, 0]) ** 2)


class Branch(Before):
    spec = BehaviorSpec(Before.spec.observation_specs, ActionSpec(2, (2, 2, 2)))

    def bonus(self):
        return 2.0 * self.discrete[:, 2] * np.sign(self.cue[:, 1])


class Choice(Before):
    spec = BehaviorSpec(Before.spec.observation_specs, ActionSpec(2, (2, 3)))

    def bonus(self):
        return 1.0 * (self.discrete[:, 1] == 2)


GAMES = [Observation, Sensor, Continuous, Branch, Choice]


@pytest.fixture(autouse=True)
def _with_these_games_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for game in (Before, *GAMES):
        monkeypatch.setitem(catalog.SCENES, game.__name__, f"{__name__}:{game.__name__}")


def test_a_model_keeps_its_score_and_learns_to_use_each_addition(seed):
    config = {"default_settings": {**SETTINGS, "max_steps": 60_000}}
    old = mean_reward(train(config, "scene:Before", seed=seed, run_id="old").models["Aim"], "Before")
    for name in (game.__name__ for game in GAMES):
        fresh = UnityPPO.from_config(config, UnityVecEnv(f"scene:{name}"), seed=seed)
        kept = mean_reward(fresh.initialize_from("results/old"), name)
        run = train(config, f"scene:{name}", seed=seed, run_id=name, initialize_from="old", set={"max_steps": 120_000})
        later = mean_reward(run.models["Aim"], name)
        gained = (later - old) / (mean_return(name, expert_play, 20) - mean_return("Before", expert_play, 20))
        print(f"{name}, seed {seed}: {kept / old:.3f} of its score at first, then {gained:.3f} of the addition")
        assert (abs(kept / old - 1) <= 0.05, gained >= 0.9) == (True, True)


def steps_to_learn_windy(seed, **network):
    """Scored without the wind's part of the reward, which would drown the rest."""
    env = UnityVecEnv("scene:windy", seed=seed)
    settings = {"buffer_size": 1024, "batch_size": 128, "gamma": 0.5, "policy_kwargs": {"hidden_units": 32, **network}}
    model = UnityPPO("MultiInputPolicy", env, seed=seed, learning_rate=1e-3, **settings)
    [game] = env.player_pool.players[0].scenes.values()
    cues = np.float32(np.random.default_rng(0).uniform(-0.8, 0.8, (2000, 2)))
    wind = np.float32(np.random.default_rng(1).normal(size=(2000, 1)))
    by_chance = np.square(game.rng.uniform(-1, 1, cues.shape) - cues).mean()
    while model.learn(1024, reset_num_timesteps=False).num_timesteps < 400_000:
        actions, _ = model.predict({"obs_0": wind, "obs_1": cues, "deciding": np.ones((2000, 1), np.int8)})
        if np.square(actions - cues).mean() <= 0.1 * by_chance:
            break
    return model.num_timesteps


def test_a_critic_with_its_own_sensor_learns_sooner(seed, monkeypatch):
    privileged = steps_to_learn_windy(seed, critic_only_sensors=["Secret"])
    plain = steps_to_learn_windy(seed, hidden_columns=[("obs_0", 0)])
    print(f"seed {seed}: {privileged} steps with the critic's sensor, {plain} without")
    assert privileged < plain


def test_twelve_trials_mend_a_poor_learning_rate(seed):
    flags = ["--env", "scene:ball", "--set", "learning_rate=1e-6", "--set", "max_steps=60000", "--seed", str(seed)]
    assert main(["tune", *flags, "--trials", "12"]) == 0
    assert share_of_gap(UnityPPO.load("results/tune/trial-0/3DBall/checkpoint"), "ball", 48, 4) < 0.1
    share = share_of_gap(train(Path("results/tune/best.yaml"), seed=seed + 10).models["3DBall"], "ball", 48, 4)
    print(f"seed {seed}: the best settings, trained on another seed, have the share {share:.3f}")
    assert share >= 0.9
