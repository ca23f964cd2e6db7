from unity_gym_ppo import UnityPolicy
from unity_gym_ppo.networks.layers import swish_layers


class DeepValues(UnityPolicy):
    def make_value_head(self, n_features):
        return swish_layers(n_features, 5, 1).append(super().make_value_head(5))
