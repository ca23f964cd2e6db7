"""Real player processes over real gRPC."""

import _thread
import gc
import struct
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import numpy as np
import psutil
import pytest
from mlagents_envs.exception import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityTimeOutException,
)

from tests.conftest import running_players
from tests.connection import UnityConnection
from tests.helpers import IS_WINE, free_port, write_build, zero_actions
from tests.toy_scenes import Sensors, pattern
from tests.unity.test_side_channels import Inbox
from unity_gym_ppo import UnityVecEnv
from unity_gym_ppo.unity.builtin_channels import ENGINE_ID, PARAMETERS_ID, compose
from unity_gym_ppo.unity.side_channel import split_frames

pytestmark = pytest.mark.usefixtures("each_transport")


def faulty_build(folder, fault):
    return write_build(folder / "My Game; $HOME.x86_64", Path(__file__).with_name("faulty_player.py"), fault)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("fault", "timeout", "error", "cause"),
    [
        ("exits", 60, UnityEnvironmentException, "exited with code 3 before it connected"),
        pytest.param("absent", 4, UnityTimeOutException, "did not connect", marks=pytest.mark.long),
        pytest.param("silent", 4, UnityCommunicationException, "Decision Requester", marks=pytest.mark.long),
        ("quits", 60, UnityCommunicatorStoppedException, "the game quit"),
    ],
)
def test_each_failure_to_start_has_its_own_error_with_the_log(tmp_path, fault, timeout, error, cause):
    with pytest.raises(error, match=cause) as caught:
        UnityVecEnv(faulty_build(tmp_path, fault), timeout=timeout)
    assert f"last words of {fault}" in str(caught.value)
    assert len(str(caught.value)) < 1000


def test_another_major_protocol_is_refused(tmp_path):
    with pytest.raises(UnityEnvironmentException, match=r"speaks protocol '2\.0\.0'"):
        UnityVecEnv(faulty_build(tmp_path, "future"))


def test_a_file_that_is_no_program_is_explained(tmp_path):
    write_build(tmp_path / "Game.x86_64").write_bytes(b"\x90\0")
    with pytest.raises(UnityEnvironmentException, match="could not start the player"):
        UnityVecEnv(tmp_path / "Game")


def test_what_a_player_hears_at_its_start(tmp_path):
    mine, port = Inbox(uuid.UUID(int=1)), free_port()
    mine.queue_message_to_send(compose("hello"))
    options = {"no_graphics": True, "env_args": ["--name", "a b"], "num_areas": 3, "base_port": port, "seed": 12}
    with pytest.raises(UnityCommunicatorStoppedException):
        UnityVecEnv(
            faulty_build(tmp_path, "quits"),
            log_folder=tmp_path,
            side_channels=[mine],
            environment_parameters={"g": 2},
            **options,
        )
    arguments, welcome = (tmp_path / "heard.txt").read_text().split("\n", 1)
    log = str(tmp_path / "Player-0.log")
    assert arguments == str(
        ["-nographics", "-batchmode", "--mlagents-port", str(port), "-logFile", log, "--name", "a b"]
    )
    assert ("seed: 12" in welcome, "num_areas: 3" in welcome, welcome.count("true")) == (True, True, 7)
    engine = [("<iii", 0, 84, 84), ("<ii", 1, 5), ("<if", 2, 20), ("<ii", 3, -1), ("<ii", 4, 60)]
    assert list(split_frames((tmp_path / "heard.bin").read_bytes())) == [
        *((ENGINE_ID, struct.pack(*message)) for message in engine),
        (mine.channel_id, struct.pack("<i5s", 5, b"hello")),
        (PARAMETERS_ID, struct.pack("<i1sif", 1, b"g", 0, 2)),
    ]


def test_a_player_that_dies_while_running_is_reported():
    with UnityVecEnv("player:toy") as env:
        env.reset()
        *_, player = psutil.Process(env.player_pool.players[0]._link.process._watchdog.pid).children(recursive=True)
        player.kill()
        with pytest.raises(UnityEnvironmentException, match="crashed or was killed"):
            env.step(zero_actions(env))


def test_an_editor_that_never_connects_says_to_press_play(capsys):
    with pytest.raises(UnityTimeOutException, match="Press Play"):
        UnityVecEnv(None, base_port=free_port(), timeout=0.2)
    assert "Press Play" in capsys.readouterr().err


@pytest.mark.long
def test_a_connected_editor_may_pause_for_longer_than_the_timeout():
    port, editors = free_port(), []
    command = [sys.executable, "-m", "unity_gym_ppo.scenes.player", "basic", "--mlagents-port", str(port)]
    threading.Timer(0.3, lambda: editors.append(subprocess.Popen(command))).start()
    with UnityVecEnv(None, base_port=port, timeout=4) as env:
        env.reset()
        editor = psutil.Process(editors[0].pid)
        editor.suspend()
        threading.Timer(5, editor.resume).start()
        assert env.step([2])[0]["obs_0"].argmax() == 11
    assert editors[0].wait(10) == 0


@pytest.mark.extras
def test_a_cell_that_is_run_again_takes_the_editor_over():
    port, editors = free_port(), []
    command = [sys.executable, "-m", "unity_gym_ppo.scenes.player", "basic", "--mlagents-port", str(port)]

    def run_cell():
        threading.Timer(1, lambda: editors.append(subprocess.Popen(command))).start()
        return UnityVecEnv(None, base_port=port)

    first = run_cell()
    with pytest.warns(UserWarning, match="earlier env still held the Unity Editor"):
        second = run_cell()
    with second:
        assert second.reset()["obs_0"].argmax() == 10
        with pytest.raises(UnityEnvironmentException, match="went to a newer env"):
            first.player_pool.step({})
    assert [editor.wait(10) for editor in editors] == [0, 0]


@pytest.mark.long
def test_envs_open_side_by_side_and_over_and_over_on_loopback_only():
    with UnityVecEnv("player:toy") as first, UnityVecEnv("player:toy") as second:
        ports = {env.player_pool.players[0].port for env in (first, second)}
        links = psutil.Process().net_connections()
        if IS_WINE:  # It does not tell whose a socket is.
            links = [link for link in psutil.net_connections() if link.laddr.port in ports]
        listening = [link.laddr for link in links if link.status == psutil.CONN_LISTEN]
        # Each player has its watchdog. In a venv on Windows, python.exe is a stub that starts the real one.
        processes_per_python = 2 if sys.platform == "win32" and sys.prefix != sys.base_prefix else 1
        assert (len(ports), len(running_players())) == (2, 4 * processes_per_python)
        assert {address.port for address in listening} == ports
        assert {address.ip.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}
        with pytest.raises(UnityEnvironmentException, match="another trainer or program is using it"):
            UnityVecEnv("player:toy", base_port=min(ports))
    port, threads = free_port(), threading.active_count()
    for attempt in range(20):
        UnityConnection("player:toy", base_port=port if attempt % 2 else None).close()
    assert not running_players()
    wait_until(lambda: threading.active_count() <= threads, 5)


def test_an_env_that_is_dropped_stops_its_player():
    UnityVecEnv("player:toy")
    gc.collect()
    assert not running_players()


def test_an_interrupted_start_leaves_no_player(tmp_path):
    def interrupt():
        wait_until((tmp_path / "Player-1.log").exists)
        _thread.interrupt_main()

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        UnityVecEnv(faulty_build(tmp_path, "absent"), n_players=2, log_folder=tmp_path)
    assert not running_players()


@pytest.mark.extras
@pytest.mark.parametrize("ending", ["forgets to close", "is killed"])
def test_no_player_outlives_the_interpreter(tmp_path, ending):
    source = "player:basic" if ending == "forgets to close" else str(faulty_build(tmp_path, "stubborn"))
    code = "import sys; from tests.connection import UnityConnection as U; "
    code += "env = U(sys.argv[1], log_folder=sys.argv[2]); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code, source, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as script:
        if ending == "is killed":
            wait_until((tmp_path / "Player-0.log").exists)
        else:
            script.stdout.readline()
        players = psutil.Process(script.pid).children(recursive=True)
        script.kill() if ending == "is killed" else script.communicate(b"\n", timeout=30)
    assert len(players) >= 2, "the watchdog and the player, and on Windows their launchers"
    wait_until(lambda: all(map(is_gone, players)), 10)


@pytest.mark.skipif(IS_WINE, reason="the player's gRPC would abort")
def test_a_message_over_grpcs_default_limit_gets_through():
    with UnityVecEnv("player:huge") as env:
        np.testing.assert_array_equal(env.reset()["obs_0"][0], pattern((1_500_000,)))


@pytest.mark.parametrize("version", ["2.0.1", "3.0.0", "4.0.1"])
def test_each_package_version_gives_the_same_observations(version):
    with UnityVecEnv("player:sensors", env_args=["--package-version", version]) as env:
        observations = env.reset()
        assert env.behavior_spec == Sensors.spec
    for index, sensor in enumerate(Sensors.spec.observation_specs):
        np.testing.assert_array_equal(observations[f"obs_{index}"][1], pattern(sensor.shape))
