import contextlib
import tracemalloc
import warnings

import numpy as np
import pytest

from tests.demos.unity_recorder import record_as_unity, write
from tests.helpers import quick_model
from unity_gym_ppo import UnityVecEnv, load_demo

pytestmark = pytest.mark.filterwarnings("error")


@contextlib.contextmanager
def notes():
    told = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield told
    told.extend(str(warning.message) for warning in caught)


def obeys_masks(demo):
    starts = np.cumsum([0, *demo.spec.action_spec.discrete_branches[:-1]])
    return np.take_along_axis(demo.action_masks, demo.discrete_actions + starts, axis=1).all()


@pytest.mark.parametrize(
    ("name", "count", "told"),
    [
        ("Expert3DBall", 547, ["explains 100% of its own record's action, and 19%", "1 with no action"]),
        ("ExpertBasic", 61, ["only its last record lacks an action", "1 with no action"]),
        ("ExpertGridWorld", 39, []),
        ("ExpertHallway", 4304, []),
        ("ExpertPyramid", 1741, []),
        ("testdcvis", 36, ["only its last record lacks an action", "1 with no action"]),
        ("testhybridvis", 24, []),
        ("user-ants-grid-chw-masks", 78, ["3 of its 81 transitions left out: 3 with an action out of range"]),
        ("user-thesis-team1-masks", 36, []),
    ],
)
def test_each_real_recording_loads_and_says_what_it_left_out(samples, name, count, told):
    with notes() as found:
        demo = load_demo(samples / f"demos/{name}.demo")
    assert len(found) == len(told)
    assert all(name in message and part in message for part, message in zip(told, found, strict=True))
    expected = {f"obs_{index}": (count, *sensor.shape) for index, sensor in enumerate(demo.spec.observation_specs)}
    assert {key: values.shape for key, values in demo.observations.items()} == expected
    assert all(values.dtype == np.float32 for values in demo.observations.values())
    assert len(demo.rewards) == len(demo.dones) == len(demo.continuous_actions) == count
    assert obeys_masks(demo)


@pytest.mark.parametrize(("name", "broken"), [("ExpertGridWorld", 2), ("user-thesis-team1-masks", 3)])
def test_real_recordings_break_masks_only_as_they_stand(samples, name, broken):
    with pytest.warns(UserWarning, match=f"{broken} with a masked action"):
        assert obeys_masks(load_demo(samples / f"demos/{name}.demo", shift_actions=False))


def test_the_real_ball_is_aligned_as_it_stands_and_the_real_grid_is_read_smooth(samples):
    ball = load_demo(samples / "demos/Expert3DBall.demo", shift_actions=False)
    turns = np.diff(ball.observations["obs_0"][:, 0])
    assert abs(np.corrcoef(turns, ball.continuous_actions[:-1, 0])[0, 1]) > 0.99
    with notes():
        grids = [
            load_demo(samples / "demos/user-ants-grid-chw-masks.demo", float_order=order).observations["obs_2"]
            for order in (None, {"TileGridSensor": "chw"})
        ]
    assert np.abs(np.diff(grids[0])).mean() < 0.02 < 0.3 < np.abs(np.diff(grids[1])).mean()


def test_the_real_recording_from_2019_is_refused(samples):
    with pytest.raises(ValueError, match="oldformat.demo: .*before 2020"):
        load_demo(samples / "demos/ExpertBasic-2019-09-oldformat.demo")


def test_each_observation_gets_its_own_action_reward_and_ending(tmp_path):
    demo = load_demo(write(tmp_path / "cue.demo", *record_as_unity("cue", 31)))
    np.testing.assert_array_equal(demo.observations["obs_0"].argmax(axis=1), demo.discrete_actions[:, 0])
    assert demo.rewards.tolist() == [1] * 30
    assert (np.flatnonzero(demo.starts).tolist(), np.flatnonzero(demo.dones).tolist()) == ([0, 10, 20], [9, 19, 29])
    assert np.flatnonzero(demo[np.arange(30) % 7 != 3].starts).tolist() == [0, 3, 9, 15, 17, 21]


@pytest.mark.parametrize("version", ["2.3.0", "4.0.0", "4.0.1"])
@pytest.mark.parametrize("scene", ["ramp", "gridworld"])
def test_images_agree_with_the_live_player_of_each_package(tmp_path, scene, version):
    demo = load_demo(write(tmp_path / "a.demo", *record_as_unity(scene, 5, version)))
    with UnityVecEnv(f"player:{scene}", seed=0, env_args=["--agents", "1", "--package-version", version]) as env:
        np.testing.assert_array_equal(demo.observations["obs_0"][0], env.reset()["obs_0"][0])


def test_in_training_the_games_float_order_wins_and_a_doubt_is_told(tmp_path):
    path = write(tmp_path / "a.demo", *record_as_unity("ramp", 5, "4.0.0"))
    with UnityVecEnv("player:ramp", env_args=["--package-version", "4.0.1"]) as env:
        with pytest.warns(UserWarning, match="as 'hwc', but they are read as 'chw', like the game's"):
            quick_model(env, behavioral_cloning={"demo_path": path})
        quick_model(env, behavioral_cloning={"demo_path": path, "float_order": {"Grid": "hwc"}})
    with pytest.warns(UserWarning, match="does not show in which order"):
        load_demo(write(tmp_path / "flat.demo", *record_as_unity("dark", 5)))
    with pytest.raises(ValueError, match="Did you mean 'Grid'"):
        load_demo(path, float_order={"grid": "chw"})


def test_a_folder_is_joined_and_another_behavior_in_it_is_refused(tmp_path):
    for name in ("a.demo", "b.DEMO"):
        write(tmp_path / name, *record_as_unity("cue", 6))
    for name in ("a.demo.meta", "._a.demo"):
        (tmp_path / name).write_text("not a recording")
    assert np.flatnonzero(load_demo(tmp_path).starts).tolist() == [0, 5]
    assert len(load_demo(f"{tmp_path}\\a.demo")) == 5
    write(tmp_path / "c.demo", *record_as_unity("ball", 6))
    with pytest.raises(ValueError, match="c.demo is from another behavior than .*a.demo"):
        load_demo(tmp_path)
    with pytest.raises(FileNotFoundError, match="no recording at"):
        load_demo(tmp_path / "absent")


def test_what_is_whole_is_read_and_the_rest_is_told(tmp_path):
    parameters, records = record_as_unity("cue", 10)
    path = write(tmp_path / "a.demo", parameters, records, closed=False)
    with pytest.warns(UserWarning, match="never closed.* 10 whole records"):
        assert len(load_demo(path)) == 9
    path.write_bytes(write(path, parameters, records).read_bytes()[:-30])
    with pytest.warns(UserWarning, match="cut short or damaged: 9 of its 10 records are whole"):
        assert len(load_demo(path)) == 8
    records[2].action_info.continuous_actions = np.float32(2).tobytes()
    records[3].agent_info.reward = np.nan
    records[4].agent_info.action_mask = bytes([1, 1, 1])
    records[8].agent_info.observations[0].float_data.data = b"1234"
    with notes() as told:
        demo = load_demo(write(path, parameters, records), shift_actions=True)
    assert (len(demo), demo.continuous_actions.max()) == (5, 1)
    for part in ("only its first 8 records", "1 with a masked action, 1 with NaN", "1 continuous values out of range"):
        assert part in "".join(told)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"behaviors:\n  Ball: {}\n", "not a recording"),
        (b"\xff\xff\xff\xff\x0f" + bytes(100), "not a recording"),
        (0, "no whole record"),
        (1, "no usable transition"),
    ],
)
def test_a_useless_file_is_refused_by_name(tmp_path, content, cause):
    path, (parameters, records) = tmp_path / "mine.demo", record_as_unity("cue", 3)
    path.write_bytes(content) if isinstance(content, bytes) else write(path, parameters, records[:content])
    with pytest.raises(ValueError, match=f"mine.demo: .*{cause}"):
        load_demo(path)


@pytest.mark.parametrize("field", ["shape", "mapping", "branches"])
def test_a_huge_declared_size_is_refused_before_it_is_allocated(tmp_path, field):
    parameters, records = record_as_unity("gridworld", 3)
    camera = records[0].agent_info.observations[0]
    if field == "branches":
        parameters.action_spec.discrete_branch_sizes[0] = 2**31 - 1
    elif field == "shape":
        camera.shape[1] = 2**31 - 1
    else:
        camera.compressed_channel_mapping.extend([0] * 10**5)
    with pytest.raises(ValueError, match="it declares"):
        load_demo(write(tmp_path / "a.demo", parameters, records))


def test_a_record_with_a_stray_end_tag_is_not_half_read(tmp_path):
    parameters, records = record_as_unity("cue", 8)
    path = write(tmp_path / "a.demo", parameters, records)
    data = bytearray(path.read_bytes())
    last = records[-1].SerializeToString()
    action_tag = data.rindex(last) + len(last) - records[-1].action_info.ByteSize() - 2
    assert data[action_tag] == 0x12
    data[action_tag] = 0x14  # The same field, as the end of a group.
    path.write_bytes(data)
    with notes() as told:
        load_demo(path, shift_actions=True)
    assert [f"{len(records) - 1} of its {len(records)} records are whole" in note for note in told] == [True]


@pytest.mark.parametrize("scene", ["cue", "gridworld", "forage"])
def test_a_mangled_file_reads_soundly_or_is_refused_by_name(tmp_path, scene):
    whole, rng = write(tmp_path / "a.demo", *record_as_unity(scene, 8)).read_bytes(), np.random.default_rng(0)
    outcomes = set()
    tracemalloc.start()
    for _ in range(250):
        data = bytearray(whole[: rng.integers(len(whole))] if rng.random() < 0.2 else whole)
        for place in rng.integers(rng.choice([120, len(whole)]), size=rng.integers(1, 4)):
            data[place : place + rng.integers(3)] = rng.choice([rng.bytes(2), b"\xff\xff\xff\x7f", b"\x01"])
        (tmp_path / "a.demo").write_bytes(data)
        try:
            with notes() as told:
                demo = load_demo(tmp_path / "a.demo")
        except ValueError as error:
            told = [str(error)]
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert all(np.isfinite(values).all() for values in [*demo.observations.values(), demo.rewards])
            assert obeys_masks(demo)
        assert all("a.demo" in message for message in told)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (outcomes, peak < 2**28) == ({"read", "refused"}, True)


@pytest.mark.extras
def test_a_camera_recording_takes_a_byte_per_value(tmp_path):
    parameters, records = record_as_unity("gridworld", 40)
    path = write(tmp_path / "long.demo", parameters, records * 100)
    tracemalloc.start()
    with notes():
        demo = load_demo(path)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    values = 100 * len(records) * 3 * 40 * 40
    assert len(demo) > 3000
    assert held < 1.1 * values
    assert peak < 3 * values  # As floats they would take 4.
