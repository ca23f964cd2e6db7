"""Starting a game as a configuration says."""

from collections.abc import Iterable
from typing import Any

from unity_gym_ppo.config.run_config import RunConfig
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.players.sources import Source, with_teams
from unity_gym_ppo.unity.builtin_channels import EngineChannel
from unity_gym_ppo.unity.launch_options import LaunchOptions


def open_game(
    config: RunConfig,
    source: Source,
    seed: int | None,
    side_channels: Iterable[Any] = (),
    needs_teams: bool = False,
    **launch: Any,
) -> PlayerPool:
    """``launch`` has the `LaunchOptions` that a configuration does not. Self-play always needs teams."""
    needs_teams |= any(behavior.self_play for behavior in config.all_behaviors)
    env, engine, channel = config.env_settings, dict(config.engine_settings), EngineChannel()
    options = LaunchOptions(
        no_graphics=engine.pop("no_graphics"),
        no_graphics_monitor=engine.pop("no_graphics_monitor"),
        base_port=env.editor_port if source is None else env.base_port,
        timeout=env.timeout_wait,
        num_areas=env.num_areas,
        env_args=with_teams(source, env.env_args) if needs_teams else env.env_args,
        transport=env.transport,
        **launch,
    )
    channel.configure(**engine)
    pool = PlayerPool(source, env.num_envs, seed, [channel, *(own := list(side_channels))], options)
    if own and not pool.players[0].has_side_channels:
        pool.close()
        pool.require_side_channels("your side channels")
    return pool
