"""An update that runs beside play."""

import threading
from collections.abc import Callable

import numpy as np


class BackgroundUpdate:
    """Runs ``update``, which trains a copy of the model, on a thread. ``take_results`` brings them to the model."""

    def __init__(self, update: Callable[[], None], take_results: Callable[[], None]) -> None:
        self._take_results = take_results
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(update,), name="unity-update", daemon=True)
        self._thread.start()

    @property
    def is_done(self) -> bool:
        return not self._thread.is_alive()

    def adopt(self) -> None:
        """Wait for the update, and give the model its results."""
        self._thread.join()
        if self._error is not None:
            raise self._error
        self._take_results()

    def abandon(self) -> None:
        """Wait for it, so that no thread is in torch when the interpreter ends."""
        self._thread.join()

    def _run(self, update: Callable[[], None]) -> None:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                update()
        except BaseException as error:
            self._error = error
