"""What a user has in a results folder outlasts mistakes and failed runs."""

import io
import json
import os
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback

from tests.helpers import quick_config, quick_model, quick_sac, weights, write_build
from unity_gym_ppo import OnnxPolicy, UnityPPO, UnitySAC, UnityVecEnv, load_config, train

pytestmark = pytest.mark.extras
RUN = Path("results/ppo")


def files(folder=RUN, with_console=True):
    """All but the curves. A run that fails adds its error to the console's log."""
    logs = (".", "events", "format") + ("console",) * (not with_console)
    found = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(logs))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def numbered():
    return sorted(int(path.stem.rpartition("-")[2]) for path in RUN.glob("Toy/Toy-*.zip"))


def status():
    return json.loads((RUN / "run_logs/training_status.json").read_text())


def sac_config(**hyperparameters):
    sizes = {"buffer_size": 1000, "steps_per_update": 4, "save_replay_buffer": True}
    steps = {"max_steps": hyperparameters.pop("max_steps", 200), "checkpoint_interval": 100, "keep_checkpoints": 2}
    return quick_config(trainer_type="sac", hyperparameters=sizes | hyperparameters, **steps)


def add_users_files():
    (RUN / "notes.txt").write_text("mine")
    shutil.copyfile(RUN / "Toy.onnx", RUN / "Toy/shipped.onnx")
    shutil.copyfile(RUN / "Toy.onnx", RUN / "Toy (2).onnx")
    shutil.copytree(RUN / "Toy", RUN / "Toy backup")
    return {name: data for name, data in files().items() if re.search(r"notes|shipped|backup|\(2\)", name)}


def test_force_in_a_file_moves_the_earlier_run_aside():
    train(quick_config(max_steps=100), "scene:unequalteams")
    mine, before = add_users_files(), files()
    Path("run.yaml").write_text(yaml.safe_dump({**quick_config(max_steps=80), "checkpoint_settings": {"force": True}}))
    with pytest.warns(UserWarning, match="force: true, so the earlier run has been moved to .*ppo.old-1"):
        assert train("run.yaml", "scene:cue").models["Toy"].num_timesteps == 80
    assert files(Path("results/ppo.old-1")) | mine == before
    assert mine.items() <= files().items()
    assert not (RUN / "Keeper").exists()


def test_a_typed_force_removes_only_what_a_trainer_wrote():
    train(quick_config(max_steps=100), "scene:unequalteams")
    mine = add_users_files()
    train(quick_config(max_steps=80), "scene:cue", force=True)
    assert mine.items() <= files().items()
    assert (numbered(), list(RUN.glob("Keeper*")), os.listdir("results")) == ([80], [], ["ppo"])


def test_force_with_a_buffer_that_cannot_fit_is_refused_first():
    train(quick_config(max_steps=80), "scene:cue")
    before = files()
    with pytest.raises(ValueError, match=r"A buffer of 1,000,000,000 steps needs [\d,.]+ GB"):
        train(quick_config(hyperparameters={"buffer_size": 1e9}), "scene:gridworld", force=True)
    assert files() == before


@pytest.mark.parametrize("tick", [5, 50])
def test_force_keeps_the_earlier_run_if_the_new_one_fails_soon(tick):
    train(quick_config(max_steps=80), "scene:cue")
    before = files()
    with pytest.warns(UserWarning, match="earlier one is kept in"), pytest.raises(Exception, match="reported nan"):
        train(quick_config(environment_parameters={"poison": 0, "from": tick}), "scene:poisoned", force=True)
    assert files(Path("results/ppo.old-1")) == before


def test_force_keeps_the_earlier_run_after_a_quick_ctrl_c():
    def interrupt(*_):
        raise KeyboardInterrupt

    train(quick_config(max_steps=80), "scene:cue")
    before = files()
    with pytest.warns(UserWarning, match="earlier one is kept in"):
        assert train(quick_config(), "scene:cue", force=True, callback=ConvertCallback(interrupt)).stopped_early
    assert files(Path("results/ppo.old-1")) == before


def test_ruined_weights_do_not_stay_as_the_best_model_or_as_a_new_runs_checkpoint():
    class Ruin(BaseCallback):
        def _on_step(self):
            if self.num_timesteps > 500:
                raise FloatingPointError
            return True

    train(quick_config(max_steps=200), "scene:payslip")  # Every score is the same, so the later model wins.
    before = {name: data for name, data in files().items() if "best" in name}
    config = quick_config(max_steps=1000, checkpoint_interval=100)
    for flags in ({"resume": True}, {"run_id": "new"}):
        with pytest.warns(UserWarning, match="may have ruined it"), pytest.raises(FloatingPointError):
            train(config, "scene:payslip", callback=Ruin(), **flags)
    assert (len(before), before.items() <= files().items()) == (2, True)
    assert sorted(path.name for path in Path("results/new").rglob("*.zip")) == ["Toy-0.zip", "checkpoint.zip"]


@pytest.mark.parametrize(("version", "step"), [(1, 100), (2, 200)])
def test_a_numbered_copy_is_the_users_own_except_in_format_1(version, step):
    config = quick_config(max_steps=200, checkpoint_interval=100)
    train(config, "scene:cue")
    shutil.copyfile(RUN / "Toy/Toy-100.zip", RUN / "Toy/checkpoint (1).zip")
    (RUN / "run_logs/format.json").write_text(json.dumps({"format_version": version}))
    with pytest.raises(ZeroDivisionError):  # It has taken the folder, and saves nothing.
        train(quick_config(), "scene:cue", resume=True, callback=ConvertCallback(lambda *_: 1 / 0))
    assert train(quick_config(max_steps=1), "scene:cue", resume=True).models["Toy"].num_timesteps == step


def test_resuming_a_build_that_has_moved_keeps_how_it_is_played():
    build = write_build(Path("Game").absolute(), "-m", "unity_gym_ppo.scenes.player", "basic")
    train(quick_config(max_steps=80), build, time_scale=3, env_args=["--agents", "2"])
    train(None, build.rename("Moved").absolute(), resume=True)
    recorded = load_config(RUN / "configuration.yaml")
    assert (recorded.engine_settings.time_scale, recorded.env_settings.env_args) == (3, ["--agents", "2"])


@pytest.mark.parametrize("entry", [None, {"final_checkpoint": {"steps": None}, "checkpoints": 3}])
def test_a_status_that_was_edited_by_hand_does_not_stop_a_resume(entry):
    train(quick_config(max_steps=80), "scene:cue")
    (RUN / "run_logs/training_status.json").write_text(json.dumps({"Toy": entry}))
    train(resume=True)
    assert status()["Toy"]["final_checkpoint"]["steps"] == 80


def test_a_resume_that_ruins_the_weights_writes_and_prunes_nothing():
    train(sac_config(), "scene:cue", seed=0)
    before = files(with_console=False)
    with pytest.warns(UserWarning, match="goes back to step 200"), pytest.raises(FloatingPointError):
        train(sac_config(learning_rate=1e4, max_steps=5000), "scene:cue", resume=True)
    assert files(with_console=False) == before


def test_checkpoints_from_the_way_to_nan_do_not_stay():
    good = weights(train(sac_config(), "scene:cue", seed=0).models["Toy"])

    class Ruin(BaseCallback):
        def _on_step(self):
            self.model.learning_rate = 1e4 if self.num_timesteps > 600 else 0.1
            return True

    with pytest.warns(UserWarning, match="goes back to step 200"), pytest.raises(FloatingPointError):
        train(sac_config(max_steps=5000), "scene:cue", resume=True, callback=Ruin())
    assert (weights(UnitySAC.load(RUN / "Toy/checkpoint")).equal(good), numbered()) == (True, [100, 200])


def test_a_huge_reward_in_the_saved_replay_buffer_is_named():
    model = train(sac_config(), "scene:cue", seed=0).models["Toy"]
    model.replay_buffer.columns["rewards"][:100] = 1e22
    model.save_replay_buffer(RUN / "Toy/replay_buffer.zip")
    before = files(with_console=False)
    with (
        pytest.warns(UserWarning, match="goes back to step 200"),
        pytest.raises(FloatingPointError, match=r"replay buffer holds a reward of size 1e\+22.*replay_buffer.zip"),
    ):
        train(sac_config(max_steps=5000), "scene:cue", resume=True)
    assert files(with_console=False) == before


def test_resuming_without_a_file_takes_the_runs_own_settings_seed_and_rewards():
    config = quick_config(max_steps=200, checkpoint_interval=100, reward_signals={"extrinsic": {}, "curiosity": {}})
    train(config, "scene:basic")
    recorded, rewards = (
        load_config(RUN / "configuration.yaml"),
        [one["reward"] for one in status()["Basic"]["checkpoints"]],
    )
    model = train(resume=True, env_path="scene:basic").models["Basic"]
    again = load_config(RUN / "configuration.yaml")
    assert (model.policy.streams, again.default_settings) == (("extrinsic", "curiosity"), recorded.default_settings)
    config["default_settings"]["max_steps"] = 300
    train(config, "scene:basic", resume=True)
    assert load_config(RUN / "configuration.yaml").env_settings.seed == recorded.env_settings.seed
    assert [one["reward"] for one in status()["Basic"]["checkpoints"]][:2] == rewards
    assert None not in rewards


def test_pruning_does_not_go_by_file_times():
    train(quick_config(max_steps=300, checkpoint_interval=100, keep_checkpoints=3), "scene:cue")
    for step in numbered():  # As a copy may leave them.
        os.utime(RUN / f"Toy/Toy-{step}.zip", (10**9 - step,) * 2)
    train(quick_config(max_steps=400, checkpoint_interval=100, keep_checkpoints=3), "scene:cue", resume=True)
    assert numbered() == [200, 300, 400]


def test_pruning_spares_the_checkpoint_that_was_gone_back_to():
    config = quick_config(max_steps=300, checkpoint_interval=100, keep_checkpoints=3)
    train(config, "scene:cue")
    shutil.copyfile(RUN / "Toy/Toy-100.zip", RUN / "Toy/checkpoint.zip")
    config["default_settings"].update(max_steps=160, checkpoint_interval=1000)
    train(config, "scene:cue", resume=True)
    assert numbered() == [100, 160, 200, 300]


def test_a_checkpoint_that_was_gone_back_from_is_not_overwritten():
    config = quick_config(max_steps=200, checkpoint_interval=100)
    train(config, "scene:cue")
    later = (RUN / "Toy/Toy-200.zip").read_bytes()
    shutil.copyfile(RUN / "Toy/Toy-100.zip", RUN / "Toy/checkpoint.zip")
    train(config, "scene:cue", resume=True)
    assert (RUN / "Toy/Toy-200.old-1.zip").read_bytes() == later != (RUN / "Toy/Toy-200.zip").read_bytes()


def test_a_resume_that_is_soon_stopped_prunes_no_earlier_checkpoint():
    config = quick_config(max_steps=200, checkpoint_interval=100, keep_checkpoints=2)
    train(config, "scene:cue")
    config["default_settings"]["max_steps"] = 10_000
    stop = ConvertCallback(lambda *_: stop.num_timesteps < 400)
    train(config, "scene:cue", resume=True, callback=stop)
    assert numbered() == [100, 200, 300, 400]


def test_force_keeps_the_earlier_run_until_a_long_new_one_is_saved_and_writes_through_a_link():
    train(quick_config(max_steps=80), "scene:cue")
    (RUN / "Toy.onnx").unlink()
    (RUN / "Toy.onnx").symlink_to(Path("in_unity.onnx").absolute())
    waiting = []
    watch = ConvertCallback(lambda *_: waiting.append(Path("results/ppo.old-1").exists()) or len(waiting) < 40)
    config = quick_config(max_steps=10**6, summary_freq=10**6, hyperparameters={"batch_size": 2000})
    train(config, "scene:cue", env_args=["--agents", "500"], force=True, callback=watch)
    assert (all(waiting), os.listdir("results"), Path("in_unity.onnx").is_file()) == (True, ["ppo"], True)


def test_a_checkpoint_with_a_piece_missing_is_passed_over():
    train(quick_config(max_steps=100), "scene:cue")
    data = (RUN / "Toy/checkpoint.zip").read_bytes()
    (RUN / "Toy/checkpoint.zip").write_bytes(data[: len(data) // 2] + data[len(data) // 2 + 4096 :])
    with pytest.warns(UserWarning, match="Falling back on .*Toy-100.zip. .*checkpoint.zip is damaged"):
        assert train(quick_config(max_steps=100), "scene:cue", resume=True).models["Toy"].num_timesteps == 100


def damaged(data, rng):
    place, length = rng.randrange(len(data)), rng.choice([1, 30, 4096])
    filling = rng.choice([b"", bytes(length), rng.randbytes(length), 2 * data[place : place + length]])
    return data[:place] + filling + data[place + length :]


def test_any_damage_to_a_model_or_a_buffer_is_named_or_harmless():
    rng, ppo, sac = random.Random(0), quick_model(UnityVecEnv("scene:cue")), quick_sac(UnityVecEnv("scene:cue"))
    ppo.save(whole := io.BytesIO())
    sac.learn(100).save_replay_buffer("whole.zip")
    for data, read, expected in [
        (whole.getvalue(), lambda path: weights(UnityPPO.load(path)).tolist(), weights(ppo).tolist()),
        (
            Path("whole.zip").read_bytes(),
            lambda path: sac.load_replay_buffer(path) or sac.replay_buffer.n_transitions,
            100,
        ),
    ]:
        outcomes = []
        for _ in range(150):
            Path("hurt.zip").write_bytes(damaged(data, rng))
            try:
                outcomes.append(read("hurt.zip") == expected)
            except ValueError as error:
                outcomes.append("hurt.zip" in str(error))
        assert outcomes == [True] * 150


def test_a_behavior_that_is_named_like_anothers_best_model_keeps_its_export():
    train(quick_config(), "scene:namesakes")
    shapes = [OnnxPolicy(RUN / name).observation_space["obs_0"].shape for name in ("Toy-best.onnx", "Toy/best.onnx")]
    assert shapes == [(2,), (3,)]


def test_a_histogram_of_the_largest_float_is_logged():
    assert train(quick_config(max_steps=200), "scene:extreme").models["Toy"].num_timesteps == 200
    assert b"Above_hist" in next(RUN.glob("Toy/events*")).read_bytes()


def test_a_checkpoint_on_a_summary_records_that_summarys_reward():
    train(quick_config(max_steps=300, checkpoint_interval=100), "scene:streak")
    np.testing.assert_allclose([one["reward"] for one in status()["Toy"]["checkpoints"]], 1, atol=0.02)


def test_a_failed_start_leaves_no_folder_and_one_without_a_checkpoint_initializes_nothing():
    with pytest.raises(Exception, match="No Unity player found"):
        train(quick_config(), "no/such/build", run_id="failed")
    assert not Path("results/failed").exists()
    Path("results/failed/run_logs").mkdir(parents=True)
    with pytest.raises(FileNotFoundError, match="has no checkpoint to initialize from"):
        train(quick_config(), "scene:cue", initialize_from="failed")
