"""The HTTP/2 parser without sockets: on Unity's recorded bytes, against the h2 library, and on damaged input."""

import json
import random
import struct

import h2.connection
import h2.events
import h2.settings
import pytest

from unity_gym_ppo.unity import http2, schema
from unity_gym_ppo.unity.http2 import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HEADERS,
    PING,
    PREFACE,
    RST_STREAM,
    SETTINGS,
    WINDOW_UPDATE,
    Http2Connection,
    frame,
)

START = PREFACE + frame(SETTINGS, 0, 0)
CALL = schema.UnityMessage(header={"status": schema.STATUS_OK}).SerializeToString()
REQUEST = [(":method", "POST"), (":scheme", "http"), (":path", "/x"), (":authority", "localhost")]
OPEN = frame(HEADERS, END_HEADERS, 1)


def framed(message):
    return struct.pack(">BI", 0, len(message)) + message


def frames_in(data):
    while data:
        length = int.from_bytes(data[:3], "big")
        yield data[3], data[4], int.from_bytes(data[5:9], "big"), bytes(data[9 : 9 + length])
        data = data[9 + length :]


def in_pieces(data, rng):
    while data:
        size = rng.choice([1, 2, 8, 9, 10, 100, 5000, 100_000])
        yield data[:size]
        data = data[size:]


def hearing(data):
    (server := Http2Connection((refusals := []).append)).receive(data)
    return server, refusals


@pytest.mark.parametrize("seed", range(3))
def test_unitys_recorded_calls_come_out_whole_wherever_they_are_cut(samples, seed):
    lines = map(json.loads, (samples / "wire/grpc-core-1.10.jsonl").read_text().splitlines())
    sent = b"".join(bytes.fromhex(data) for _, side, data in lines if side == "C")
    recorded, expected = list(frames_in(sent[len(PREFACE) :])), {}
    for kind, _, stream, payload in recorded:
        if kind == DATA:
            expected[stream] = expected.get(stream, b"") + payload
    (server, refusals), heard = hearing(b""), {}
    for piece in in_pieces(sent, random.Random(seed)) if seed else (bytes([byte]) for byte in sent):
        server.receive(piece[:1000])
        for start in range(1000, len(piece) + 1000, 1000):
            while server.calls:
                stream, message = server.calls.popleft()
                heard[stream] = framed(message)
                server.reply(stream, CALL)
            server.receive(piece[start : start + 1000])
    assert (heard == expected, len(heard) > 20, refusals) == (True, True, [])
    pings = [payload for kind, flags, _, payload in recorded if kind == PING and not flags]
    assert [payload for kind, _, _, payload in frames_in(server.outgoing) if kind == PING] == pings != []


@pytest.mark.parametrize("seed", range(25))
def test_a_strict_client_with_changing_settings_gets_each_reply(seed):
    """h2 raises at any frame that breaks the protocol or overruns one of its windows."""
    rng, client, (server, refusals) = random.Random(seed), h2.connection.H2Connection(), hearing(b"")
    client.initiate_connection()
    codes = h2.settings.SettingCodes

    def trade():
        for piece in in_pieces(client.data_to_send(), rng):
            server.receive(piece)
        events, server.outgoing = client.receive_data(bytes(server.outgoing)), bytearray()
        return events

    trade()
    trade()
    for stream in range(1, 20, 2):
        message, answer = (CALL + rng.randbytes(rng.choice([0, 50, 70_000, 200_000])) for _ in range(2))
        filler = [("x", rng.randbytes(20_000).hex())] * (stream == 3)  # It needs CONTINUATION frames.
        client.send_headers(stream, REQUEST + filler, priority_weight=rng.choice([None, 9]) if not filler else None)
        for piece in in_pieces(framed(message), rng):
            client.send_data(stream, piece, pad_length=rng.choice([None, 0, 255]))
        client.end_stream(stream)
        is_cancelled = rng.random() < 0.2
        if is_cancelled:
            client.reset_stream(stream)
        trade()
        assert list(server.calls) == [(stream, message)] * (not is_cancelled)
        server.calls.clear()
        server.reply(stream, answer)
        events = []
        for _ in range(2 if is_cancelled else 2000):
            changes = [
                (codes.INITIAL_WINDOW_SIZE, 1000),
                (codes.INITIAL_WINDOW_SIZE, 99_999),
                (codes.HEADER_TABLE_SIZE, 0),
            ]
            events += (latest := trade())
            size = sum(event.flow_controlled_length for event in latest if isinstance(event, h2.events.DataReceived))
            has_ended = any(isinstance(event, h2.events.StreamEnded) for event in latest)
            for window in [None, stream][: 2 - has_ended] if size else ():
                client.increment_flow_control_window(size, window)
            if has_ended:
                break
            if rng.random() < 0.3:
                client.update_settings(dict([rng.choice([*changes, (codes.MAX_FRAME_SIZE, 50_000)])]))
                client.ping(rng.randbytes(8))
        received = b"".join(event.data for event in events if isinstance(event, h2.events.DataReceived))
        trailers = [event.headers for event in events if isinstance(event, h2.events.TrailersReceived)]
        assert (received, trailers) == ((b"", []) if is_cancelled else (framed(answer), [[(b"grpc-status", b"0")]]))
    assert (refusals, server._streams) == ([], {})


def test_the_clients_windows_are_refilled_by_what_it_has_sent(monkeypatch):
    monkeypatch.setattr(http2, "_REFILL_AFTER", 1000)
    data = framed(CALL + bytes(5000))
    server, _ = hearing(
        START + OPEN + frame(DATA, 0, 1, data[:600]) + frame(DATA, 8, 1, b"\3" + data[600:1200] + bytes(3))
    )
    updates = [(stream, payload) for kind, _, stream, payload in frames_in(server.outgoing) if kind == WINDOW_UPDATE]
    assert updates[1:] == [(stream, (1204).to_bytes(4, "big")) for stream in (0, 1)]


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"GET / HTTP/1.1\r\n", 1),
        (b"\x16\x03\x01", 1),  # TLS
        (PREFACE + frame(PING, 0, 0, bytes(8)), 1),
        (START + b"\xff\xff\xff\0\0\0\0\0\1", 6),  # From its head alone.
        (START + frame(PING, 0, 0, bytes(7)), 6),
        (START + frame(PING, 0, 1, bytes(8)), 1),
        (START + frame(SETTINGS, 0, 0, bytes(5)), 6),
        (START + frame(SETTINGS, 0, 0, struct.pack(">HI", 5, 100)), 1),
        (START + frame(SETTINGS, 0, 0, struct.pack(">HI", 4, 2**31)), 3),
        (START + frame(WINDOW_UPDATE, 0, 0, bytes(4)), 1),
        (START + frame(WINDOW_UPDATE, 0, 0, b"\x7f\xff\xff\xff"), 3),
        (START + frame(DATA, 0, 1), 1),
        (START + frame(RST_STREAM, 0, 1, bytes(4)), 1),
        (START + frame(HEADERS, END_HEADERS, 2), 1),
        (START + frame(HEADERS, 0, 1) + frame(DATA, 0, 1), 1),
        (START + frame(HEADERS, 0, 1) + frame(CONTINUATION, END_HEADERS, 3), 1),
        (START + frame(CONTINUATION, END_HEADERS, 1), 1),
        (START + OPEN + frame(DATA, 8, 1, b"\5abc"), 1),
    ],
)
def test_a_broken_protocol_ends_the_connection_with_its_code(data, code):
    server, refusals = hearing(data)
    *_, (kind, _, _, payload) = frames_in(server.outgoing)
    assert (kind, payload[-1], server.is_over, len(refusals)) == (GOAWAY, code, True, 1)


@pytest.mark.parametrize(
    ("body", "flags", "reason"),
    [
        (b"\0\xff\xff\xff\xff", 0, "limit is 2 GiB"),
        (b"\0\x10\0\0\0hello", 0, "not ML-Agents'"),  # Before the other 268 MB.
        (b"\1" + framed(CALL)[1:], END_STREAM, "compressed"),
        (framed(CALL) * 2, 0, "one whole message"),
        (framed(CALL)[:-1], END_STREAM, "one whole message"),
        (b"", END_STREAM, "one whole message"),
        (framed(b""), END_STREAM, "not ML-Agents'"),
    ],
)
def test_a_stray_call_is_refused_at_once_and_the_next_is_served(body, flags, reason):
    server, [refusal] = hearing(START + OPEN + frame(DATA, flags, 1, body))
    server.receive(
        frame(DATA, 0, 1, b"more") + frame(HEADERS, END_HEADERS, 3) + frame(DATA, END_STREAM, 3, framed(CALL))
    )
    assert (reason in refusal, list(server.calls), list(server._streams)) == (True, [(3, CALL)], [3])


def test_open_streams_are_limited():
    server, _ = hearing(START + b"".join(frame(HEADERS, END_HEADERS, stream) for stream in range(1, 200, 2)))
    refused = [payload[-1] for kind, _, _, payload in frames_in(server.outgoing) if kind == RST_STREAM]
    assert refused == [http2.REFUSED_STREAM] * (100 - http2.MAX_STREAMS)


def random_frame(rng, stream):
    payloads = [
        b"",
        bytes(4),
        b"\0\0\1\0",
        bytes(8),
        framed(CALL),
        struct.pack(">HI", rng.randrange(7), 2 ** rng.randrange(32)),
    ]
    likely = [frame(HEADERS, END_HEADERS, stream), frame(DATA, END_STREAM, stream, framed(CALL))]
    flags, payload = (
        rng.choice([0, 1, 4, 5, rng.randrange(256)]),
        rng.choice([*payloads, rng.randbytes(rng.randrange(12))]),
    )
    return (
        b"".join(likely) if rng.random() < 0.6 else frame(rng.randrange(11), flags, rng.choice([0, 1, stream]), payload)
    )


def test_damaged_input_never_raises_and_does_not_depend_on_where_it_is_cut():
    rng, outcomes = random.Random(0), set()
    for _ in range(3000):
        data = bytearray(START + b"".join(random_frame(rng, stream) for stream in range(1, 14, 2)))
        for _ in range(rng.randrange(3)):
            data[rng.randrange(len(PREFACE), len(data))] = rng.randrange(256)
        (whole, _), (cut, _) = hearing(bytes(data)), hearing(b"")
        for piece in in_pieces(bytes(data), rng):
            cut.receive(piece)
        assert (whole.calls, whole.outgoing) == (cut.calls, cut.outgoing)
        for stream, _ in list(whole.calls):
            whole.reply(stream, CALL)
        assert sum(9 + len(payload) for *_, payload in frames_in(whole.outgoing)) == len(whole.outgoing)
        outcomes.add((whole.is_over, bool(whole.calls)))
    assert outcomes == {(True, False), (False, True), (False, False)}
