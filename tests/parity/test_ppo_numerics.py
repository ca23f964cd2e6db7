"""One whole update, on the same experience and weights, here and in ML-Agents' own trainer."""

import numpy as np
import pytest
import torch
from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.buffer import BufferKey, RewardSignalUtil
from mlagents.trainers.ppo.optimizer_torch import PPOSettings
from mlagents.trainers.ppo.trainer import PPOTrainer
from mlagents.trainers.settings import NetworkSettings, TrainerSettings
from mlagents.trainers.torch_entities.action_log_probs import LogProbsTuple
from mlagents.trainers.torch_entities.agent_action import AgentAction
from mlagents.trainers.torch_entities.utils import ModelUtils
from mlagents.trainers.trajectory import AgentExperience, Trajectory
from mlagents_envs.base_env import ActionSpec, ActionTuple, BehaviorSpec

from tests.toy_scenes import Toy
from unity_gym_ppo import UnityPolicy, UnityPPO, UnityVecEnv
from unity_gym_ppo.algorithms.ppo.loss import clipped_value_loss
from unity_gym_ppo.algorithms.ppo.rollout import Rollout
from unity_gym_ppo.checkpoints.mlagents.weights import matching_tensors
from unity_gym_ppo.rewards.registry import read_streams
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.scene import vector_sensor

TOLERANCE = {"atol": 1e-5, "rtol": 0}
NAME = "Toy?team=0"


class Noise(Toy):
    default_agents = 6
    max_step = 11

    def observe(self, seats):
        return [
            np.float32(self.rng.normal(1, 2, (len(seats), *sensor.shape))) for sensor in self.spec.observation_specs
        ]

    def allowed(self, seats):
        allowed = self.rng.random(super().allowed(seats).shape) < 0.7
        allowed[:, 1::3] = True
        return allowed

    def simulate(self):
        self.rewards += self.rng.normal(size=self.n_agents)
        self.end_episode(np.flatnonzero(self.rng.random(self.n_agents) < 0.1))


class TorchOnly(UnityPolicy):
    """A subclass never takes the fast path."""


def matching_weights(policy, actor, critic):
    """Pairs of our tensor and ML-Agents', sharing memory with the networks."""
    tensors = ({name: weight.detach() for name, weight in network.named_parameters()} for network in (actor, critic))
    return [pair for _, *pair in matching_tensors(policy, *tensors)]


def copy_network(policy, trainer):
    for ours, theirs in matching_weights(policy, trainer.policy.actor, trainer.optimizer.critic):
        theirs.copy_(ours)
    for network in (trainer.policy.actor, trainer.optimizer.critic):
        network.update_normalization = lambda buffer: None
        for ours, theirs in zip(policy.inputs.normalizers, network.network_body.processors, strict=True):
            count, mean, squares = ours.get_extra_state()
            theirs.normalizer.normalization_steps.fill_(count[0])
            theirs.normalizer.running_mean.copy_(mean)
            theirs.normalizer.running_variance.copy_(squares)


def as_trajectories(experience, size):
    columns, sensors = experience.columns, [experience.observations[key] for key in ("obs_0", "obs_1")]
    masks = experience.observations.get("action_mask")
    rows, lengths = experience.finished_segments()
    for segment in np.split(rows, np.cumsum(lengths)[:-1]):
        steps = [
            AgentExperience(
                obs=[sensor[row] for sensor in sensors],
                reward=columns["rewards"][row],
                done=columns["terminated"][row],
                action=ActionTuple(columns["actions"][row, :size], columns["actions"][row, size:]),
                action_probs=LogProbsTuple(columns["log_probs"][row, :size], columns["log_probs"][row, size:]),
                action_mask=None if masks is None else [~masks[row]],
                prev_action=columns["actions"][row, size:],
                interrupted=False,
                memory=None,
                group_status=[],
                group_reward=0,
            )
            for row in segment
        ]
        yield Trajectory(steps, [sensor[columns["next_row"][segment[-1]]] for sensor in sensors], [], "agent", NAME)


@pytest.mark.parametrize("policy_class", [UnityPolicy, TorchOnly])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("actions", [ActionSpec(3, ()), ActionSpec(0, (3, 2, 4)), ActionSpec(2, (3, 3))])
def test_an_update_agrees_with_mlagents(tmp_path, monkeypatch, actions, shared, policy_class):
    monkeypatch.setattr(Noise, "spec", BehaviorSpec([vector_sensor(5), vector_sensor(2)], actions))
    monkeypatch.setitem(catalog.SCENES, "noise", f"{__name__}:Noise")
    linear = dict.fromkeys(["learning_rate_schedule", "clip_range_schedule", "ent_coef_schedule"], "linear")
    network = {"normalize": True, "hidden_units": 32}
    model = UnityPPO(
        policy_class,
        UnityVecEnv("scene:noise"),
        time_horizon=7,
        max_steps=1000,
        seed=0,
        policy_kwargs={**network, "shared_critic": shared},
        **linear,
    )
    model.learn(1, lambda *_: model.num_timesteps < 300)
    policy, experience = model.policy, model._collector.experience
    # Away from the acting policy, so that some ratios are clipped.
    generator = torch.Generator().manual_seed(0)
    for weight in policy.action_head.parameters():
        weight.data += 0.07 * torch.randn(weight.shape, generator=generator)
    model.batch_size = experience.n_finished

    hyperparameters = PPOSettings(batch_size=model.batch_size, shared_critic=shared)
    settings = TrainerSettings(
        hyperparameters=hyperparameters, network_settings=NetworkSettings(**network), max_steps=1000
    )
    trainer = PPOTrainer("Toy", 10, settings, True, False, 0, str(tmp_path))
    identity = BehaviorIdentifiers.from_name_behavior_id(NAME)
    trainer.add_policy(identity, trainer.create_policy(identity, Noise.spec))
    copy_network(policy, trainer)
    for trajectory in as_trajectories(experience, actions.continuous_size):
        trainer._process_trajectory(trajectory)
    trainer.policy.set_step(model.num_timesteps)
    buffer = trainer.update_buffer

    rollout = Rollout(
        experience,
        policy,
        read_streams(model.reward_signals, model.gamma),
        model.training_state.rewards,
        model.gae_lambda,
    )
    # ML-Agents stores its returns under the key of its values, which is also why its value clip never takes effect.
    assert RewardSignalUtil.value_estimates_key("extrinsic") == RewardSignalUtil.returns_key("extrinsic")
    sensors = [torch.from_numpy(experience.observations[key][rollout.rows]) for key in ("obs_0", "obs_1")]
    values = trainer.optimizer.critic.critic_pass(sensors)[0]["extrinsic"].detach()
    np.testing.assert_allclose(rollout.values[:, 0], values, **TOLERANCE)
    np.testing.assert_allclose(rollout.returns[:, 0], buffer[RewardSignalUtil.returns_key("extrinsic")], **TOLERANCE)
    np.testing.assert_allclose(rollout.advantages, buffer[BufferKey.ADVANTAGES], **TOLERANCE)

    observations = {key: torch.from_numpy(column[rollout.rows]) for key, column in experience.observations.items()}
    distribution = policy.get_distribution(observations)
    masks = torch.tensor(np.array(buffer[BufferKey.ACTION_MASK]))
    theirs = trainer.policy.actor.get_stats(sensors, AgentAction.from_buffer(buffer), masks)
    log_probs = distribution.log_prob_parts(torch.from_numpy(experience.columns["actions"][rollout.rows]))
    torch.testing.assert_close(log_probs, theirs["log_probs"].flatten(), **TOLERANCE)
    torch.testing.assert_close(distribution.entropy(), theirs["entropy"], **TOLERANCE)

    losses, backward = [], torch.Tensor.backward
    with monkeypatch.context() as patch:  # ML-Agents reports no total loss.
        patch.setattr(torch.Tensor, "backward", lambda loss: losses.append(loss.item()) or backward(loss))
        trainer._update_policy()
    before = policy.parameters_to_vector()
    model.train()
    assert len(losses) == 3
    assert model.logger.name_to_value["train/clip_fraction"] > 0.02
    assert model.logger.name_to_value["train/loss"] == pytest.approx(np.mean(losses), abs=1e-5)
    assert np.median(np.abs(policy.parameters_to_vector() - before)) > 3e-4
    for ours, expected in matching_weights(policy, trainer.policy.actor, trainer.optimizer.critic):
        torch.testing.assert_close(ours, expected, **TOLERANCE)


def test_the_clipped_value_loss_is_mlagents_formula():
    values, old_values, returns = torch.randn(3, 50, 2, generator=torch.Generator().manual_seed(0))
    values.requires_grad_()
    by_stream = [dict(enumerate(table.T)) for table in (values, old_values, returns)]
    losses = (
        clipped_value_loss(values, old_values, returns, 0.2),
        ModelUtils.trust_region_value_loss(*by_stream, 0.2, torch.ones(50)),
    )
    torch.testing.assert_close(*losses, **TOLERANCE)
    torch.testing.assert_close(*(torch.autograd.grad(loss, values) for loss in losses), **TOLERANCE)
