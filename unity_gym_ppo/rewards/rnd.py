"""Random network distillation: a reward for observations that the agent has rarely met."""

from torch import Tensor

from unity_gym_ppo.config.settings import NoveltySettings
from unity_gym_ppo.networks.body import Body
from unity_gym_ppo.networks.inputs import SensorInputs
from unity_gym_ppo.rewards.built_in import BuiltInSignal, SignalContext
from unity_gym_ppo.rewards.signal import Transitions


class RndSignal(BuiltInSignal):
    """The reward is the error of a network that learns to match a fixed random one."""

    settings_class = NoveltySettings
    bootstrap_endings = True
    learning_rate = 1e-4

    def __init__(self, context: SignalContext, settings: NoveltySettings) -> None:
        super().__init__(context, settings)
        network = context.network(settings.network_settings)
        self.inputs = SensorInputs(context.observation_space, network)
        self.target = Body(self.inputs.shapes, network).requires_grad_(False)
        self.predictor = Body(self.inputs.shapes, network)

    def update_statistics(self, transitions: Transitions) -> None:
        if self.inputs.normalizers:
            self.inputs.update_statistics(transitions.observations, slice(None))

    def forward(self, transitions: Transitions) -> Tensor:
        inputs = self.inputs.prepare(transitions.observations)
        return (self.predictor(inputs) - self.target(inputs)).square().sum(dim=1)

    def compute_loss(self, transitions: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self(transitions).mean()
        return loss, {"Losses/RND Loss": loss}
