"""Draw the README's picture: trained agents in the simulated ball scene, beside their learning curve."""

from matplotlib import pyplot

from examples.display import Returns
from unity_gym_ppo import UnityPPO, UnityVecEnv
from unity_gym_ppo.scenes.catalog import settings_file

env, returns = UnityVecEnv("scene:ball", seed=0), Returns()
model = UnityPPO.from_config(settings_file("ball"), env, seed=0)
model.learn(model.max_steps, returns)
observations = env.reset()
for _ in range(60):
    observations, *_ = env.step(model.predict(observations)[0])

figure, (scene, _) = pyplot.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
scene.imshow(env.render())
scene.set_axis_off()
scene.set_title("Trained agents in the simulated 3DBall")
returns.plot(window=12)
pyplot.locator_params(axis="x", nbins=4)
figure.savefig("docs/ball.png", dpi=90)
