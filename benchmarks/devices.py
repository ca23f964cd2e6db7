"""Transitions per second on a GPU against the CPU, in this process, and which of them ``device="auto"`` takes."""

import time

from unity_gym_ppo import UnityPPO, UnityVecEnv

# scene, batch size, hidden units, layers
WORKLOADS = [
    ("ball", 64, 128, 2),
    ("ball", 1024, 128, 2),
    ("ball", 2048, 512, 3),
    ("sorter", 512, 128, 2),
    ("gridworld", 256, 128, 1),
]
BUFFER = 8192


def build(workload, device):
    scene, batch_size, hidden_units, num_layers = workload
    network = {"hidden_units": hidden_units, "num_layers": num_layers}
    env = UnityVecEnv(f"scene:{scene}", seed=0)
    return UnityPPO(
        "MultiInputPolicy", env, buffer_size=BUFFER, batch_size=batch_size, policy_kwargs=network, device=device
    )


def rate(workload, device):
    model = build(workload, device).learn(1)  # The first update pays for warming up.
    start = time.perf_counter()
    return model.learn(BUFFER).num_timesteps / (time.perf_counter() - start)


if __name__ == "__main__":
    for workload in WORKLOADS:
        cpu, gpu = rate(workload, "cpu"), rate(workload, "cuda")
        chosen = build(workload, "auto").device
        print(f"{workload}: cpu {cpu:,.0f}, cuda {gpu:,.0f}, ratio {gpu / cpu:.2f}; auto takes {chosen}", flush=True)
