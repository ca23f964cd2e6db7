"""What the rest of the library asks of one running game."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from mlagents_envs.base_env import ActionTuple, BehaviorSpec
from mlagents_envs.exception import UnityCommunicationException

from unity_gym_ppo.unity.layout import SensorLayout
from unity_gym_ppo.unity.reports import Reports
from unity_gym_ppo.unity.wakeup import Wakeup


class PlayerReconnected(UnityCommunicationException):
    """The game has started anew by itself, as the Editor does after a crash. It waits for its first reset."""


class Exchange(NamedTuple):
    """One message from a player. Behaviors with nothing to say are left out, and agents go by their plain ids."""

    reports: dict[str, Reports]
    side_data: bytes


class Player(ABC):
    """One running game. Sending and receiving are apart, so that several players can work at once."""

    #: Whether side-channel data gets through.
    has_side_channels = True
    #: Whether its reports have ``infos``, and whether `render` is meant to give a picture.
    has_infos = can_render = False

    def __init__(self) -> None:
        #: The behaviors seen so far, images channel-first.
        self.specs: dict[str, BehaviorSpec] = {}
        #: By behavior and sensor key, how the images that arrive as floats are read.
        self.float_layouts: dict[str, dict[str, SensorLayout]] = {}

    @abstractmethod
    def send_reset(self, side_data: bytes) -> None:
        """Restart every episode. This is allowed at any time, also after an interrupted ``receive``."""

    @abstractmethod
    def send_actions(self, actions: Mapping[str, ActionTuple], side_data: bytes) -> None:
        """Answer the latest exchange. A behavior that is left out acts with zeros."""

    @abstractmethod
    def receive(self) -> Exchange:
        """Wait for the exchange that follows what was sent."""

    @abstractmethod
    def close(self) -> None:
        """Stop the game. Calling it again does nothing."""

    def listen_again(self, seed: int) -> bool:
        """After a loss: if the user starts this game, get ready for the next one, and return True. Otherwise close."""
        self.close()
        return False

    def has_answered(self, wakeup: Wakeup) -> bool:
        """Whether `receive` would return, or fail, at once. If not, the answer will end the wait of ``wakeup``."""
        return True

    def render(self) -> np.ndarray | None:
        """A uint8 [H, W, 3] picture of the game, if it can give one."""
        return None
