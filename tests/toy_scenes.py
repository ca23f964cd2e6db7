"""Scenes that exist to be awkward."""

import os
import time

import numpy as np
from mlagents_envs.base_env import ActionSpec, ActionTuple, BehaviorSpec, ObservationSpec, ObservationType

from unity_gym_ppo.scenes.scene import Scene, vector_sensor
from unity_gym_ppo.unity.builtin_channels import Aggregation
from unity_gym_ppo.unity.layout import ENTITY_PROPERTIES, IMAGE_PROPERTIES


def image(shape, name):
    return ObservationSpec(shape, IMAGE_PROPERTIES, ObservationType.DEFAULT, name)


def entities(shape, name="BufferSensor"):
    return ObservationSpec(shape, ENTITY_PROPERTIES, ObservationType.DEFAULT, name)


def pattern(shape):
    """An 8-bit image in which no two axes can be confused."""
    return (np.arange(np.prod(shape)) * 7 % 251).reshape(shape).astype(np.float32) / np.float32(255)


class Toy(Scene):
    behavior = "Toy"
    spec = BehaviorSpec([vector_sensor(1)], ActionSpec(1, ()))

    def build(self):
        self.clock = 0

    def begin_episode(self, seats):
        pass

    def observe(self, seats):
        return [np.stack([pattern(sensor.shape)] * len(seats)) for sensor in self.spec.observation_specs]

    def simulate(self):
        self.clock += 1

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)

    def expert(self, seats):
        return self.spec.action_spec.empty_action(len(seats))


class Chaos(Toy):
    """Random periods, endings, double endings, deaths and births, with a ledger of what really happened."""

    spec = BehaviorSpec([vector_sensor(4)], ActionSpec(1, (3,)))
    default_agents = 5

    def build(self):
        self.clock, self.tag = 0, self.rng.integers(2**20)
        self.episode = np.zeros(self.n_agents, int)
        self.period = self.rng.choice([1, 2, 3, 5, 7], self.n_agents)
        self.trouble = self.rng.uniform(0.02, 0.3)
        self.group_ids[::2] = 1
        self.open, self.ledger, self.returns, self.running = {}, [], [], {}

    def begin_episode(self, seats):
        self.episode[seats] += 1

    def reset(self):
        self.open, self.running = {}, {}
        super().reset()

    def observe(self, seats):
        return [np.array([self.state(seat) for seat in seats], np.float32).reshape(-1, 4)]

    def state(self, seat):
        return (float(self.tag), float(self.ids[seat]), float(self.episode[seat]), float(self.clock))

    def allowed(self, seats):
        return np.arange(3) != (self.ids[seats, None] + self.clock) % 3

    def asking(self, tick):
        seats = np.flatnonzero(self.enabled & ((tick % self.period == 0) | (self.rng.random(self.n_agents) < 0.1)))
        for seat in seats:
            self.close(seat, terminated=False)
        return seats

    def close(self, seat, terminated, last=False):
        if seat in self.open:
            state, continuous, discrete, reward = self.open.pop(seat)
            self.ledger.append((state, continuous, discrete, reward, terminated, self.state(seat)))
            self.running.setdefault(seat, []).append(reward)
            if last:
                rewards = self.running.pop(seat)
                self.returns.append((sum(rewards), len(rewards), not terminated))

    def simulate(self):
        for seat in self.waiting:
            self.open[seat] = [
                self.state(seat),
                float(self.continuous[seat].sum()),
                int(self.discrete[seat].sum()),
                0.0,
            ]
        self.clock += 1
        for seat in self.seats:
            alone = self.seats[seat : seat + 1]
            if not self.enabled[seat]:
                if self.rng.random() < 0.3:
                    self.spawn(alone)
                continue
            own, shared = self.rng.integers(-4, 5, 2) / 4 * [1, self.group_ids[seat]]
            self.rewards[seat] += own
            self.group_rewards[seat] += shared
            if seat in self.open:
                self.open[seat][-1] += own + shared
            if self.rng.random() < self.trouble:
                fate = self.rng.choice(["ends", "times out", "ends twice", "dies"])
                self.close(seat, terminated=fate != "times out", last=True)
                if fate == "dies":
                    self.destroy(alone)
                for _ in range({"dies": 0, "ends twice": 2}.get(fate, 1)):
                    self.end_episode(alone, interrupted=fate == "times out")


class Dawdling(Chaos):
    """One agent is silent for a long time after each decision."""

    def asking(self, tick):
        self.trouble = 0
        seats = self.seats[(tick % 50 != 0) :]
        for seat in seats:
            self.close(seat, terminated=False)
        return seats


class DiscreteChaos(Chaos):
    spec = BehaviorSpec([vector_sensor(4)], ActionSpec(0, (3,)))


class ContinuousChaos(Chaos):
    spec = BehaviorSpec([vector_sensor(4)], ActionSpec(1, ()))

    def allowed(self, seats):
        return np.ones((len(seats), 0), bool)


class Staggered(Toy):
    """16 agents that decide together. Agent i ends after i + 2 steps; odd agents time out."""

    spec = BehaviorSpec([vector_sensor(2)], ActionSpec(0, (2,)))
    default_agents = 16

    def observe(self, seats):
        return [np.column_stack([seats, self.ticks[seats]]).astype(np.float32)]

    def simulate(self):
        self.rewards += self.discrete[:, 0]
        over = self.ticks == self.seats + 2
        self.end_episode(np.flatnonzero(over & (self.seats % 2 == 0)))
        self.end_episode(np.flatnonzero(over & (self.seats % 2 == 1)), interrupted=True)


class Mirror(Toy):
    """Observes the actions in force and the parameter ``level``, and records a statistic of each kind."""

    spec = BehaviorSpec([vector_sensor(6)], ActionSpec(2, (3, 2, 2)))
    default_agents = 2

    def observe(self, seats):
        level = np.full(len(seats), self.parameters.get("level", -1))
        return [np.column_stack([self.continuous[seats], self.discrete[seats], level]).astype(np.float32)]

    def simulate(self):
        self.clock += 1
        self.stats += [(f"Game/{how.name}", float(self.clock), how) for how in Aggregation]


class Sensors(Toy):
    spec = BehaviorSpec(
        [
            image((3, 36, 40), "Camera"),
            image((3, 36, 36), "Camera"),
            image((5, 36, 38), "Floats"),
            entities((4, 3)),
            vector_sensor(13),
        ],
        ActionSpec(0, (2, 3)),
    )
    compressed = ("Camera",)
    default_agents = 2
    max_step = 6


class Huge(Toy):
    spec = BehaviorSpec([vector_sensor(1_500_000)], ActionSpec(1, ()))


class Dark(Toy):
    spec = BehaviorSpec([image((3, 8, 8), "CameraSensor")], ActionSpec(1, ()))

    def observe(self, seats):
        return [np.full((len(seats), 3, 8, 8), 0.8, np.float32)]


class Late(Toy):
    """Appears in the 20th tick, and then asks every 7th."""

    behavior = "Late Comer"
    spec = BehaviorSpec([vector_sensor(3)], ActionSpec(0, (4,)))

    def asking(self, tick):
        return self.seats if tick >= 20 and tick % 7 == 0 else self.seats[:0]


class Early(Toy):
    behavior = "Early"


class Growing(Toy):
    """Only one of its three agents asks at first."""

    default_agents = 3
    max_step = 9

    def asking(self, tick):
        return self.seats[: 1 + tick]


class Poisoned(Toy):
    """In the 5th tick, agent 1 reports what the parameter ``poison`` picks."""

    spec = BehaviorSpec([vector_sensor(2, "Fine"), vector_sensor(3, "Speed")], ActionSpec(0, (2, 3)))
    default_agents = 2
    max_step = 4

    def is_due(self, poison):
        return self.clock >= self.parameters.get("from", 5) and self.parameters.get("poison") == poison

    def observe(self, seats):
        observations = super().observe(seats)
        if self.is_due(0):
            observations[1][seats == 1, 2] = np.nan
        return observations

    def allowed(self, seats):
        allowed = super().allowed(seats)
        allowed[seats == 1, 2:] = not self.is_due(2)
        return allowed

    def simulate(self):
        self.clock += 1
        self.stats.append(("Second Branch", float(self.discrete[1, 1]) * (self.clock > 5), Aggregation.SUM))
        self.rewards[1] = np.inf if self.is_due(1) else 3e38 if self.is_due(3) else 0


class Both(Toy):
    """One step, paid only if the three continuous actions and both branches all suit a cue."""

    spec = BehaviorSpec([vector_sensor(1)], ActionSpec(3, (2, 3)))
    default_agents = 32

    def build(self):
        self.cue = np.zeros(self.n_agents, int)

    def begin_episode(self, seats):
        self.cue[seats] = self.rng.choice([-1, 1], len(seats))

    def observe(self, seats):
        return [self.cue[seats, None].astype(np.float32)]

    def simulate(self):
        signs = (self.continuous * self.cue[:, None] * [1, -1, 1] > 0).all(axis=1)
        self.rewards += signs & (self.discrete[:, 0] == (self.cue > 0)) & (self.discrete[:, 1] == self.cue + 1)
        self.end_episode(self.waiting)


class Cue(Toy):
    """Each step shows a random cue, and the expert copies it: 0.9 times its sign, and its number."""

    spec = BehaviorSpec([vector_sensor(3)], ActionSpec(1, (3,)))
    default_agents = 4
    max_step = 10

    def build(self):
        self.cue = np.zeros(self.n_agents, int)

    def begin_episode(self, seats):
        self.cue[seats] = self.rng.integers(3, size=len(seats))

    def observe(self, seats):
        return [np.eye(3, dtype=np.float32)[self.cue[seats]]]

    def simulate(self):
        self.rewards += self.discrete[:, 0] == self.cue
        self.begin_episode(self.seats)

    def expert(self, seats):
        return ActionTuple(0.9 * np.sign(self.cue[seats, None] - 0.5), self.cue[seats, None])


class Lookout(Toy):
    """One step, which pays for naming the side whose ray sees tag 0, and again for naming the sign of value 0."""

    spec = BehaviorSpec([vector_sensor(12, "RayPerceptionSensor"), vector_sensor(2)], ActionSpec(0, (2, 2)))
    default_agents, prize = 16, 1

    def build(self):
        self.side, self.numbers = np.zeros(self.n_agents, int), np.zeros((self.n_agents, 2), np.float32)
        self.other = np.zeros(self.n_agents, int)

    def begin_episode(self, seats):
        self.side[seats] = self.rng.integers(2, size=len(seats))
        self.other[seats] = 1 + (self.rng.random(len(seats)) < 0.3)  # Tag 1, or a miss.
        self.numbers[seats] = self.rng.uniform(0.5, 1, (len(seats), 2)) * self.rng.choice([-1, 1], (len(seats), 2))

    def observe(self, seats):
        hits = np.full((len(seats), 3), 2)
        hits[:, 1:] = np.where(self.side[seats, None] == [0, 1], 0, self.other[seats, None])
        rays = np.eye(4, dtype=np.float32)[hits]
        rays[..., 3] = np.where(hits == 2, 1, 0.5)
        return [rays.reshape(len(seats), 12), self.numbers[seats]]

    def simulate(self):
        right = (self.discrete == np.column_stack([self.side, self.numbers[:, 0] > 0])).sum(axis=1)
        self.rewards += self.prize * right
        self.stats.append(("Toy/Right", float(right.sum()), Aggregation.SUM))
        self.end_episode(self.seats)


class Corridor(Toy):
    """Each step costs 0.01, and the door 12 steps to the right pays 1. Three rays see it, the wall behind, and nothing.

    The choices are left, right and waiting, and left is masked at the wall. Everything is paid times ``scale``.
    """

    spec = BehaviorSpec([vector_sensor(12, "Eyes")], ActionSpec(0, (3,)))
    default_agents, max_step, length = 8, 40, 12

    def build(self):
        self.place = np.zeros(self.n_agents, int)

    def begin_episode(self, seats):
        self.place[seats] = 0

    def observe(self, seats):
        rays = np.tile(np.float32([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]]), (len(seats), 1, 1))
        rays[:, 1, 3] = (self.place[seats] + 1) / (self.length + 2)
        rays[:, 0, 3] = 1 - rays[:, 1, 3]
        return [rays.reshape(len(seats), -1)]

    def allowed(self, seats):
        return (self.place[seats, None] > 0) | np.array([False, True, True])

    def simulate(self):
        self.place += np.array([-1, 1, 0])[self.discrete[:, 0]]
        self.rewards += self.parameters.get("scale", 1) * ((self.place == self.length) - 0.01)
        self.end_episode(np.flatnonzero(self.place == self.length))


class EndlessCorridor(Corridor):
    """Its episodes run out between two decisions, long before the door."""

    decision_period, max_step, length = 3, 7, 1000


class Windy(Toy):
    """Steer to a cue. Each step's reward also has a large part that no action changes, which only Secret shows."""

    spec = BehaviorSpec([vector_sensor(1, "Secret"), vector_sensor(2)], ActionSpec(2, ()))
    default_agents = 16
    max_step = 20

    def build(self):
        self.cue, self.wind = np.zeros((self.n_agents, 2), np.float32), np.zeros((self.n_agents, 1), np.float32)

    def begin_episode(self, seats):
        self.cue[seats], self.wind[seats] = (
            self.rng.uniform(-0.8, 0.8, (len(seats), 2)),
            self.rng.normal(size=(len(seats), 1)),
        )

    def observe(self, seats):
        return [self.wind[seats], self.cue[seats]]

    def simulate(self):
        self.rewards += 0.1 * (1 - np.square(self.continuous - self.cue).sum(axis=1)) + 0.5 * self.wind[:, 0]
        self.begin_episode(self.seats)

    def expert(self, seats):
        return ActionTuple(self.cue[seats])


class GroupCue(Cue):
    """Pairs, each paid its members' mean: at most 10 an episode."""

    default_agents = 16

    def simulate(self):
        self.group_ids[:] = 1 + self.seats // 2
        self.group_rewards += (self.discrete[:, 0] == self.cue).reshape(-1, 2).mean(axis=1).repeat(2)
        self.begin_episode(self.seats)


class Payslip(Toy):
    """Episodes of three steps. Each pays the agent 1 and its group -0.5, and shows a bonus of 2 in column 1."""

    spec = BehaviorSpec([vector_sensor(2, "Slip")], ActionSpec(1, ()))
    default_agents = 8

    def observe(self, seats):
        return [np.column_stack([self.ticks[seats], 2 * (self.ticks[seats] > 0)]).astype(np.float32)]

    def simulate(self):
        self.rewards += 1
        self.group_rewards -= 0.5
        self.end_episode(np.flatnonzero(self.ticks == 3))


class Ramp(Toy):
    """A smooth float grid that no byte could hold."""

    spec = BehaviorSpec([image((3, 20, 22), "Grid")], ActionSpec(1, ()))
    max_step = 4

    def observe(self, seats):
        ramp = np.linspace(0, 0.1, 20 * 22).reshape(20, 22) + np.array([0.01, 0.8, 0.4])[:, None, None]
        return [np.float32([ramp] * len(seats))]


class Fragile(Chaos):
    """Does what the parameter ``fault`` says in its 30th tick: 0 crashes, 1 hangs. With ``once``, one player does."""

    def simulate(self):
        super().simulate()
        if self.clock == 30:
            try:
                os.close(os.open("struck", os.O_CREAT | (os.O_EXCL if self.parameters.get("once") else 0)))
            except FileExistsError:
                return
            time.sleep(600 * self.parameters["fault"])
            os._exit(9)


class Level(Toy):
    """Episodes of one step, which pay the parameter ``level``. It notes the level of its first reset in a file."""

    default_agents = 4

    def reset(self):
        super().reset()
        with open("levels.txt", "a") as file:
            print(self.parameters.get("level"), file=file)

    def simulate(self):
        self.rewards += self.parameters.get("level", 0)
        self.end_episode(self.seats)


class LateCue(Cue):
    """A second behavior with other sensors and actions. It appears in the 20th tick, and then asks every 7th."""

    behavior = "Late/Cue"
    spec = BehaviorSpec([vector_sensor(3)], ActionSpec(0, (3,)))
    default_agents = 16
    max_step = 70

    def asking(self, tick):
        return self.seats if tick >= 20 and tick % 7 == 0 else self.seats[:0]

    def simulate(self):
        self.rewards[self.waiting] += self.discrete[self.waiting, 0] == self.cue[self.waiting]
        self.begin_episode(self.waiting)


class Sides(Toy):
    """Observes its team. Team 0 wins each game of three steps."""

    default_agents = 2

    def observe(self, seats):
        return [np.full((len(seats), 1), self.team, np.float32)]

    def simulate(self):
        over = np.flatnonzero(self.ticks == 3)
        self.rewards[over] += 1 - 2 * self.team
        self.end_episode(over)


class OtherSide(Sides):
    team = 1


class Keeper(OtherSide):
    behavior = "Keeper"
    spec = BehaviorSpec([vector_sensor(1)], ActionSpec(0, (2,)))


class Shy(LateCue):
    """Appears in the game of rank 1 alone."""

    def asking(self, tick):
        return super().asking(tick) if os.environ["RANK"] == "1" else self.seats[:0]


class Vanishing(Toy):
    """Each agent acts three times, and is then replaced by another without an ending."""

    default_agents = 50

    def simulate(self):
        self.rewards += 1
        self.spawn(np.flatnonzero(self.ticks > 3))


class NeverZero(Sides):
    """Action 0 is always masked. Taking it ends the run."""

    spec = BehaviorSpec([vector_sensor(1)], ActionSpec(0, (3, 2)))

    def allowed(self, seats):
        return np.tile([False, False, True, False, True], (len(seats), 1))

    def reset(self):
        assert not len(self.waiting), "at a reset, Unity gives action 0 to the agents that wait"
        super().reset()

    def take_actions(self, actions):
        super().take_actions(actions)
        assert (self.discrete[self.waiting] == [2, 1]).all()


class NeverZeroRival(NeverZero):
    team = 1


class NeverZeroOther(NeverZero):
    behavior = "Other"


class Extreme(Toy):
    def simulate(self):
        largest = float(np.finfo(np.float32).max)
        self.stats += [("Above", largest, Aggregation.HISTOGRAM), ("Below", -largest, Aggregation.HISTOGRAM)]


class Streak(Toy):
    """Episodes of one step, of which every 50th pays 50."""

    def simulate(self):
        self.clock += 1
        self.rewards += 50 * (self.clock % 50 == 0)
        self.end_episode(self.seats)


class Lottery(Toy):
    """Half of the episodes pay 1 after one step, and the others -1 after many."""

    default_agents = 64
    length = 30

    def build(self):
        self.wins = np.zeros(self.n_agents, bool)

    def begin_episode(self, seats):
        self.wins[seats] = self.rng.random(len(seats)) < 0.5

    def simulate(self):
        over = np.flatnonzero(self.wins | (self.ticks == self.length))
        self.rewards[over] += 2 * self.wins[over] - 1
        self.end_episode(over)


class Salary(Toy):
    """Episodes of one step, which pay 2 plus the action, times the parameter ``scale``."""

    default_agents = 8
    scale = 1

    def simulate(self):
        self.rewards += (2 + self.continuous[:, 0]) * self.parameters.get("scale", self.scale)
        self.end_episode(self.seats)


class HighSalary(Salary):
    scale = 10


class LongLottery(Lottery):
    length = 400


class NamedLikeBest(Payslip):
    behavior = "Toy-best"


class EmptyBranch(Toy):
    spec = BehaviorSpec([vector_sensor(1)], ActionSpec(0, (2, 0)))

    def take_actions(self, actions):
        pass


class NoActions(Toy):
    spec = BehaviorSpec([vector_sensor(1)], ActionSpec(0, ()))


class NoSensors(Toy):
    spec = BehaviorSpec([], ActionSpec(1, ()))


class EmptySensor(Toy):
    spec = BehaviorSpec([vector_sensor(0)], ActionSpec(1, ()))


class WiderSide(Toy):
    team = 1
    spec = BehaviorSpec([vector_sensor(2)], ActionSpec(1, ()))


class Crew(Toy):
    """Two groups of up to three, with deaths and births between decisions. Its observations are noise."""

    spec = BehaviorSpec([vector_sensor(5), vector_sensor(2)], ActionSpec(2, (3, 3)))
    default_agents = 6
    periods = (2,) * 6
    risk = 0.06

    def build(self):
        self.group_ids[:] = 1 + self.seats // 3

    def observe(self, seats):
        return [np.float32(self.rng.random((len(seats), *sensor.shape))) for sensor in self.spec.observation_specs]

    def asking(self, tick):
        return np.flatnonzero(self.enabled & (tick % np.array(self.periods) == 0))

    def simulate(self):
        self.rewards += self.enabled * self.rng.integers(-2, 3, self.n_agents) / 8
        self.destroy(np.flatnonzero(self.enabled & (self.rng.random(self.n_agents) < self.risk)))
        self.group_rewards += self.enabled * self.rng.integers(-2, 3, 2).repeat(3) / 8
        for interrupted in (False, True):
            self.end_episode(np.flatnonzero(self.enabled & (self.rng.random(2) < 0.03).repeat(3)), interrupted)
        self.spawn(np.flatnonzero(~self.enabled & (self.rng.random(self.n_agents) < 0.2)))


class RaggedCrew(Crew):
    periods = (1, 2, 5, 3, 3, 7)


class SeeingCrew(Crew):
    spec = BehaviorSpec([image((3, 20, 20), "Camera"), entities((4, 3)), vector_sensor(2, goal=True)], Crew.spec[1])


class Squad(Sides):
    """Four agents in one group, of which one dies at once. Team 0 wins each game of three steps."""

    default_agents = 4

    def build(self):
        self.group_ids[:] = 1 + self.team

    def simulate(self):
        if self.ticks[1] == 1:
            self.destroy(self.seats[:1])
        if self.ticks[1] == 3:
            self.group_rewards[1:] += 1 - 2 * self.team
            self.end_episode(self.seats[1:])
            self.spawn(self.seats[:1])


class OtherSquad(Squad):
    team = 1


class Forgetful(Squad):
    """The member that dies comes back without its group, as in Unity unless it is registered again."""

    def destroy(self, seats):
        super().destroy(seats)
        self.group_ids[seats] = 0


class Contest(Toy):
    """In each of four arenas, the team with the highest action gets the parameter ``win``, and the others ``loss``.

    A team's ending comes ``lag`` ticks after that of the team before it.
    """

    default_agents = 4

    def meet(self, scenes):
        self.sides = scenes

    def asking(self, tick):
        return self.seats if self.clock % len(self.sides) == 0 else self.seats[:0]

    def simulate(self):
        phase, self.clock = self.clock % len(self.sides), self.clock + 1
        if phase == self.team == 0:
            self.winners = np.argmax([side.continuous[:, 0] for side in self.sides], axis=0)
        if phase == self.team * self.parameters.get("lag", 0):
            wins = self.sides[0].winners == self.team
            self.rewards += np.where(wins, self.parameters.get("win", 1), self.parameters.get("loss", -1))
            self.end_episode(self.seats)


def _is_scene(value):
    parts = value if isinstance(value, tuple) else (value,)
    return all(isinstance(part, type) and issubclass(part, Toy) for part in parts)


EarlyAndLate = (Early, Late)
EarlyAndChaos = (Early, Chaos)
EarlyAndDiscreteChaos = (Early, DiscreteChaos)
OneSided = (Level, Shy)
TwoTasks = (Both, LateCue)
Teams = (Sides, OtherSide)
FourRivals = tuple(type(f"Contest{team}", (Contest,), {"team": team}) for team in range(4))
TwoRivals = FourRivals[:2]
EndlessRival = (Level, type("Endless", (Toy,), {"team": 1}))
Squads = (Squad, OtherSquad)
UnequalTeams = (Sides, Keeper)
Together = (Early, Mirror)
MaskedTeams = (NeverZero, NeverZeroRival)
MaskedBystander = (Cue, NeverZeroOther)
Namesakes = (Cue, NamedLikeBest)
MismatchedTeams = (Sides, WiderSide)
NAMES = {name.lower(): name for name, value in list(vars().items()) if _is_scene(value)}
