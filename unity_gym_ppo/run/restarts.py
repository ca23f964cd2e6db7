"""What a run does about a lost player, and about an Editor that has stopped or is silent."""

import ctypes
import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path

from mlagents_envs.exception import UnityCommunicatorStoppedException, UnityEnvironmentException, UnityTimeOutException

from unity_gym_ppo._logging import log
from unity_gym_ppo.config.run_settings import EnvSettings
from unity_gym_ppo.players.pool import SpecChanged
from unity_gym_ppo.run.trainer_controller import TrainerController


class RestartBudget:
    """ML-Agents' limits on restarts, in all and within a period. Each player is counted by itself."""

    def __init__(self, settings: EnvSettings) -> None:
        self._settings = settings
        self._times: dict[int, list[float]] = defaultdict(list)

    def spend(self, player: int, error: Exception) -> None:
        """Count a restart, or raise if the player has none left."""
        settings, times, now = self._settings, self._times[player], time.monotonic()
        recent = sum(now - earlier < settings.restarts_rate_limit_period_s for earlier in times)
        if 0 <= settings.max_lifetime_restarts <= len(times):
            limit = f"max_lifetime_restarts is {settings.max_lifetime_restarts}"
        elif 0 <= settings.restarts_rate_limit_n <= recent:
            limit = (
                f"restarts_rate_limit_n is {settings.restarts_rate_limit_n} in "
                f"{settings.restarts_rate_limit_period_s} s"
            )
        else:
            times.append(now)
            warnings.warn(f"Restart {len(times)} of player {player}; its open episodes are cut. {error}", stacklevel=2)
            return
        raise UnityEnvironmentException(f"Giving up on player {player}, since {limit}. {error}") from error


def is_at_terminal() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    if sys.platform == "win32":  # There NUL passes for a terminal too, but only a console has a mode.
        kernel = ctypes.windll.kernel32
        standard_input = ctypes.c_void_p(kernel.GetStdHandle(-10))
        return bool(kernel.GetConsoleMode(standard_input, ctypes.byref(ctypes.c_uint32())))
    return True


def wait_for_play(controller: TrainerController, folder: Path, player: int, error: Exception) -> None:
    """The Editor is gone. Its port is still open, so a Play that is pressed meanwhile waits until this returns."""
    if not is_at_terminal():
        raise error
    if isinstance(error, UnityCommunicatorStoppedException):
        controller.save()
        log.info(f"Saved in {folder}. Press Play to go on, or Ctrl-C to end.")
    elif isinstance(error, SpecChanged):
        log.info(f"{error} Change it back and press Play, or press Ctrl-C.")
    elif not isinstance(error, UnityTimeOutException):
        raise error
