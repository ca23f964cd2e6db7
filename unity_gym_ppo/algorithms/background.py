"""An update that runs beside play."""

import copy
import threading
from typing import TYPE_CHECKING

import numpy as np
from stable_baselines3.common.logger import Logger

from unity_gym_ppo.algorithms.rollout import Rollout

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.ppo import UnityPPO


class BackgroundUpdate:
    """Trains a double of the model on a thread. Acting, callbacks and checkpoints only ever see whole updates."""

    def __init__(self, model: "UnityPPO", rollout: Rollout) -> None:
        self._model, self._double = model, copy.copy(model)
        double = self._double
        # Copied in one go, so that each optimizer keeps to its own weights. Recordings are only read, and are shared.
        shared = {id(model): double, **{id(expert): expert for expert in model._teachers.experts}}
        learned = {"signals", "_teachers", *(name.partition(".")[0] for name in model._learned_parts)}
        vars(double).update(copy.deepcopy({name: vars(model)[name] for name in learned & vars(model).keys()}, shared))
        double._rng = np.random.default_rng(model._rng.integers(2**62))
        double._logger, double._log = Logger(None, []), model._log.split_off()
        double._threads_for_update = max(model._threads_for_update - 1, 1)
        self._before = dict(vars(double))
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(rollout,), name="unity-update", daemon=True)
        self._thread.start()

    @property
    def is_done(self) -> bool:
        return not self._thread.is_alive()

    def adopt(self) -> None:
        """Wait for the update, and give the model its results."""
        self._thread.join()
        if self._error is not None:
            raise self._error
        model, double = self._model, self._double
        for name, part in double._learned_parts.items():
            model._learned_parts[name].load_state_dict(part.state_dict())
        vars(model).update({name: value for name, value in vars(double).items() if value is not self._before.get(name)})
        model._log.take_in(double._log)
        for tag, value in double.logger.name_to_value.items():
            model.logger.record(tag, value, double.logger.name_to_excluded[tag])

    def abandon(self) -> None:
        """Wait for it, so that no thread is in torch when the interpreter ends."""
        self._thread.join()

    def _run(self, rollout: Rollout) -> None:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                self._double._update(rollout)
        except BaseException as error:
            self._error = error
