"""A Unity player or the Editor, over ML-Agents' protocol."""

import math
import os
import time
import warnings
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.exception import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityTimeOutException,
)

from unity_gym_ppo import __version__
from unity_gym_ppo._logging import log
from unity_gym_ppo.unity import schema
from unity_gym_ppo.unity.codec import BehaviorCodec
from unity_gym_ppo.unity.direct_server import DirectServer
from unity_gym_ppo.unity.launch_options import LaunchOptions
from unity_gym_ppo.unity.launcher import PlayerProcess, describe_exit
from unity_gym_ppo.unity.layout import float_order_of_package
from unity_gym_ppo.unity.player import Exchange, Player, PlayerReconnected
from unity_gym_ppo.unity.server import GOODBYE, ExchangeServer
from unity_gym_ppo.unity.side_queue import SideQueue
from unity_gym_ppo.unity.wakeup import Wakeup

EDITOR_PORT = 5004
POLL_SECONDS = 0.1  # How soon a dead player is noticed, and Ctrl-C on Windows.
_SECONDS_TO_QUIT = 5.0
_OTHER_EDITOR_PORT = (
    "set another port both in Unity (Project Settings > ML-Agents > Editor Port) and here (--editor-port, or an env's "
    "base_port)"
)
_editors: "weakref.WeakValueDictionary[int, WirePlayer]" = weakref.WeakValueDictionary()  # By port.


class _Link:
    """What must be released when a player goes away, held apart so that a finalizer can own it."""

    def __init__(self, server: ExchangeServer) -> None:
        self.server = server
        self.process: PlayerProcess | None = None
        self.obeys_quit = False  # Until its first reset, and when hung, a player keeps running when told to quit.
        self._owner = os.getpid()

    def release(self) -> None:
        if os.getpid() != self._owner:
            return
        try:
            self.server.dismiss()
            if self.process is not None:
                self.process.stop(_SECONDS_TO_QUIT if self.obeys_quit else 0)
        finally:
            self.server.close()


class WirePlayer(Player):
    """Starts a player, or waits for the Editor. The handshake happens at the first reset, so players start together.

    Args:
        command: The program to run, or None for the Editor.
        index: Which of an env's players this is. It picks the port and the log's name.
        seed: The seed for ``UnityEngine.Random``.
        options: Everything else.
    """

    def __init__(self, command: Sequence[str] | None, index: int, seed: int, options: LaunchOptions) -> None:
        super().__init__()
        self._seed, self._options = seed, options
        self._title = "The Unity Editor" if command is None else f"Unity player {index}"
        self._deciding: dict[str, int] = {}
        self._forget_game()
        self._waited = self._looked_at = 0.0  # For the present call.

        base_port = options.base_port or (EDITOR_PORT if command is None else None)
        self._why_closed = "has been closed"
        if command is None and base_port is not None:
            self._take_over_editor(base_port + index)
        port, advice = base_port and base_port + index, _OTHER_EDITOR_PORT if command is None else "change base_port"
        self._link = _Link(_server_class(options.transport)(port, options.host, advice))
        self._release = weakref.finalize(self, self._link.release)
        self.port = self._link.server.port
        if command is None:
            _editors[self.port] = self
            log.warning(f"Listening on port {self.port}. Press Play in the Unity Editor.")
            return
        log_file = None if options.log_folder is None else Path(options.log_folder) / f"Player-{index}.log"
        try:
            no_graphics = options.no_graphics or (options.no_graphics_monitor and index > 0)
            self._link.process = PlayerProcess(command, self.port, no_graphics, options.env_args, log_file)
        except BaseException:
            self.close()
            raise

    def send_reset(self, side_data: bytes) -> None:
        if self._greeting is None:
            self._shake_hands()
        self._next_output()
        reply = _new_reply()
        reply.unity_input.rl_input.command = schema.RESET
        self._send(reply, side_data)
        self._link.obeys_quit = True

    def send_actions(self, actions: Mapping[str, ActionTuple], side_data: bytes) -> None:
        reply = _new_reply()
        self._looked_at = time.monotonic()
        for name, count in self._deciding.items():
            codec = self._codecs[name]
            chosen = actions[name] if name in actions else codec.spec.action_spec.empty_action(count)
            codec.encode(chosen, reply.unity_input.rl_input.agent_actions[name].value)
        self._send(reply, side_data)

    def receive(self) -> Exchange:
        output = self._next_output().rl_output
        # Sorted, because a protobuf map has no fixed order and a seed must fix the run.
        listed = {name: output.agent_infos[name].value for name in sorted(output.agent_infos)}
        reports = {name: self._codec(name, infos[0]).decode(infos) for name, infos in listed.items() if infos}
        self._deciding = {name: batch.n_deciding for name, batch in reports.items()}
        return Exchange(reports, output.side_channel)

    def has_answered(self, wakeup: Wakeup) -> bool:
        server, process = self._link.server, self._link.process
        if server.wait(0) is not None or process is None:  # The Editor is the only player, so nobody waits behind it.
            return True
        server.wake_at_call(wakeup)
        # As in `_wait_for_call`, a long pause of this whole process does not count.
        now = time.monotonic()
        self._waited, self._looked_at = self._waited + min(now - self._looked_at, POLL_SECONDS), now
        return process.exit_code is not None or self._waited > self._options.timeout

    def listen_again(self, seed: int) -> bool:
        """The Editor's port stays open. Unity dials only once, and plays without a trainer if nobody answers."""
        if self._link.process is not None:
            return super().listen_again(seed)
        if self._greeting is not None:
            self._say_goodbye()
        self._seed = seed
        return True

    def close(self) -> None:
        self._release()

    def _say_goodbye(self) -> None:
        """It stops Play mode, and frees the port for the next player."""
        self._link.server.reply(GOODBYE)
        self._forget_game()

    def _forget_game(self) -> None:
        """``specs`` and ``float_layouts`` stay until the next game replaces them, since saving a model reads them."""
        self._parameters: dict[str, Any] = {}
        self._codecs: dict[str, BehaviorCodec] = {}
        self._greeting: Any = None
        self._deciding = {}
        self._side_queue = SideQueue()

    def _take_over_editor(self, port: int) -> None:
        """The Editor dials one port, so a notebook's cell that is run again needs it back from its first run."""
        earlier: WirePlayer = _editors.get(port, self)
        if earlier is not self and earlier._release.alive:
            earlier._why_closed = "went to a newer env, since it serves one at a time. Use a build for a second env"
            earlier.close()
            warnings.warn("An earlier env still held the Unity Editor, and has been closed.", stacklevel=2)

    def _send(self, reply: Any, side_data: bytes) -> None:
        message = reply.SerializeToString()
        if side_data := self._side_queue.next_part(side_data, len(message)):
            reply.unity_input.rl_input.side_channel = side_data
            message = reply.SerializeToString()
        self._link.server.reply(message)

    def _codec(self, name: str, first_agent: Any) -> BehaviorCodec:
        if name not in self._codecs:
            if name not in self._parameters:
                raise UnityCommunicationException(f"{self._title} sent agents of {name!r} without describing it.")
            order = float_order_of_package(self._greeting.package_version)
            codec = BehaviorCodec(name, self._parameters[name], first_agent, order, self._options.float_order)
            self._codecs[name], self.specs[name] = codec, codec.spec
            self.float_layouts[name] = codec.float_layouts
        return self._codecs[name]

    def _shake_hands(self) -> None:
        # An Editor that was paused while an earlier trainer ended goes on with its old game, or stops it.
        while not (greeting := self._next_message().unity_output.rl_initialization_output).communication_version:
            self._say_goodbye()
        if greeting.communication_version.split(".")[0] != schema.PROTOCOL_VERSION.split(".")[0]:
            raise UnityEnvironmentException(
                f"{self._title} speaks protocol {greeting.communication_version!r} (ML-Agents package "
                f"{greeting.package_version!r}), but this library speaks {schema.PROTOCOL_VERSION}. "
                "Use com.unity.ml-agents 2.x to 4.x."
            )
        if greeting.package_version.startswith("1."):
            raise UnityEnvironmentException(
                f"{self._title} has com.unity.ml-agents {greeting.package_version}, which cannot load the models that "
                "this library exports. Update it to 2.x or later in Unity's Package Manager."
            )
        welcome = {
            "seed": self._seed,
            "communication_version": schema.PROTOCOL_VERSION,
            "package_version": __version__,
            "capabilities": dict.fromkeys(schema.CAPABILITIES, True),
            "num_areas": self._options.num_areas,
        }
        reply = schema.UnityMessage(
            header={"status": schema.STATUS_OK}, unity_input={"rl_initialization_input": welcome}
        )
        self._greeting = greeting
        self._link.server.reply(reply.SerializeToString())

    def _next_message(self) -> Any:
        """Wait for the player's call. Asking again before replying gives the same one."""
        try:
            return schema.parse(schema.UnityMessage, self._wait_for_call())
        except DecodeError as error:
            raise UnityCommunicationException(f"{self._title} sent a message that is not ML-Agents': {error}") from None

    def _next_output(self) -> Any:
        message = self._next_message()
        if message.header.status != schema.STATUS_OK:
            cause = "Play mode was stopped" if self._link.process is None else "the game quit or its window was closed"
            self._say_goodbye()  # Unity is blocked until it gets a reply.
            raise UnityCommunicatorStoppedException(self._with_log(f"{self._title} ended the connection: {cause}."))
        about = message.unity_output.rl_initialization_output
        if about.communication_version:
            self._forget_game()  # The greeting stays held, for `send_reset` to answer.
            raise PlayerReconnected(f"{self._title} has started anew, so its open episodes are cut.")
        for parameters in about.brain_parameters:
            self._parameters[parameters.brain_name] = parameters
        return message.unity_output

    def _wait_for_call(self) -> bytes:
        if not self._release.alive:
            raise UnityEnvironmentException(f"{self._title} {self._why_closed}.")
        process = self._link.process
        # People pause the Editor and set breakpoints in it.
        patience = math.inf if process is None and self._greeting is not None else self._options.timeout
        # Count polls, not the clock: a laptop that wakes from sleep has not waited.
        waited, self._waited = self._waited, 0.0
        while (call := self._link.server.wait(POLL_SECONDS)) is None:
            before, waited = waited, waited + POLL_SECONDS
            if process is not None and process.exit_code is not None:
                error = self._exit_error(process.exit_code)
                self.close()
                raise error
            if patience == math.inf and before <= self._options.timeout < waited:
                self._options.on_editor_silent()
            if waited > patience:
                self._link.obeys_quit = False
                raise self._silence_error()
        return call

    def _exit_error(self, code: int) -> Exception:
        if self._greeting is None:
            cause = (
                "before it connected. Likely causes: a missing _Data folder or library beside it, a build for another "
                "system, or no display (try no_graphics)."
            )
        else:
            cause = "while running. It crashed or was killed."
        described = describe_exit(code, has_connected=self._greeting is not None)
        return UnityEnvironmentException(self._with_log(f"{self._title} exited with code {described} {cause}"))

    def _silence_error(self) -> Exception:
        waited = f"{self._options.timeout:g} s"
        if self._greeting is not None:
            return UnityCommunicationException(
                self._with_log(
                    f"{self._title} connected, but then sent nothing for {waited}. Likely causes: no agent asks for "
                    "decisions (add a Decision Requester), every agent is disabled or not on Behavior Type Default, "
                    "or the game hangs. If it is only slow, raise the timeout."
                )
            )
        if self._link.process is None:
            return UnityTimeOutException(
                f"The Unity Editor did not connect to port {self.port} within {waited}. Press Play after the trainer "
                "starts listening, in a scene with an enabled Agent."
            )
        return UnityTimeOutException(
            self._with_log(
                f"{self._title} is running but did not connect to port {self.port} within {waited}. Likely causes: the "
                "build's first scene has no enabled Agent, a firewall or proxy blocks localhost, or it loads slowly "
                "(raise the timeout). If none of these fits, try --transport grpcio."
            )
        )

    def _with_log(self, message: str) -> str:
        if self._link.process is None:
            return message
        tail = self._link.process.log_tail()
        return f"{message}\nThe end of its log:\n{tail}" if tail else f"{message}\nIts log is empty."


def _server_class(transport: str) -> type[ExchangeServer]:
    if transport == "direct":
        return DirectServer
    from unity_gym_ppo.unity.grpcio_server import GrpcioServer

    return GrpcioServer


def _new_reply() -> Any:
    reply = schema.UnityMessage()
    reply.header.status = schema.STATUS_OK
    reply.unity_input.rl_input.SetInParent()  # Unity quits on a reply without it, even an empty one.
    return reply
