import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from mlagents_envs.exception import UnityCommunicationException
from stable_baselines3.common.evaluation import evaluate_policy

from tests.connection import UnityConnection
from tests.helpers import quick_config, quick_model, record_expert, weights, write_build
from tests.rewards.test_signals import changed, every_module, state_of
from unity_gym_ppo import RewardSignal, UnityPPO, UnityVecEnv, train

pytestmark = pytest.mark.filterwarnings("ignore:The game sends group rewards")


def test_play_goes_on_during_an_update_and_sees_only_whole_ones():
    played_meanwhile, seen = threading.Event(), []

    class Slow(UnityPPO):
        def compute_loss(self, batch, coefficients):
            assert played_meanwhile.wait(20), "play has stopped for the update"
            return super().compute_loss(batch, coefficients)

    def watch(*_):
        seen.append((model._n_updates, weights(model).sum().item()))
        if model.num_timesteps > 100:
            played_meanwhile.set()
        return True

    model = quick_model(UnityVecEnv("scene:cue"), Slow, threaded=True)
    model.learn(600, watch)
    assert len(set(seen)) == len(dict(seen)) > 3
    assert "unity-update" not in [thread.name for thread in threading.enumerate()]


def test_a_threaded_update_is_the_plain_one(tmp_path):
    """With a minibatch of everything, shuffling changes nothing. Play is stopped right after the update begins."""

    def updated(threaded):
        settings = {
            "batch_size": 1000,
            "reward_signals": {"extrinsic": {}, "rnd": {}},
            "policy_kwargs": {"normalize": True},
        }
        model = quick_model(UnityVecEnv("scene:cue"), threaded=threaded, **settings)
        return model.learn(1000, lambda *_: not model._collector._iteration)

    plain, threaded = updated(False), updated(True)
    assert plain._n_updates == threaded._n_updates == 2
    for name in ("policy", "signals"):
        torch.testing.assert_close(*(model.get_parameters()[name] for model in (plain, threaded)), atol=1e-5, rtol=0)


def test_every_module_learns_on_the_thread_and_an_error_there_is_raised(tmp_path):
    settings = every_module(record_expert("cue", tmp_path / "a.demo", 4))
    model = quick_model(
        UnityVecEnv("scene:cue"), threaded=True, policy_kwargs={"memory_size": 4, "sequence_length": 4}, **settings
    )
    before = state_of(model)
    after = state_of(model.learn(10_000, lambda *_: model.num_timesteps < 300))
    assert {path.split("/")[1] for path in changed(before, after)} == set(model.get_parameters())

    class Broken(UnityPPO):
        def compute_loss(self, batch, coefficients):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        quick_model(UnityVecEnv("scene:cue"), Broken, threaded=True).learn(10_000)


def test_a_subclass_trains_its_own_modules_on_the_double_and_an_instances_loss_is_refused():
    class WithHelper(UnityPPO):
        def _setup_model(self):
            super()._setup_model()
            self.helper = torch.nn.Linear(1, 1)

        def _get_torch_save_params(self):
            return [*super()._get_torch_save_params()[0], "helper"], []

        def compute_loss(self, batch, coefficients):
            self.helper.bias.data += 1
            is_live.append(self.helper is model.helper)
            return super().compute_loss(batch, coefficients)

    model, is_live = quick_model(UnityVecEnv("scene:cue"), WithHelper, threaded=True), []
    before = model.helper.bias.item()
    model.learn(10_000, lambda *_: model.num_timesteps < 300)
    assert (any(is_live), model.helper.bias.item()) == (False, pytest.approx(before + len(is_live)))
    model.compute_loss = model.compute_loss
    with pytest.raises(ValueError, match="override compute_loss in a subclass"):
        model.learn(100)


def test_weights_that_are_set_during_an_update_stay():
    def set_and_stop(*_):
        if model._collector._iteration:
            model.set_parameters(other.get_parameters())
        return not model._collector._iteration

    model, other = (quick_model(UnityVecEnv("scene:cue"), threaded=True, seed=seed) for seed in (0, 1))
    assert weights(model.learn(1000, set_and_stop)).equal(weights(other))


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_users_signal_counts_each_row_once(is_overtaken):
    def nudge(*_):
        model.policy.value_head.bias.data += 1e-3 * is_overtaken
        return True

    class Counting(RewardSignal):
        count = 0

        def update_statistics(self, transitions):
            self.count += len(transitions.rewards)

        def forward(self, transitions):
            return transitions.rewards

    model = quick_model(UnityVecEnv("scene:cue"), threaded=True, reward_signals={"own": {"signal_class": Counting}})
    assert model.learn(600, nudge).signals[0].count == pytest.approx(model.num_timesteps, abs=40)
    assert model._trainer.was_overtaken == is_overtaken


def test_a_signal_that_overflows_leaves_a_model_that_can_be_saved(tmp_path):
    class Overflowing(RewardSignal):
        def __init__(self, *spaces):
            super().__init__(*spaces)
            self.register_buffer("scale", torch.ones(()))

        def update_statistics(self, transitions):
            self.scale *= torch.inf

        def forward(self, transitions):
            return transitions.rewards + self.scale

    model = quick_model(UnityVecEnv("scene:cue"), threaded=True, reward_signals={"own": {"signal_class": Overflowing}})
    with pytest.raises(FloatingPointError, match="'own' gave a NaN"):
        model.learn(1000)
    assert model.signals[0].scale == 1


def test_a_busy_base_env_is_heard_before_a_reset_and_finishes_its_step_before_it_is_closed():
    events = []

    class Lagging(UnityConnection):
        def __init__(self, worker_id):
            self.lag = 0.2 * worker_id
            super().__init__("scene:mirror")

        def step(self):
            time.sleep(self.lag)
            super().step()
            events.append(("step", self.lag))
            if self.lag and len(events) == 2:
                raise ZeroDivisionError

        def close(self):
            events.append(("close", self.lag))
            super().close()

    with UnityVecEnv(Lagging, n_players=2) as env:
        assert set(env.player_pool.step({}, waits_for_all=False)[env.behavior].agents >> 32) == {0}
        with pytest.raises(ZeroDivisionError):
            env.reset()
        env.reset()
        env.player_pool.step({}, waits_for_all=False)
    assert [event for event, lag in events if lag] == ["step", "step", "close"]


def test_a_player_that_hangs_times_out_while_another_plays_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = {"fault": 1, "once": 1}
    with UnityVecEnv("player:fragile", n_players=2, max_agents=5, environment_parameters=parameters) as env:
        for player in env.player_pool.players:  # Only now, since starting may take longer.
            player._options = replace(player._options, timeout=1)
        model = quick_model(env, threaded=True, seed=None)
        with pytest.raises(UnityCommunicationException, match="sent nothing for 1 s"):
            model.learn(10**7)
        assert model.num_timesteps > 300


SLOW_SECOND = """
import runpy, sys
sys.argv += ["--delay", "0.25"] * any("Player-1" in argument for argument in sys.argv)
runpy.run_module("unity_gym_ppo.scenes.player", run_name="__main__")
"""


class Spy(RewardSignal):
    def forward(self, transitions):
        Spy.rows.append(np.hstack([transitions.observations["obs_0"], transitions.next_observations["obs_0"]]))
        Spy.actions.append(np.hstack([transitions.continuous_actions, transitions.discrete_actions]))
        return transitions.rewards


@pytest.mark.long
def test_a_slow_player_holds_up_no_other_and_misses_no_message(tmp_path):
    build, Spy.rows = write_build(tmp_path / "Game", "-c", SLOW_SECOND, "tests.toy_scenes:Chaos"), []
    Spy.actions = []
    with UnityVecEnv(build, n_players=2, seed=0, max_agents=5, log_folder=tmp_path) as env:
        quick_model(env, threaded=True, reward_signals={"spy": {"signal_class": Spy}}).learn(3000)
        rows = np.concatenate(Spy.rows)
        np.testing.assert_array_equal(rows[:, :2], rows[:, 4:6])
        slow, fast = sorted(np.unique(rows[:, 0], return_counts=True)[1])
        assert fast > 5 * slow
        assert env.reset()["deciding"][5:].any()
    build = write_build(tmp_path / "Game", "-c", SLOW_SECOND, "tests.toy_scenes:Mirror")
    with UnityVecEnv(build, n_players=2, log_folder=tmp_path) as env:
        levels = set()

        def send_once(known, _):
            if model.num_timesteps == 40:
                env.set_environment_parameters(level=7)
            levels.update(
                (agent >> 32, level)
                for agent, level in zip(
                    env.player_pool.reports[env.behavior].agents,
                    env.player_pool.reports[env.behavior].observations[0][:, -1],
                    strict=True,
                )
            )
            return (1, 7) not in levels

        Spy.rows, Spy.actions = [], []
        model = quick_model(env, threaded=True, reward_signals={"spy": {"signal_class": Spy}})
        model.learn(50_000, send_once)
        assert {(0, 7), (1, 7)} <= levels
        # Each agent shows the action that it got.
        np.testing.assert_allclose(np.concatenate(Spy.rows)[:, 6:11], np.concatenate(Spy.actions), atol=1e-6)
        env.reset()
        env.player_pool.collect_stats()
        env.player_pool.step({}, waits_for_all=False)
        env.reset()
        assert env.player_pool.collect_stats()["Game/SUM"].count == 4, "from the step and the reset of each"


@pytest.mark.long
def test_a_threaded_run_learns_and_restarts_a_lost_player(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fast = {"learning_rate": 0.01, "buffer_size": 256}
    config = quick_config(
        threaded=True,
        max_steps=6000,
        summary_freq=3000,
        hyperparameters=fast,
        reward_signals={"extrinsic": {"gamma": 0}},
    )
    assert evaluate_policy(train(config, "scene:cue", seed=0).models["Toy"], UnityVecEnv("scene:cue"))[0] == 10
    config = quick_config(threaded=True, max_steps=1500, environment_parameters={"fault": 0, "once": 1})
    with pytest.warns(UserWarning, match="Restart 1 of"):
        assert train(config, "player:fragile", num_envs=2, force=True).models["Toy"].num_timesteps >= 1500
