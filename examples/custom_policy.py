"""A policy with a body of your own. It trains, saves and exports like the stock one."""

import argparse

import torch
from torch import nn

from unity_gym_ppo import UnityPolicy, UnityPPO, UnityVecEnv


class ResidualBody(nn.Module):
    features_dim = 64

    def __init__(self, n_inputs):
        super().__init__()
        self.entry = nn.Linear(n_inputs, 64)
        self.block = nn.Sequential(nn.Tanh(), nn.Linear(64, 64))

    def forward(self, sensors):  # A dict of [batch, size] tensors, already normalized.
        features = self.entry(torch.cat(list(sensors.values()), dim=1))
        return torch.tanh(features + self.block(features))


class ResidualPolicy(UnityPolicy):
    def make_body(self):
        return ResidualBody(sum(size for (size,) in self.inputs.shapes.values()))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=150_000)
options = parser.parse_args()

with UnityVecEnv("scene:ball", seed=0) as env:
    model = UnityPPO(ResidualPolicy, env, buffer_size=4096, batch_size=128, policy_kwargs={"normalize": True}, seed=0)
    model.learn(options.steps, progress_bar=True).save("model")
# Loading runs no code from the file, so the class must be defined or imported by now, as it is here.
print(f"Drag {UnityPPO.load('model').export_onnx('model.onnx')} into Unity.")
