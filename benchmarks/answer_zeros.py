"""A trainer that only answers zeros, which shows the limit that the player and the wire set."""

import argparse
from pathlib import Path

import yaml

from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.unity.codec import BehaviorCodec
from unity_gym_ppo.unity.launch_options import LaunchOptions

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", type=Path)
parser.add_argument("--env")
parser.add_argument("--seed", type=int)
parser.add_argument("--env-args", nargs=argparse.REMAINDER)
options = parser.parse_args()

pool = PlayerPool(options.env, 1, options.seed, [], LaunchOptions(env_args=options.env_args))
first, *_ = pool.reset().values()  # Any second team is like the first.
BehaviorCodec.decode = lambda *_: first  # All agents ask in every exchange, so nothing need be read.
[player] = pool.players
for _ in range(yaml.safe_load(options.config.read_text())["default_settings"]["max_steps"] // len(first)):
    player.send_actions({}, b"")
    player.receive()
pool.close()
