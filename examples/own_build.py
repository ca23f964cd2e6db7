"""Train your own build with its ML-Agents YAML, keeping the model that evaluates best."""

import argparse

from stable_baselines3.common.callbacks import EvalCallback

from unity_gym_ppo import UnityPPO, UnityVecEnv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("build")
parser.add_argument("config")
parser.add_argument("--steps", type=int, help="default: the file's max_steps")
options = parser.parse_args()

# Evaluation resets its env, so it gets a player of its own. Each player finds a free port.
with UnityVecEnv(options.build, n_players=2) as env, UnityVecEnv(options.build) as evaluation_env:
    model = UnityPPO.from_config(options.config, env, tensorboard_log="runs")
    steps = options.steps or model.max_steps
    evaluation = EvalCallback(
        evaluation_env,
        n_eval_episodes=evaluation_env.num_envs,
        eval_freq=max(steps // 10 // env.num_envs, 1),  # A call stands for num_envs steps.
        best_model_save_path=".",
        deterministic=False,
    )
    model.learn(steps, evaluation, progress_bar=True)
print(f"Drag {UnityPPO.load('best_model').export_onnx('best.onnx')} into Unity.")
