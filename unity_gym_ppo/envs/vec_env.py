"""A Unity game as a Stable-Baselines3 ``VecEnv``."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from unity_gym_ppo._arguments import check_choice, check_integer
from unity_gym_ppo.envs.behavior_env import BehaviorEnv
from unity_gym_ppo.envs.idle_rows import refuse_callers_that_count_idle_rows
from unity_gym_ppo.envs.rows import Observations, RowTables
from unity_gym_ppo.players.behaviors import set_other_policies, wait_for_behavior, warn_of_absent, watch_unplayed
from unity_gym_ppo.players.fixed_policy import Predictor
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.players.sources import Source
from unity_gym_ppo.players.transforms import ObservationTransform, RewardTransform
from unity_gym_ppo.unity.action_layout import ActionLayout
from unity_gym_ppo.unity.builtin_channels import EngineChannel
from unity_gym_ppo.unity.health import require_trainable
from unity_gym_ppo.unity.launch_options import DEFAULT_TIME_SCALE, LaunchOptions
from unity_gym_ppo.unity.layout import require_image_sensors


def camera_pictures(sensors: Iterable[np.ndarray], behavior: str) -> list[np.ndarray]:
    """What each agent's first camera sees, as uint8 [H, W, 3]."""
    for images in sensors:
        if images.ndim == 4:
            rgb = images[:, -3:] if images.shape[1] >= 3 else images[:, -1:].repeat(3, axis=1)  # The newest frame.
            return list(np.rint(rgb.clip(0, 1) * 255).astype(np.uint8).transpose(0, 2, 3, 1))
    raise ValueError(f"Cannot render {behavior!r}: Unity sends no picture unless the agent has a camera sensor.")


class UnityVecEnv(BehaviorEnv):
    """One behavior of a Unity game, with a row per agent.

    A step lasts until some agent of every player asks for a decision. Rows whose agent is not asking have
    ``deciding`` 0, and their actions are ignored.

    Args:
        source: A build's path; None for the Editor; ``"scene:NAME"`` or ``"player:NAME"`` for a simulated scene in
            this process or over the wire; or an ``mlagents_envs`` ``BaseEnv``, or a function that makes one.
        behavior: The behavior's name, with or without ``?team=N``. Needed when the game has several.
        n_players: How many copies of the game run at once.
        seed: The first player's seed; the others count up from it. None picks one at random.
        max_agents: The rows per player. By default, as many as ask at the first reset.
        other_policies: By behavior name, anything with SB3's ``predict``, to play the game's other behaviors. Those
            without one act with zeros.
        transform_observation: Changes a dict of [N, ...] sensor arrays, one entry per real report, into another with
            the same keys.
        transform_reward: From the agents' own [N] rewards and that dict, as the game sent it, to new rewards.
        time_scale: How much faster than real time the game runs.
        no_graphics: Run without a window. Cameras then see nothing.
        environment_parameters: Values for ``set_environment_parameters``, in place before the first episode.
        side_channels: Your own channels.
        env_args: Command-line arguments for the game.
        num_areas: How many training areas a ``TrainingAreaReplicator`` makes.
        timeout: The seconds to wait for a player to connect or answer. A connected Editor has no limit.
        base_port: The first player's port; the others count up from it. By default, free ports; 5004 for the Editor.
        host: The address to listen on, in place of the loopbacks. The protocol has no authentication.
        transport: ``"grpcio"`` serves the players with gRPC's own library, which is slower than ``"direct"``.
        log_folder: Where to keep the players' logs.
        float_order: ``"chw"`` or ``"hwc"`` by sensor name or key, for an uncompressed image sensor that does not
            write its floats as its package version does.
        width: The window's width.
        height: The window's height.
        quality_level: Unity's quality level.
        target_frame_rate: The frames per second that Unity aims at; -1 for no limit.
        capture_frame_rate: The frames per second of game time; 0 follows the real clock.
        render_mode: ``"rgb_array"`` or None.
    """

    def __init__(
        self,
        source: Source,
        *,
        behavior: str | None = None,
        n_players: int = 1,
        seed: int | None = None,
        max_agents: int | None = None,
        other_policies: Mapping[str, Predictor] | None = None,
        transform_observation: ObservationTransform | None = None,
        transform_reward: RewardTransform | None = None,
        time_scale: float = DEFAULT_TIME_SCALE,
        no_graphics: bool = False,
        environment_parameters: Mapping[str, Any] | None = None,
        side_channels: Iterable[Any] = (),
        env_args: Sequence[str] = (),
        num_areas: int = 1,
        timeout: float = 60,
        base_port: int | None = None,
        host: str | None = None,
        transport: str = "direct",
        log_folder: str | os.PathLike[str] | None = None,
        float_order: Mapping[str, str] | None = None,
        width: int = 84,
        height: int = 84,
        quality_level: int = 5,
        target_frame_rate: int = -1,
        capture_frame_rate: int = 60,
        render_mode: str | None = "rgb_array",
    ) -> None:
        check_choice("render_mode", render_mode, ("rgb_array", None))
        if max_agents is not None:
            check_integer("max_agents", max_agents, 1)
        for name, transform in (
            ("transform_observation", transform_observation),
            ("transform_reward", transform_reward),
        ):
            if transform is not None and not callable(transform):
                raise TypeError(f"{name} must be a function, not {transform!r}.")
        engine = EngineChannel()
        engine.configure(
            width=width,
            height=height,
            quality_level=quality_level,
            time_scale=time_scale,
            target_frame_rate=target_frame_rate,
            capture_frame_rate=capture_frame_rate,
        )
        options = LaunchOptions(
            no_graphics, base_port, host, timeout, num_areas, env_args, log_folder, float_order or {}, transport
        )
        side_channels = list(side_channels)
        self.player_pool = PlayerPool(source, n_players, seed, [engine, *side_channels], options)
        try:
            if side_channels:
                self.player_pool.require_side_channels("your side channels")
            if environment_parameters:
                self.set_environment_parameters(environment_parameters)
            set_other_policies(self.player_pool, dict(other_policies or {}))
            self.player_pool.reset()
            behaviors = self._choose_behaviors(behavior)
            watch_unplayed(self.player_pool, behaviors.__contains__)
            for name in behaviors:
                require_trainable(name, self.player_pool.specs[name])
                require_image_sensors(options.float_order, self.player_pool.specs[name])
                if transform_observation or transform_reward:
                    self.player_pool.wait_for_decisions(name)
                    self.player_pool.transform(name, transform_observation, transform_reward)
            self.row_tables = RowTables(self.player_pool, behaviors, max_agents)
            warn_of_absent(self.player_pool, other_policies or ())
        except BaseException:
            self.player_pool.close()
            raise
        self._rows = self.row_tables.tables[behaviors[0]]
        self._has_idled = False
        super().__init__(
            self.player_pool, behaviors[0], self._rows.n_rows, render_mode, transform_observation is not None
        )
        self._action_layout = ActionLayout(self.action_space)

    def action_masks(self) -> np.ndarray:
        """bool [rows, sum of branches], True where an action is allowed."""
        if (masks := self._rows.masks) is None:
            raise ValueError(f"Behavior {self.behavior!r} has no discrete actions to mask.")
        return masks

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed the next reset. Unity takes a seed only as it starts, so that reset may restart the players."""
        return np.repeat(self.player_pool.seed(seed), self.num_envs // self.player_pool.n_players).tolist()

    def reset(self) -> dict[str, np.ndarray]:
        self.row_tables.reset()
        return self._observe(np.ones(self.num_envs, bool))

    def step_async(self, actions: Any) -> None:
        rows = self.row_tables.deciding_rows(self.behavior)
        self._actions = self._action_layout.from_space(actions, self.num_envs, rows)

    def step_wait(self) -> VecEnvStepReturn:
        outcome = self.row_tables.step({self.behavior: self._actions})[self.behavior]
        return self._observe(outcome.dones), outcome.rewards, outcome.dones, outcome.infos

    def close(self) -> None:
        self.player_pool.close()

    def __enter__(self) -> "UnityVecEnv":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        """A picture per player for a scene in this process, and otherwise what each row's first camera sees."""
        pictures = super().get_images()
        return camera_pictures(self._rows.observations().values(), self.behavior) if pictures[0] is None else pictures

    def has_attr(self, attr_name: str) -> bool:
        return self._rows.masks is not None if attr_name == "action_masks" else hasattr(self, attr_name)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        """``action_masks`` gives each row its own mask."""
        if method_name == "action_masks":
            return list(self.action_masks()[list(self._get_indices(indices))])
        return super().env_method(method_name, *method_args, indices=indices, **method_kwargs)

    def double_rows(self) -> None:
        self.row_tables = RowTables(self.player_pool, [self.behavior], 2 * self.num_envs // self.player_pool.n_players)
        self._rows = self.row_tables.tables[self.behavior]
        self.num_envs = self._rows.n_rows

    def _choose_behaviors(self, behavior: str | None) -> list[str]:
        return [wait_for_behavior(self.player_pool, behavior)]

    @property
    def has_idle_rows(self) -> bool:
        return self._rows.has_idle_rows

    @property
    def can_render(self) -> bool:
        has_camera = any(len(sensor.shape) == 3 for sensor in self.behavior_spec.observation_specs)
        return has_camera or self.player_pool.players[0].can_render

    def _observe(self, dones: np.ndarray) -> dict[str, np.ndarray]:
        self._has_idled = self._has_idled or self._rows.has_idle_rows
        if self._has_idled:
            refuse_callers_that_count_idle_rows()
        observations = Observations(self._rows.observations())
        observations.dones = dones.copy()
        return observations
