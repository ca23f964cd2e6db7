"""An update that runs on a thread while the game plays on."""

import threading
from collections.abc import Callable

import numpy as np


class _Abandoned(Exception):
    pass


class BackgroundUpdate(threading.Thread):
    """``update`` must change nothing that play reads; ``take_results`` brings them to the model.

    That is told whether training goes on afterwards.
    """

    def __init__(self, update: Callable[[], None], take_results: Callable[[bool], None]) -> None:
        super().__init__(name="unity-update", daemon=True)
        self._update, self._take_results = update, take_results
        self._error: BaseException | None = None
        # Before Python 3.13, a `join` that Ctrl-C has cut short takes the thread for ended.
        self.is_done, self.is_abandoned = threading.Event(), False
        self.start()

    def adopt(self, goes_on: bool) -> None:
        """Wait for the update, and give the model its results."""
        self._wait()
        if self._error is not None:
            raise self._error
        self._take_results(goes_on)

    def abandon(self, at_once: bool) -> None:
        """Wait for it, or ``at_once`` only for its minibatch. No thread may be in torch when the interpreter ends."""
        self.is_abandoned = at_once
        self._wait()

    def run(self) -> None:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                self._update()
        except BaseException as error:
            self._error = error
        finally:
            self.is_done.set()

    def _wait(self) -> None:
        while not self.is_done.wait(0.1):  # On Windows, Ctrl-C does not end a wait without a timeout.
            pass
        self.join()


def is_in_background() -> bool:
    return isinstance(threading.current_thread(), BackgroundUpdate)


def end_if_abandoned() -> None:
    """An update calls this between minibatches, since Ctrl-C reaches only the main thread."""
    if isinstance(thread := threading.current_thread(), BackgroundUpdate) and thread.is_abandoned:
        raise _Abandoned
