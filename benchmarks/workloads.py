"""The benchmark's games, and the player that serves them: ``python -m benchmarks.workloads NAME ...``.

Each stand-in has the sizes of one of Unity's examples and costs almost nothing to simulate, so that what is measured is
the trainer. Its task is to follow a cue, which a few updates learn.
"""

import functools
import sys
import time
from dataclasses import dataclass

import numpy as np
from mlagents_envs.base_env import ActionSpec, BehaviorSpec, ObservationSpec, ObservationType

from unity_gym_ppo.scenes import player, wire_writer
from unity_gym_ppo.scenes.scene import Scene, vector_sensor
from unity_gym_ppo.unity.layout import IMAGE_PROPERTIES
from unity_gym_ppo.unity.png import encode_png

_VIEWS = 64


class StandIn(Scene):
    """A step pays 1 if the first action's sign, or the choice's parity, matches the cue in the observation."""

    behavior = "Game"
    compressed = ("Camera",)

    def build(self):
        self.view = np.zeros(self.n_agents, int)
        [sensor], fixed = self.spec.observation_specs, np.random.default_rng(0)
        cues = np.arange(_VIEWS) % 2
        if len(sensor.shape) == 3:  # Flat squares, which compress as a rendered grid does.
            squares = (
                fixed.integers(128, size=(_VIEWS, 3, 8, 7)) + 127 * (cues[:, None] == np.arange(3))[..., None, None]
            )
            self.views = squares.repeat(8, axis=2).repeat(12, axis=3).astype(np.float32) / np.float32(255)
        else:
            self.views = (fixed.normal(size=(_VIEWS, *sensor.shape)) / 2 + cues[:, None] - 0.5).astype(np.float32)

    def begin_episode(self, seats):
        self.view[seats] = self.rng.integers(_VIEWS, size=len(seats))

    def reset(self):
        super().reset()
        self.ticks[:] = self.seats * self.max_step // self.n_agents  # So that episodes do not all end together.

    def observe(self, seats):
        return [self.views[self.view[seats]]]

    def simulate(self):
        answers = self.continuous[:, 0] > 0 if self.continuous.size else self.discrete[:, 0] % 2
        self.rewards += answers == self.view % 2
        self.begin_episode(self.seats)
        self.end_episode(np.flatnonzero(self.ticks >= self.max_step))

    def render(self):
        raise NotImplementedError

    def expert(self, seats):
        raise NotImplementedError


def stand_in(sensor, actions, agents, episode):
    fields = {"spec": BehaviorSpec([sensor], actions), "default_agents": agents, "max_step": episode}
    return type("Game", (StandIn,), fields)


def team_stand_in(sensor, actions, groups, members, episode, team=0):
    class Game(stand_in(sensor, actions, groups * members, episode)):
        """A group's episodes end together, and it is paid its members' mean."""

        def build(self):
            super().build()
            self.group_ids[:] = 1 + team * groups + self.seats // members

        def reset(self):
            super().reset()
            self.ticks[:] = self.ticks[::members].repeat(members)

        def simulate(self):
            answers = self.discrete[:, 0] % 2 == self.view % 2
            self.group_rewards += answers.reshape(-1, members).mean(axis=1).repeat(members)
            self.begin_episode(self.seats)
            self.end_episode(np.flatnonzero(self.ticks >= self.max_step))

    Game.team = team
    return Game


@dataclass(frozen=True)
class Workload:
    title: str
    scene: type | tuple
    steps: int  # A little past a whole number of updates.
    target: float  # The mean reward per step to reach, over an eighth of the steps. Chance earns 0.5.
    hyperparameters: dict
    network: dict
    time_horizon: int
    gamma: float = 0.99
    trainer_type: str = "ppo"
    self_play: dict | None = None

    def config(self, threaded=False):
        settings = {
            "trainer_type": self.trainer_type,
            "hyperparameters": self.hyperparameters,
            "network_settings": self.network,
            "reward_signals": {"extrinsic": {"gamma": self.gamma}},
            "time_horizon": self.time_horizon,
            "max_steps": self.steps,
            "threaded": threaded,
            "self_play": self.self_play,
        }
        return {"default_settings": settings}


CAMERA = ObservationSpec((3, 64, 84), IMAGE_PROPERTIES, ObservationType.DEFAULT, "Camera")
# The settings are those of ML-Agents' files of these names.
WORKLOADS = {
    "ball": Workload(
        "3DBall, 12 agents",
        stand_in(vector_sensor(8), ActionSpec(2, ()), 12, 100),
        37_200,
        0.545,
        {"batch_size": 64, "buffer_size": 12_000, "beta": 0.001, "lambd": 0.99},
        {"normalize": True},
        1000,
    ),
    "crowd": Workload(
        "512 agents",
        stand_in(vector_sensor(8), ActionSpec(2, ()), 512, 64),
        226_000,
        0.56,
        {"batch_size": 2048, "buffer_size": 40_960},
        {"normalize": True},
        64,
    ),
    "crawler": Workload(
        "Crawler, 10 agents",
        stand_in(vector_sensor(158), ActionSpec(20, ()), 10, 100),
        42_500,
        0.545,
        {"batch_size": 2048, "buffer_size": 20_480},
        {"normalize": True, "hidden_units": 512, "num_layers": 3},
        1000,
        0.995,
    ),
    "hallway": Workload(
        "Hallway, 16 agents",
        stand_in(vector_sensor(108), ActionSpec(0, (5,)), 16, 10),
        6000,
        0.8,
        {"batch_size": 128, "buffer_size": 1024, "beta": 0.03},
        {"memory": {"sequence_length": 64, "memory_size": 128}},
        64,
    ),
    "gridworld": Workload(
        "GridWorld, 9 agents",
        stand_in(CAMERA, ActionSpec(0, (5,)), 9, 10),
        4000,
        0.7,
        {"batch_size": 32, "buffer_size": 256},
        {"num_layers": 1},
        5,
        0.9,
    ),
    "sac": Workload(
        "3DBall with SAC, 12 agents",
        stand_in(vector_sensor(8), ActionSpec(2, ()), 12, 100),
        15_000,
        0.75,
        {"batch_size": 64, "buffer_size": 200_000, "steps_per_update": 10, "init_entcoef": 0.5},
        {"normalize": True, "hidden_units": 64},
        1000,
        trainer_type="sac",
    ),
    "soccer": Workload(
        "SoccerTwos with POCA, 32 agents",
        tuple(team_stand_in(vector_sensor(336), ActionSpec(0, (3, 3, 3)), 8, 2, 100, team) for team in (0, 1)),
        22_500,
        0.55,
        {"batch_size": 2048, "buffer_size": 20_480, "learning_rate_schedule": "constant"},
        {"hidden_units": 512},
        1000,
        trainer_type="poca",
        self_play={"save_steps": 50_000, "team_change": 200_000},
    ),
    "pushblock": Workload(
        "PushBlockCollab with POCA, groups of 10",
        team_stand_in(vector_sensor(210), ActionSpec(0, (7,)), 4, 10, 64),
        13_000,
        0.55,
        {"batch_size": 1024, "buffer_size": 10_240, "beta": 0.01, "learning_rate_schedule": "constant"},
        {"hidden_units": 256},
        64,
        trainer_type="poca",
    ),
}


class reborn(WORKLOADS["crowd"].scene):
    max_step = 8

    def end_episode(self, seats, interrupted=False):
        self.destroy(seats)
        self.spawn(seats)


globals().update({name: workload.scene for name, workload in WORKLOADS.items()})


@functools.cache
def _encode_once(pixels):
    return encode_png(np.frombuffer(pixels, np.float32).reshape(CAMERA.shape))


if __name__ == "__main__":
    wire_writer.encode_png = lambda image: _encode_once(image.tobytes())
    name, *arguments = sys.argv[1:]
    if "--first-is-slow" in arguments:  # A player can tell which it is by the name of its log.
        arguments.remove("--first-is-slow")
        arguments += ["--delay", "0.05"] * any("Player-0" in one and "rank-1" not in one for one in arguments)
    if "--loads-slowly" in arguments:  # As a build does.
        arguments.remove("--loads-slowly")
        time.sleep(3)
    sys.exit(player.main([name if ":" in name else f"__main__:{name}", *arguments]))
