"""The gRPC server that one Unity player dials."""

import errno
import queue
import socket
import sys
import threading
from typing import Any

import grpc
from mlagents_envs.exception import UnityEnvironmentException

from unity_gym_ppo.unity import schema
from unity_gym_ppo.unity.executor import DaemonExecutor

_GOODBYE = schema.UnityMessage(header={"status": schema.STATUS_CLOSING}).SerializeToString()
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # Unity quits when a message is refused.
    ("grpc.max_send_message_length", -1),
    ("grpc.so_reuseport", 0),  # Or two servers could share a port and get each other's players.
]
_PORT_ATTEMPTS = 20


def _probe(host: str, port: int) -> int:
    """Returns the port that binding gives. gRPC would log an error of its own and not tell us why."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        if sys.platform != "win32":  # Ignore lingering closed connections. On Windows this would ignore live ones.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))
        return int(probe.getsockname()[1])


def _loopbacks() -> list[str]:
    """Unity dials "localhost", which may mean either family."""
    try:
        _probe("::1", 0)
    except OSError:
        return ["127.0.0.1"]
    return ["127.0.0.1", "::1"]


class ExchangeServer:
    """Holds the player's call until there is a reply for it.

    Args:
        port: The port to listen on, or None for a free one.
        host: The address to listen on, or None for the loopbacks.
        advice: What else to do if the port is taken.
    """

    def __init__(self, port: int | None, host: str | None, advice: str) -> None:
        self._calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._held: bytes | None = None
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closed = False
        #: Set at each call, for somebody who waits for any of several servers.
        self.answered: threading.Event | None = None
        hosts = _loopbacks() if host is None else [host.strip("[]")]
        # A free port can be taken between the probe and gRPC's own bind.
        for attempts_left in reversed(range(_PORT_ATTEMPTS if port is None else 1)):
            try:
                self._listen(hosts, port or 0)
                return
            except (OSError, RuntimeError, OverflowError) as error:
                if attempts_left:
                    continue
                taken = isinstance(error, RuntimeError) or getattr(error, "errno", None) == errno.EADDRINUSE
                cause = f"another trainer or program is using it. Stop that one, or {advice}" if taken else error
                raise UnityEnvironmentException(
                    f"Cannot listen on {hosts[0]}, port {port or 'any'}: {cause}."
                ) from None

    def _listen(self, hosts: list[str], port: int) -> None:
        for host in hosts:
            port = _probe(host, port)
        self.port = port
        self._executor = DaemonExecutor()
        handler = grpc.unary_unary_rpc_method_handler(self._exchange)
        service = grpc.method_handlers_generic_handler(schema.SERVICE, {schema.METHOD: handler})
        self._server = grpc.server(self._executor, handlers=[service], options=_OPTIONS)
        for host in hosts:
            self._server.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
        self._server.start()

    def _exchange(self, request: bytes, context: Any) -> bytes:
        if self._closed:
            return _GOODBYE
        self._calls.put(request)
        if self.answered is not None:
            self.answered.set()
        return self._replies.get()

    def wait(self, seconds: float) -> bytes | None:
        """The call being held, or None if none came in time. It stays held until ``reply``."""
        if self._held is None:
            try:
                self._held = self._calls.get(timeout=seconds)
            except queue.Empty:
                return None
        return self._held

    def reply(self, message: bytes) -> None:
        self._held = None
        self._replies.put(message)

    def dismiss(self) -> None:
        """Answer the held call, and any later one, with the status that makes Unity quit."""
        self._closed = True
        self._replies.put(_GOODBYE)

    def close(self) -> None:
        self.dismiss()
        self._server.stop(grace=1).wait(timeout=2)
        self._executor.shutdown()
