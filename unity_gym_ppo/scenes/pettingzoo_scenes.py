"""The source ``pettingzoo:MODULE``."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo.scenes.env_scene import EnvScene, class_fields
from unity_gym_ppo.scenes.scene import Scene

_COPIES = 8


class Role(EnvScene):
    """The agents of one team that are named alike, in every copy. Those of one copy are a group.

    The first role of a player holds the copies, and steps them for all.
    """

    names: ClassVar[list[Any]]
    make_env: ClassVar[Callable[[], Any]]

    def __init__(self, rng: np.random.Generator, ids: Iterator[int], n_agents: int | None = None) -> None:
        super().__init__(rng, ids, (n_agents or _COPIES) * len(self.names))
        self.has_turn = np.zeros(self.n_agents, bool)
        self._copies: list[_Copy] = []

    def meet(self, scenes: Sequence[Scene]) -> None:
        roles = [scene for scene in scenes if isinstance(scene, Role)]
        self.group_ids[:] = 1 + roles.index(self) + len(roles) * (self.seats // len(self.names))
        for index in range(self.n_agents // len(self.names)) if self is roles[0] else ():
            seats = {
                name: (role, index * len(role.names) + place) for role in roles for place, name in enumerate(role.names)
            }
            self._copies.append(_Copy(type(self).make_env(), seats, int(self.rng.integers(2**31))))
            self.filmed = self._copies[0].env

    def reset(self) -> None:
        self.is_fresh = True
        for copy in self._copies:
            copy.reset(self.parameters)

    def simulate(self) -> None:
        actions: dict[Role, Any] = {}
        for copy in self._copies:
            actions = actions or {role: role.env_actions() for role in copy.roles}
            if not copy.step(actions):
                copy.reset(self.parameters)

    def begin_episode(self, seats: np.ndarray) -> None:
        """Nothing is left to do, since the `_Copy` has already set the first observation."""

    def asking(self, tick: int) -> np.ndarray:
        return self.seats[self.enabled & self.has_turn]

    def release(self) -> None:
        for copy in self._copies:
            copy.env.close()


class _Copy:
    """One env, with PettingZoo's parallel API. ``seats`` has the role and the seat of each agent that it may have."""

    def __init__(self, env: Any, seats: Mapping[Any, tuple[Role, int]], seed: int) -> None:
        self.env, self._seats, self.roles = env, seats, list(dict.fromkeys(role for role, _ in seats.values()))
        self._seed: int | None = seed
        self._playing: list[Any] = []

    def reset(self, parameters: Mapping[str, float]) -> None:
        seed, self._seed = self._seed, None
        for role, seat in self._seats.values():
            role.has_turn[seat] = False
        # As in Unity, agents that are in mid-episode keep their ids.
        self._show(*self.env.reset(seed=seed, options=dict(parameters) or None))
        self._follow_agents()

    def step(self, actions: Mapping[Role, Any]) -> bool:
        """Returns whether any agent is left."""
        seats = self._seats
        own = {name: actions[seats[name][0]][seats[name][1]] for name in self._playing}
        observations, rewards, terminations, truncations, infos = self.env.step(own)
        self._show(observations, infos)
        for name in self._playing:
            role, seat = seats[name]
            role.rewards[seat] += rewards.get(name, 0)
            role.group_rewards[seat] += infos.get(name, {}).get("group_reward", 0)
            if terminations.get(name) or truncations.get(name):
                role.destroy(role.seats[[seat]], interrupted=not terminations.get(name))
        self._follow_agents(ended={name for name in observations if terminations.get(name) or truncations.get(name)})
        return bool(self._playing)

    def _show(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        for name in observations.keys() & self._seats.keys():
            role, seat = self._seats[name]
            role.show(seat, observations[name], infos.get(name, {}))

    def _follow_agents(self, ended: Any = ()) -> None:
        self._playing = [name for name in self.env.agents if name not in ended]
        turn = self.env.aec_env.agent_selection if self.env.metadata.get("takes_turns") else None
        for name in set(self._playing) - self._seats.keys():
            raise ValueError(f"The env has the agent {name!r}, which is not among its possible_agents.")
        for name, (role, seat) in self._seats.items():
            role.has_turn[seat] = turn in (None, name)
            if (name in self._playing) != role.enabled[seat]:
                (role.destroy if role.enabled[seat] else role.spawn)(role.seats[[seat]])


def pettingzoo_scenes(module_name: str, teams: Sequence[str] | None) -> tuple[type[EnvScene], ...]:
    """A behavior for each name that agents have before their number, such as ``adversary`` for ``adversary_0``."""
    module = import_module(module_name)
    if not hasattr(module, "parallel_env") and not hasattr(module, "env"):
        raise ValueError(f"The module {module_name} has no function parallel_env or env, as a PettingZoo env does.")

    def make_env() -> Any:
        if hasattr(module, "parallel_env"):
            return module.parallel_env()
        from pettingzoo.utils.conversions import turn_based_aec_to_parallel

        env = turn_based_aec_to_parallel(module.env())
        env.metadata = {**env.metadata, "takes_turns": True}
        return env

    env, roles, classes = make_env(), dict[tuple[str, int], list[Any]](), []
    team_of = _team_numbers(list(map(str, env.possible_agents)), teams)
    for name in env.possible_agents:
        roles.setdefault((_behavior_of(str(name)), team_of[str(name)]), []).append(name)
    for (behavior, team), names in roles.items():
        fields, *others = (class_fields(env.observation_space(name), env.action_space(name)) for name in names)
        if any(
            (other["spec"], other["action_layout"].space) != (fields["spec"], fields["action_layout"].space)
            for other in others
        ):
            raise ValueError(f"The agents {names} would share a behavior, but their spaces differ. Name them apart.")
        fields.update(behavior=behavior, team=team, names=names, make_env=make_env)
        classes.append(type("Role", (Role,), fields))
    env.close()
    return tuple(classes)


def _behavior_of(agent: str) -> str:
    return re.sub(r"[_ -]?\d+$", "", agent) or "agent"


def _team_numbers(agents: list[str], teams: Sequence[str] | None) -> dict[str, int]:
    """By agent. If ``teams`` is empty, each behavior is a team, or each agent if there is only one behavior."""
    if teams is None:
        return dict.fromkeys(agents, 0)
    behaviors, numbers = list(dict.fromkeys(map(_behavior_of, agents))), dict[str, int]()
    for number, team in enumerate(teams or (behaviors if len(behaviors) > 1 else agents)):
        for name in filter(None, map(str.strip, team.split(","))):
            check_choice("agent in --teams:", name, dict.fromkeys([*agents, *behaviors]))
            for agent in [name] if name in agents else (one for one in agents if _behavior_of(one) == name):
                if numbers.setdefault(agent, number) != number:
                    raise ValueError(f"--teams puts {agent} on two teams.")
    if missing := [agent for agent in agents if agent not in numbers]:
        raise ValueError(f"--teams leaves out {', '.join(missing)}. Put each agent on a team.")
    return numbers
