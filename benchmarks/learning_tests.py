"""On how many seeds each trainer passes ML-Agents' own PPO learning tests.

Run it as ``python -m benchmarks.learning_tests`` where ``mlagents`` is installed. Both trainers play the same scene in
this process; ML-Agents' is driven by the controller that mlagents-learn uses.
"""

import argparse
import tempfile
import warnings

import torch

from benchmarks.toy_tasks import TASKS, passed, source_for
from tests.connection import UnityConnection


def train_ours(task, seed):
    from unity_gym_ppo import UnityPPO, UnityVecEnv
    from unity_gym_ppo.config.mlagents_schema import Behavior

    with UnityVecEnv(source_for(task), seed=seed) as env:
        model = UnityPPO("MultiInputPolicy", env, seed=seed, **Behavior(**task.settings()).arguments())
        model.learn(task.steps, lambda *_: model.num_timesteps < task.steps)
        return passed(task, env.player_pool)


def train_mlagents(task, seed):
    from mlagents.plugins.trainer_type import register_trainer_plugins
    from mlagents.trainers.environment_parameter_manager import EnvironmentParameterManager
    from mlagents.trainers.settings import RunOptions
    from mlagents.trainers.simple_env_manager import SimpleEnvManager
    from mlagents.trainers.trainer import TrainerFactory
    from mlagents.trainers.trainer_controller import TrainerController
    from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

    register_trainer_plugins()
    torch.set_num_threads(1)
    behaviors = RunOptions.from_dict({"behaviors": {"Slider": task.settings()}}).behaviors
    connection, parameters = UnityConnection(source_for(task), seed=seed), EnvironmentParameterManager()
    with tempfile.TemporaryDirectory() as folder:
        factory = TrainerFactory(behaviors, folder, True, False, seed, parameters)
        controller = TrainerController(factory, folder, "run", parameters, True, seed)
        controller.start_learning(SimpleEnvManager(connection, EnvironmentParametersChannel()))
    return passed(task, connection.player_pool)


def main():
    trainers = {"unity_gym_ppo": train_ours, "mlagents": train_mlagents}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainers", nargs="+", choices=trainers, default=list(trainers))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    warnings.filterwarnings("ignore")  # The task's pictures are one flat colour.
    print(f"| Test | {' | '.join(options.trainers)} |")
    for name in options.tasks:
        counts = [sum(trainers[each](TASKS[name], seed) for seed in range(options.seeds)) for each in options.trainers]
        print(f"| {name} | {' | '.join(map(str, counts))} |", flush=True)


if __name__ == "__main__":
    main()
