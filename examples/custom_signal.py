"""A reward signal of your own that learns: a bonus for steps whose reward the agent did not expect."""

import argparse

from torch import nn

from unity_gym_ppo import RewardSignal, UnityPPO, UnityVecEnv


class Surprise(RewardSignal):
    bootstrap_endings = True  # So that ending an episode does not cost the agent its later bonuses.

    def __init__(self, observation_space, action_space, width=32):
        super().__init__(observation_space, action_space)
        [size] = observation_space["obs_0"].shape
        self.forecast = nn.Sequential(nn.Linear(size, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, transitions):
        return (self.forecast(transitions.observations["obs_0"])[:, 0] - transitions.rewards).square()

    def compute_loss(self, transitions):
        loss = self(transitions).mean()
        return loss, {"Losses/Surprise Loss": loss}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=150_000)
options = parser.parse_args()

signals = {"extrinsic": {}, "surprise": {"signal_class": Surprise, "strength": 0.05, "gamma": 0.9, "width": 64}}
with UnityVecEnv("scene:ball", seed=0) as env:
    model = UnityPPO("MultiInputPolicy", env, buffer_size=4096, batch_size=128, reward_signals=signals, seed=0)
    model.learn(options.steps, progress_bar=True).save("model")  # With the signal's weights and optimizer.
print(f"Drag {model.export_onnx('model.onnx')} into Unity.")
