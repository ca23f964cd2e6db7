"""POCA's update, which is PPO's with a critic that sees the group."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from unity_gym_ppo.algorithms.poca.experience import GroupExperience
from unity_gym_ppo.algorithms.poca.rollout import GroupRollout, group_features
from unity_gym_ppo.algorithms.ppo.loss import actor_loss, clipped_value_loss, critic_loss
from unity_gym_ppo.algorithms.ppo.trainer import PPOTrainer
from unity_gym_ppo.training.experience import NONE
from unity_gym_ppo.training.fast.path import FastPath

_BASELINE_WEIGHT = 0.5  # Beside the value's loss.


class POCATrainer(PPOTrainer):
    _buffer_class, _rollout_class = GroupExperience, GroupRollout

    def make_rollout(self, buffer: Any) -> Any:
        critic: Any = self.state.policy.critic_body
        if critic.usual_size == 1:  # It is set only once, since a change shifts every value.
            sizes = (buffer.columns["members"][: buffer.size] != NONE).sum(axis=1)
            critic.usual_size.fill_(max(self.ranks.gather(int(sizes.max(initial=1)))))
        rollout: Any = super().make_rollout(buffer)
        # A user's loss may change a batch's returns, or pair them with its observations.
        rollout.keeps_mates_together = self._custom_loss() is None
        return rollout

    def loss(self, batch: Any, coefficients: Mapping[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        policy, judged = self.state.policy, batch.of_critic or batch
        of_values, of_baselines, sizes = group_features(policy, batch.group_observations, batch.groups)
        if (memory := policy.critic_memory) is not None:
            of_values = memory.unroll(of_values, judged.sequences.critic_states, judged.sequences.lengths)
            of_baselines = memory.unroll(of_baselines, batch.baseline_states, judged.sequences.lengths)
        values, baselines = (policy.values_of(features, sizes) for features in (of_values, of_baselines))
        distribution = policy.actor_distribution(batch.observations, batch.sequences)
        of_actor, terms = actor_loss(distribution, batch, coefficients, self.settings().joint_ratio)
        of_critic, other_terms = critic_loss(values, judged, coefficients)
        clip_range = coefficients["clip_range"] * self.value_scale
        baseline_loss = clipped_value_loss(baselines, batch.old_baselines, judged.returns, clip_range)
        # With memory, as many sequences may hold more rows or fewer. Ranks weight their gradients by the actor's rows.
        share = len(judged.returns) / len(batch.returns)
        loss = of_actor + share * (of_critic + _BASELINE_WEIGHT * coefficients["vf_coef"] * baseline_loss)
        return loss, {**terms, **other_terms, "baseline_loss": baseline_loss}

    def fast_path(self, for_gradients: bool = True) -> FastPath | None:
        """Only for acting, since groups give each minibatch another shape."""
        return None if for_gradients else super().fast_path(for_gradients)

    def _misfit(self, buffer: Any) -> str | None:
        if buffer.has_lost_members:
            return (
                "Agents have left their group and come back without one, so they get none of its rewards. Unity takes "
                "an agent out of its group when it is disabled. Call RegisterAgent again after SetActive(true)."
            )
        if buffer.has_seen_group or not buffer.size:
            return None
        return (
            "No agent has been in a group so far, so POCA trains each alone, as PPO would do sooner. Register the "
            "agents with a SimpleMultiAgentGroup. In Python, pass a UnityVecEnv without wrappers, which hide groups."
        )

    def _log(self, rollout: Any, statistics: dict[str, float]) -> None:
        super()._log(rollout, statistics)
        names = (f"Policy/{name.capitalize()} Baseline Estimate" for name in self.state.policy.streams)
        means = dict(zip(names, rollout.baselines.sum(axis=0) / max(len(rollout.rows), 1), strict=True))
        self.stats.add_means(self.ranks.mean_of(means, len(rollout.rows)))
