"""What the ranks of the tests run: ``python -m tests.run.rank_scripts NAME``."""

import os
import sys

import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from tests import conftest  # noqa: F401  It registers the toy scenes.
from tests.helpers import quick_config, quick_model, quick_sac
from unity_gym_ppo import UnityPOCA, UnityPPO, UnityVecEnv, train
from unity_gym_ppo.training.rank_sync import OnPolicyRankCollector

RANK = int(os.environ.get("RANK", 0))
NETWORK = {"hidden_units": 8, "normalize": True}
CURIOUS = {"extrinsic": {}, "curiosity": {"network_settings": NETWORK}}
SELF_PLAY = {"save_steps": 100, "team_change": 150, "swap_steps": 30, "play_against_latest_model_ratio": 0.2}
# name -> each half's exchanges, and the settings.
BATCHES = {
    "equal": ((40, 40), {}),
    "unequal": ((9, 70), {"max_grad_norm": 0.1, "target_kl": 1e-5}),
    "one has nothing": ((0, 60), {"reward_signals": CURIOUS}),
    "preset": ((25, 60), {"preset": "auto", "reused_buffers": 0}),
    # Kept rows lie in another order in one process than in two, so only a batch of all rows is the same for both.
    "preset with reuse": ((25, 60), {"preset": "auto", "batch_size": 10**4}),
    "poca": ((25, 60), {"model_class": UnityPOCA, "batch_size": 10**4}),
    "poca with memory": (
        (25, 60),
        {
            "model_class": UnityPOCA,
            "batch_size": 10**4,
            "policy_kwargs": {**NETWORK, "memory_size": 8, "sequence_length": 4},
        },
    ),
    "poca, and one has nothing": ((60, 0), {"model_class": UnityPOCA, "preset": "auto"}),
    "memory and curiosity": (
        (25, 60),
        {"reward_signals": CURIOUS, "policy_kwargs": {**NETWORK, "memory_size": 8, "sequence_length": 4}},
    ),
}


def update_on(halves):
    """For each case, the weights after two updates on the given halves of the same experience."""
    results = {}
    for name, (lengths, settings) in BATCHES.items():
        env = UnityVecEnv("scene:crew" if "poca" in name else "scene:cue")
        model = quick_model(env, **{"policy_kwargs": NETWORK, **settings, "buffer_size": 10**5, "learning_rate": 3e-3})
        # Adam divides a gradient by its own size plus this. Near 1e-8, the order of a sum would decide the step.
        model.policy.optimizer.param_groups[0]["eps"] = 1e-6
        model._start_counting(10**6, True, "")
        learner = model._collector = OnPolicyRankCollector(
            model._trainer, model._calls(), env.player_pool, model._trainer.make_buffer()
        )
        model.training_state.progress.normalizer_stage = "trained"
        learner.start(model._init_callback(None), None)
        for update in range(2):
            for half in halves:
                seed = 100 + 10 * update + half
                env.seed(seed - RANK)  # The env adds the rank.
                # Actions are sampled. At the mean, its gradient would be only rounding, which Adam magnifies.
                model.training_state.rng = np.random.default_rng(seed)
                model.policy.generator.manual_seed(seed)
                exchange = env.player_pool.reset()
                for _ in range(lengths[half]):
                    learner.observe(reports := exchange[env.behavior])
                    exchange = env.player_pool.step({env.behavior: learner.act()} if reports.n_deciding else {})
                learner.cut()
            model.training_state.rng = np.random.default_rng(
                [update, RANK]
            )  # The leader's shuffle must be the one that counts.
            learner.update()
        results[name] = {
            part: model.get_parameters()[part] for part in {"policy", "signals"} & set(model.get_parameters())
        }
    return results


def self_play(scene, trainer_type, league):
    """A run in two parts. Only the leader reads the first."""
    config = quick_config(trainer_type=trainer_type, self_play={**SELF_PLAY, "league": league})
    train(config, f"scene:{scene}", run_id=scene)
    config["default_settings"]["max_steps"] = 800
    models = train(config, f"scene:{scene}", run_id=scene, resume=True).models
    states = {name: one.training_state.run.stored()["self_play"] for name, one in models.items()}
    assert all(state["elo"] != 1200 and state["snapshots"][0]["step"] == 0 for state in states.values())
    return {
        name: (one.get_parameters(), states[name]["elo"], states[name]["snapshots"]) for name, one in models.items()
    }


def scripts():
    results = {"halves": update_on([RANK])}
    model = UnityPPO(
        "MlpPolicy", make_vec_env("CartPole-v1", 2), buffer_size=256, batch_size=64, seed=0, tensorboard_log="runs"
    )
    results["first observation"] = torch.from_numpy(model.env.reset())
    returns = [float(episode["r"]) for episode in model.learn(1000).ep_info_buffer]
    model.learn(5000, lambda *_: RANK == 0 or model.num_timesteps < 2000, reset_num_timesteps=False)
    results["learn"] = model.num_timesteps, model.get_parameters(), returns

    normalized = quick_model(UnityVecEnv("scene:cue"), policy_kwargs=NETWORK).learn(10**6, lambda *_: False)
    assert normalized.policy.inputs.has_statistics, "it is primed before the first action"
    with pytest.raises(ValueError, match="VecNormalize would keep other statistics"):
        quick_model(VecNormalize(make_vec_env("CartPole-v1"))).learn(1)

    sac = quick_sac(UnityVecEnv("scene:cue"), policy_kwargs=NETWORK, reward_signals=CURIOUS).learn(1000)
    assert (110 < sac._n_updates <= 125, sac.replay_buffer.n_added < 1000) == (True, True), sac._n_updates
    results["sac"] = sac.num_timesteps, sac._n_updates, sac.get_parameters()
    config = quick_config(trainer_type="sac", hyperparameters={"steps_per_update": 8, "buffer_size": 500})
    config["behaviors"] = {"Toy": {"max_steps": 1000}, "Late/Cue": {"max_steps": 200}}
    results["one-sided sac"] = {
        name: one.get_parameters() for name, one in train(config, "scene:onesided", run_id="sac").models.items()
    }
    cases = ("squads", "poca", False), ("unequalteams", "ppo", False), ("tworivals", "ppo", True)
    results["self-play"] = [self_play(*case) for case in cases]

    demo = {"demo_path": "cue.demo"}
    signals = {"extrinsic": {}, "rnd": {"network_settings": NETWORK}, "gail": {**demo, "use_vail": True}}
    config = quick_config(reward_signals=signals, behavioral_cloning=demo, network_settings=NETWORK)
    results["modules"] = train(config, "scene:cue", run_id="modules").models["Toy"].get_parameters()

    model = train({"default_settings": {"max_steps": 3000}}, "scene:cue", run_id="preset", preset="auto").models["Toy"]
    assert (model._n_updates, model._trainer.double is not None, model._trainer.was_overtaken) == (20, True, False)
    results["preset"] = model.training_state.progress.actor_rate_factor, model.get_parameters()

    config = quick_config(preset="auto", behaviors={"Toy": {"max_steps": 1000}, "Late/Cue": {}})
    models = train(config, "scene:onesided", run_id="two threads").models
    results["two threads"] = {name: (one._n_updates, one.get_parameters()) for name, one in models.items()}

    criteria = {"behavior": "Toy", "threshold": 2}
    level = {
        "curriculum": [
            {"name": "a", "value": 5, "completion_criteria": criteria},
            {"name": "b", "value": 1, "completion_criteria": criteria},
            {"name": "never earned", "value": 0},
        ]
    }
    config = quick_config(
        behaviors={"Toy": {"max_steps": 1000}, "Late/Cue": {}},
        environment_parameters={"level": level},
        network_settings=NETWORK,
    )
    models = train(config, "scene:onesided").models
    results["one-sided"] = {
        name: (one.num_timesteps, one._n_updates, one.training_state.run.lessons, one.get_parameters())
        for name, one in models.items()
    }
    torch.save(results, f"rank-{RANK}.pt")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
