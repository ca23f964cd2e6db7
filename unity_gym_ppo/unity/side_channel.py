"""Side channels: free-form messages that ride along with each exchange.

The classes have the shape of those in ``mlagents_envs.side_channel``, so a channel written for either works here.
"""

import reprlib
import struct
import uuid
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mlagents_envs.exception import UnitySideChannelException

_FRAME_HEADER = struct.Struct("<16si")
#: Unity quits on a reply of over 4 MiB. This leaves room for what surrounds the actions and messages.
MAX_REPLY_BYTES = 2**22 - 64
_MAX_MESSAGE_BYTES = 2**22 - 1024


def _require_small(channel_id: uuid.UUID, payload: bytes) -> None:
    if len(payload) > _MAX_MESSAGE_BYTES:
        raise ValueError(
            f"A message of {len(payload):,} bytes on the side channel {channel_id} would make Unity quit. Split it "
            f"into messages of at most {_MAX_MESSAGE_BYTES:,} bytes."
        )


class OutgoingMessage:
    """A message for Unity, written value by value."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_bool(self, value: bool) -> None:
        self.buffer += struct.pack("<?", value)

    def write_int32(self, value: int) -> None:
        self._pack("<i", value)

    def write_float32(self, value: float) -> None:
        self._pack("<f", value)

    def write_float32_list(self, values: Sequence[float]) -> None:
        self._pack(f"<i{len(values)}f", len(values), *values)

    def write_string(self, value: str) -> None:
        if not value.isascii():
            raise ValueError(f"Unity reads side-channel strings as ASCII, which {value!r} is not.")
        self.write_int32(len(value))
        self.buffer += value.encode("ascii")

    def set_raw_bytes(self, buffer: bytes) -> None:
        self.buffer = bytearray(buffer)

    def _pack(self, layout: str, *values: Any) -> None:
        try:
            self.buffer += struct.pack(layout, *values)
        except (struct.error, OverflowError) as error:
            raise ValueError(
                f"Unity's numbers have 32 bits, so {reprlib.repr(values)} cannot be sent: {error}."
            ) from None


class IncomingMessage:
    """A message from Unity, read value by value. Past its end, each read returns its ``default_value``."""

    def __init__(self, buffer: bytes, offset: int = 0) -> None:
        self.buffer = buffer
        self.offset = offset

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        try:
            values = struct.unpack_from(layout, self.buffer, self.offset)
        except struct.error:
            raise UnitySideChannelException(
                f"A side-channel message of {len(self.buffer)} bytes does not hold the value asked for at byte "
                f"{self.offset}. Read the same types, in the same order, as the game writes."
            ) from None
        self.offset += struct.calcsize(layout)
        return values

    @property
    def _exhausted(self) -> bool:
        return self.offset >= len(self.buffer)

    def read_bool(self, default_value: bool = False) -> bool:
        return default_value if self._exhausted else self._unpack("<?")[0]

    def read_int32(self, default_value: int = 0) -> int:
        return default_value if self._exhausted else self._unpack("<i")[0]

    def read_float32(self, default_value: float = 0.0) -> float:
        return default_value if self._exhausted else self._unpack("<f")[0]

    def read_float32_list(self, default_value: list[float] | None = None) -> list[float]:
        return (default_value or []) if self._exhausted else list(self._unpack(f"<{self.read_int32()}f"))

    def read_string(self, default_value: str = "") -> str:
        return default_value if self._exhausted else self._unpack(f"<{self.read_int32()}s")[0].decode(errors="replace")

    def get_raw_bytes(self) -> bytes:
        return bytes(self.buffer)


class SideChannel(ABC):
    """Subclass this to talk to a C# ``SideChannel`` with the same ``channel_id``."""

    def __init__(self, channel_id: uuid.UUID) -> None:
        self.channel_id = channel_id
        self.message_queue: list[bytes] = []

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        """Send ``msg`` to every player with the next step or reset, or with a later one if 4 MiB wait before it."""
        _require_small(self.channel_id, bytes(msg.buffer))
        self.message_queue.append(bytes(msg.buffer))

    @abstractmethod
    def on_message_received(self, msg: IncomingMessage) -> None:
        """Handle one message from any player."""


def frame(channel_id: uuid.UUID, payload: bytes | bytearray) -> bytes:
    return _FRAME_HEADER.pack(channel_id.bytes_le, len(payload)) + payload


def split_frames(data: bytes) -> Iterator[tuple[uuid.UUID, bytes]]:
    offset = 0
    while offset < len(data):
        start = offset + _FRAME_HEADER.size
        channel_id, length = _FRAME_HEADER.unpack_from(data, offset) if start <= len(data) else (b"", -1)
        offset = start + length
        if length < 0 or offset > len(data):
            raise UnitySideChannelException("The side-channel data of an exchange ends in the middle of a message.")
        yield uuid.UUID(bytes_le=channel_id), data[start:offset]


class SideChannelManager:
    """Carries the messages of several channels. A user's channel may share its id with a built-in one."""

    def __init__(self, channels: Iterable[Any]) -> None:
        self.channels = list(channels)
        self._unknown: set[uuid.UUID] = set()
        for channel in self.channels:
            shaped = hasattr(channel, "message_queue") and hasattr(channel, "on_message_received")
            if not shaped or not isinstance(getattr(channel, "channel_id", None), uuid.UUID):
                raise TypeError(
                    f"{channel!r} is not a side channel. Subclass SideChannel, and give its __init__ a uuid.UUID."
                )

    def outgoing(self) -> bytes:
        """Empty the channels' queues into the frames of one exchange."""
        frames = []
        for channel in self.channels:  # One of `mlagents_envs` has not checked its own. The others stay queued.
            for place, payload in enumerate(channel.message_queue):
                if len(payload) > _MAX_MESSAGE_BYTES:
                    _require_small(channel.channel_id, channel.message_queue.pop(place))
        for channel in self.channels:
            while channel.message_queue:
                frames.append(frame(channel.channel_id, channel.message_queue.pop(0)))
        return b"".join(frames)

    def deliver(self, data: bytes) -> None:
        for channel_id, payload in split_frames(data):
            listeners = [channel for channel in self.channels if channel.channel_id == channel_id]
            for channel in listeners:
                channel.on_message_received(IncomingMessage(payload))
            if not listeners and channel_id not in self._unknown:
                self._unknown.add(channel_id)
                warnings.warn(
                    f"Ignoring side channel {channel_id}: no channel in side_channels has that id.", stacklevel=2
                )
