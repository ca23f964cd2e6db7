"""How this trainer's cost changes with players, agents, the length of a run and threading; and against SB3's PPO."""

import argparse
import os
import statistics
import sys
import time
from dataclasses import replace
from functools import partial

from benchmarks.measuring import OURS, measure
from benchmarks.workloads import WORKLOADS


def in_turns(*runs, rounds=3):
    """Each one's median rate."""
    rates = [[run().rate for run in runs] for _ in range(rounds)]
    return list(map(statistics.median, zip(*rates, strict=True)))


def with_peer(peer, **trainers):
    return {**trainers, "mlagents-learn": [peer]} if peer else trainers


def players(peer):
    """Players that wait 10 ms a step."""

    def run(trainer, count, threaded=False):
        config = replace(WORKLOADS["ball"], steps=13_200 * count).config(threaded)
        return partial(measure, trainer, "ball", config, 0, ["--num-envs", count], ["--delay", 0.01])

    one, four, threaded = in_turns(run(OURS, 1), run(OURS, 4), run(OURS, 4, threaded=True))
    print(f"one player {one:,.0f}/s, four {four:,.0f}/s: {four / one:.2f}x; threaded {threaded / one:.2f}x")
    if peer:
        one, four = in_turns(run([peer], 1), run([peer], 4), rounds=1)
        print(f"mlagents-learn: one player {one:,.0f}/s, four {four:,.0f}/s: {four / one:.2f}x")


def waiting(peer):
    """A game that keeps a core busy for 0.3 ms a decision."""
    for count in (1, 2):
        for title, trainer in with_peer(peer, ours=OURS, threaded=OURS).items():
            config = replace(WORKLOADS["ball"], steps=26_400).config(threaded=title == "threaded")
            seeds = range(3 if trainer is OURS else 1)
            runs = [measure(trainer, "ball", config, seed, ["--num-envs", count], ["--work", 0.0003]) for seed in seeds]
            rate, share = (statistics.median(getattr(run, name) for run in runs) for name in ("rate", "waiting"))
            print(f"{title}, {count} busy: {rate:,.0f}/s, and a game waits for {share:.0%} of the run", flush=True)


def start(peer):
    """A game that idles for 3 seconds before it connects."""
    config = replace(WORKLOADS["ball"], steps=1200).config()
    trainers = with_peer(peer, ours=OURS)
    rounds = [
        [measure(trainer, "ball", config, seed, [], ["--loads-slowly"]).start for trainer in trainers.values()]
        for seed in range(3)
    ]
    for title, seconds in zip(trainers, zip(*rounds, strict=True), strict=True):
        print(f"{title}: {statistics.median(seconds):.1f} s to the first decision of a game that idles for 3 s")


def threading(_):
    """A slow player with long updates, and four that wait 10 ms a step, but for one that waits 50."""
    for title, name, steps, count, delay in [
        ("long updates", "gridworld", 3000, 1, ["--delay", 0.01]),
        ("one slow player", "ball", 14_000, 4, ["--delay", 0.01, "--first-is-slow"]),
    ]:
        plain, threaded = (
            measure(
                OURS, name, replace(WORKLOADS[name], steps=steps).config(flag), 0, ["--num-envs", count], delay
            ).rate
            for flag in (False, True)
        )
        print(f"{title}: {plain:,.0f}/s, threaded {threaded:,.0f}/s: {threaded / plain:.2f}x")


def ranks(_):
    """Under torchrun, each with one player that waits 10 ms a step; then one of them 50."""

    def run(count, *arguments):
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            f"--nproc-per-node={count}",
            "--master-addr=127.0.0.1",
        ]
        config = replace(WORKLOADS["ball"], steps=26_400).config()
        return partial(measure, [*torchrun, *OURS[1:]], "ball", config, player_arguments=["--delay", 0.01, *arguments])

    (one, two), uneven = in_turns(run(1), run(2)), run(2, "--first-is-slow")().rate
    print(f"one rank {one:,.0f}/s, two {two:,.0f}/s: {two / one:.2f}x; with one of them slow {uneven / one:.2f}x")


def agents(_):
    """Timed late, since at first many agents' rows wait in open segments and cost no update."""
    config = replace(WORKLOADS["crowd"], steps=900_000).config()
    few, many = (
        1e6 / measure(OURS, "crowd", config, player_arguments=["--agents", count]).late_rate for count in (500, 5000)
    )
    print(f"microseconds a decision: {few:.1f} with 500 agents, {many:.1f} with 5,000: {many / few:.2f}x")


def length(_):
    """Every episode has a new agent id."""
    short, long = (
        measure(OURS, "reborn", replace(WORKLOADS["crowd"], steps=steps).config()).memory
        for steps in (130_000, 1_300_000)
    )
    print(f"peak MB: {short:.0f} over 130,000 steps, {long:.0f} over ten times as many: {long / short:.2f}x")


def cartpole(_):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    from unity_gym_ppo import UnityPPO

    torch.set_num_threads(1)  # The faster choice for SB3 at this size.
    shared = {"n_steps": 256, "batch_size": 64, "n_epochs": 10, "max_grad_norm": 0.5, "device": "cpu"}
    rates = {UnityPPO: [], PPO: []}
    for seed in range(3):
        for algorithm, network in ((UnityPPO, {"hidden_units": 64}), (PPO, {"net_arch": [64, 64]})):
            model = algorithm("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=seed, policy_kwargs=network, **shared)
            began = time.perf_counter()
            rates[algorithm].append(model.learn(16_384).num_timesteps / (time.perf_counter() - began))
    ours, theirs = map(statistics.median, rates.values())
    print(f"CartPole-v1: {ours:,.0f} steps/s, SB3's PPO {theirs:,.0f}: {ours / theirs:.2f}x")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (players, waiting, start, threading, ranks, agents, length, cartpole)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=list(checks), default=list(checks))
    parser.add_argument("--mlagents-learn", type=os.path.abspath, help="that program, to compare its players with")
    options = parser.parse_args()
    for name in options.checks:
        checks[name](options.mlagents_learn)
