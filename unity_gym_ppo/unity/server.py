"""What the two servers that a Unity player can dial have in common."""

import errno
import re
import socket
import sys
from abc import ABC, abstractmethod

from mlagents_envs.exception import UnityEnvironmentException

from unity_gym_ppo._logging import log
from unity_gym_ppo.unity import schema
from unity_gym_ppo.unity.wakeup import Wakeup

GOODBYE = schema.UnityMessage(header={"status": schema.STATUS_CLOSING}).SerializeToString()
MAX_MESSAGE = 2**31 - 1  # Protobuf's own limit. Unity quits when a message is refused.
NOT_UNITYS = "its message is not ML-Agents'"
PORT_IS_TAKEN = "another player is connected, and a port serves one at a time"
#: The bytes of a message that `is_from_unity` needs.
START_SIZE = 5
_HEADER = re.compile(rb"\x0a[\x03-\x7f]\x08(\xc8\x01|\x90\x03)")  # The status 200 or 400, as protobuf writes it.
_PORT_ATTEMPTS = 20
_SECONDS_TO_ANSWER = 0.05  # Windows takes two seconds to say that nobody listens.


def is_from_unity(message: bytes | bytearray) -> bool:
    return _HEADER.match(message) is not None


def listening_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")


def _loopbacks() -> list[str]:
    """Unity dials "localhost", which may mean either family."""
    try:
        listening_socket("::1", 0).close()
    except OSError:
        return ["127.0.0.1"]
    return ["127.0.0.1", "::1"]


def _require_nobody_on(port: int) -> None:
    """Linux refuses a port that another program has on every address, as mlagents-learn does.

    Windows and macOS hand it out again for a single address, and the two trainers would get each other's players.
    """
    for host in _loopbacks() if sys.platform != "linux" else ():
        try:
            socket.create_connection((host, port), _SECONDS_TO_ANSWER).close()
        except OSError:
            continue
        raise OSError(errno.EADDRINUSE, "Address already in use")


class ExchangeServer(ABC):
    """Holds one player's call until there is a reply for it.

    The port belongs to the first player that calls, until its connection closes or it is answered with `GOODBYE`.
    Meanwhile, calls over other connections are refused.

    Args:
        port: The port to listen on, or None for a free one.
        host: The address to listen on, or None for the loopbacks.
        advice: What else to do if the port is taken.
    """

    def __init__(self, port: int | None, host: str | None, advice: str) -> None:
        self._refusals: set[str] = set()
        hosts = _loopbacks() if host is None or host == "localhost" else [host.strip("[]")]
        # A port that is free on one address may be taken on the other.
        for attempts_left in reversed(range(_PORT_ATTEMPTS if port is None else 1)):
            try:
                if port:
                    _require_nobody_on(port)
                self.port = self._listen(hosts, port or 0)
                return
            except (OSError, RuntimeError, OverflowError) as error:
                if attempts_left:
                    continue
                cause = str(error)
                if isinstance(error, RuntimeError) or getattr(error, "errno", None) == errno.EADDRINUSE:
                    cause = f"another trainer or program is using it. Stop that one, or {advice}"
                elif getattr(error, "errno", None) == errno.EACCES:  # Windows reserves ports for Hyper-V and WSL.
                    cause = f"the system or another program has reserved it, so {advice}"
                raise UnityEnvironmentException(
                    f"Cannot listen on {hosts[0]}, port {port or 'any'}: {cause}."
                ) from None

    @abstractmethod
    def _listen(self, hosts: list[str], port: int) -> int:
        """Returns the port, which for 0 is a free one."""

    @abstractmethod
    def wait(self, seconds: float) -> bytes | None:
        """The call being held, or None if none came in time. It stays held until `reply`."""

    @abstractmethod
    def wake_at_call(self, wakeup: Wakeup) -> None:
        """End that one's next wait when a call may have come."""

    @abstractmethod
    def reply(self, message: bytes) -> None: ...

    @abstractmethod
    def dismiss(self) -> None:
        """Answer the held call, and any later one, with the status that makes Unity quit."""

    @abstractmethod
    def close(self) -> None: ...

    def _note_refusal(self, reason: str) -> None:
        if reason not in self._refusals:
            self._refusals.add(reason)
            log.warning(f"A call to port {self.port} was refused, since {reason}.")
