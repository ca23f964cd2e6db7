"""The toy task of ML-Agents' own PPO learning tests, as a simulated scene, and the settings of each test."""

from dataclasses import dataclass, field

import numpy as np
from mlagents_envs.base_env import ActionSpec, BehaviorSpec

from unity_gym_ppo.export.contract import sensor_spec
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.scene import Scene

VECTOR, CAMERA, ENTITIES = (1,), (3, 20, 20), (10, 5)
MEMORY = {"memory": {"memory_size": 16, "sequence_length": 64}}


@dataclass(frozen=True)
class Task:
    continuous: int
    branches: int
    steps: int = 3000
    stride: float = 0.2
    sensors: tuple = (VECTOR,)
    first_is_goal: bool = False
    threshold: float = 0.9
    learning_rate: float = 5e-3
    batch: int = 16
    buffer: int = 64
    shared_critic: bool = False
    network: dict = field(default_factory=dict)

    def settings(self):
        """In the layout of ML-Agents' YAML."""
        hyperparameters = {
            "learning_rate": self.learning_rate,
            "learning_rate_schedule": "constant",
            "beta_schedule": "linear",
            "epsilon_schedule": "linear",
            "batch_size": self.batch,
            "buffer_size": self.buffer,
            "shared_critic": self.shared_critic,
        }
        network = {"num_layers": 1, "hidden_units": 32, **self.network}
        return {
            "trainer_type": "ppo",
            "max_steps": self.steps,
            "hyperparameters": hyperparameters,
            "network_settings": network,
        }


def encoder_task(encoder, shape):
    network = {"vis_encode_type": encoder, "hidden_units": 16}
    return Task(0, 1, 900, 0.5, (shape,), threshold=0.5, learning_rate=3e-4, network=network)


TASKS = {
    "discrete": Task(0, 1),
    "continuous": Task(1, 0),
    "two branches": Task(0, 2, 10_000, 0.8, batch=64, buffer=640),
    "two continuous": Task(2, 0, 10_000, 0.8, batch=64, buffer=640),
    "one camera": Task(0, 1, sensors=(CAMERA,), learning_rate=3e-4),
    "two cameras, shared critic": Task(1, 0, sensors=(CAMERA, CAMERA), learning_rate=3e-4, shared_critic=True),
    "entities and goal": Task(0, 1, sensors=(VECTOR, ENTITIES), first_is_goal=True, learning_rate=3e-4),
    "resnet": encoder_task("resnet", (3, 36, 36)),
    "nature_cnn": encoder_task("nature_cnn", (3, 36, 36)),
    "match3": encoder_task("match3", (5, 5, 5)),
    "recurrent": Task(0, 1, 6000, learning_rate=1e-3, batch=64, buffer=128, network=MEMORY),
    "hybrid": Task(1, 1, 10_000, 0.8, learning_rate=1e-3, batch=64, buffer=1024),
    "hybrid visual": Task(1, 1, 8000, sensors=(CAMERA,), learning_rate=1e-4, batch=64, buffer=1024),
    "hybrid recurrent": Task(1, 1, 5000, 0.5, learning_rate=1e-3, batch=64, buffer=512, network=MEMORY),
}


class Slider(Scene):
    """Push a position per action to the bound that the observation names. With memory, it is named only at first."""

    behavior = "Slider"
    task = None

    def build(self):
        self.returns = []

    def begin_episode(self, seats):
        self.positions = np.zeros(self.task.continuous + self.task.branches)
        self.goal, self.moves, self.earned = self.rng.choice([-1, 1]), 0, 0.0

    def observe(self, seats):
        hidden = "memory" in self.task.network and self.moves > 2
        return [np.full((len(seats), *shape), 0 if hidden else self.goal, np.float32) for shape in self.task.sensors]

    def simulate(self):
        pushes = np.concatenate([self.continuous[0], 2.0 * self.discrete[0] - 1])
        self.positions = np.clip(self.positions + np.clip(pushes, -self.task.stride, self.task.stride), -1, 1)
        self.moves += len(pushes)
        arrived = (np.abs(self.positions) >= 1).all()
        reward = 1.06 * self.positions.mean() * self.goal if arrived else -0.01
        self.rewards += reward
        self.earned += reward
        if arrived:
            self.returns.append(self.earned)
            self.end_episode(self.seats)

    def render(self):
        raise NotImplementedError("This scene has no picture.")

    def expert(self, seats):
        raise NotImplementedError("This scene has a threshold instead.")


def source_for(task):
    """Set the scene up for a task, and return its source."""
    sensors = [sensor_spec(shape, "Cue", task.first_is_goal and index == 0) for index, shape in enumerate(task.sensors)]
    Slider.task, Slider.spec = task, BehaviorSpec(sensors, ActionSpec(task.continuous, (2,) * task.branches))
    catalog.SCENES["slider"] = f"{__name__}:Slider"
    return "scene:slider"


def passed(task, pool):
    """ML-Agents' criterion: the mean of the last five training episodes."""
    [scene] = pool.players[0].scenes.values()
    return bool(np.mean(scene.returns[-5:]) > task.threshold)
