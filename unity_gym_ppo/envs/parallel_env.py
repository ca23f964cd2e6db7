"""A Unity game as a PettingZoo ``ParallelEnv``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple

from unity_gym_ppo.envs.adapter import VecEnvAdapter, public_info
from unity_gym_ppo.envs.vec_env import UnityVecEnv
from unity_gym_ppo.players.behaviors import every_behavior, wait_for_behavior
from unity_gym_ppo.players.sources import Source
from unity_gym_ppo.players.spaces import DECIDING_KEY, action_space_of, observation_space_of
from unity_gym_ppo.unity.action_layout import ActionLayout
from unity_gym_ppo.unity.reports import idle_actions

_NEEDS = "UnityParallelEnv needs the extra [pettingzoo], and Python 3.11 or later."
try:
    import pettingzoo
except ImportError:
    raise ImportError(_NEEDS) from None
# On Python 3.10, mlagents-envs brings PettingZoo 1.15, whose tools expect another reset and step.
if [int(part) for part in pettingzoo.__version__.split(".")[:2]] < [1, 25]:
    raise ImportError(f"{_NEEDS} PettingZoo {pettingzoo.__version__} is too old.")


class _SeveralBehaviors(UnityVecEnv):
    """Starts the game and gives each behavior its rows. Its own ``step`` would serve only the first."""

    def _choose_behaviors(self, behavior: Any) -> list[str]:
        if behavior is None:
            return every_behavior(self.player_pool)
        wanted = [behavior] if isinstance(behavior, str) else behavior
        if not wanted:
            raise ValueError("behavior must name at least one behavior, or be None for all.")
        return list(dict.fromkeys(wait_for_behavior(self.player_pool, name) for name in wanted))


class _Branches(spaces.MultiDiscrete):
    """Also samples under an observation's flat ``action_mask``, which is what PettingZoo's tools hand it."""

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if isinstance(mask, np.ndarray):
            mask = tuple(np.split(mask.astype(np.int8), np.cumsum(self.nvec)[:-1]))
        return super().sample(mask, probability)


class _Hybrid(spaces.Dict):
    """A hybrid action space that hands a flat ``action_mask`` on to its discrete part."""

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        return super().sample(
            {"continuous": None, "discrete": mask} if isinstance(mask, np.ndarray) else mask, probability
        )


def _maskable(space: spaces.Space[Any]) -> spaces.Space[Any]:
    if isinstance(space, spaces.Dict):
        return _Hybrid({key: _maskable(part) for key, part in space.items()})
    return _Branches(space.nvec) if isinstance(space, spaces.MultiDiscrete) else space


class UnityParallelEnv(VecEnvAdapter, pettingzoo.ParallelEnv):
    """Every agent of every behavior, named ``BEHAVIOR?team=N/ROW``.

    An agent whose episode ends leaves ``agents`` until the next `reset`; in the game it meanwhile gets zeros, or the
    first action that its mask allows. An agent whose observation has ``deciding`` 0 is not asking, and needs no action.

    Args:
        source: As for `UnityVecEnv`.
        behavior: A name or several. By default, all that ask at the first reset and have no ``other_policies`` entry.
        render_mode: ``"rgb_array"`` or None.
        options: `UnityVecEnv`'s other arguments.
    """

    metadata = {"name": "unity_gym_ppo", "render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        source: Source,
        *,
        behavior: str | Sequence[str] | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self._adopt(_SeveralBehaviors(source, behavior=behavior, **options), render_mode)  # type: ignore[arg-type]
        self.behavior_specs = {name: self.vec_env.player_pool.specs[name] for name in self.vec_env.row_tables.tables}
        self._layouts = {
            name: ActionLayout(action_space_of(spec.action_spec)) for name, spec in self.behavior_specs.items()
        }
        self._agent_rows = {
            f"{name}/{row}": (name, row)
            for name, table in self.vec_env.row_tables.tables.items()
            for row in range(table.n_rows)
        }
        self.possible_agents = list(self._agent_rows)
        specs = {agent: self.behavior_specs[name] for agent, (name, _) in self._agent_rows.items()}
        self.observation_spaces = {agent: observation_space_of(spec) for agent, spec in specs.items()}
        self.action_spaces = {agent: _maskable(action_space_of(spec.action_spec)) for agent, spec in specs.items()}
        self.agents: list[str] = []
        self._finished: set[str] = set()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        if seed is not None:
            self.vec_env.seed(seed)
        self.vec_env.row_tables.reset()
        self._finished.clear()
        self.agents = self._present()
        return self._observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            raise ValueError("Call reset() before step(), also after every agent's episode has ended.")
        if unknown := sorted(map(repr, actions.keys() - self._agent_rows.keys())):
            raise ValueError(f"There are actions for {', '.join(unknown)}, but the agents are {self.agents}.")
        outcomes = self.vec_env.row_tables.step({name: self._gather(name, actions) for name in self._layouts})
        reported = list(dict.fromkeys(self.agents + self._present()))
        observations, rewards, terminations, truncations, infos = self._observe(reported), {}, {}, {}, {}
        for agent in reported:
            name, row = self._agent_rows[agent]
            info = outcomes[name].infos[row]
            rewards[agent], infos[agent] = float(outcomes[name].rewards[row]), public_info(info)
            truncations[agent] = info.get("TimeLimit.truncated", False)
            terminations[agent] = "episode" in info and not truncations[agent]
            if "episode" in info:
                observations[agent] = info["terminal_observation"]
                self._finished.add(agent)
        self.agents = [agent for agent in reported if agent not in self._finished]
        return observations, rewards, terminations, truncations, infos

    def _present(self) -> list[str]:
        tables = self.vec_env.row_tables.tables
        return [
            agent
            for agent, (name, row) in self._agent_rows.items()
            if tables[name].occupied[row] and agent not in self._finished
        ]

    def _observe(self, agents: Sequence[str]) -> dict[str, Any]:
        tables = {name: table.observations() for name, table in self.vec_env.row_tables.tables.items()}
        places = {agent: self._agent_rows[agent] for agent in agents}
        return {
            agent: {key: column[row] for key, column in tables[name].items()} for agent, (name, row) in places.items()
        }

    def _gather(self, behavior: str, actions: Mapping[str, Any]) -> ActionTuple:
        layout, rows = self._layouts[behavior], self.vec_env.row_tables.deciding_rows(behavior)
        masks = self.vec_env.row_tables.tables[behavior].masks
        chosen = layout.spec.empty_action(len(rows)) if masks is None else idle_actions(layout.spec, masks[rows])
        for place, agent in enumerate(f"{behavior}/{row}" for row in rows):
            if agent in self._finished:
                continue
            if agent not in actions:
                raise ValueError(f"{agent} has {DECIDING_KEY} 1, so it needs an action.")
            try:
                action = layout.from_space([actions[agent]], 1, np.zeros(1, int))
            except ValueError as error:
                raise ValueError(f"Wrong action for {agent}: {error}") from None
            chosen.continuous[place], chosen.discrete[place] = action.continuous[0], action.discrete[0]
        return chosen
