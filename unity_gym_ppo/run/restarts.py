"""How often a lost player may be started again."""

import time
import warnings
from collections import defaultdict

from mlagents_envs.exception import UnityEnvironmentException

from unity_gym_ppo.config.run_config import EnvSettings


class RestartBudget:
    """ML-Agents' two limits, for each player by itself."""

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
