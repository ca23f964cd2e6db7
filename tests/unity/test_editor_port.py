"""Who gets the Editor's port, and when. The Editor is the scene player, on a thread."""

import _thread
import contextlib
import socket
import threading
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import grpc
import pytest
from mlagents_envs.exception import UnityCommunicatorStoppedException, UnityEnvironmentException

from tests.helpers import free_port, quick_config
from unity_gym_ppo import train
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.scenes import player
from unity_gym_ppo.unity import schema
from unity_gym_ppo.unity.executor import DaemonExecutor
from unity_gym_ppo.unity.launch_options import LaunchOptions

pytestmark = pytest.mark.usefixtures("each_transport")


@pytest.fixture
def port(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Without this option, all channels of a process would share one connection.
    own, channel = [("grpc.use_local_subchannel_pool", 1)], grpc.insecure_channel
    monkeypatch.setattr(grpc, "insecure_channel", lambda target, options: channel(target, [*options, *own]))
    return free_port()


def on_a_thread(work) -> Future:
    future = (executor := DaemonExecutor()).submit(work)
    executor.shutdown()
    return future


def play(port, scene="Cue", *more):
    """Returns 1 if the trainer does not answer, which is when Unity plays without one."""
    return player.main([f"tests.toy_scenes:{scene}", f"--mlagents-port={port}", *more])


def editor_pool(port):
    return contextlib.closing(PlayerPool(None, 1, 0, [], LaunchOptions(base_port=port, timeout=10)))


def when_listening(port, work):
    def wait_and_work():
        while True:
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            threading.Event().wait(0.02)
        return work()

    return on_a_thread(wait_and_work)


def test_play_at_once_after_stop_or_after_a_changed_game_goes_on_with_the_run(port, monkeypatch):
    monkeypatch.setattr("unity_gym_ppo.run.restarts.is_at_terminal", lambda: True)
    games = [("Cue", "--quit-after=41"), ("Toy",), ("Cue",)]
    codes = when_listening(port, lambda: [play(port, *game) for game in games])
    # If the last Play went unanswered, only Ctrl-C would end the wait.
    interrupt = threading.Timer(20, _thread.interrupt_main)
    interrupt.start()
    try:
        result = train(quick_config(), editor_port=port)
    finally:
        interrupt.cancel()
    assert (codes.result(10), result.models["Toy"].num_timesteps, result.stopped_early) == ([0, 0, 0], 400, False)


def test_a_game_that_pays_less_after_stop_and_play_is_not_held_to_the_earlier_scores(port, monkeypatch):
    monkeypatch.setattr("unity_gym_ppo.run.restarts.is_at_terminal", lambda: True)
    codes = when_listening(port, lambda: [play(port, "HighSalary", "--quit-after=20"), play(port, "Salary")])
    result = train(quick_config(stop_after_stall=200), editor_port=port)
    assert (codes.result(10), result.models["Toy"].num_timesteps) == ([0, 0], 400)
    assert (result.best_scores["Toy"], result.scores["Toy"]) == pytest.approx((2, 2), abs=1)


def test_the_port_is_open_while_a_stop_is_saved_and_the_loss_is_counted(port):
    seen = []

    def save(index, error):
        socket.create_connection(("127.0.0.1", port)).close()
        seen.append(pool.float_layouts("Toy?team=0"))
        on_a_thread(partial(play, port, "Sensors"))

    with editor_pool(port) as pool:
        pool.on_player_lost = save
        on_a_thread(partial(play, port, "Sensors", "--quit-after=1"))
        pool.reset()
        layouts = pool.float_layouts("Toy?team=0")
        pool.step({})
        assert (pool.lost_players, seen, bool(layouts)) == ([0], [layouts], True)


def test_a_stop_that_ends_the_env_is_answered_and_frees_the_port(port):
    with editor_pool(port) as pool:
        editor = on_a_thread(partial(play, port, "Cue", "--quit-after=0"))
        with pytest.raises(UnityCommunicatorStoppedException, match="Play mode was stopped"):
            pool.reset()
        assert (editor.result(10), play(port)) == (0, 1)


def test_a_second_player_is_turned_away_and_the_first_plays_on(port, capsys):
    with editor_pool(port) as pool:
        first = on_a_thread(partial(play, port))
        pool.reset()
        second = on_a_thread(partial(play, port, "Toy"))
        while not second.done():
            assert (len(pool.step({})["Toy?team=0"].agents) >= 4, pool.lost_players) == (True, [])
    assert (first.result(10), second.result()) == (0, 1)
    assert capsys.readouterr().err.count("another player is connected") == 2  # The trainer says it, and that player.


@pytest.mark.parametrize("status", [schema.STATUS_OK, schema.STATUS_CLOSING])
def test_a_game_left_over_from_an_earlier_trainer_is_stopped_and_the_next_play_is_served(port, status):
    def go_on_and_play_again():
        return player.dial(port)(schema.UnityMessage(header={"status": status})).header.status, play(port)

    with editor_pool(port) as pool:
        editor = on_a_thread(go_on_and_play_again)
        assert list(pool.reset()) == ["Toy?team=0"]
    assert editor.result(10) == (schema.STATUS_CLOSING, 0)


def test_a_package_that_cannot_load_the_model_is_refused_before_training(port):
    editor = when_listening(port, partial(play, port, "Cue", "--package-version=1.0.8"))
    with pytest.raises(UnityEnvironmentException, match=r"ml-agents 1\.0\.8, which cannot load .* 2\.x or later"):
        train(quick_config(), editor_port=port)
    editor.result(10)
    assert list(Path().rglob("*.onnx")) == []
