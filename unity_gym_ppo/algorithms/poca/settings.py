"""POCA's settings in ML-Agents' YAML. Nothing here imports torch."""

from unity_gym_ppo.algorithms.ppo.settings import OnPolicyHyperparameters


class YamlHyperparameters(OnPolicyHyperparameters):
    """PPO's, without ``shared_critic``."""
