"""UnitySAC learns the scenes with its shipped settings, on each of three seeds."""

from pathlib import Path

import pytest
import yaml

from tests.helpers import game_stats, score, share_of_gap
from unity_gym_ppo import OnnxPolicy, UnityPPO, UnitySAC, UnityVecEnv, load_config, train, zoo
from unity_gym_ppo.scenes.catalog import settings_file

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200), pytest.mark.parametrize("seed", range(3))]


def shipped(scene):
    return yaml.safe_load(Path(zoo.__file__).with_name("unity_sac.yml").read_text())[
        f"unity_gym_ppo/{scene.title()}-v0"
    ]


@pytest.mark.parametrize("scene", ["basic", "forage", "hallway"])
def test_a_scene_is_learned_and_its_export_plays_as_well(scene, seed, tmp_path):
    settings = shipped(scene)
    steps, env = settings.pop("n_timesteps"), UnityVecEnv(f"scene:{scene}")
    model = UnitySAC("MultiInputPolicy", env, seed=seed, **settings).learn(steps, log_interval=None)
    shares = [share_of_gap(one, scene, 800, 100) for one in (model, OnnxPolicy(model.export_onnx(tmp_path / scene)))]
    print(f"{scene}: share {shares[0]:.3f}, exported {shares[1]:.3f}")
    assert min(shares) > 0.9
    assert "Scene/Masked Actions" not in game_stats(env)


def until_90(model):
    """Scored apart, since the mean of training episodes lags far behind when they last 1,000 steps."""
    while score(model, "ball", 24) < 90 and model.num_timesteps < 300_000:
        model.learn(3000, reset_num_timesteps=False)  # PPO goes on to its next update.
    return model


def test_ball_takes_under_half_of_ppos_steps(seed, tmp_path):
    settings = {key: value for key, value in shipped("ball").items() if key != "n_timesteps"}
    sac = until_90(UnitySAC("MultiInputPolicy", UnityVecEnv("scene:ball"), seed=seed, **settings))
    ppo = until_90(UnityPPO.from_config(settings_file("ball"), UnityVecEnv("scene:ball"), seed=seed))
    exported = share_of_gap(OnnxPolicy(sac.export_onnx(tmp_path / "ball")), "ball", 48, 2)
    print(f"ball: SAC {sac.num_timesteps} steps, PPO {ppo.num_timesteps}; SAC's export has the share {exported:.3f}")
    assert sac.num_timesteps < ppo.num_timesteps / 2
    assert exported > 0.9


def test_ball_takes_fewer_steps_with_unitys_own_files_too(samples, seed):
    sac, ppo = (
        until_90(
            one.from_config(
                samples / f"configs/official/{one.trainer_type}/3DBall.yaml", UnityVecEnv("scene:ball"), seed=seed
            )
        ).num_timesteps
        for one in (UnitySAC, UnityPPO)
    )
    print(f"ball with Unity's files: SAC {sac} steps, PPO {ppo}")
    assert sac < ppo


def test_a_run_that_resumes_with_its_buffer_has_no_dip(samples, seed, tmp_path):
    config = load_config(samples / "configs/official/sac/3DBall.yaml", seed=seed, results_dir=tmp_path).as_dict()
    ball, scores = config["behaviors"]["3DBall"], []
    ball["hyperparameters"]["save_replay_buffer"] = True
    for steps in (60_000, 60_600, 61_800, 66_000, 72_000):
        ball["max_steps"] = steps
        model = train(config, "scene:ball", resume=bool(scores)).models["3DBall"]
        assert model.replay_buffer.n_transitions >= steps
        scores.append(score(model, "ball", 24))
    print(f"resumed four times from step 60,000: {scores}")
    assert min(scores) > max(90, 0.95 * scores[0])
