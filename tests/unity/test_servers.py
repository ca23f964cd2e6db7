"""Both servers on real sockets, with gRPC's own client."""

import contextlib
import signal
import socket
import time

import grpc
import numpy as np
import pytest

from tests.helpers import IS_WINE, zero_actions
from tests.unity.test_http2 import CALL, OPEN, START, framed
from unity_gym_ppo import UnityVecEnv, train
from unity_gym_ppo.unity import direct_server, http2, schema
from unity_gym_ppo.unity.direct_server import DirectServer
from unity_gym_ppo.unity.grpcio_server import GrpcioServer
from unity_gym_ppo.unity.server import GOODBYE, _loopbacks
from unity_gym_ppo.unity.wakeup import Wakeup

pytestmark = pytest.mark.filterwarnings("ignore:.*no update")


@pytest.fixture(params=[DirectServer, GrpcioServer])
def server(request):
    with contextlib.closing(request.param(None, None, "")) as server:
        yield server


@contextlib.contextmanager
def calling(port, host="127.0.0.1", method=f"/{schema.SERVICE}/{schema.METHOD}"):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", options) as channel:
        grpc.channel_ready_future(channel).result(10)  # Nobody is inside `wait`, as during an update.
        yield channel.unary_unary(method)


def test_one_connection_after_another_on_each_loopback(server):
    for host in _loopbacks() * 2:
        with calling(server.port, host) as call:
            for size in (0, 70_000) if IS_WINE else (0, 70_000, 9_000_000):
                pending = call.future(message := CALL + np.random.default_rng(size).bytes(size))
                assert server.wait(10) == message == server.wait(0)
                server.reply(message[:4_000_000])
                assert pending.result(20) == message[:4_000_000]


def test_strays_are_turned_away_between_a_players_calls(server, capsys):
    with calling(server.port) as call, contextlib.ExitStack() as strays:
        pending = call.future(CALL)
        assert server.wait(10) == CALL
        server.reply(b"first")
        for index in range(direct_server.MAX_CONNECTIONS + 8):
            stray = strays.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            stray.sendall([b"", b"GET / HTTP/1.1\r\n\r\n", START, START[:10]][index % 4])
            assert server.wait(0) is None
        for method in (f"/{schema.SERVICE}/{schema.METHOD}", "/grpc.health.v1.Health/Check"):
            with calling(server.port, method=method) as stray, pytest.raises(grpc.RpcError) as refusal:
                stray(b"\n\4test", timeout=10)
            assert refusal.value.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNIMPLEMENTED)
        following = call.future(CALL + b"2")
        assert server.wait(10) == CALL + b"2"
        server.reply(b"second")
        assert (pending.result(10), following.result(10)) == (b"first", b"second")
    lines = [line for line in capsys.readouterr().err.splitlines() if "was refused, since" in line]
    assert len(lines) == len(set(lines)) > 0


def unfinished_call(stream, size):
    start = b"\0" + (2**30).to_bytes(4, "big") + CALL
    parts = [http2.frame(http2.DATA, 0, stream, part) for part in [start, *[bytes(2**14)] * (size // 2**14)]]
    return http2.frame(http2.HEADERS, http2.END_HEADERS, stream) + b"".join(parts)


def is_dropped_for(data, server, link):
    link.setblocking(False)
    unsent = memoryview(data)
    try:
        for _ in range(500):
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[link.send(unsent) :]
            server.wait(0)
            with contextlib.suppress(BlockingIOError):
                if not link.recv(2**16):
                    return True
    except ConnectionError:
        return True
    return False


def test_unfinished_messages_count_together_and_cost_only_their_own_connection(capsys):
    with contextlib.closing(DirectServer(None, None, "")) as server, calling(server.port) as call:
        pending = call.future(CALL)
        server.wait(10)
        server.reply(b"first")
        with socket.create_connection(("127.0.0.1", server.port)) as side:
            assert not is_dropped_for(START + unfinished_call(1, 600_000), server, side)
            assert is_dropped_for(unfinished_call(3, 600_000), server, side)
        following = call.future(large := CALL + bytes(3_000_000))
        assert server.wait(10) == large
        server.reply(b"second")
        assert (pending.result(10), following.result(10)) == (b"first", b"second")
    assert "1 MiB" in capsys.readouterr().err


def test_the_players_own_unfinished_messages_have_a_total_too(monkeypatch):
    monkeypatch.setattr(direct_server, "PLAYER_BYTES", 3_000_000, raising=False)
    with (
        contextlib.closing(DirectServer(None, None, "")) as server,
        socket.create_connection(("127.0.0.1", server.port)) as link,
    ):
        link.sendall(START + OPEN + http2.frame(http2.DATA, http2.END_STREAM, 1, framed(CALL)))
        assert server.wait(10) == CALL
        server.reply(b"")
        assert not is_dropped_for(unfinished_call(3, 2_000_000), server, link)
        assert is_dropped_for(unfinished_call(5, 2_000_000), server, link)


def test_a_call_ends_the_wait_for_any_server_and_waiting_does_not_spin(server):
    with calling(server.port) as call, contextlib.closing(Wakeup()) as wakeup:
        server.wake_at_call(wakeup)
        pending, rounds = call.future(CALL), 0
        wakeup.wait(300)
        while server.wait(0) is None:
            wakeup.clear()
            server.wake_at_call(wakeup)
            wakeup.wait(300)  # Longer than a test may take.
            rounds += 1
        server.reply(b"")
        assert (pending.result(10), rounds < 10) == (b"", True)
        before = time.thread_time()
        assert (server.wait(0.5), time.thread_time() - before < 0.25) == (None, True)


def test_a_dismissed_server_says_goodbye_to_later_calls_too(server):
    with calling(server.port) as call:
        pending = call.future(CALL)
        server.wait(10)
        server.dismiss()
        assert (pending.result(10), call(CALL, timeout=10)) == (GOODBYE, GOODBYE)


def test_a_client_that_never_reads_cannot_pile_up_answers():
    with contextlib.closing(DirectServer(None, None, "")) as server, socket.socket() as flood:
        flood.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        flood.connect(("127.0.0.1", server.port))
        flood.setblocking(False)
        unsent = memoryview(START + http2.frame(http2.PING, 0, 0, bytes(8)) * 2_000_000)
        for _ in range(200):
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[flood.send(unsent) :]
            server.wait(0)
        [connection] = server._connections.values()
        assert (0 < len(connection.outgoing) < 2**19, len(unsent) > 0) == (True, True)


def test_ctrl_c_between_reading_and_parsing_loses_no_bytes(monkeypatch):
    receive = http2.Http2Connection.receive
    with UnityVecEnv("player:toy", timeout=10) as env:
        env.reset()
        monkeypatch.setattr(http2.Http2Connection, "receive", lambda *given: signal.raise_signal(2) or receive(*given))
        with pytest.raises(KeyboardInterrupt):
            env.step(zero_actions(env))
        monkeypatch.undo()
        env.reset()
        assert len(env.step(zero_actions(env))[1]) == env.num_envs


def test_the_transport_is_chosen_by_name(tmp_path):
    with UnityVecEnv("player:toy") as usual, UnityVecEnv("player:toy", transport="grpcio") as other:
        assert [type(env.player_pool.players[0]._link.server) for env in (usual, other)] == [DirectServer, GrpcioServer]
    result = train({"default_settings": {"max_steps": 1}}, "player:toy", results_dir=tmp_path, transport="grpcio")
    assert type(result.models["Toy"].env.player_pool.players[0]._link.server) is GrpcioServer
    with pytest.raises(ValueError, match="'direct', 'grpcio'"):
        UnityVecEnv("player:toy", transport="grpc")


def test_a_wakeup_that_is_dropped_closes_its_sockets(recwarn):
    wakeup = Wakeup()
    del wakeup
    assert [str(one.message) for one in recwarn] == []
