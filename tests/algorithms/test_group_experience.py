"""Who counts as a mate, and who gets which reward."""

import numpy as np
import pytest

from unity_gym_ppo.algorithms.poca.experience import MOST_MEMBERS, GroupExperience
from unity_gym_ppo.players.agent_slots import AgentSlots
from unity_gym_ppo.players.games import Games
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.academy import Academy
from unity_gym_ppo.unity.reports import Reports, agent_keys


def report(agent, reward=0, group_reward=0, group=1, interrupted=False, player=0):
    return int(agent_keys(player, np.array(agent))), reward, group, group_reward, interrupted


def batch(time, endings, decisions):
    """Each observation is 10 times the exchange, plus the agent."""
    agents, rewards, groups, group_rewards, interrupted = map(np.array, zip(*endings, *decisions, strict=True))
    observations, masks = np.float32(10 * time + agents[:, None] % 2**32), np.empty((len(agents), 0), bool)
    columns = np.float32(rewards), np.int32(groups), np.float32(group_rewards)
    return Reports(agents, [observations], *columns, masks, interrupted, len(endings))


class Recorder:
    def __init__(self):
        self.experience, self.slots, self.time, self.episodes = (
            GroupExperience(["obs"], 1, 0, 1, 4),
            AgentSlots(),
            0,
            [],
        )

    def add(self, reports, horizon=100):
        update = self.slots.update(reports)
        self.experience.add(reports, update, self.slots.n_slots, horizon)
        self.episodes += update.episodes

    def exchange(self, ended=(), asking=()):
        self.time += 1
        self.add(batch(self.time, ended, asking))
        return self

    def finished(self):
        """By observation: the members, the whole reward, the members that follow, and whether the group is over."""
        columns, seen = self.experience.columns, self.experience.observations["obs"][:, 0]

        def members(row):
            return sorted(seen[one] for one in columns["members"][row] if one >= 0)

        return {
            seen[row]: (
                members(row),
                columns["rewards"][row] + columns["group_rewards"][row],
                members(columns["next_row"][row]),
                columns["group_terminated"][row],
            )
            for row in self.experience.finished_segments()[0]
        }

    def all(self):
        self.experience.finish_early()
        return self.finished()


def begun(count=3):
    return Recorder().exchange(asking=[report(agent) for agent in range(1, count + 1)])


def test_an_agent_that_dies_on_its_first_action_gets_what_the_group_earns_up_to_its_next_report():
    played = begun().exchange(ended=[report(1, -1, 0.25)])
    assert played.finished() == {11: ([11, 12, 13], -0.75, [12, 13], False)}, "so an update may come at any time"
    played.exchange(asking=[report(2, 2, 4.25), report(3, 0, 4.25), report(4)])
    assert played.all() == dict.fromkeys([11, 12, 13], ([11, 12, 13], 5.25, [32, 33, 34], False))


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(("interrupted", "last"), [(False, True), (True, False)])
def test_only_the_ending_of_a_whole_group_ends_its_rewards(interrupted, last, at_once):
    played, others = begun(), [report(agent, 0, 1, interrupted=interrupted) for agent in (2, 3)]
    if not at_once:
        played.exchange(ended=[report(1)])
    played.exchange([report(1)] * at_once + others, asking=[report(agent) for agent in (2, 3, 4)])
    rows = played.all()
    assert [(rows[one][1], rows[one][3]) for one in (11, 12, 13)] == [(1, last)] * 3
    assert last or rows[11][2] == [10 * played.time + 2, 10 * played.time + 3]
    assert [one["group_r"] for one in played.episodes if one["ends_group"]] == [0] * at_once + [1, 1]


def test_a_slow_mate_is_seen_with_the_action_in_force_and_its_reward_counts_once():
    played = begun(2).exchange(asking=[report(1, 1), report(2, 8)])
    for _ in range(3):
        played.exchange(asking=[report(1, 1)])
    rows = played.exchange(asking=[report(1, 1), report(2, 16)]).all()
    assert [rows[one][:2] for one in (11, 21, 31, 41, 51)] == [
        ([11, 12], 9),
        ([21, 22], 1),
        ([22, 31], 1),
        ([22, 41], 1),
        ([22, 51], 17),
    ]
    assert rows[22][1] == 20


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_mates_that_take_turns_are_paid_only_what_they_report(order):
    played = begun(1).exchange(asking=[report(2)]).exchange(asking=[report(1, 0, 1)]).exchange(asking=[report(2)])
    rows = played.exchange(ended=[report(agent) for agent in order]).all()
    assert {key: row[1] for key, row in rows.items()} == {11: 1, 22: 0, 31: 0, 42: 0}


def test_groups_are_apart_by_id_and_player_and_an_agent_may_leave_one_or_have_none():
    first = [report(1), report(2), report(3, player=1), report(4, group=0), report(5, group=0)]
    later = [report(1, 1), report(2, 2, group=7), report(3, 4, player=1), report(4, 8, group=0), report(5, group=0)]
    rows = Recorder().exchange(asking=first).exchange(asking=later).exchange(asking=later).all()
    assert [rows[one][:2] for one in (11, 13, 14, 15)] == [([11, 12], 3), ([13], 4), ([14], 8), ([15], 0)]
    assert [rows[one][:2] for one in (21, 22)] == [([21], 1), ([22], 2)]


def test_nothing_of_a_group_outlasts_a_reset():
    played = begun().exchange(asking=[report(3, 1, 1)]).exchange(ended=[report(1, 2, 1)])
    played.experience.cut(played.slots.clear())
    before = played.finished()
    rows = played.exchange(asking=[report(2)]).exchange(ended=[report(2, 0, 4)]).all()
    assert (rows.pop(42), rows, played.episodes[-1]["group_r"]) == (([42], 4, [52], True), before, 4)


def test_a_group_past_the_limit_is_refused():
    begun(MOST_MEMBERS)
    with pytest.raises(ValueError, match=f"has {MOST_MEMBERS + 1} agents, and POCA takes at most"):
        begun(MOST_MEMBERS + 1)


@pytest.mark.parametrize("scene", ["crew", "raggedcrew"])
@pytest.mark.parametrize("seed", range(3))
def test_updates_change_no_row_and_keep_few(scene, seed):
    academy, whole, parts, found = Academy(catalog.load(catalog.locate(scene)), seed), Recorder(), Recorder(), {}
    academy.send_reset(b"")
    for time in range(300):
        [reports] = academy.receive().reports.values()
        reports.observations, reports.masks = (
            [np.float32(100 * time + np.arange(len(reports)))[:, None]],
            reports.masks[:, :0],
        )
        whole.add(reports, 4)
        parts.add(reports, 4)
        if time % 7 == 0:
            new = parts.finished()
            assert not found.keys() & new.keys()
            found.update(new)
            parts.experience.discard_finished() if time % 2 else parts.experience.hand_over()
            assert parts.experience.size < 60
        academy.send_actions({}, b"")
    expected, found = whole.all(), found | parts.all()
    seen, columns = whole.experience.observations["obs"][:, 0], whole.experience.columns
    died = set(seen[(columns["terminated"] | columns["truncated"])])  # An update may come before their group's report.
    assert {key: row[: 1 if key in died else 4] for key, row in found.items()} == {
        key: row[: 1 if key in died else 4] for key, row in expected.items()
    }
    assert {len(row[0]) for row in found.values()} == {1, 2, 3}
    if scene == "crew":  # Those who have decided together earn the same, whenever each of them dies.
        assert all(expected[mate][1] == row[1] for key, row in expected.items() if key < 29_000 for mate in row[0])


def test_a_game_ends_once_with_its_last_member_and_is_numbered_by_its_beginning():
    games, start = Games(), [report(1), report(2), report(3), report(4, group=0), report(5, group=2)]
    assert games.update(batch(0, [], start)) == games.update(batch(0, [report(1, -1)], [report(6)])) == []
    assert games.update(batch(0, [report(5, -1, group=2), report(4, 1, group=0, interrupted=True)], [])) == [
        (1, 1, True),
        (2, -1, False),
    ]
    assert games.update(batch(0, [report(one, -0.1, 1) for one in (2, 3, 6)], start[:2])) == [
        (0, pytest.approx(0.9), False)
    ]
    games.forget()
    games.update(batch(0, [], start[:1]))
    assert games.update(batch(0, [report(1)], [])) == [(4, 0, False)]
