"""Train in the Unity Editor: run this, then press Play. Stopping Play keeps what has been learned."""

import argparse

from mlagents_envs.exception import UnityCommunicatorStoppedException

from unity_gym_ppo import UnityPPO, UnityVecEnv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=500_000)
options = parser.parse_args()

with UnityVecEnv(None, timeout=300) as env:
    model = UnityPPO("MultiInputPolicy", env, verbose=1)
    try:
        model.learn(options.steps)
    except (UnityCommunicatorStoppedException, KeyboardInterrupt):
        print(f"Stopped after {model.num_timesteps} steps.")
model.save("model")
print(f"Drag {model.export_onnx('model.onnx')} into Unity.")
