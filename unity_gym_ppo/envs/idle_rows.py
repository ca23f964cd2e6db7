"""Refusing the algorithms and wrappers that would take an idle row for a real one.

Evaluation and training call the same ``step``, and SB3 tells an env nothing about who is calling. So once a row has
been idle, the env looks up the call stack: through its wrappers, to the algorithm that drives them.
"""

import inspect

from gymnasium.vector import VectorEnv
from gymnasium.wrappers import vector
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecMonitor, VecNormalize

from unity_gym_ppo.envs.decision_buffer import DecisionRolloutBuffer


def idle_rows_error(harm: str) -> ValueError:
    return ValueError(f"This game's agents do not all decide together, so some rows are idle. {harm}")


def refuse_callers_that_count_idle_rows() -> None:
    """Any other frame is passed over, since a decorator or a helper may stand between two that matter."""
    frame = inspect.currentframe()
    while frame is not None:
        caller = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames else None
        if isinstance(caller, BaseCallback):  # It steps an env of its own accord, as in an evaluation.
            return
        if isinstance(caller, VecEnv | VectorEnv) and (harm := _harm_of_wrapper(caller)):
            raise idle_rows_error(harm)
        if isinstance(caller, BaseAlgorithm) and frame.f_code.co_name == "collect_rollouts":
            if harm := _harm_of_algorithm(caller):
                raise idle_rows_error(harm)
            return
        frame = frame.f_back


def _harm_of_wrapper(wrapper: object) -> str | None:
    if isinstance(wrapper, VecMonitor):
        return "VecMonitor would count them in episode lengths. Leave it out: the env reports episodes itself."
    if isinstance(wrapper, VecNormalize) and wrapper.training:
        return (
            "VecNormalize would count them in its statistics. Use UnityPPO's policy_kwargs={'normalize': True}, or the "
            "env's transform_observation and transform_reward."
        )
    if isinstance(wrapper, vector.RecordEpisodeStatistics):
        return "RecordEpisodeStatistics would count them in episode lengths. Read infos['final_info']['episode']."
    if isinstance(wrapper, vector.NormalizeReward):
        return "NormalizeReward would count them in its statistics. Use the env's transform_reward."
    if isinstance(wrapper, VecFrameStack):
        return "VecFrameStack would stack them as frames. Stack in Unity instead, on the sensor."
    return None


def _harm_of_algorithm(model: BaseAlgorithm) -> str | None:
    if isinstance(getattr(model, "rollout_buffer", None), DecisionRolloutBuffer):
        return None
    name = type(model).__name__
    has_buffer = getattr(model, "rollout_buffer", None) is not None
    if has_buffer and not hasattr(model.policy, "lstm_actor"):
        remedy = "Pass it rollout_buffer_class=DecisionRolloutBuffer, or use UnityPPO."
    else:
        remedy = "Its buffer cannot leave rows out, so use " + (
            "UnityPPO, with a memory_size." if has_buffer else "UnitySAC."
        )
    return f"{name} would learn from them as if they were real. {remedy}"
