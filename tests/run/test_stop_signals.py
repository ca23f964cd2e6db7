import signal
import sys
import time

import pytest

from unity_gym_ppo._signals import unwinding_on_signals


class Finalizing:
    def __init__(self, action):
        self.action = action

    def __del__(self):
        self.action()


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_that_arrives_in_a_finalizer_still_ends_the_run(number, error):
    def run():
        Finalizing(lambda: signal.raise_signal(number))
        for _ in range(500):
            time.sleep(0.01)

    with pytest.raises(error), unwinding_on_signals():
        run()


def test_other_errors_in_finalizers_are_reported_as_before(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", reported.append)
    with unwinding_on_signals():
        Finalizing(lambda: 1 / 0)
    assert ([one.exc_type for one in reported], sys.unraisablehook) == ([ZeroDivisionError], reported.append)
