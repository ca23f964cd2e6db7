"""The seconds that torch's bare float32 products and convolutions take for a run of Crawler and of GridWorld.

There is no bias, activation, loss or optimizer, so any trainer that uses these kernels needs at least this.
"""

import timeit
from itertools import pairwise

import torch
from torch import nn

from benchmarks.workloads import WORKLOADS

EPOCHS = 3
ACTOR_AND_CRITIC = 2


def dense(*sizes):
    return [nn.Linear(*pair, bias=False) for pair in pairwise(sizes)]


def least_seconds(call):
    """For one call, on the better number of threads."""
    times = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        times += timeit.repeat(call, number=10, repeat=7)
    return min(times) / 10


def floor(workload, layers):
    body, [sensor] = nn.Sequential(*layers), workload.scene.spec.observation_specs
    batch, agents = workload.hyperparameters["batch_size"], workload.scene.default_agents
    buffer = workload.hyperparameters["buffer_size"]
    trained = workload.steps // buffer * buffer
    rows = torch.rand(batch, *sensor.shape)
    if rows.ndim == 4:
        body, rows = body.to(memory_format=torch.channels_last), rows.contiguous(memory_format=torch.channels_last)
    minibatches = least_seconds(lambda: body(rows).sum().backward()) * ACTOR_AND_CRITIC * EPOCHS * trained / batch
    with torch.inference_mode():
        acting = least_seconds(lambda: body(rows[:agents])) * workload.steps / agents
        values = least_seconds(lambda: body(rows)) * trained / batch
    print(f"{workload.title}, seconds: acting {acting:.1f}, values {values:.1f}, minibatches {minibatches:.1f}")


if __name__ == "__main__":
    floor(WORKLOADS["crawler"], dense(158, 512, 512, 512))
    convolutions = [nn.Conv2d(3, 16, 8, 4, bias=False), nn.Conv2d(16, 32, 4, 2, bias=False)]
    floor(WORKLOADS["gridworld"], [*convolutions, nn.Flatten(), *dense(32 * 6 * 9, 128, 128)])
