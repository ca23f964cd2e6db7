"""An update that runs on a thread while the game plays on."""

import threading
from collections.abc import Callable

import numpy as np


class BackgroundUpdate(threading.Thread):
    """``update`` must change nothing that play reads; ``take_results`` brings them to the model."""

    def __init__(self, update: Callable[[], None], take_results: Callable[[], None]) -> None:
        super().__init__(name="unity-update", daemon=True)
        self._update, self._take_results = update, take_results
        self._error: BaseException | None = None
        # Before Python 3.13, a `join` that Ctrl-C has cut short takes the thread for ended.
        self.is_done = threading.Event()
        self.start()

    def adopt(self) -> None:
        """Wait for the update, and give the model its results."""
        self.abandon()
        if self._error is not None:
            raise self._error
        self._take_results()

    def abandon(self) -> None:
        """Wait for it, so that no thread is in torch when the interpreter ends."""
        while not self.is_done.wait(0.1):  # On Windows, Ctrl-C does not end a wait without a timeout.
            pass
        self.join()

    def run(self) -> None:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                self._update()
        except BaseException as error:
            self._error = error
        finally:
            self.is_done.set()


def is_in_background() -> bool:
    return isinstance(threading.current_thread(), BackgroundUpdate)
