"""Train, evaluate and export. Pass the path of your own build, or nothing for a simulated 3DBall."""

import argparse

from stable_baselines3.common.evaluation import evaluate_policy

from unity_gym_ppo import UnityPPO, UnityVecEnv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", nargs="?", default="scene:ball")
parser.add_argument("--steps", type=int, default=150_000)
options = parser.parse_args()

with UnityVecEnv(options.source, seed=0) as env:
    model = UnityPPO(
        "MultiInputPolicy",
        env,
        buffer_size=4096,
        batch_size=128,
        learning_rate_schedule="linear",
        policy_kwargs={"normalize": True},
        seed=0,
    )
    model.learn(options.steps, progress_bar=True)
    model.save("model")
    print(f"Drag {model.export_onnx('model.onnx')} into Unity.")
    mean, spread = evaluate_policy(model, env, n_eval_episodes=env.num_envs)
    print(f"Mean reward: {mean:.1f} +/- {spread:.1f}")
