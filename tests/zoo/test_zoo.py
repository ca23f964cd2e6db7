import contextlib
import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecVideoRecorder

from tests.conftest import running_players
from tests.helpers import quick_config, quick_model, write_build
from unity_gym_ppo import UnityPOCA, UnityPPO, UnitySAC, UnityVecEnv, train, zoo
from unity_gym_ppo.cli.main import main
from unity_gym_ppo.config.run_config import load_config
from unity_gym_ppo.scenes import catalog

pytestmark = pytest.mark.extras
BALL = "unity_gym_ppo/Ball-v0"
QUICK = {"n_timesteps": 1200, "buffer_size": 240, "batch_size": 60, "time_horizon": 8}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "path", list(sys.path))


def run(script, env_id, *more, algo="unity_ppo", code=0):
    assert main(["zoo", script, "--algo", algo, "--env", env_id, "-f", "logs", *map(str, more)]) == code
    assert not running_players()


def conf(env_id, **entry):
    Path("conf.yml").write_text(yaml.safe_dump({env_id: entry}))
    return "-conf", "conf.yml"


def test_a_users_build_trains_continues_plays_is_filmed_and_plotted(tmp_path, capsys):
    build = write_build(tmp_path / "My Game", "-m", "unity_gym_ppo.scenes.player", "gridworld")
    settings = conf(
        "Mine-v0",
        **QUICK,
        n_envs=2,
        env_kwargs={"source": str(build)},
        learning_rate_schedule="linear",
        learning_rate=1e-3,
        policy_kwargs={"hidden_units": 8, "vis_encode_type": "fully_connected"},
    )
    run("train", "Mine-v0", *settings, "--eval-freq", 540, "--save-freq", 900, "--env-kwargs", "time_scale:5")
    first = Path("logs/unity_ppo/Mine-v0_1")
    assert np.load(first / "evaluations.npz")["timesteps"].tolist() == [540, 1080]  # Two players of nine rows.
    assert {"best_model.zip", "rl_model_900_steps.zip"} <= {path.name for path in first.iterdir()}
    model = UnityPPO.load(first / "Mine-v0")
    assert load_results(first)["r"].tolist()[-len(model.ep_info_buffer) :] == [one["r"] for one in model.ep_info_buffer]

    run("train", "Mine-v0", *settings, "-i", first / "Mine-v0.zip", "--eval-freq", -1, "-n", 300)
    continued = UnityPPO.load("logs/unity_ppo/Mine-v0_2/Mine-v0")
    assert (
        continued.training_state.progress.lifetime_steps
        == model.training_state.progress.lifetime_steps + continued.num_timesteps
    )

    capsys.readouterr()
    run("enjoy", "Mine-v0", "--exp-id", 1, "-n", 101, "--reward-log", "played")
    assert "Episode Reward" in capsys.readouterr().out
    assert len(load_results("played")) >= 9

    run("record_video", "Mine-v0", "--exp-id", 1, "-n", 5, "-o", "videos")
    from moviepy import VideoFileClip

    with VideoFileClip(str(next(Path("videos").glob("*.mp4")))) as clip:
        assert (clip.size, clip.get_frame(0).std() > 10) == ([120, 120], True)

    from matplotlib import pyplot

    pyplot.close("all")
    assert main(["zoo", "plot_train", "-a", "unity_ppo", "-e", "Mine-v0", "-f", "logs", "-w", "2"]) == 0
    assert len(pyplot.gca().lines) == 2


def test_trials_run_two_at_once_and_a_pruned_one_releases_its_players(monkeypatch):
    zoo.register()
    import optuna

    # Which trial a real pruner stops depends on the threads' timing.
    monkeypatch.setattr(optuna.pruners.MedianPruner, "prune", lambda _, study, trial: trial.number == 2)
    settings = conf(
        BALL, n_timesteps=1200, n_steps=10, env_kwargs={"source": "player:ball"}, policy_kwargs={"hidden_units": 7}
    )
    study = ["--storage", "study.log", "--study-name", "ball"]
    search = ["-optimize", "--n-trials", 4, "--n-jobs", 2, "--n-evaluations", 2, "--no-optim-plots", "--seed", 0]
    run("train", BALL, *settings, *search, *study, "-params", "max_steps:1200")
    [report] = Path("logs/unity_ppo").glob("*.csv")
    trials = optuna.load_study(
        study_name="ball",
        storage=optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log")),
    ).trials
    assert [trial.state.name for trial in trials] == ["COMPLETE", "COMPLETE", "PRUNED", "COMPLETE"]
    assert len(report.read_text().splitlines()) == 5
    assert all(
        trial.intermediate_values and np.isfinite(list(trial.intermediate_values.values())).all() for trial in trials
    )

    run("train", BALL, *settings, *study, "--trial-id", 1, "-n", 1, "--eval-freq", -1, "-params", "buffer_size:100")
    model = UnityPPO.load(max(Path("logs/unity_ppo").glob("*/*.zip")))
    assert (model.learning_rate, model.policy.settings.hidden_units) == (trials[1].params["learning_rate"], 7)


@pytest.mark.long
def test_a_policy_subclass_survives_enjoy_and_continuing_in_new_processes():
    shutil.copy(Path(__file__).with_name("custom.py"), "my_policy.py")
    settings = conf("unity_gym_ppo/Forage-v0", **QUICK, policy="my_policy.DeepValues")
    command = [shutil.which("unity-gym-ppo", path=Path(sys.executable).parent), "zoo"]
    common = ["--algo", "unity_ppo", "--env", "unity_gym_ppo/Forage-v0", "-f", "logs", "-n", "200"]
    saved = "logs/unity_ppo/unity_gym_ppo-Forage-v0_{}/unity_gym_ppo-Forage-v0.zip".format
    for script, *more in (["train", *settings], ["train", *settings, "-i", saved(1)], ["enjoy"]):
        result = subprocess.run([*command, script, *common, *more], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    assert "Episode Reward" in result.stdout
    assert "no screen" in result.stderr
    assert (
        json.loads(zipfile.ZipFile(saved(2)).read("data"))["attributes"]["policy_class"]["name"]
        == "my_policy:DeepValues"
    )


def test_zoos_normalize_and_the_policys_are_apart_and_both_apply():
    run("train", BALL, *conf(BALL, **QUICK, normalize=True, policy_kwargs="dict(normalize=True)"), "--eval-freq", 600)
    [folder] = Path("logs/unity_ppo").iterdir()
    model = UnityPPO.load(next(folder.glob("unity*.zip")))
    statistics = pickle.loads(next(folder.glob("*/vecnormalize.pkl")).read_bytes())
    assert statistics.obs_rms["obs_0"].count == pytest.approx(model.num_timesteps + 12)
    assert model.policy.inputs.has_statistics
    run("record_video", BALL, "-n", 3)
    assert list(folder.glob("videos/*.mp4"))


def test_stock_algorithms_get_the_whole_scene_and_the_decision_buffer(capsys):
    entry = {
        "n_timesteps": 400,
        "n_steps": 16,
        "batch_size": 40,
        "env_kwargs": {"source": "scene:discretechaos", "max_agents": 5},
    }
    run("train", "Ragged-v0", *conf("Ragged-v0", **entry), algo="ppo", code=1)
    assert "DecisionRolloutBuffer" in capsys.readouterr().err
    settings = conf("Ragged-v0", **entry, rollout_buffer_class="unity_gym_ppo.DecisionRolloutBuffer")
    run("train", "Ragged-v0", *settings, algo="ppo")
    assert len(load_results("logs/ppo/Ragged-v0_2")) > 5


def test_evaluation_makes_room_for_agents_that_come_later():
    run("train", "Crowd-v0", *conf("Crowd-v0", **QUICK, env_kwargs={"source": "scene:growing"}), "--eval-freq", 600)
    assert np.load("logs/unity_ppo/Crowd-v0_1/evaluations.npz")["results"].shape == (2, 5)


def test_zoos_default_entry_for_ppo_trains_a_scene():
    run("train", BALL, "-n", 1, "--eval-freq", -1, "-params", "n_steps:16", algo="ppo")
    assert len(load_results("logs/ppo/unity_gym_ppo-Ball-v0_1")) > 0


@pytest.mark.parametrize("scene", ["ball", "forage"])
def test_a_video_recorder_films_training_or_is_refused(scene):
    env = VecVideoRecorder(UnityVecEnv(f"scene:{scene}"), "videos", lambda step: step == 0, video_length=4)
    with pytest.raises(ValueError, match="VecVideoRecorder would") if scene == "forage" else contextlib.nullcontext():
        quick_model(env).learn(2000)
    assert len(list(Path("videos").glob("*.mp4"))) == 1 or scene == "forage"
    env.close()


@pytest.mark.parametrize("model", ["results/both/Toy/checkpoint.zip", "results/both/Toy", "results/both"])
@pytest.mark.filterwarnings("error:.*acts with zeros", "ignore:The game sends group", "ignore:Toy may not learn")
def test_a_file_names_the_policies_of_other_behaviors(model):
    train(quick_config(max_steps=200), "scene:earlyandchaos", run_id="both")  # Only its Toy fits that behavior.
    game = {"source": "scene:earlyandchaos", "other_policies": {"Toy": model}}
    run("train", "Two-v0", *conf("Two-v0", **QUICK, env_kwargs=game), "--eval-freq", -1, "-n", 1)
    assert UnityPPO.load("logs/unity_ppo/Two-v0_1/Two-v0").observation_space["obs_0"].shape == (1,)


@pytest.mark.parametrize(
    ("env_id", "entry", "message"),
    [
        (BALL, {**QUICK, "env_wrapper": "gymnasium.wrappers.FlattenObservation"}, "env_wrapper cannot be applied"),
        (BALL, {**QUICK, "env_kwargs": {"source": "player:ball", "timescale": 3}}, "Did you mean 'time_scale'"),
        (BALL, {**QUICK, "env_kwargs": {"source": "player:ball"}, "batch_size": -1}, "batch_size"),
        (BALL, {**QUICK, "frame_stack": 2}, "Stack in Unity"),
        (BALL, {**QUICK, "env_kwargs": {"n_players": 2}}, "use n_envs"),
        (BALL, {"batch_size": 8}, "needs n_timesteps"),
        ("unity_gym_ppo/Bal-v0", QUICK, "have no source.*Did you mean 'unity_gym_ppo/Ball-v0'"),
        ("builds/My Game.exe", QUICK, "--env takes an id"),
    ],
)
def test_a_wrong_entry_is_refused_by_name_and_leaves_no_player(env_id, entry, message):
    with pytest.raises(ValueError, match=message):
        main(["zoo", "--debug", "train", "--algo", "unity_ppo", "--env", env_id, *conf(env_id, **entry)])
    assert not running_players()


def test_an_env_wrapper_is_applied_to_other_envs():
    settings = conf("CartPole-v1", **QUICK, env_wrapper="gymnasium.wrappers.TimeAwareObservation")
    run("train", "CartPole-v1", *settings, "--eval-freq", -1)
    assert UnityPPO.load("logs/unity_ppo/CartPole-v1_1/CartPole-v1").observation_space.shape == (5,)
    run("enjoy", "CartPole-v1", "-n", 5)
    run("record_video", "CartPole-v1", "-n", 2)


def test_a_users_own_script_registers_and_trains():
    script = """
from unity_gym_ppo import register_env, zoo
register_env("Own-v0", "player:hallway")
zoo.register()
from rl_zoo3.train import train
train()
"""
    arguments = ["--algo", "unity_ppo", "--env", "Own-v0", "-n", "1", "-params", "buffer_size:200"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert UnityPPO.load("logs/unity_ppo/Own-v0_1/Own-v0").n_envs == 16


@pytest.mark.parametrize(
    "scene",
    [
        name
        for name, home in catalog.SCENES.items()
        if home.startswith("unity_gym_ppo") and name not in catalog.MULTI_AGENT
    ],
)
def test_a_scenes_entry_is_its_own_settings(scene):
    env_id = f"unity_gym_ppo/{catalog.SCENES[scene].rpartition(':')[2]}-v0"
    entry = yaml.safe_load(Path(zoo.__file__).with_name("unity_ppo.yml").read_text())[env_id]
    own = load_config(catalog.settings_file(scene)).behavior(None).arguments()
    assert entry.pop("n_timesteps") == own["max_steps"]
    env = UnityVecEnv(f"scene:{scene}")
    shipped, expected = (UnityPPO("MultiInputPolicy", env, **settings) for settings in (entry, own))
    assert shipped.policy.settings == expected.policy.settings
    names = own.keys() - {"max_steps", "summary_freq", "policy_kwargs", "reward_signals"}
    assert {name: getattr(shipped, name) for name in names} == {name: own[name] for name in names}
    assert shipped.policy.streams == expected.policy.streams


def test_poca_trains_with_its_own_default_entry():
    run("train", BALL, "-n", 100, "--eval-freq", -1, "-params", "buffer_size:120", "time_horizon:8", algo="unity_poca")
    [saved] = Path("logs/unity_poca").glob("*/*Ball-v0.zip")
    model = UnityPOCA.load(saved)
    assert (model.clip_range_schedule, model.training_state.progress.n_updates > 0) == ("linear", True)


def test_sac_trains_continues_with_its_buffer_plays_and_is_tuned(capsys):
    run("train", BALL, "-n", 600, "--save-replay-buffer", "--eval-freq", -1, algo="unity_sac")
    [saved] = Path("logs/unity_sac").glob("*/*Ball-v0.zip")
    run("train", BALL, "-n", 300, "-i", saved, "--save-replay-buffer", "--eval-freq", -1, algo="unity_sac")
    [continued] = Path("logs/unity_sac").glob("*_2/*Ball-v0.zip")
    model = UnitySAC.load(continued)
    model.load_replay_buffer(continued.with_name("replay_buffer.pkl"))
    assert model.replay_buffer.n_transitions >= model.training_state.progress.lifetime_steps == 900
    run("enjoy", BALL, "-n", 120, "--no-render", algo="unity_sac")
    assert "Episode Reward" in capsys.readouterr().out
    run(
        "train",
        BALL,
        "-n",
        600,
        "-optimize",
        "--n-trials",
        2,
        "--n-evaluations",
        1,
        "--no-optim-plots",
        algo="unity_sac",
    )
    assert "steps_per_update:" in capsys.readouterr().out
