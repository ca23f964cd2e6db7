"""From what the user calls a ``source`` to players."""

import argparse
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from mlagents_envs.base_env import BaseEnv

from unity_gym_ppo._arguments import check_integer
from unity_gym_ppo._launch import launch
from unity_gym_ppo.players.base_env_player import BaseEnvPlayer
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.academy import Academy, scene_arguments
from unity_gym_ppo.unity.launch_options import LaunchOptions
from unity_gym_ppo.unity.launcher import find_executable
from unity_gym_ppo.unity.player import Player
from unity_gym_ppo.unity.wire_player import WirePlayer

Source: TypeAlias = "str | os.PathLike[str] | BaseEnv | Callable[..., BaseEnv] | None"


@dataclass(frozen=True)
class PlayerMaker:
    #: Starts the player with the given index and seed.
    start: Callable[[int, int], Player]
    #: Whether a player can be closed and started again, which is the only way to give Unity another seed.
    can_restart: bool
    #: The seed that the source itself brings, for an env that is given none.
    own_seed: int | None = None


def with_agents(source: Source, options: Mapping[str, Any], count: int) -> dict[str, Any]:
    """An env's options, changed to give a simulated scene ``count`` agents unless its ``env_args`` say otherwise."""
    arguments = options.get("env_args", ())
    if catalog.scene_name(source) is None or isinstance(arguments, str):
        return dict(options)
    return {**options, "env_args": ["--agents", str(count), *arguments]}


def with_teams(source: Source, env_args: Sequence[str]) -> list[str]:
    """The arguments that put a PettingZoo env's agents on teams. The user's own ``--teams`` comes later, and wins."""
    return ["--teams"] * (catalog.scene_name(source) or "").startswith("pettingzoo:") + list(env_args)


def resolve_source(source: Source, n_players: int, options: LaunchOptions) -> PlayerMaker:
    check_integer("n_players", n_players, 1)
    if n_players > 1 and (source is None or isinstance(source, BaseEnv)):
        what, remedy = ("The Editor", "a build") if source is None else ("A BaseEnv", "a function that makes one")
        raise ValueError(f"{what} is a single player, so n_players={n_players} needs {remedy} instead.")
    if (own := launch()).size > 1:
        if source is None:
            raise ValueError("The Editor is a single player, so it cannot serve several ranks. Use a build.")
        logs = options.log_folder and os.path.join(options.log_folder, f"rank-{own.rank}")
        options = replace(
            options, base_port=options.base_port and options.base_port + own.local_rank * n_players, log_folder=logs
        )
    if source is None:
        return PlayerMaker(lambda index, seed: WirePlayer(None, index, seed, options), can_restart=False)
    if isinstance(source, BaseEnv):
        return PlayerMaker(lambda *_: BaseEnvPlayer(source, options.float_order, threaded=False), can_restart=False)
    if callable(source):
        return _factory_maker(source, n_players, options)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"Unknown source {source!r}. Choices: a build's path, None for the Editor, 'scene:NAME', 'player:NAME', "
            "'gym:ID', 'pettingzoo:MODULE', a BaseEnv, or a function that makes one."
        )
    if (name := catalog.scene_name(source)) is None:
        command = [str(find_executable(source))]
    elif not str(source).startswith("player:"):
        return _scene_maker(name, options)
    else:
        command = [sys.executable, "-m", "unity_gym_ppo.scenes.player", catalog.locate(name)]
    return PlayerMaker(lambda index, seed: WirePlayer(command, index, seed, options), can_restart=True)


def _scene_maker(name: str, options: LaunchOptions) -> PlayerMaker:
    try:
        arguments, unknown = scene_arguments().parse_known_args(list(options.env_args))
    except argparse.ArgumentError as error:
        raise ValueError(f"Wrong env_args {options.env_args!r}: {error}.") from None
    if unknown:
        raise ValueError(f"Unknown env_args {unknown!r} for a scene in this process. Choices: '--agents', '--teams'.")
    scene_classes = catalog.load(catalog.locate(name), arguments.teams)
    return PlayerMaker(lambda _, seed: Academy(scene_classes, seed, arguments.agents), can_restart=True)


def _factory_maker(factory: Callable[..., BaseEnv], n_players: int, options: LaunchOptions) -> PlayerMaker:
    accepted, bound = inspect.signature(factory).parameters, getattr(factory, "keywords", {})

    def start(index: int, seed: int) -> Player:
        # `UnityEnvironment`'s own argument names, so that a `partial` of it works as it stands.
        offered = {"worker_id": index + launch().local_rank * n_players + bound.get("worker_id", 0), "seed": seed}
        env = factory(**{name: value for name, value in offered.items() if name in accepted})
        if not isinstance(env, BaseEnv):
            raise TypeError(f"The source {factory!r} returned {env!r}, which is not an mlagents_envs BaseEnv.")
        return BaseEnvPlayer(env, options.float_order, threaded=n_players > 1)

    return PlayerMaker(start, can_restart="seed" in accepted, own_seed=bound.get("seed"))
