"""Exchange text with a game, which registers a C# SideChannel with the same id."""

import argparse
import uuid

from unity_gym_ppo import OutgoingMessage, SideChannel, UnityPPO, UnityVecEnv


class Chat(SideChannel):
    def __init__(self):
        super().__init__(uuid.UUID("621f0a70-4f87-11ea-a6bf-784f4387d1f7"))

    def on_message_received(self, msg):
        print(f"The game says: {msg.read_string()}")

    def say(self, text):
        message = OutgoingMessage()
        message.write_string(text)
        self.queue_message_to_send(message)  # It goes to every player with the next step or reset.


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("build", nargs="?", help="default: the Editor")
parser.add_argument("--steps", type=int, default=50_000)
options = parser.parse_args()

chat = Chat()
with UnityVecEnv(options.build, side_channels=[chat]) as env:
    chat.say("training starts")
    UnityPPO("MultiInputPolicy", env).learn(options.steps)
