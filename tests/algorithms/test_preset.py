"""``preset="auto"``, and the settings that it turns on."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import yaml
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback

from tests.helpers import game_stats, quick_config, quick_model, weights
from tests.run.test_run import SELF_PLAY, with_everything
from unity_gym_ppo import UnityPPO, UnitySAC, UnityVecEnv, load_config, train
from unity_gym_ppo.algorithms.ppo.rates import follow_advantages
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.config.presets import AUTO
from unity_gym_ppo.training.muon import orthogonalized
from unity_gym_ppo.training.ranks import Ranks
from unity_gym_ppo.training.state import Progress

SMALL = {"hidden_units": 16}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def auto(env, **changes):
    env = UnityVecEnv(env) if isinstance(env, str) else env
    return UnityPPO("MlpPolicy", env, **{"preset": "auto", "seed": 0, "policy_kwargs": SMALL, **changes})


class UpdateSteps(BaseCallback):
    def _on_training_start(self):
        self.steps = []

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.steps.append(self.num_timesteps)


def test_keywords_win_even_at_their_default_values():
    env = UnityVecEnv("scene:cue")
    model = UnityPPO(
        "MlpPolicy", env, 3e-4, preset="auto", batch_size=1024, n_steps=8, policy_kwargs={"normalize": False}
    )
    assert (model.learning_rate, model.batch_size, model.buffer_size, model.n_epochs) == (3e-4, 1024, None, 10)
    assert (model.policy.settings.normalize, model.policy.settings.critic_layer_norm) == (False, True)
    assert auto(env, learning_rate=lambda _: 0.1).learning_rate_schedule == "constant"
    with pytest.raises(ValueError, match="preset should be 'auto'"):
        auto(env, preset="fast")


def test_python_and_yaml_have_the_same_recipe():
    Path("run.yaml").write_text("behaviors: {Toy: {hyperparameters: {batch_size: 8}}}")
    env = UnityVecEnv("scene:cue")
    models = (
        UnityPPO.from_config("run.yaml", env, preset="auto"),
        auto(env, policy_kwargs={}, max_steps=500_000, summary_freq=50_000),
    )
    first, second = ({**dict(one._settings()), **dict(one.policy.settings), "reward_signals": 0} for one in models)
    assert first == second


def test_keys_beside_a_preset_win_and_it_wins_over_inherited_ones():
    config = {
        "default_settings": {"hyperparameters": {"batch_size": 8, "num_epoch": 9}, "max_steps": 7},
        "behaviors": {"A": {"preset": "auto", "hyperparameters": {"num_epoch": 2, "beta": None}}, "B": {}},
    }
    for flags, plain_batch in [({}, 8), ({"preset": "auto"}, 256)]:
        read = load_config(config, **flags)
        own, plain = (read.behavior(name).hyperparameters for name in "AB")
        assert (own.batch_size, own.num_epoch, own.beta, plain.batch_size) == (256, 2, 0.003, plain_batch)
        assert own.muon == "auto"
        assert (read.behavior("A").max_steps, load_config(read.as_dict()).behaviors) == (7, read.behaviors)


def test_an_inherited_preset_holds_for_poca_and_under_a_blank_key():
    own = {"trainer_type": "poca", "hyperparameters": {"beta": None}}
    read = load_config({"default_settings": {"preset": "auto"}, "behaviors": {"A": own}}).behavior("A").hyperparameters
    assert {key: getattr(read, key) for key in AUTO["hyperparameters"]} == AUTO["hyperparameters"]


def test_a_setting_that_is_turned_off_beside_a_preset_stays_off():
    own = {"preset": "auto", "hyperparameters": {"muon": False, "critic_layer_norm": False}}
    Path("run.yaml").write_text(
        yaml.safe_dump(load_config({"default_settings": own, "behaviors": {"Toy": {}}}).as_dict())
    )
    model = UnityPPO.from_config("run.yaml", UnityVecEnv("scene:cue"))
    assert (model.muon, model.policy.settings.critic_layer_norm, model.normalize_value) == (False, False, True)


def test_the_flag_says_what_it_replaces_and_keeps_the_games_settings(capsys):
    Path("run.yaml").write_text(
        yaml.safe_dump(quick_config(max_steps=1100, reward_signals={"extrinsic": {"gamma": 0.5}}))
    )
    assert main(["train", "run.yaml", "--env", "scene:cue", "--preset", "auto"]) == 0
    said = "replaces in default_settings: batch_size 32 -> 256, learning_rate 0.0003 -> 0.001, buffer_size 64 -> 1024"
    assert said in capsys.readouterr().out
    model = UnityPPO.load("results/ppo/Toy/checkpoint")
    assert (model.preset, model.gamma, model.policy.settings.hidden_units, model._n_updates) == ("auto", 0.5, 16, 10)
    assert main(["train", "run.yaml", "--env", "scene:cue", "--resume"]) == 1
    assert "it was trained with --preset auto" in capsys.readouterr().err
    same_network = {"hyperparameters": {"critic_layer_norm": True}, "network_settings": {**SMALL, "normalize": True}}
    assert train(quick_config(max_steps=1200, **same_network), "scene:cue", resume=True).models["Toy"].preset is None


@pytest.mark.parametrize(("first", "then"), [(None, "auto"), ("auto", None)])
def test_going_on_with_or_without_it_keeps_how_the_weights_see_their_inputs(first, then, capsys):
    old = train(quick_config(max_steps=80), "scene:cue", preset=first, set={"buffer_size": 64}).models["Toy"]
    with pytest.warns(UserWarning, match="no update"):
        train(quick_config(max_steps=1), "scene:cue", preset=then, run_id="new", initialize_from="ppo")
    assert f"normalize stays {'true' if first else 'false'}" in capsys.readouterr().out
    seen = {"obs_0": torch.eye(3)}
    in_python = UnityPPO("MultiInputPolicy", UnityVecEnv("scene:cue"), preset=then, policy_kwargs=SMALL)
    for new in (UnityPPO.load("results/new/Toy/checkpoint"), in_python.initialize_from(old)):
        (was, valued), (does, values) = (one.policy.run_actor_and_critic(seen) for one in (old, new))
        torch.testing.assert_close((does.mean, does.branches, values), (was.mean, was.branches, valued))
    flags = {"preset": then, "run_id": "new", "resume": True, "set": {"buffer_size": 64}}
    resumed = train(quick_config(max_steps=100), "scene:cue", **flags).models["Toy"]
    assert (resumed.policy.settings.normalize, resumed._n_updates > 0) == (bool(first), True)


def test_a_run_that_began_without_it_can_be_resumed_with_it():
    plain = train(quick_config(max_steps=80), "scene:cue").models["Toy"]
    model = train(quick_config(preset="auto"), "scene:cue", resume=True).models["Toy"]
    assert (model.muon, model._n_updates > plain._n_updates) == ("auto", True)
    assert (model.policy.settings.normalize, model.policy.settings.critic_layer_norm) == (False, False)
    with pytest.raises(ValueError, match="A cannot take back the preset"):
        load_config({"default_settings": {"preset": "auto"}, "behaviors": {"A": {"preset": None}}})


def test_sac_is_refused_by_name():
    with pytest.raises(ValueError, match="preset is for PPO and POCA, and cannot be used with UnitySAC"):
        UnitySAC("MlpPolicy", "Pendulum-v1", preset="auto")
    for own, flags in [({"preset": "auto"}, {}), ({}, {"preset": "auto"})]:
        with pytest.raises(ValueError, match="preset is for PPO and POCA, and cannot be used with trainer_type: sac"):
            load_config({"behaviors": {"A": {"trainer_type": "sac", **own}}}, **flags)


def test_the_scale_of_rewards_changes_nothing():
    def actor_after_training(scale):
        env = UnityVecEnv("scene:cue", transform_reward=lambda rewards, _: scale * rewards)
        model = auto(env).learn(1500)
        return model.training_state.progress.value_scale / scale, model.policy.action_head.logits.weight

    (spread, expected), *others = map(actor_after_training, (1, 0.001, 1000))
    for own_spread, own in others:
        assert own_spread == pytest.approx(spread, rel=0.01)
        torch.testing.assert_close(own, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("desired", "factor"), [(1e-9, 0.6**4), (1e3, 1.3**4)])
def test_the_actors_rate_follows_the_desired_kl(desired, factor):
    model = quick_model(UnityVecEnv("scene:cue"), desired_kl=desired).learn(260)
    assert (model._n_updates, model.training_state.progress.actor_rate_factor) == (8, pytest.approx(factor))
    model.training_state.progress.actor_rate_factor = 0
    before = {name: weight.clone() for name, weight in model.policy.named_parameters()}
    model.learn(1, reset_num_timesteps=False)
    moved = {name.partition(".")[0] for name, one in model.policy.named_parameters() if not one.equal(before[name])}
    assert moved == {"critic_body", "value_head", "action_head"}
    assert model.policy.action_head.mean.weight.equal(before["action_head.mean.weight"])


@pytest.mark.parametrize("shape", [(16, 5), (5, 16), (32, 32)])
def test_muon_evens_out_singular_values_and_keeps_their_vectors(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=torch.Generator().manual_seed(0)), False)
    core = left.T @ orthogonalized(1e-9 * left @ torch.logspace(0, -1.3, min(shape)).diag() @ right) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < core.diag().min() <= core.diag().max() < 1.3
    assert not orthogonalized(torch.zeros(shape)).any()


@pytest.mark.parametrize("setting", ["muon", "joint_ratio", "recompute_advantages"])
def test_a_setting_takes_effect_when_it_is_turned_on_in_mid_training(setting):
    models = [quick_model(UnityVecEnv("scene:forage")).learn(100) for _ in range(3)]
    setattr(models[2], setting, True)
    first, same, changed = (weights(model.learn(1, reset_num_timesteps=False)) for model in models)
    assert (first.equal(same), first.equal(changed), len(models[2].policy.optimizer.param_groups)) == (True, False, 1)


@pytest.mark.parametrize(
    ("scene", "rate", "prepare", "kept"),
    [
        ("gridworld", 3e-3, id, 0.92),
        ("gridworld", 5e-4, id, 0.96),
        ("gridworld", 1e-3, lambda model: model.policy.actor_body.requires_grad_(False), 1),
        ("gridworld", 1e-3, lambda model: model.set_parameters(model.get_parameters()), 1),
        ("cue", 1e-3, id, 1),
    ],
    ids=["camera", "low rate", "frozen", "taught", "no camera"],
)
def test_an_update_shrinks_the_logits_of_an_actor_that_is_learning_to_see(scene, rate, prepare, kept):
    def logits(decay_logits):
        settings = {"buffer_size": 200, "n_epochs": 1, "learning_rate": rate, "max_steps": 10**9}
        prepare(model := auto(f"scene:{scene}", decay_logits=decay_logits, **settings))
        return model.learn(1).policy.action_head.logits.weight

    torch.testing.assert_close(logits(True), kept * logits(False))


def test_a_shared_critics_standardized_loss_counts_a_tenth():
    shared, apart = (auto("scene:cue", policy_kwargs={"shared_critic": one}) for one in (True, False))
    plain = quick_model(UnityVecEnv("scene:cue"), policy_kwargs={"shared_critic": True})
    assert [one._trainer.value_coefficient for one in (shared, apart, plain)] == [0.05, 0.5, 0.5]


def test_muon_refuses_another_optimizer():
    with pytest.raises(ValueError, match="With SGD, pass muon=False"):
        auto("scene:cue", muon=True, policy_kwargs={"optimizer_class": torch.optim.SGD})


def test_the_actor_moves_less_after_a_buffer_with_smaller_advantages_than_usual():
    def rate_and_distance(usual_variance):
        model = quick_model(UnityVecEnv("scene:cue"), desired_kl=0.01, scale_by_advantages=True)
        model.training_state.progress.advantage_variance, before = (
            usual_variance,
            model.policy.action_head.logits.bias.clone(),
        )
        model.learn(1, log_interval=None)
        return model.logger.name_to_value["train/actor_learning_rate"], (
            model.policy.action_head.logits.bias - before
        ).norm().item()

    first, surprised, calm, calmer, silent = np.array([rate_and_distance(usual) for usual in (None, 1e-6, 5, 20, 1e9)])
    assert (first[0], surprised[0], silent[0]) == pytest.approx((3e-4, 3e-4, 3e-5))
    assert calm / calmer == pytest.approx([2, 2], rel=0.05)


def test_one_huge_reward_hardly_slows_the_updates_after_it():
    progress, usual = Progress(), np.float32([-1, 1])
    shares = [follow_advantages(progress, size * usual, Ranks()) for size in (1, 1e6, 1)]
    assert shares == pytest.approx([1, 1, 0.83], abs=0.01)


def test_the_noise_does_not_grow_while_there_is_no_reward_and_never_passes_its_limit():
    assert auto("scene:toy", buffer_size=50).learn(200).policy.action_head.log_std.item() == pytest.approx(0.4)
    model = quick_model(UnityVecEnv("scene:toy"), learning_rate=0.5, ent_coef=100).learn(200)
    assert model.policy.action_head.log_std.item() == 2


def test_muon_steps_the_actors_hidden_layers_evenly_and_against_the_gradient():
    model = quick_model(UnityVecEnv("scene:forage"), muon=True, n_epochs=1, batch_size=1000)
    layer = model.policy.actor_body.layers[2]
    before = layer.weight.clone()
    model.learn(1)
    step = (layer.weight - before).detach()
    assert (step * layer.weight.grad).sum() < 0
    assert torch.linalg.svdvals(step)[:3].tolist() == pytest.approx([3e-4 * 0.3 * 16**0.5] * 3, rel=0.3)


def test_an_update_waits_for_no_ending_but_for_eight_steps_of_a_crowd():
    auto("scene:toy", buffer_size=30).learn(90, alone := UpdateSteps())
    assert alone.steps == [31, 62, 93]
    crowd = UnityVecEnv("scene:cue", env_args=["--agents", "5000"])
    auto(crowd, batch_size=20_000, n_epochs=1).learn(80_000, together := UpdateSteps())
    assert together.steps == [40_000, 80_000]
    falling = UnityVecEnv("scene:ball", env_args=["--agents", "500"])  # Its endings come between the decisions.
    auto(falling, batch_size=2000, n_epochs=1).learn(15_000, between := UpdateSteps())
    assert np.diff(between.steps).min() >= 3500


def test_a_saved_model_keeps_its_recipe_and_its_state_and_so_does_a_resumed_run(monkeypatch):
    config = {"default_settings": {"max_steps": 1100, "network_settings": SMALL}}
    first = train(config, "scene:cue", preset="auto", seed=0).models["Toy"].training_state.progress
    assert first.actor_rate_factor != 1 != first.value_scale
    monkeypatch.setitem(AUTO["hyperparameters"], "num_epoch", 50)
    for model in (UnityPPO.load("results/ppo/Toy/checkpoint"), train(resume=True, preset="auto").models["Toy"]):
        own = model.training_state.progress
        assert (model.n_epochs, own.advantage_variance, own.actor_rate_factor, own.value_scale) == (
            10,
            first.advantage_variance,
            first.actor_rate_factor,
            first.value_scale,
        )
    with pytest.raises(ValueError, match="keeps the recipe"):
        UnityPPO.load("results/ppo/Toy/checkpoint", preset="auto")


def test_the_export_has_the_same_nodes():
    env = UnityVecEnv("scene:forage")
    models = auto(env), quick_model(env, policy_kwargs={"normalize": True})
    first, second = ([node.op_type for node in onnx.load(one.export_onnx("model")).graph.node] for one in models)
    assert first == second


@pytest.mark.long
@pytest.mark.parametrize(
    ("scene", "changes"),
    [
        ("cue", with_everything),
        ("cue", lambda: quick_config(threaded=True)),
        ("duel", lambda: quick_config(self_play=SELF_PLAY)),
        ("forage", quick_config),
        ("gridworld", quick_config),
        ("sorter", quick_config),
    ],
    ids=["memory and imitation", "threaded", "self-play", "hybrid and masks", "camera", "entities"],
)
def test_it_works_with(scene, changes):
    config = changes()
    config["default_settings"].update(max_steps=1400)
    result = train(config, f"scene:{scene}", seed=0, preset="auto")
    [model] = result.models.values()
    progress = model.training_state.progress
    assert (progress.n_updates == 10, progress.actor_rate_factor != 1, progress.value_scale > 0) == (True,) * 3
    assert (model._trainer.double is not None, model._trainer.was_overtaken) == (True, False), "it has overlapped"
    assert (len(result.onnx_files), "Scene/Masked Actions" in game_stats(model.env)) == (1, False)


@pytest.mark.parametrize(
    ("gamma", "expected"), [(0.8, (1024, 0.9, 4)), (0.995, (1536, 0.938, 2)), (1, (4096, 0.98, 0))]
)
def test_the_buffer_and_lambd_follow_gamma_however_the_preset_is_named(gamma, expected):
    own = {"reward_signals": {"extrinsic": {"gamma": gamma}}}
    configs = (
        load_config({"behaviors": {"A": own}}, preset="auto"),
        load_config({"behaviors": {"A": {**own, "preset": "auto"}}}),
        load_config({"default_settings": {"preset": "auto"}, "behaviors": {"A": own}}),
        load_config({"default_settings": {"preset": "auto", **own}}),
    )
    for chosen in (config.behavior("A").hyperparameters for config in configs):
        assert (chosen.buffer_size, chosen.lambd, chosen.reused_buffers) == expected
    for given in ({"gamma": gamma}, own):
        model = UnityPPO("MultiInputPolicy", UnityVecEnv("scene:cue"), preset="auto", **given)
        assert (model.buffer_size, model.gae_lambda, model.reused_buffers) == expected
    beside = {"default_settings": {"preset": "auto", "hyperparameters": {"lambd": 0.5}}, "behaviors": {"A": own}}
    kept = load_config(beside).behavior("A").hyperparameters
    assert (kept.buffer_size, kept.lambd) == (expected[0], 0.5)


@pytest.mark.filterwarnings("ignore:.*(will make|has made) no update")
@pytest.mark.parametrize(
    ("config", "changes", "expected", "is_mentioned"),
    [
        (None, {}, ("auto", 256), False),
        (None, {"batch_size": 8}, ("auto", 8), False),
        (None, {"preset": None}, (None, 1024), False),
        (None, {"trainer_type": "sac", "buffer_size": 500}, (None, 128), False),
        ({"behaviors": {"Toy": {}}}, {}, (None, 1024), True),
    ],
)
def test_it_is_the_default_without_a_file_and_is_mentioned_with_one(config, changes, expected, is_mentioned, capsys):
    stop = ConvertCallback(lambda *_: False)
    model = train(config, "scene:cue", callback=stop, set=changes).models["Toy"]
    assert (getattr(model, "preset", None), model.batch_size) == expected
    assert capsys.readouterr().out.count("With --preset auto") == is_mentioned
