"""Intrinsic rewards solve the maze, and imitation alone reaches the expert."""

import pytest

from tests.helpers import record_expert, score, train_scene
from tests.scoring import expert_play, mean_return
from unity_gym_ppo import UnityPPO

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]
NETWORK = {"network_settings": {"hidden_units": 64, "num_layers": 1}}
BONUSES = {
    "none": {},
    "curiosity": {"curiosity": {"gamma": 0.95, "strength": 0.1, "learning_rate": 1e-3, **NETWORK}},
    "rnd": {"rnd": {"gamma": 0.95, "strength": 0.3, "learning_rate": 3e-3, **NETWORK}},
}
BY_ACTIONS = {"use_actions": True, "gamma": 0.5, "learning_rate": 3e-3}


@pytest.mark.parametrize("bonus", BONUSES)
def test_the_maze_takes_an_intrinsic_reward(bonus):
    streams = {"extrinsic": {}, **BONUSES[bonus]}
    rates = [score(train_scene("scene:maze", seed, reward_signals=streams), "maze", 160) for seed in range(5)]
    print(f"maze with {bonus}: {rates}")
    solved = sum(rate > 0.9 for rate in rates)
    assert solved >= 4 if BONUSES[bonus] else sum(rate > 0 for rate in rates) <= 1


def recording(scene, folder):
    if scene == "ball":  # Many starts, since the expert soon holds the ball still and shows nothing more.
        return record_expert(scene, folder / "ball.demo", 100, env_args=["--agents", "100"], max_steps=4000)
    return record_expert(scene, folder / f"{scene}.demo", {"maze": 16, "forage": 200}[scene])


def check_against_expert(title, scene, models):
    expert = mean_return(scene, expert_play, 1 if scene == "ball" else 30)
    shares = [round(score(model, scene, 24 if scene == "ball" else 480) / expert, 3) for model in models]
    print(f"{title} on {scene}: {shares} of the expert's {expert:.2f}")
    assert min(shares) >= 0.9


@pytest.mark.parametrize(
    ("scene", "steps", "gail", "changes"),
    [
        ("maze", 100_000, BY_ACTIONS, {"ent_coef": 0.005}),
        ("ball", 200_000, {}, {}),
        ("forage", 120_000, BY_ACTIONS, {}),
    ],
)
def test_gail_alone(tmp_path, scene, steps, gail, changes):
    streams = {"gail": {"demo_path": recording(scene, tmp_path), **NETWORK, **gail}}
    models = (
        train_scene(f"scene:{scene}", seed, reward_signals=streams, max_steps=steps, **changes) for seed in range(3)
    )
    check_against_expert("GAIL", scene, models)


@pytest.mark.parametrize("scene", ["maze", "ball", "forage"])
def test_cloning_alone(tmp_path, scene):
    path = recording(scene, tmp_path)
    check_against_expert("Cloning", scene, (UnityPPO.from_demo(path, seed=seed).pretrain(path) for seed in range(3)))
