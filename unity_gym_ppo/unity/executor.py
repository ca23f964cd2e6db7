"""A worker thread that never keeps the interpreter from exiting."""

import queue
import threading
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any


class DaemonExecutor(Executor):
    """Runs calls in turn on one daemon thread.

    The interpreter joins the stock pool's threads before it runs any exit handler, so a held call would hang every
    script that does not close its env. That pool also refuses work once the main thread has ended.
    """

    def __init__(self, name: str = "unity-exchange") -> None:
        self._name = name
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._worker: threading.Thread | None = None

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._worker is None:
            self._worker = threading.Thread(target=self._work, name=self._name, daemon=True)
            self._worker.start()
        future: Future[Any] = Future()
        self._jobs.put((future, partial(function, *args, **kwargs)))
        return future

    def _work(self) -> None:
        for future, job in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)
