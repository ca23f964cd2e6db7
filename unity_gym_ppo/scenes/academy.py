"""Unity's main loop for simulated scenes, as a player in this process."""

import argparse
import itertools
import uuid
from collections.abc import Mapping, Sequence

import numpy as np
from mlagents_envs.base_env import ActionTuple

from unity_gym_ppo.scenes.scene import Scene
from unity_gym_ppo.unity.builtin_channels import (
    FLOAT_PROPERTIES_ID,
    PARAMETERS_ID,
    SAMPLERS,
    STATS_ID,
    compose,
)
from unity_gym_ppo.unity.player import Exchange, Player
from unity_gym_ppo.unity.side_channel import IncomingMessage, frame, split_frames


def scene_arguments() -> argparse.ArgumentParser:
    """The ``env_args`` that every scene takes."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--agents", type=int, help="the number of agents, or of areas where several play together")
    parser.add_argument("--teams", nargs="*", help="for PettingZoo, each team's agents, with commas between them")
    return parser


class _Sampler:
    def __init__(self, message: IncomingMessage) -> None:
        self._rng = np.random.default_rng(message.read_int32() % 2**32)
        self._kind = list(SAMPLERS)[message.read_int32()]
        many = self._kind == "multirangeuniform"
        self._numbers = message.read_float32_list() if many else [message.read_float32(), message.read_float32()]

    def draw(self) -> float:
        if self._kind == "gaussian":
            return float(self._rng.normal(self._numbers[0], self._numbers[1]))
        intervals = np.reshape(self._numbers, (-1, 2))
        widths = intervals[:, 1] - intervals[:, 0] + 1e-12
        return float(self._rng.uniform(*self._rng.choice(intervals, p=widths / widths.sum())))


class Academy(Player):
    """Runs scenes tick by tick: queue reports, exchange if there are any, act, check the step limit."""

    def __init__(self, scene_classes: Sequence[type[Scene]], seed: int, n_agents: int | None = None) -> None:
        super().__init__()
        if n_agents is not None and n_agents < 1:
            raise ValueError(f"--agents must be at least 1, not {n_agents}.")
        rng, ids = np.random.default_rng(seed % 2**32), itertools.count()
        self.scenes = {f"{cls.behavior}?team={cls.team}": cls(rng, ids, n_agents) for cls in scene_classes}
        self._parameters: dict[str, float] = {}
        for scene in self.scenes.values():
            scene.parameters = self._parameters
            scene.meet(list(self.scenes.values()))
        first = next(iter(self.scenes.values()))
        self.has_infos, self.can_render = first.infos is not None, first.can_render
        self._samplers: dict[str, _Sampler] = {}
        self._tick = 0
        self._started = False

    def send_reset(self, side_data: bytes) -> None:
        self._apply(side_data)
        for scene in self.scenes.values():
            scene.reset()
        if self._started:
            self._finish_tick()
        self._tick, self._started = 0, True

    def send_actions(self, actions: Mapping[str, ActionTuple], side_data: bytes) -> None:
        self._apply(side_data)
        for name, scene in self.scenes.items():
            scene.take_actions(actions.get(name))
        self._finish_tick()

    def receive(self) -> Exchange:
        while True:
            collected = {name: scene.collect_reports(self._tick) for name, scene in self.scenes.items()}
            reports = {name: batch for name, batch in collected.items() if batch is not None}
            if reports:
                self.specs.update({name: self.scenes[name].spec for name in reports})
                return Exchange(reports, self._collect_stats())
            self._finish_tick()

    def render(self) -> np.ndarray | None:
        return next(iter(self.scenes.values())).render()

    def close(self) -> None:
        for scene in self.scenes.values():
            scene.release()

    def _finish_tick(self) -> None:
        self._tick += 1
        self._draw_parameters()
        for scene in self.scenes.values():
            scene.tick()

    def _apply(self, side_data: bytes) -> None:
        for channel_id, payload in split_frames(side_data):
            self._read_message(channel_id, IncomingMessage(payload))
        self._draw_parameters()

    def _read_message(self, channel_id: uuid.UUID, message: IncomingMessage) -> None:
        if channel_id not in (PARAMETERS_ID, FLOAT_PROPERTIES_ID):
            return
        key = message.read_string()
        if channel_id == PARAMETERS_ID and message.read_int32() == 1:
            self._samplers[key] = _Sampler(message)
        else:
            self._samplers.pop(key, None)
            self._parameters[key] = message.read_float32()

    def _draw_parameters(self) -> None:
        for key, sampler in self._samplers.items():
            self._parameters[key] = sampler.draw()

    def _collect_stats(self) -> bytes:
        frames = []
        for scene in self.scenes.values():
            frames += [frame(STATS_ID, compose(key, value, int(how)).buffer) for key, value, how in scene.stats]
            scene.stats.clear()
        return b"".join(frames)
