"""This checkout against an earlier one: ``python -m benchmarks.against_release FOLDER [weights] [speed] [pinned]``.

``weights`` trains each case from one seed in both, and prints the largest difference between their weights.
``speed`` prints, for each workload of `benchmarks.throughput`, the ratio of the medians of decisions per second.
``pinned`` does the same with both at once, each with its player on one core, so that they meet the same noise.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
SMALL = {"hidden_units": 16, "normalize": True}
MEMORY = {**SMALL, "memory_size": 8, "sequence_length": 4}
SIGNALS = {"extrinsic": {}, "curiosity": {}, "rnd": {}, "gail": {"demo_path": "a.demo", "use_vail": True}}
IMITATION = {"reward_signals": SIGNALS, "behavioral_cloning": {"demo_path": "a.demo"}}
# name -> the algorithm, the scene and the settings.
CASES = {
    "PPO, continuous": ("UnityPPO", "ball", {"policy_kwargs": SMALL}),
    "PPO, hybrid and masked": ("UnityPPO", "forage", {"policy_kwargs": SMALL, "max_grad_norm": 0.5}),
    "PPO, shared critic": ("UnityPPO", "basic", {"policy_kwargs": {"shared_critic": True}, "clip_range_vf": 0.1}),
    "PPO, conditional sigma": ("UnityPPO", "ball", {"policy_kwargs": {**SMALL, "conditional_sigma": True}}),
    "PPO, memory": ("UnityPPO", "hallway", {"policy_kwargs": MEMORY}),
    "PPO, camera": ("UnityPPO", "gridworld", {"policy_kwargs": SMALL}),
    "PPO, entities": ("UnityPPO", "sorter", {"policy_kwargs": SMALL}),
    "PPO, signals and cloning": ("UnityPPO", "forage", {"policy_kwargs": MEMORY, **IMITATION}),
    "PPO, preset": ("UnityPPO", "forage", {"policy_kwargs": SMALL, "preset": "auto"}),
    "POCA": ("UnityPOCA", "sacrifice", {"policy_kwargs": SMALL}),
    "POCA, memory and preset": ("UnityPOCA", "sacrifice", {"policy_kwargs": MEMORY, "preset": "auto"}),
    "SAC, continuous": ("UnitySAC", "ball", {"policy_kwargs": SMALL}),
    "SAC, hybrid and masked": ("UnitySAC", "forage", {"policy_kwargs": SMALL}),
    "SAC, memory": ("UnitySAC", "hallway", {"policy_kwargs": MEMORY}),
    "SAC, signals and cloning": ("UnitySAC", "forage", {"policy_kwargs": SMALL, **IMITATION}),
}


def train_cases():
    """The weights after one update and after several, with whichever package is importable."""
    import unity_gym_ppo
    from unity_gym_ppo import UnityPPO, UnityVecEnv, record_demo, train

    record_demo(UnityPPO("MlpPolicy", env := UnityVecEnv("scene:forage"), seed=0), env, "a.demo", 2)
    results = {}
    for name, (algorithm, scene, settings) in CASES.items():
        own = {"buffer_size": 256, "time_horizon": 8} if algorithm != "UnitySAC" else {"steps_per_update": 40}
        env = UnityVecEnv(f"scene:{scene}")
        model = getattr(unity_gym_ppo, algorithm)("MlpPolicy", env, batch_size=64, seed=1, **own, **settings)
        while not model.policy.optimizer.state:
            model.learn(1, reset_num_timesteps=False)
        results[name] = [flat(model), flat(model.learn(1000, reset_num_timesteps=False))]
    self_play = {"save_steps": 300, "team_change": 600, "swap_steps": 100}
    behavior = {"hyperparameters": {"buffer_size": 256, "batch_size": 64}, "time_horizon": 8, "self_play": self_play}
    results["train, self-play"] = [
        flat(
            train({"default_settings": {**behavior, "max_steps": steps}}, "scene:duel", seed=1, force=True).models[
                "Duel"
            ]
        )
        for steps in (450, 2000)
    ]
    torch.save(results, "weights.pt")


def flat(model):
    networks = [state for name, state in model.get_parameters().items() if not name.endswith("optimizer")]
    # A normalizer keeps sums over all its rows. Compare the mean and the deviation, which are what the network uses.
    tensors = [
        torch.stack([one[1], (one[2] / one[0]).sqrt()]) if key.endswith("_extra_state") else one
        for state in networks
        for key, one in state.items()
    ]
    return torch.cat([tensor.flatten().double() for tensor in tensors])


def weights_of(checkout):
    with tempfile.TemporaryDirectory() as scratch:
        code = f"import runpy; runpy.run_path({__file__!r})['train_cases']()"
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        subprocess.run([sys.executable, "-c", code], cwd=scratch, env=environment, check=True, stdout=subprocess.PIPE)
        return torch.load(Path(scratch, "weights.pt"))


def compare_weights(earlier):
    ours, theirs = weights_of(ROOT), weights_of(earlier)
    for name in ours:
        first, later = ((own - other).abs().max() for own, other in zip(ours[name], theirs[name], strict=True))
        print(f"{name}: {first:.1e} after one update, {later:.1e} after several", flush=True)


def compare_speed(earlier, names, n_seeds, is_pinned):
    from benchmarks.measuring import OURS, measure
    from benchmarks.workloads import WORKLOADS

    def run(name, seed, checkout, core):
        if is_pinned:
            os.sched_setaffinity(0, {core})  # Of this thread, and so of the processes that it starts.
        return measure(["env", f"PYTHONPATH={checkout}", *OURS], name, WORKLOADS[name].config(), seed)

    for name in names or WORKLOADS:
        runs = {ROOT: [], earlier: []}
        for seed in range(n_seeds):
            with ThreadPoolExecutor(2 if is_pinned else 1) as pool:
                for checkout, own in zip(
                    runs, pool.map(partial(run, name, seed), runs, [seed % 2, 1 - seed % 2]), strict=True
                ):
                    runs[checkout].append(own)
        ours, theirs = (statistics.median(one.rate for one in own) for own in runs.values())
        by_seed = " ".join(f"{own.rate / other.rate:.2f}" for own, other in zip(*runs.values(), strict=True))
        print(f"{WORKLOADS[name].title}: {ours:,.0f}, {theirs:,.0f}/s: {ours / theirs:.2f}x ({by_seed})", end="; ")
        peaks = (statistics.median(one.memory for one in own) for own in runs.values())
        print("peak MB {:.0f}, {:.0f}".format(*peaks), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=lambda text: Path(text).resolve(), help="a checkout of the earlier commit")
    parser.add_argument("checks", nargs="+", choices=["weights", "speed", "pinned"])
    parser.add_argument("--workloads", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if "weights" in options.checks:
        compare_weights(options.earlier)
    for check in sorted({*options.checks} - {"weights"}):
        compare_speed(options.earlier, options.workloads, options.seeds, check == "pinned")


if __name__ == "__main__":
    main()
