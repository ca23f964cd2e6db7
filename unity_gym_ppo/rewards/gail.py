"""Generative adversarial imitation: a reward for passing as the recording."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unity_gym_ppo.config.settings import DemoSource, GailSettings
from unity_gym_ppo.networks.body import Body
from unity_gym_ppo.networks.inputs import SensorInputs
from unity_gym_ppo.networks.layers import dense, to_device, xavier
from unity_gym_ppo.rewards.built_in import BuiltInSignal, SignalContext
from unity_gym_ppo.rewards.demo_buffer import DemoBuffer
from unity_gym_ppo.rewards.signal import Transitions

_PENALTY_WEIGHT, _TINY = 10.0, 1e-7
_CODE_SIZE, _INFORMATION_TARGET, _BETA_STEP = 128, 0.5, 5e-4


class _Inputs(NamedTuple):
    """What the discriminator is shown."""

    sensors: dict[str, Tensor]
    actions: Tensor | None  # [B, action inputs + 1]; the last column tells an ending.


class GailSignal(BuiltInSignal):
    """A discriminator estimates the chance that a transition is the expert's. With VAIL it sees a noisy code."""

    settings_class = GailSettings
    settings: GailSettings
    beta: Tensor

    def __init__(self, context: SignalContext, settings: GailSettings) -> None:
        super().__init__(context, settings)
        network = context.network(settings.network_settings)
        self.inputs = SensorInputs(context.observation_space, network)
        self.body = Body(self.inputs.shapes, network, (self.n_action_inputs + 1) * settings.use_actions)
        if settings.use_vail:
            self.code_mean = dense(network.hidden_units, _CODE_SIZE, gain=0.1)
            self.code_std = nn.Parameter(torch.ones(_CODE_SIZE))
            self.register_buffer("beta", torch.zeros(()))  # The price of information in the code.
        self.estimator = xavier(_CODE_SIZE if settings.use_vail else network.hidden_units, 1, gain=0.2)
        self.generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())))

    def get_extra_state(self) -> Tensor:
        return self.generator.get_state()

    def set_extra_state(self, state: Tensor) -> None:
        self.generator.set_state(state.cpu())

    def prepare(self, strength: float, open_demo: Callable[[DemoSource], DemoBuffer]) -> None:
        self._expert = open_demo(self.settings)
        # The recording alone sets the scale, so that it does not drift with the learner.
        self.inputs.update_statistics(self._expert.columns, slice(None), restart=True)

    def forward(self, transitions: Transitions) -> Tensor:
        estimates, _ = self._estimate(self._of_learner(transitions), noisy=False)
        return -torch.log(1 - estimates * (1 - _TINY))

    def compute_loss(self, transitions: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        learner, expert = self._of_learner(transitions), self._of_expert(len(transitions.rewards))
        (learner_estimates, learner_codes), (expert_estimates, expert_codes) = (
            self._estimate(learner),
            self._estimate(expert),
        )
        loss = -(torch.log(expert_estimates + _TINY) + torch.log(1 - learner_estimates + _TINY)).mean()
        terms = {
            "Losses/GAIL Loss": loss,
            "Policy/GAIL Policy Estimate": learner_estimates.mean(),
            "Policy/GAIL Expert Estimate": expert_estimates.mean(),
        }
        if self.settings.use_vail:
            variance = self.code_std.square()
            spread = 0.5 * (learner_codes.square() + expert_codes.square()) + variance - variance.log() - 1
            terms["Losses/GAIL KL Loss"] = information = spread.sum(dim=1).mean()
            loss = loss + self.beta * (information - _INFORMATION_TARGET)
            self.beta = (self.beta + _BETA_STEP * (information.detach() - _INFORMATION_TARGET)).clamp(min=0)
            terms["Policy/GAIL Beta"] = self.beta
        terms["Policy/GAIL Grad Mag Loss"] = penalty = _PENALTY_WEIGHT * self._gradient_penalty(learner, expert)
        return loss + penalty, terms

    def _of_learner(self, transitions: Transitions) -> _Inputs:
        dones = transitions.terminated | transitions.truncated
        return self._inputs_of(
            transitions.observations, transitions.continuous_actions, transitions.discrete_actions, dones
        )

    def _of_expert(self, count: int) -> _Inputs:
        """Drawn with replacement, so that a recording may be shorter than a minibatch."""
        rows, device = torch.randint(len(self._expert), (count,), generator=self.generator).numpy(), self._device
        sensors = self.inputs.as_floats(self._expert.observations(rows, device))
        dones = to_device(self._expert.demo.dones[rows], device)
        return self._inputs_of(sensors, *self._expert.actions(rows, device), dones)

    def _inputs_of(self, sensors: dict[str, Tensor], continuous: Tensor, discrete: Tensor, dones: Tensor) -> _Inputs:
        if not self.settings.use_actions:
            return _Inputs(sensors, None)
        return _Inputs(sensors, torch.cat([self.flat_actions(continuous, discrete), dones[:, None]], dim=1))

    def _estimate(self, given: _Inputs, noisy: bool = True) -> tuple[Tensor, Tensor]:
        """Returns [B] chances, and the features that they come from, before any noise."""
        seen = features = self.body(self.inputs.prepare(given.sensors), given.actions)
        if self.settings.use_vail:
            seen = features = self.code_mean(features)
            if noisy:
                seen = features + self.code_std * to_device(
                    torch.randn(features.shape, generator=self.generator), self._device
                )
        return self.estimator(seen).sigmoid().squeeze(1), features

    def _gradient_penalty(self, learner: _Inputs, expert: _Inputs) -> Tensor:
        """Between the two, the estimate's slope over all sensors together should be 1."""

        def mix(own: Tensor, other: Tensor) -> Tensor:
            return other.lerp(own, to_device(torch.rand(own.shape, generator=self.generator), own.device))

        sensors = {key: mix(values, expert.sensors[key]).requires_grad_() for key, values in learner.sensors.items()}
        actions = None if learner.actions is None or expert.actions is None else mix(learner.actions, expert.actions)
        estimates, _ = self._estimate(_Inputs(sensors, actions))
        slopes = torch.autograd.grad(estimates.sum(), list(sensors.values()), create_graph=True, materialize_grads=True)
        lengths = (torch.cat([slope.flatten(1) for slope in slopes], dim=1).square().sum(dim=1) + _TINY).sqrt()
        return (lengths - 1).square().mean()

    @property
    def _device(self) -> torch.device:
        return self.estimator.weight.device
