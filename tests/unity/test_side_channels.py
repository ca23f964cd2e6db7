import struct
import uuid

import numpy as np
import pytest
from mlagents_envs.exception import UnitySideChannelException

from unity_gym_ppo import IncomingMessage, OutgoingMessage, SideChannel
from unity_gym_ppo.unity.builtin_channels import FLOAT_PROPERTIES_ID, FloatPropertiesChannel, compose
from unity_gym_ppo.unity.side_channel import SideChannelManager, frame, split_frames


class Inbox(SideChannel):
    def __init__(self, channel_id):
        super().__init__(channel_id)
        self.received = []

    def on_message_received(self, msg):
        self.received.append(msg.get_raw_bytes())


def test_the_bytes_are_unitys():
    assert compose("hi", 7, 0.5, True, [2.0]).buffer == struct.pack("<i2sif?if", 2, b"hi", 7, 0.5, True, 1, 2.0)
    assert frame(FLOAT_PROPERTIES_ID, b"x") == bytes.fromhex("d0f7cc607e4fea11b238784f4387d1f7") + b"\1\0\0\0x"


def test_values_read_back_and_then_give_defaults():
    message = IncomingMessage(bytes(compose("hi", -7, 0.5, True, [2.0, 3.0]).buffer))
    readers = [
        message.read_string,
        message.read_int32,
        message.read_float32,
        message.read_bool,
        message.read_float32_list,
    ]
    assert [read() for read in readers] == ["hi", -7, 0.5, True, [2.0, 3.0]]
    assert [read() for read in readers] == ["", 0, 0.0, False, []]


def test_wrong_use_is_explained():
    with pytest.raises(ValueError, match="ASCII"):
        OutgoingMessage().write_string("größe")
    for length in (99, -1):
        with pytest.raises(UnitySideChannelException, match="same order"):
            IncomingMessage(struct.pack("<i", length) + b"ab").read_string()
    with pytest.raises(TypeError, match="not a side channel"):
        SideChannelManager([Inbox("not a uuid")])


def test_frames_round_trip_and_a_cut_is_never_misread():
    rng = np.random.default_rng(0)
    for _ in range(200):
        messages = [(uuid.UUID(bytes=rng.bytes(16)), rng.bytes(rng.integers(9))) for _ in range(rng.integers(1, 4))]
        data = b"".join(frame(*message) for message in messages)
        assert list(split_frames(data)) == messages
        length = rng.integers(len(data))
        ends = np.cumsum([0] + [20 + len(payload) for _, payload in messages]).tolist()
        if length in ends:
            assert list(split_frames(data[:length])) == messages[: ends.index(length)]
        else:
            with pytest.raises(UnitySideChannelException):
                list(split_frames(data[:length]))


def test_messages_reach_every_listener_and_an_unknown_id_warns_once():
    properties, twin, stranger = FloatPropertiesChannel(), Inbox(FLOAT_PROPERTIES_ID), uuid.UUID(int=5)
    with pytest.warns(UserWarning, match=str(stranger)) as caught:
        SideChannelManager([properties, twin]).deliver(
            frame(stranger, b"") * 2 + frame(twin.channel_id, compose("g", 2.0).buffer)
        )
    assert (len(caught), properties.values, len(twin.received)) == (1, {"g": 2.0}, 1)
