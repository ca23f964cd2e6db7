"""Any ``VecEnv`` as a feed, with a row as an agent."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import BehaviorSpec
from stable_baselines3.common.vec_env import VecEnv

from unity_gym_ppo.envs.behavior_env import unity_env_in
from unity_gym_ppo.envs.idle_rows import idle_rows_error
from unity_gym_ppo.envs.vec_env import UnityVecEnv
from unity_gym_ppo.players.feed import Actions, ReportFeed, Work, no_work
from unity_gym_ppo.players.spaces import DECIDING_KEY, MASK_KEY, observation_parts, sensor_spaces
from unity_gym_ppo.unity.action_layout import ActionLayout
from unity_gym_ppo.unity.builtin_channels import Stat
from unity_gym_ppo.unity.health import HealthCheck
from unity_gym_ppo.unity.layout import sensor_spec
from unity_gym_ppo.unity.reports import Reports


def feed_of(env: VecEnv) -> tuple[ReportFeed, str]:
    """The feed to train on, and the name of the env's behavior in it."""
    if isinstance(env, UnityVecEnv):
        return env.player_pool, env.behavior
    feed = VecEnvFeed(env)
    return feed, feed.behavior


class VecEnvFeed(ReportFeed):
    """Steps an env through its ``step``, so every wrapper takes effect."""

    def __init__(self, env: VecEnv) -> None:
        super().__init__()
        self._env = env
        self._unity = unity_env_in(env)
        self.behavior = self._unity.behavior if self._unity else "env"
        self._layout = ActionLayout(env.action_space)
        self._sensors = sensor_spaces(env.observation_space)
        has_mask = isinstance(env.observation_space, spaces.Dict) and MASK_KEY in env.observation_space.spaces
        if not has_mask and env.has_attr("action_masks"):
            warnings.warn(
                f"The env's action_masks() is not used, since predict could not call it. Put the mask in a Dict "
                f"observation, under {MASK_KEY!r}.",
                stacklevel=2,
            )
        self._last_step: dict[str, Any] | None = None
        described = [sensor_spec(space.shape or (), key) for key, space in self._sensors.items()]
        self._health = HealthCheck(self.behavior, BehaviorSpec(described, self._layout.spec), watch_cameras=False)

    @property
    def last_step(self) -> dict[str, Any] | None:
        return self._last_step

    def reset(self) -> dict[str, Reports]:
        self._advance_clock()
        self._last_step = None
        rows = np.arange(self._env.num_envs)
        return self._publish(self._decisions(self._env.reset(), np.zeros(len(rows))))

    def step(self, actions: Actions, waits_for_all: bool = True, meanwhile: Work = no_work) -> dict[str, Reports]:
        meanwhile()
        self._advance_clock()
        env_actions = self._layout.for_vec_env(actions[self.behavior])
        observations, rewards, dones, infos = self._env.step(env_actions)
        self._last_step = {
            "new_obs": observations,
            "actions": env_actions,
            "rewards": rewards,
            "dones": dones,
            "infos": infos,
        }
        reports = self._decisions(observations, np.where(dones, 0, rewards))
        if dones.any():
            reports = Reports.join([self._endings(np.flatnonzero(dones), rewards, infos, reports), reports])
        reports.infos = np.array(infos, object)[reports.agents]
        return self._publish(reports)

    def collect_stats(self, reader: str = "") -> dict[str, Stat]:
        return self._unity.player_pool.collect_stats(reader) if self._unity else {}

    def _publish(self, reports: Reports) -> dict[str, Reports]:
        self._health(reports)
        self.reports = {self.behavior: reports}
        return self.reports

    def _decisions(self, observations: Any, rewards: np.ndarray) -> Reports:
        parts = observation_parts(observations)
        # The env is asked too, since a wrapper may have dropped the key.
        if not np.all(parts.get(DECIDING_KEY, True)) or (
            isinstance(self._unity, UnityVecEnv) and self._unity.has_idle_rows
        ):
            raise idle_rows_error(
                f"{type(self._env).__name__} would pass them on as if they were real. Train on the UnityVecEnv itself. "
                "It takes transform_observation and transform_reward, and the policy takes normalize."
            )
        masks = np.asarray(parts[MASK_KEY], bool) if MASK_KEY in parts else None
        sensors = [np.asarray(parts[key]) for key in self._sensors]
        return self._reports(np.arange(self._env.num_envs), sensors, rewards, masks, None)

    def _endings(self, rows: np.ndarray, rewards: np.ndarray, infos: Any, decisions: Reports) -> Reports:
        finals = [infos[row].get("terminal_observation") for row in rows]
        # As in SB3, an ending without its observation cannot be bootstrapped, whatever its cause.
        truncated = [
            final is not None and infos[row].get("TimeLimit.truncated", False)
            for row, final in zip(rows, finals, strict=True)
        ]
        sensors = [column[rows] for column in decisions.observations]
        for place, final in enumerate(finals):
            if final is not None:
                for key, column in zip(self._sensors, sensors, strict=True):
                    column[place] = observation_parts(final)[key]
        return self._reports(rows, sensors, rewards[rows], None, np.array(truncated, bool))

    def _reports(
        self,
        rows: np.ndarray,
        sensors: list[np.ndarray],
        rewards: np.ndarray,
        masks: np.ndarray | None,
        interrupted: np.ndarray | None,
    ) -> Reports:
        count = len(rows)
        return Reports(
            agents=rows,
            observations=[values.astype(np.float32) if values.dtype == float else values for values in sensors],
            rewards=rewards.astype(np.float32),
            group_ids=np.zeros(count, np.int32),
            group_rewards=np.zeros(count, np.float32),
            masks=np.ones((count, sum(self._layout.branches)), bool) if masks is None else masks,
            interrupted=np.zeros(count, bool) if interrupted is None else interrupted,
            n_ended=0 if interrupted is None else count,
        )
