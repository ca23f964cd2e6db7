"""A learning curve and an animation, for the notebooks."""

import io

import numpy as np
from IPython.display import Image
from matplotlib import pyplot
from PIL import Image as Frame
from stable_baselines3.common.callbacks import BaseCallback


class Returns(BaseCallback):
    """Keeps the return of each episode that ends in training."""

    def __init__(self):
        super().__init__()
        self.steps, self.returns = [], []

    def _on_step(self):
        for info in self.locals["infos"]:
            if "episode" in info:
                self.steps.append(self.num_timesteps)
                self.returns.append(info["episode"]["r"])
        return True

    def plot(self, label=None, window=24):
        means = [np.mean(self.returns[max(0, end - window) : end]) for end in range(1, len(self.returns) + 1)]
        pyplot.plot(self.steps, means, label=label)
        pyplot.gca().set(xlabel="steps", ylabel=f"mean return of {window} episodes")
        if label:
            pyplot.legend()


def animate(model, env, steps=80):
    """A GIF of the model at play in a `UnityVecEnv`."""
    observations, state, starts, frames = env.reset(), None, None, []
    for _ in range(steps):
        frames.append(Frame.fromarray(env.render()))
        actions, state = model.predict(observations, state, starts)
        observations, _, starts, _ = env.step(actions)
    file = io.BytesIO()
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=100, loop=0)
    return Image(file.getvalue(), format="gif")
