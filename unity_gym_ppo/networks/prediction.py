"""SB3's ``predict`` around anything that turns a batch into actions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple
from stable_baselines3.common.preprocessing import maybe_transpose

from unity_gym_ppo.players.spaces import DECIDING_KEY, PLAIN_KEY, observation_parts
from unity_gym_ppo.unity.action_layout import ActionLayout

State = tuple[np.ndarray, ...]
#: From a batch of observations and its [B, memory size] memory to actions and the next memory.
Step = Callable[[dict[str, np.ndarray], np.ndarray], tuple[ActionTuple, np.ndarray]]


class _State(tuple[np.ndarray, ...]):
    """A state that remembers the array which was passed as ``episode_start`` when it was made."""

    flags: np.ndarray | None = None

    def __reduce__(self) -> Any:
        return tuple, (tuple(self),)


def predict_with(
    step: Step,
    observation_space: spaces.Space[Any],
    layout: ActionLayout,
    memory_size: int,
    observation: Any,
    state: State | None,
    episode_start: np.ndarray | None,
) -> tuple[Any, State | None]:
    batch, is_batch = _as_batch(observation, observation_space)
    count = len(next(iter(batch.values())))
    flags = episode_start
    if flags is not None and flags is getattr(state, "flags", None):
        # `evaluate_policy` reuses one array, and stops updating it for rows that have played their episodes. Their flag
        # stays True, and would wipe at every step the memory of agents that share a scene with those still counted.
        episode_start = getattr(observation, "dones", flags)
    memory = _memory_before(state if memory_size else None, episode_start if memory_size else None, count, memory_size)
    chosen, next_memory = step(batch, memory)
    if memory_size:
        if DECIDING_KEY in batch:  # An idle row's agent has seen nothing new.
            next_memory = np.where(batch[DECIDING_KEY], next_memory, memory)
        state = _State(np.split(next_memory[None], 2, axis=2))
        state.flags = flags
    actions = layout.to_space(chosen)
    if not is_batch:
        actions = {key: part[0] for key, part in actions.items()} if isinstance(actions, dict) else actions[0, ...]
    return actions, state


def _memory_before(state: State | None, episode_start: np.ndarray | None, count: int, size: int) -> np.ndarray:
    if state is None:
        return np.zeros((count, size), np.float32)
    if (shapes := [np.shape(half) for half in state]) != [(1, count, size // 2)] * 2:
        raise ValueError(
            f"state has the shapes {shapes}, but {count} observations need two of {(1, count, size // 2)}. "
            "Pass what predict returned for the same rows, or None."
        )
    memory = np.concatenate(state, axis=2, dtype=np.float32)[0]
    if episode_start is not None:
        if np.size(episode_start) not in (1, count):
            raise ValueError(
                f"episode_start has the shape {np.shape(episode_start)}, but there are {count} observations."
            )
        memory[np.broadcast_to(np.ravel(episode_start).astype(bool), count)] = 0
    return memory


def _as_batch(observation: Any, space: spaces.Space[Any]) -> tuple[dict[str, np.ndarray], bool]:
    """Returns a copy as a batch, and whether the observation was one."""
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
        raise ValueError("predict got an (observation, info) pair from Gymnasium's reset. Pass the observation alone.")
    expected = dict(space.spaces) if isinstance(space, spaces.Dict) else {PLAIN_KEY: space}
    given = observation_parts(observation)
    batch, batch_shapes = {}, set()
    for key, part in expected.items():
        if key not in given:
            if key == DECIDING_KEY:
                continue
            raise ValueError(f"The observation has the keys {list(given)}, but the policy needs {list(expected)}.")
        values, shape = maybe_transpose(np.asarray(given[key]), part), tuple(part.shape or ())
        if shape not in (values.shape, values.shape[1:]):
            raise ValueError(f"{key} has the shape {values.shape}, but the policy needs {shape}, or a batch of that.")
        batch_shapes.add(values.shape[: values.ndim - len(shape)])
        batch[key] = np.array(
            values[None] if values.shape == shape else values, np.float32 if values.dtype == float else None
        )
    if len(batch_shapes) > 1:
        raise ValueError(f"The parts of the observation have different batch sizes: {sorted(batch_shapes)}.")
    return batch, batch_shapes != {()}
