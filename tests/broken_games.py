"""Games with one fault each, and what a user who follows the warning's advice would change."""

from typing import NamedTuple

import numpy as np
from mlagents_envs.base_env import ActionSpec, ActionTuple, BehaviorSpec

from unity_gym_ppo.scenes.scene import Scene, vector_sensor


class Aim(Scene):
    """Copy a cue of two numbers, which changes with every step. The expert earns 2 an episode."""

    behavior = "Aim"
    spec = BehaviorSpec([vector_sensor(2, "Cue")], ActionSpec(2, ()))
    default_agents = 16
    max_step = 20
    offset, scale, pay = 0, 1, 0.1

    def build(self):
        self.cue = np.zeros((self.n_agents, 2), np.float32)

    def begin_episode(self, seats):
        self.cue[seats] = self.rng.uniform(-0.8, 0.8, (len(seats), 2))

    def observe(self, seats):
        return [np.float32(self.offset + self.scale * self.cue[seats])]

    def simulate(self):
        self.rewards += self.pay * (1 - self.miss())
        self.cue[:] = self.rng.uniform(-0.8, 0.8, self.cue.shape)

    def miss(self):
        return np.square(self.continuous - self.cue).sum(axis=1)

    def expert(self, seats):
        return ActionTuple(self.cue[seats])


class FarAway(Aim):
    offset, scale = 20_000, 1000


class Unset(Aim):
    def observe(self, seats):
        return [self.cue[seats] * np.float32([1, 0])]


class Twice(Aim):
    def observe(self, seats):
        return [self.cue[seats][:, [0, 0]]]


class Blind(Aim):
    def observe(self, seats):
        return [np.float32(self.rng.uniform(-1, 1, (len(seats), 2)))]

    def miss(self):
        return 1 + 4 * (self.continuous * self.cue).sum(axis=1)


class Unpaid(Aim):
    pay = 0


class Overpaid(Aim):
    pay = 1e5


class Underpaid(Aim):
    pay = 1e-7


class Falling(Aim):
    """After a wide miss, the agent earns nothing for the rest of its episode."""

    def build(self):
        super().build()
        self.has_fallen = np.zeros(self.n_agents, bool)

    def begin_episode(self, seats):
        super().begin_episode(seats)
        self.has_fallen[seats] = False

    def miss(self):
        self.has_fallen |= super().miss() > 1
        return np.where(self.has_fallen, 1, super().miss())


class Endless(Falling):
    max_step, default_agents = 0, 4


class NotPickedUp(Falling):
    """A fall ends the episode, but the next begins as the last one ended."""

    def begin_episode(self, seats):
        Aim.begin_episode(self, seats)

    def simulate(self):
        super().simulate()
        self.end_episode(np.flatnonzero(self.has_fallen))


class PickedUp(NotPickedUp):
    begin_episode = Falling.begin_episode


class Pick(Aim):
    """Choose the larger of the two numbers."""

    spec = BehaviorSpec([vector_sensor(2, "Cue")], ActionSpec(0, (2,)))

    def miss(self):
        return self.discrete[:, 0] != self.cue.argmax(axis=1)

    def expert(self, seats):
        return ActionTuple(discrete=self.cue[seats].argmax(axis=1, keepdims=True))


class OffsetPick(Pick):
    offset = 90


class Delayed(Pick):
    """Only the first choice counts, and is paid 20 decisions later. The cue shows only then."""

    max_step = 0

    def build(self):
        super().build()
        self.was_right = np.zeros(self.n_agents, bool)

    def observe(self, seats):
        return [np.float32(np.sign(self.cue[seats] - self.cue[seats, ::-1]) * (self.ticks[seats, None] == 0))]

    def simulate(self):
        self.was_right = np.where(self.ticks == 1, ~self.miss(), self.was_right)
        self.rewards += self.was_right * (self.ticks == 20)
        self.end_episode(np.flatnonzero(self.ticks == 20))


class Case(NamedTuple):
    game: str
    warning: str
    #: The game, and the changes to the settings, once the advice has been followed.
    mended: str
    cure: dict = {}  # noqa: RUF012
    settings: dict = {}  # noqa: RUF012


CASES = {
    "huge inputs": Case(
        "faraway", r"Huge inputs: index 0, 1 of sensor obs_0 \('Cue'\).*normalize: true", "faraway", {"normalize": True}
    ),
    "constant input": Case("unset", r"Constant inputs: index 1 of sensor obs_0 \('Cue'\) has stayed 0", "aim"),
    "duplicate input": Case("twice", "Duplicate inputs: index 1 of sensor obs_0 .* equal to index 0 of", "aim"),
    "no reward": Case("unpaid", "No reward in 20,0.. decisions", "aim"),
    "huge rewards": Case("overpaid", r"Huge rewards.*strength to \d.\de-06", "overpaid", {"strength": 3e-6}),
    "tiny rewards": Case("underpaid", r"Tiny rewards.*strength to \d.\de\+06", "underpaid", {"strength": 3e6}),
    "no ending": Case("endless", "No episode has ended in 20,000 decisions.*Max Step", "falling"),
    "one step": Case("notpickedup", "Episodes last one step.*OnEpisodeBegin", "pickedup"),
    "entropy": Case(
        "offsetpick",
        "Entropy has collapsed in branch 0.*normalize: true",
        "offsetpick",
        {"normalize": True, "learning_rate": 1e-3},
        {"learning_rate": 3e-3},
    ),
    "pinned": Case(
        "faraway",
        "Actions are pinned: continuous action.*normalize: true",
        "faraway",
        {"normalize": True, "learning_rate": 1e-3},
        {"learning_rate": 1e-2},
    ),
    "discount": Case(
        "delayed",
        "after 20 decisions.*gamma to 0.975 and time_horizon to 40",
        "delayed",
        {"gamma": 0.975, "time_horizon": 40},
        {"gamma": 0.5, "time_horizon": 8},
    ),
    "critic": Case("blind", "The critic explains nothing.*Observe what", "aim"),
    "large updates": Case(
        "aim",
        "Updates move too far.*a learning_rate of 0.001",
        "aim",
        {"learning_rate": 0.001},
        {"learning_rate": 0.3},
    ),
}
SETTINGS = {
    "max_steps": 100_000,
    "summary_freq": 12_000,
    "hyperparameters": {"buffer_size": 1024, "batch_size": 128, "learning_rate": 1e-3},
    "network_settings": {"hidden_units": 32},
    "reward_signals": {"extrinsic": {"gamma": 0.8}},
}
NAMES = {
    name.lower(): name for name, value in list(vars().items()) if isinstance(value, type) and issubclass(value, Aim)
}
