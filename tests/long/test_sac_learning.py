"""UnitySAC learns the scenes with its shipped settings, on each of three seeds."""

from pathlib import Path

import pytest
import yaml

from tests.helpers import game_stats, score, share_of_gap
from unity_gym_ppo import OnnxPolicy, UnityPPO, UnitySAC, UnityVecEnv, load_config, train, zoo

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200), pytest.mark.parametrize("seed", range(3))]


@pytest.mark.parametrize("scene", ["basic", "forage", "hallway"])
def test_a_scene_is_learned_and_its_export_plays_as_well(scene, seed, tmp_path):
    settings = yaml.safe_load(Path(zoo.__file__).with_name("unity_sac.yml").read_text())[
        f"unity_gym_ppo/{scene.title()}-v0"
    ]
    steps, env = settings.pop("n_timesteps"), UnityVecEnv(f"scene:{scene}")
    model = UnitySAC("MultiInputPolicy", env, seed=seed, **settings).learn(steps, log_interval=None)
    shares = [share_of_gap(one, scene, 800, 100) for one in (model, OnnxPolicy(model.export_onnx(tmp_path / scene)))]
    print(f"{scene}: share {shares[0]:.3f}, exported {shares[1]:.3f}")
    assert min(shares) > 0.9
    assert "Scene/Masked Actions" not in game_stats(env)


def test_ball_takes_under_half_of_ppos_steps_with_unitys_own_files(samples, seed, tmp_path):
    def until_90(algorithm):
        path = samples / f"configs/official/{algorithm.trainer_type}/3DBall.yaml"
        model = algorithm.from_config(path, UnityVecEnv("scene:ball"), seed=seed)
        while score(model, "ball", 24) < 90 and model.num_timesteps < 300_000:
            model.learn(3000, reset_num_timesteps=False)  # PPO goes on to its next update.
        return model

    sac, ppo = until_90(UnitySAC), until_90(UnityPPO)
    exported = share_of_gap(OnnxPolicy(sac.export_onnx(tmp_path / "ball")), "ball", 48, 2)
    print(f"ball: SAC {sac.num_timesteps} steps, PPO {ppo.num_timesteps}; SAC's export has the share {exported:.3f}")
    assert sac.num_timesteps < ppo.num_timesteps / 2
    assert exported > 0.9


def test_a_run_that_resumes_with_its_buffer_has_no_dip(samples, seed, tmp_path):
    config = load_config(samples / "configs/official/sac/3DBall.yaml", seed=seed, results_dir=tmp_path).as_dict()
    ball = config["behaviors"]["3DBall"]
    ball["hyperparameters"]["save_replay_buffer"] = True
    for resume, steps in ((False, 48_000), (True, 72_000)):
        ball.update(max_steps=steps, summary_freq=6000)
        curve = train(config, "scene:ball", resume=resume).models["3DBall"]._run_state["curve"]
    means = {step: round(mean, 1) for step, mean, _ in curve}
    print(f"resumed at 48,000: {means}")
    assert min(mean for step, mean in means.items() if step > 48_000) > max(90, 0.95 * means[48_000])
