"""The seconds that the bare float32 products and convolutions of a run of `benchmarks.throughput` take.

There is no bias, activation, loss or optimizer, so any trainer that uses these kernels needs at least this.
"""

import timeit
from functools import cache

import torch
from threadpoolctl import threadpool_limits
from torch import nn

from benchmarks.workloads import WORKLOADS

EPOCHS = 3


def least_seconds(call):
    """For one call, on the better number of threads."""
    times = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        with threadpool_limits(threads, "blas"):
            times += timeit.repeat(call, number=10, repeat=7)
    return min(times) / 10


def product(left, right):
    """In the quicker of NumPy and torch, and either way round."""
    pairs = [(left, right), (right.T, left.T)]
    pairs += [(one.numpy(), other.numpy()) for one, other in pairs]
    return min(least_seconds(lambda one=one, other=other: one @ other) for one, other in pairs)


@cache
def dense(n_in, n_out, per_row=1, is_first=False):
    """From a number of rows to a layer's seconds, forwards or both ways. It may see several vectors for each row."""

    @cache
    def seconds(n_rows, learns):
        inputs, weights = torch.rand(int(n_rows * per_row), n_in), torch.rand(n_out, n_in)
        if not learns:
            return product(inputs, weights.T)
        gradient = inputs @ weights.T
        return seconds(n_rows, False) + product(gradient.T, inputs) + (0 if is_first else product(gradient, weights))

    return seconds


def convolutions(shape, *sizes):
    """Likewise, in the quicker layout."""

    @cache
    def seconds(n_rows, learns):
        times = []
        for layout in (torch.contiguous_format, torch.channels_last):
            layers = nn.Sequential(*(nn.Conv2d(*size, bias=False) for size in sizes)).to(memory_format=layout)
            images = torch.rand(n_rows, *shape).contiguous(memory_format=layout)

            def call(layers=layers, images=images):
                outputs = layers(images)
                if learns:
                    outputs.sum().backward()

            with torch.set_grad_enabled(learns):
                times.append(least_seconds(call))
        return min(times)

    return seconds


def body(n_in, width, depth):
    return [dense(n_in, width, is_first=True), *[dense(width, width)] * (depth - 1)]


def floor(name, actor, critic=None):
    workload, critic = WORKLOADS[name], critic or actor
    teams = workload.scene if isinstance(workload.scene, tuple) else [workload.scene]
    batch, buffer, agents = *map(workload.hyperparameters.get, ("batch_size", "buffer_size")), teams[0].default_agents
    n_batches = workload.steps // buffer * buffer / batch
    acting = sum(layer(agents, False) for layer in actor) * len(teams) * workload.steps / agents
    values = sum(layer(batch, False) for layer in critic) * n_batches
    minibatches = sum(layer(batch, True) for layer in actor + critic) * n_batches * EPOCHS
    print(f"{workload.title}, seconds: acting {acting:.2f}, values {values:.2f}, minibatches {minibatches:.2f}")


if __name__ == "__main__":
    floor("ball", body(8, 128, 2))
    floor("crowd", body(8, 128, 2))
    floor("crawler", body(158, 512, 3))
    floor("gridworld", [convolutions((3, 64, 84), (3, 16, 8, 4), (16, 32, 4, 2)), dense(1728, 128), dense(128, 128)])
    # An agent is embedded with its action and without. Two mates share a value, and each has a baseline.
    attention = [*body(336, 512, 1), *body(345, 512, 1), *[dense(512, 512, 2)] * 3, dense(512, 512, 3)]
    floor("soccer", body(336, 512, 2), [*attention, *[dense(512, 512, 1.5)] * 2])
