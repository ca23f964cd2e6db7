"""The framing of Unity's ``.demo`` recordings."""

import os
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError

from unity_gym_ppo.unity import schema

_PARAMETERS_OFFSET = 33  # Unity reserves the bytes before this for the metadata, which it rewrites on closing.
_LARGEST_MESSAGE = 2**27
_NAME_BYTES = 12  # With more, the metadata might not fit.
_OLD_LAYOUT = "its records have no observations, as in files from before 2020. Record it again"


class DemoReader:
    """Reads a recording one ``AgentInfoActionPair`` at a time. A fault of the file is a ``ValueError`` with its cause.

    Attributes:
        meta: The ``DemonstrationMeta``.
        parameters: The ``BrainParameters``.
        loss: Once the records have been read, what was left out and why; None for a whole file.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        self.loss: str | None = None
        if not self._size:
            raise ValueError("it is empty")
        try:
            file.seek(0)
            self.meta = self._read(schema.DemonstrationMeta)
            if file.tell() > _PARAMETERS_OFFSET or self.meta.api_version not in (0, 1) or self.meta.number_steps < 0:
                raise DecodeError("its first bytes are not those of a version 0 or 1")
            file.seek(_PARAMETERS_OFFSET)
            self.parameters = self._read(schema.BrainParameters)
        except DecodeError as error:
            raise ValueError(f"it is not a recording, or its start is damaged: {error}") from None

    def __iter__(self) -> Iterator[Any]:
        # Count, because an unframed copy of the metadata follows the last record. A recorder that was never closed
        # wrote neither the count nor that copy.
        promised, count = self.meta.number_steps, 0
        while count < promised or (not promised and self._file.tell() < self._size):
            start = self._file.tell()
            try:
                record = self._read(schema.AgentInfoActionPair)
                if not record.agent_info.observations:
                    raise DecodeError("a record has no observations")
            except DecodeError as error:
                if not count and promised and not isinstance(error, _CutShort):
                    raise ValueError(f"it is damaged, or {_OLD_LAYOUT}") from None
                extent = f"{count} of its {promised} records" if promised else f"{count} records"
                state = "is cut short or damaged" if promised else "was never closed"
                self.loss = f"{state}: {extent} are whole, and the {self._size - start} bytes behind them are left out"
                return
            count += 1
            yield record
        if not promised:
            self.loss = f"was never closed, so its end may be missing; it has {count} whole records"
        elif (rest := self._size - self._file.tell()) > _PARAMETERS_OFFSET:
            self.loss = f"has {rest} bytes behind the {count} records that it declares, which are left out"

    def _read(self, message_class: Any) -> Any:
        length = 0
        for place in range(5):
            if not (byte := self._file.read(1)):
                break
            length |= (byte[0] & 0x7F) << (7 * place)
            if byte[0] < 0x80:
                if length <= min(self._size - self._file.tell(), _LARGEST_MESSAGE):
                    with warnings.catch_warnings():
                        warnings.simplefilter("ignore", RuntimeWarning)  # protobuf 3.20's, which names no file.
                        return schema.parse(message_class, self._file.read(length))
                break
        raise _CutShort("a message is cut short")


class _CutShort(DecodeError):
    pass


def framed(message: Any) -> bytes:
    data, prefix = message.SerializeToString(), bytearray()
    length = len(data)
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + data


class DemoWriter:
    """Writes episodes one after the other, and the metadata last."""

    def __init__(self, file: BinaryIO, name: str, parameters: Any) -> None:
        self._file, self._total_reward = file, 0.0
        short_name = name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
        self._meta = schema.DemonstrationMeta(api_version=1, demonstration_name=short_name)
        file.write(bytes(_PARAMETERS_OFFSET) + framed(parameters))

    def add_episode(self, framed_records: list[bytes], reward: float) -> None:
        self._file.writelines(framed_records)
        self._meta.number_steps += len(framed_records)
        self._meta.number_episodes += 1
        self._total_reward += reward

    def finish(self) -> None:
        self._meta.mean_reward = self._total_reward / self._meta.number_episodes
        self._file.write(self._meta.SerializeToString())
        self._file.seek(0)
        self._file.write(framed(self._meta))
