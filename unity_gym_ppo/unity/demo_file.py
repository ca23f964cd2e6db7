"""The framing of Unity's ``.demo`` recordings."""

from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from unity_gym_ppo.unity import schema

_PARAMETERS_OFFSET = 33  # Unity reserves the bytes before this for the metadata, which it rewrites on closing.


class DemoFile(NamedTuple):
    """A recording's messages: ``DemonstrationMeta``, ``BrainParameters`` and each ``AgentInfoActionPair``."""

    meta: Any
    parameters: Any
    records: list[Any]


def _read_message(message_class: Any, data: bytes, offset: int) -> tuple[Any, int]:
    """Parse the varint-prefixed message at ``offset``. Returns it and the offset behind it."""
    length = 0
    for place, byte in enumerate(data[offset : offset + 5]):
        length |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            start = offset + place + 1
            if start + length <= len(data):
                return message_class.FromString(data[start : start + length]), start + length
            break
    raise DecodeError(f"the message at byte {offset} is cut short")


def read_demo_file(path: Path) -> DemoFile:
    data = path.read_bytes()
    try:
        meta, _ = _read_message(schema.DemonstrationMeta, data, 0)
        parameters, offset = _read_message(schema.BrainParameters, data, _PARAMETERS_OFFSET)
        records: list[Any] = []
        # Count, because an unframed copy of the metadata follows the last record. A recorder that was never closed
        # wrote neither the count nor that copy.
        while len(records) < meta.number_steps or (meta.number_steps == 0 and offset < len(data)):
            record, offset = _read_message(schema.AgentInfoActionPair, data, offset)
            if not record.agent_info.observations:
                raise DecodeError("a record has no observations, as in files from before 2020")
            records.append(record)
    except DecodeError as error:
        raise ValueError(f"{path} is not a whole recording in Unity's present layout: {error}.") from None
    return DemoFile(meta, parameters, records)
