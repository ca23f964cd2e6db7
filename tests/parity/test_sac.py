"""SAC's losses and updates, against ML-Agents' on the same weights, batch and noise."""

import numpy as np
import pytest
import torch
from mlagents.trainers import settings as their
from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.buffer import BufferKey, RewardSignalUtil
from mlagents.trainers.sac.optimizer_torch import SACSettings
from mlagents.trainers.sac.trainer import SACTrainer
from mlagents_envs.base_env import BehaviorSpec
from stable_baselines3.common.logger import Logger

from tests.parity.test_networks import checkpoint_of
from tests.parity.test_signals import ACTIONS, ROWS, SENSORS, batches
from unity_gym_ppo import UnitySAC
from unity_gym_ppo.algorithms.sac.loss import ReplayBatch
from unity_gym_ppo.networks.memory import Sequences

TAGS = {"actor_loss": "Policy Loss", "value_loss": "Value Loss", "q1_loss": "Q1 Loss", "q2_loss": "Q2 Loss"}
GAMMAS, LENGTH = {"extrinsic": 0.9, "rnd": 0.7}, 4


def pair(folder, spec, memory_size):
    memory = memory_size and their.NetworkSettings.MemorySettings(LENGTH, memory_size)
    settings = their.TrainerSettings(
        hyperparameters=SACSettings(init_entcoef=0.3, tau=0.1),
        network_settings=their.NetworkSettings(normalize=True, hidden_units=16, memory=memory),
        reward_signals={
            their.RewardSignalType.EXTRINSIC: their.RewardSignalSettings(GAMMAS["extrinsic"]),
            their.RewardSignalType.RND: their.RNDSettings(GAMMAS["rnd"]),
        },
    )
    torch.manual_seed(0)
    trainer, identity = (
        SACTrainer("Toy", 10, settings, True, False, 0, str(folder)),
        BehaviorIdentifiers.from_name_behavior_id("Toy?team=0"),
    )
    trainer.add_policy(identity, trainer.create_policy(identity, spec))
    signals = {name: {"gamma": gamma} for name, gamma in GAMMAS.items()}
    return trainer, lambda: UnitySAC.from_mlagents(
        checkpoint_of(trainer), init_entcoef=0.3, tau=0.1, reward_signals=signals
    )


def same_batch(spec, memory_size):
    (transitions, buffer), rng = batches(spec, scale=1), np.random.default_rng(1)
    dones, rewards = np.array(buffer[BufferKey.DONE]), rng.normal(size=(ROWS, 2)).astype(np.float32)
    masks = np.ones((ROWS, sum(spec.action_spec.discrete_branches)), bool)
    masks[::2, -1:] = False
    buffer[BufferKey.ACTION_MASK].extend(masks.astype(np.float32))
    for name, column in zip(GAMMAS, rewards.T, strict=True):
        buffer[RewardSignalUtil.rewards_key(name)].extend(column)
    sequences = None
    if memory_size:
        states = rng.random((ROWS, memory_size), np.float32)
        buffer[BufferKey.MEMORY].extend(states)
        buffer[BufferKey.CRITIC_MEMORY].extend(0 * states)
        firsts = torch.from_numpy(states[::LENGTH])
        sequences = Sequences(torch.full((ROWS // LENGTH,), LENGTH), firsts, 0 * firsts)
    discounts = torch.tensor([[0 if done else GAMMAS["extrinsic"], GAMMAS["rnd"]] for done in dones])
    named_masks = {"action_mask": torch.from_numpy(masks)} if masks.size else {}
    return ReplayBatch(transitions, named_masks, torch.from_numpy(rewards), discounts, sequences, None), buffer


def with_the_entropy_bonus_of_hybrid_actions(optimizer):
    """ML-Agents gives V a penalty for the continuous part's entropy, if there are branches too."""
    original = optimizer.sac_value_loss
    optimizer.sac_value_loss = lambda log_probs, *rest: original(
        log_probs._replace(continuous_tensor=-log_probs.continuous_tensor), *rest
    )


def update_both(model, optimizer, batch, buffer, seed):
    torch.manual_seed(seed)
    theirs = optimizer.update(buffer, ROWS // LENGTH)
    batch.noise = torch.randn(batch.transitions.continuous_actions.shape, generator=torch.manual_seed(seed))
    _ = batch.transitions.observations, batch.transitions.next_observations
    model._trainer.draw_batch = lambda _: batch
    model.set_logger(Logger(None, []))
    model.train()
    return {name: model.logger.name_to_value[f"train/{name}"] for name in TAGS}, {
        name: theirs[f"Losses/{tag}"] for name, tag in TAGS.items()
    }


@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize(("sensors", "memory_size"), [("vector", None), ("mixed", None), ("vector", 8)])
def test_the_losses_agree_over_several_updates(tmp_path, sensors, memory_size, actions):
    spec = BehaviorSpec(SENSORS[sensors], ACTIONS[actions])
    trainer, imported = pair(tmp_path, spec, memory_size)
    model, optimizer, (batch, buffer) = imported(), trainer.optimizer, same_batch(spec, memory_size)
    if actions == "hybrid":
        with_the_entropy_bonus_of_hybrid_actions(optimizer)
    if actions != "continuous":  # Its target counts masked choices too.
        branches = batch.masks["action_mask"].split(list(spec.action_spec.discrete_branches), dim=1)
        assert optimizer.target_entropy.discrete == pytest.approx(model.critics.target_entropies(None)[: len(branches)])
        targets = [0.2 * branch.sum(dim=1, keepdim=True).log() for branch in branches]
        optimizer.target_entropy = optimizer.target_entropy._replace(discrete=targets)
    if memory_size:  # ML-Agents starts the target's memory with a step of V, and we with one of the target.
        step_of_v = optimizer.critic.critic_pass
        optimizer.critic.critic_pass = lambda *inputs, sequence_length: (
            optimizer.target_network.critic_pass if sequence_length == 1 else step_of_v
        )(*inputs, sequence_length=sequence_length)
    for seed in range(4):
        ours, theirs = update_both(model, optimizer, batch, buffer, seed)
        assert ours == pytest.approx(theirs, abs=1e-5), seed
    is_traced = model._trainer.fast_path() is not None
    assert is_traced == (sensors == "vector" and not memory_size), "so both forms are compared"
    coefficients = [
        optimizer._log_ent_coef.discrete,
        optimizer._log_ent_coef.continuous[: spec.action_spec.continuous_size],
    ]
    torch.testing.assert_close(
        model.critics.entropy["log_coefficients"].data, torch.cat(coefficients).data, atol=1e-6, rtol=0
    )


def test_with_hybrid_actions_only_the_value_loss_differs(tmp_path):
    spec = BehaviorSpec(SENSORS["vector"], ACTIONS["hybrid"])
    trainer, imported = pair(tmp_path, spec, None)
    ours, theirs = update_both(imported(), trainer.optimizer, *same_batch(spec, None), 0)
    assert [name for name in TAGS if abs(ours[name] - theirs[name]) > 1e-5] == ["value_loss"]
