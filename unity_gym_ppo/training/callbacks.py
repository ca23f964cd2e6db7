"""SB3's notion of a step, on a feed that has none."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from mlagents_envs.base_env import ActionTuple
from stable_baselines3.common.callbacks import BaseCallback, ProgressBarCallback

from unity_gym_ppo.players.agent_slots import SlotUpdate, ending_info
from unity_gym_ppo.players.spaces import observation_of
from unity_gym_ppo.unity.action_layout import ActionLayout
from unity_gym_ppo.unity.reports import Reports


def close_progress_bars(callback: BaseCallback) -> None:
    """A bar that an error leaves open keeps hold of the terminal, and blocks the next one."""
    if isinstance(callback, ProgressBarCallback):
        callback.on_training_end()
    for child in getattr(callback, "callbacks", ()):
        close_progress_bars(child)


class StepGrouper:
    """Groups completed transitions into steps of ``size``, since SB3's callbacks count a call as ``num_envs`` steps."""

    def __init__(self, size: int, layout: ActionLayout) -> None:
        self._size, self._layout = size, layout
        self._pending: list[list[np.ndarray]] = []  # Columns: dones, both kinds of action, rewards, masks, each sensor.
        self._infos: list[dict[str, Any]] = []

    def add(self, reports: Reports, slot_update: SlotUpdate, actions: ActionTuple | None) -> None:
        """Queue the transitions that ``reports`` completes. Without their actions, a step has only dones and infos."""
        answers = slot_update.answers
        columns = [answers < reports.n_ended]
        if actions is not None:
            reported = (reports.rewards + reports.group_rewards, reports.masks, *reports.observations)
            columns += [actions.continuous, actions.discrete]
            columns += reported if len(answers) == len(reports) else [column[answers] for column in reported]
        self._pending.append(columns)
        for episode, report in zip(slot_update.episodes, answers, strict=False):
            final = observation_of([values[report] for values in reports.observations], reports.masks[report])
            self._infos.append(ending_info(reports, report, episode, final))
        self._infos += [{} for _ in range(len(answers) - len(slot_update.episodes))]

    def whole_steps(self) -> Iterator[dict[str, Any]]:
        """Each full group, under the names that SB3's callbacks know."""
        size = self._size
        while len(self._infos) >= size:
            columns, *more = self._pending
            if more:
                columns = [np.concatenate(parts) for parts in zip(*self._pending, strict=True)]
            infos, self._infos = self._infos[:size], self._infos[size:]
            self._pending = [[column[size:] for column in columns]] if self._infos else []
            step = {"dones": columns[0][:size], "infos": infos}
            if len(columns) > 1:
                continuous, discrete, step["rewards"], masks, *sensors = (column[:size] for column in columns[1:])
                step["actions"] = self._layout.to_space(ActionTuple(continuous, discrete))
                step["new_obs"] = observation_of(sensors, masks)
            yield step
