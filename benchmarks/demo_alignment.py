"""Clone a recording with one discrete branch under both alignments, and score each on held-out episodes."""

import argparse

import numpy as np

from unity_gym_ppo import UnityPPO, load_demo

FOLDS, SEEDS, EPOCHS = 5, (0, 1, 2), 20


def accuracy(model, demo):
    observations = {**demo.observations, "action_mask": demo.action_masks}
    return np.mean(model.predict(observations, deterministic=True)[0] == demo.discrete_actions[:, 0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", help="such as ML-Agents' ExpertPyramid.demo")
    path = parser.parse_args().demo
    demos = {"shifted": load_demo(path, shift_actions=True), "as they stand": load_demo(path, shift_actions=False)}
    folds = np.cumsum(demos["shifted"].starts) % FOLDS
    for trained_on, demo in demos.items():
        scores = {name: np.zeros(len(SEEDS)) for name in demos}
        for seed in SEEDS:
            for fold in range(FOLDS):
                held_out = folds == fold
                model = UnityPPO.from_demo(demo, seed=seed).pretrain(demo[~held_out], EPOCHS)
                for name, other in demos.items():
                    scores[name][seed] += accuracy(model, other[held_out]) * held_out.mean()
        commonest = np.bincount(demo.discrete_actions[:, 0]).max() / len(demo)
        print(f"Trained on actions {trained_on} (the commonest is {commonest:.1%} of {len(demo)}):")
        for name, shares in scores.items():
            print(
                f"  matches the held-out actions {name}: {shares.mean():.1%} ({shares.min():.1%} to {shares.max():.1%})"
            )
