"""Updates that run while the game plays, and yet leave a run to its seed."""

import copy
import json
import threading
import time
from pathlib import Path

import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback

from tests.helpers import quick_config, quick_model, record_expert
from tests.rewards.test_signals import every_module
from unity_gym_ppo import RewardSignal, UnityPOCA, UnityPPO, UnityVecEnv, train
from unity_gym_ppo.algorithms.ppo.trainer import PPOTrainer
from unity_gym_ppo.training.background import is_in_background
from unity_gym_ppo.training.working_copy import WorkingCopy

pytestmark = pytest.mark.filterwarnings("ignore:The game sends group rewards", "ignore:No agent has been in a group")
MEMORY = {"memory_size": 4, "sequence_length": 4}


def overlapping(scene="cue", model_class=UnityPPO, **changes):
    return quick_model(UnityVecEnv(f"scene:{scene}"), model_class, **{"preset": "auto", "max_steps": 10**6, **changes})


def weights(model):
    return torch.from_numpy(model.policy.parameters_to_vector())


@pytest.fixture
def updates(monkeypatch, tmp_path):
    """For each update, whether it ran in the background. It first calls ``updates.before``."""

    class Updates(list):
        def before(self):
            pass

    monkeypatch.chdir(tmp_path)
    made, train_on = Updates(), PPOTrainer.train_on

    def noting(trainer, *arguments):
        made.append(is_in_background())
        made.before()
        train_on(trainer, *arguments)

    monkeypatch.setattr(PPOTrainer, "train_on", noting)
    return made


def test_half_a_buffer_is_played_during_an_update_with_the_weights_from_before_it(updates):
    has_played, seen = threading.Event(), {}

    def watch(*_):
        seen.setdefault((model._n_updates, weights(model).sum().item()), model.num_timesteps)
        if model.num_timesteps >= 96:
            has_played.set()
        return True

    model, waits = overlapping(), []
    updates.before = lambda: waits.append(has_played.wait(20))
    model.learn(300, watch)
    assert (updates, waits) == ([True] * 4 + [False], [True] * 5), "nothing is played after the last"
    assert list(seen.values()) == [4, *(68 * update + 32 for update in range(1, 5))], "each update takes 68 steps"
    assert model._n_updates == 5 * model.n_epochs


@pytest.mark.parametrize(
    ("scene", "model_class", "settings"),
    [
        ("cue", UnityPPO, lambda: {"policy_kwargs": MEMORY, **every_module(record_expert("cue", "a.demo", 4))}),
        ("raggedcrew", UnityPOCA, dict),
    ],
    ids=["memory and imitation", "poca"],
)
def test_the_weights_depend_neither_on_timing_nor_on_keeping_the_copy(
    scene, model_class, settings, updates, monkeypatch
):
    settings = settings()
    late_update, late_game, copied = (overlapping(scene, model_class, **settings) for _ in range(3))
    late_game.learn(200, lambda *_: (update := late_game._collector._background) is None or update.is_done.wait(20))
    updates.before = lambda: time.sleep(0.05)
    late_update.learn(200)
    assert late_update.training_state.progress == late_game.training_state.progress
    assert weights(late_update).equal(weights(late_game))
    monkeypatch.setattr(WorkingCopy, "is_overtaken", False)
    monkeypatch.setattr(WorkingCopy, "fits", False)
    # A new copy runs its first minibatches in torch, which rounds in another way than NumPy.
    torch.testing.assert_close(weights(copied.learn(200)), weights(late_game), atol=1e-5, rtol=0)
    assert updates.count(True) >= 6


def test_an_update_in_the_background_is_the_plain_one():
    """With a minibatch of everything, shuffling changes nothing. Play is stopped right after the update begins."""

    def updated(overlaps):
        model = overlapping(batch_size=1000, overlap_updates=overlaps)
        return model.learn(1000, lambda *_: not model._collector._iteration)

    plain, overlapped = updated(False), updated(True)
    torch.testing.assert_close(weights(plain), weights(overlapped), atol=1e-5, rtol=0)
    for name in ("n_updates", "n_outcomes", "value_scale", "advantage_variance", "actor_rate_factor"):
        expected = getattr(plain.training_state.progress, name)
        assert getattr(overlapped.training_state.progress, name) == pytest.approx(expected, rel=1e-3), name


def test_a_setting_that_a_callback_changes_reaches_the_next_update():
    def stop_learning(*_):
        if model.num_timesteps > 150:
            model.learning_rate, seen[model._n_updates] = 0.0, weights(model)
        return True

    model, seen = overlapping(), {}
    model.learn(400, stop_learning)
    first, *later = seen.values()
    assert [one.equal(weights(model)) for one in (first, *later)] == [False, True, True, True, True]


class Meddler(BaseCallback):
    """It changes the model once, while the second update runs."""

    def __init__(self, meddle):
        super().__init__()
        self.meddle = meddle

    def _on_step(self):
        if self.n_calls == 40:
            self.meddle(self.model.policy)
            self.after = copy.deepcopy(self.model.policy)
        return True


def test_weights_that_a_callback_changes_or_freezes_are_not_overwritten(updates):
    shift = Meddler(lambda policy: policy.action_head.logits.bias.data.add_(100))
    assert overlapping().learn(400, shift).policy.action_head.logits.bias.min() > 99
    assert updates == [True, True] + [False] * 5, "the second is made again, and no later one overlaps"
    freeze = Meddler(lambda policy: policy.actor_body.requires_grad_(False))
    policy = overlapping().learn(400, freeze).policy
    torch.testing.assert_close(policy.actor_body.state_dict(), freeze.after.actor_body.state_dict(), atol=0, rtol=0)
    assert not policy.value_head.weight.equal(freeze.after.value_head.weight)


def test_a_callback_may_change_an_optimizer_or_set_all_weights_after_each_update():
    model = overlapping().learn(400, Meddler(lambda policy: policy.optimizer.param_groups[0].update(eps=1e-3)))
    assert model.policy.optimizer.param_groups[0]["eps"] == 1e-3

    class Shrinking(ConvertCallback):
        def _on_rollout_start(self):
            parameters = copy.deepcopy(self.model.get_parameters())
            parameters["policy"]["action_head.logits.bias"] *= 0.9
            self.model.set_parameters(parameters)

    assert overlapping().learn(400, Shrinking(None))._n_updates == model._n_updates == 6 * model.n_epochs


def test_a_reward_streams_settings_are_those_of_when_the_update_began(updates):
    def change(*_):
        if model._collector._iteration:
            model.reward_signals["extrinsic"]["strength"] = 1000
            has_changed.set()
        return not has_changed.is_set()

    model, has_changed = overlapping(), threading.Event()
    updates.before = lambda: has_changed.wait(20)
    assert 0 < model.learn(400, change).training_state.progress.value_scale < 10


def test_ctrl_c_does_not_wait_for_the_end_of_an_update():
    def interrupt(*_):
        if model._collector._iteration:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):  # That update would take hours.
        (model := overlapping(n_epochs=10**6)).learn(400, interrupt)
    assert model._n_updates == 0


def test_the_timers_count_the_wait_for_an_update(updates):
    updates.before = lambda: time.sleep(0.3)
    train(quick_config(preset="auto", max_steps=210), "scene:cue")
    timers = json.loads(Path("results/ppo/run_logs/timers.json").read_text())
    assert timers["children"]["update"]["total"] > 0.2


class OwnOptimizer(torch.optim.Adam):
    pass


class OwnTrain(UnityPPO):
    def train(self):
        super().train()


class OwnLoss(UnityPPO):
    def compute_loss(self, batch, coefficients):
        return super().compute_loss(batch, coefficients)


class OwnSignal(RewardSignal):
    def forward(self, transitions):
        return transitions.rewards


def hooked(add_hook):
    add_hook((model := overlapping()).policy)
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: overlapping(model_class=OwnTrain),
        lambda: overlapping(model_class=OwnLoss),
        lambda: overlapping(reward_signals={"own": {"signal_class": OwnSignal}}),
        lambda: overlapping(policy_kwargs={"optimizer_class": OwnOptimizer}),
        lambda: hooked(lambda policy: policy.actor_body.register_forward_hook(lambda *_: None)),
        lambda: hooked(lambda policy: policy.value_head.weight.register_hook(lambda _: None)),
        lambda: hooked(lambda policy: policy.optimizer.register_step_post_hook(lambda *_: None)),
    ],
    ids=["train", "loss", "signal", "optimizer", "module's hook", "weight's hook", "optimizer's hook"],
)
def test_a_users_own_code_runs_on_the_model_itself(make, updates):
    make().learn(100)
    assert updates == [False, False]


@pytest.mark.filterwarnings("ignore:.* has no checkpoint of Toy")
@pytest.mark.parametrize("error", [KeyboardInterrupt, FloatingPointError])
def test_a_run_that_ends_during_an_update_leaves_whole_updates_and_resumes(error, updates):
    def fail_in_the_third(*_):
        if len(updates) == 3 and is_in_background() == (error is FloatingPointError):
            raise error
        return True

    config, updates.before = quick_config(preset="auto"), fail_in_the_third
    if error is KeyboardInterrupt:
        stopped = train(config, "scene:cue", seed=0, callback=ConvertCallback(fail_in_the_third)).models["Toy"]
        assert weights(UnityPPO.load("results/ppo/Toy/checkpoint.zip")).equal(weights(stopped))
        assert stopped._n_updates == 2 * stopped.n_epochs
    else:
        with pytest.raises(error), pytest.warns(UserWarning, match="Toy goes back to step 0"):
            train(config, "scene:cue", seed=0)
    assert "unity-update" not in [thread.name for thread in threading.enumerate()]
    updates.before = lambda: None
    assert train(config, "scene:cue", resume=True).models["Toy"].num_timesteps == 400


def test_a_model_can_be_copied_and_trained_on_after_it():
    model = overlapping().learn(200)
    model.env = model.training_loop = model._collector = None
    twin, before = copy.deepcopy(model), weights(model)
    twin.set_env(UnityVecEnv("scene:cue"))
    assert (weights(twin.learn(200)).equal(before), weights(model).equal(before)) == (False, True)
