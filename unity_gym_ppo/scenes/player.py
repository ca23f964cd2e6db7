"""A program that serves a simulated scene as a Unity build would, to this library or to ``mlagents-learn``.

Run it as ``python -m unity_gym_ppo.scenes.player SCENE --mlagents-port PORT``.
"""

import argparse
import itertools
import random
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import grpc
import numpy as np
from mlagents_envs.base_env import ActionTuple

from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.academy import Academy, scene_arguments
from unity_gym_ppo.scenes.wire_writer import BehaviorWriter
from unity_gym_ppo.unity import schema
from unity_gym_ppo.unity.player import Exchange


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, parents=[scene_arguments()], allow_abbrev=False)
    parser.add_argument("scene", help=f"one of {', '.join(catalog.SCENES)}, gym:ID or pettingzoo:MODULE")
    parser.add_argument("--mlagents-port", type=int, default=5004, help="the trainer's port; the Editor's by default")
    parser.add_argument("--package-version", default="4.0.0", help="the ML-Agents package to imitate")
    parser.add_argument("--delay", type=float, default=0, help="the least seconds that a step of the game takes")
    parser.add_argument("--work", type=float, default=0, help="seconds to keep a core busy for each decision")
    parser.add_argument("--jitter", type=float, default=0, help="at most this many more seconds, whatever the seed")
    parser.add_argument("--timeline", help="a file that gets each exchange's time, decisions, reward and wait")
    parser.add_argument("--quit-after", type=int, help="leave after this many exchanges, as stopping Play does")
    parser.add_argument("-logFile", help=argparse.SUPPRESS)
    parser.add_argument("-nographics", "-batchmode", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args(arguments)


def dial(port: int) -> Callable[[Any], Any]:
    """Returns a function that sends a ``UnityMessage`` and gives back the reply."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", 2**22)]  # Unity's limit.
    # An address rather than "localhost", so that no resolver is asked.
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", options=options)
    call = channel.unary_unary(f"/{schema.SERVICE}/{schema.METHOD}")
    return lambda message: schema.parse(schema.UnityMessage, call(message.SerializeToString()))


def new_message() -> Any:
    return schema.UnityMessage(header={"status": schema.STATUS_OK})


def shake_hands(send: Callable[[Any], Any], package_version: str) -> Any:
    """Make Unity's first call. Returns the trainer's ``InitializationInput``."""
    greeting = new_message()
    about = greeting.unity_output.rl_initialization_output
    about.name, about.package_version = "AcademySingleton", package_version
    about.communication_version = schema.PROTOCOL_VERSION
    for capability in schema.CAPABILITIES:
        setattr(about.capabilities, capability, True)
    return send(greeting).unity_input.rl_initialization_input


def _read_actions(rl_input: Any, academy: Academy) -> dict[str, ActionTuple]:
    actions = {}
    for name in rl_input.agent_actions:
        if name not in academy.specs:
            raise ValueError(f"The trainer sent actions for {name!r}, which it has not been told about.")
        if listed := rl_input.agent_actions[name].value:
            continuous = np.frombuffer(b"".join([action.continuous_actions for action in listed]), "<f4")
            discrete = np.array([list(action.discrete_actions) for action in listed], np.int32)
            actions[name] = ActionTuple(continuous.reshape(len(listed), len(continuous) // len(listed)), discrete)
    return actions


def _write(exchange: Exchange, academy: Academy, writers: dict[str, BehaviorWriter], package_version: str) -> Any:
    message = new_message()
    message.unity_output.rl_output.side_channel = exchange.side_data
    for name in writers:  # Unity goes on listing a behavior that has nothing to say.
        message.unity_output.rl_output.agent_infos[name].SetInParent()
    for name, reports in exchange.reports.items():
        if name not in writers:
            writers[name] = BehaviorWriter(name, academy.scenes[name], package_version)
            writers[name].write_parameters(message.unity_output)
        writers[name].write_reports(reports, message.unity_output)
    return message


def _serve(options: argparse.Namespace, timeline: list[tuple[float, ...]]) -> None:
    scene_classes = catalog.load(
        options.scene if ":" in options.scene else catalog.locate(options.scene), options.teams
    )
    send = dial(options.mlagents_port)
    academy = Academy(scene_classes, shake_hands(send, options.package_version).seed, options.agents)
    writers: dict[str, BehaviorWriter] = {}
    reply, exchanges = send(new_message()), itertools.count()
    while reply.header.status == schema.STATUS_OK and reply.unity_input.HasField("rl_input"):
        rl_input, began = reply.unity_input.rl_input, time.perf_counter()
        if rl_input.command == schema.QUIT:
            return
        if rl_input.command == schema.RESET:
            academy.send_reset(rl_input.side_channel)
        else:
            academy.send_actions(_read_actions(rl_input, academy), rl_input.side_channel)
        if next(exchanges) == options.quit_after:
            send(schema.UnityMessage(header={"status": schema.STATUS_CLOSING}))
            return
        exchange = academy.receive()
        n_deciding = sum(one.n_deciding for one in exchange.reports.values())
        if options.work:
            _keep_busy(options.work * n_deciding)
        message = _write(exchange, academy, writers, options.package_version)
        if options.delay or options.jitter:
            time.sleep(max(began + options.delay - time.perf_counter(), 0) + random.uniform(0, options.jitter))
        sent_at = time.time()
        reply = send(message)
        if options.timeline:
            now, reward = time.time(), sum(one.rewards.sum() for one in exchange.reports.values())
            timeline.append((now, n_deciding, reward, now - sent_at))


def _keep_busy(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    timeline: list[tuple[float, ...]] = []
    try:
        _serve(options, timeline)
    except grpc.RpcError as error:
        print(f"The connection to the trainer failed: {error.details()}", file=sys.stderr)
        return 1
    finally:
        if options.timeline:
            np.savetxt(options.timeline, timeline, fmt=("%.6f", "%d", "%g", "%.6f"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
