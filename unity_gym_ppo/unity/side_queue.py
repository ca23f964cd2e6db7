"""Spreading side-channel messages over replies, since Unity quits on one that is too large."""

from collections import deque

from unity_gym_ppo.unity.builtin_channels import ENGINE_ID, PARAMETERS_ID
from unity_gym_ppo.unity.side_channel import MAX_REPLY_BYTES, frame, split_frames


class SideQueue:
    """Messages go in order, but the engine's settings and the parameters do not wait behind others."""

    def __init__(self) -> None:
        self._waiting: deque[bytes] = deque()

    def next_part(self, new_data: bytes, action_bytes: int) -> bytes:
        """Queue the frames of ``new_data``, and return as many as fit in a reply beside its actions."""
        room = MAX_REPLY_BYTES - action_bytes
        if not self._waiting and len(new_data) <= room:
            return new_data
        urgent: list[bytes] = []
        for channel_id, payload in split_frames(new_data):
            (urgent if channel_id in (ENGINE_ID, PARAMETERS_ID) else self._waiting).append(frame(channel_id, payload))
        self._waiting.extendleft(reversed(urgent))
        if room < 0:
            raise ValueError(
                f"One step's actions take {action_bytes:,} bytes, and Unity quits on a reply of over 4 MiB. Use fewer "
                "agents in each player, and more players."
            )
        if len(self._waiting[0]) > room:
            raise ValueError(
                f"A side-channel message of {len(self._waiting.popleft()):,} bytes does not fit in a reply beside the "
                f"actions, and was not sent. Split it into messages of under {room:,} bytes."
            )
        parts = []
        while self._waiting and (room := room - len(self._waiting[0])) >= 0:
            parts.append(self._waiting.popleft())
        return b"".join(parts)
