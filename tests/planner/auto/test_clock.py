import signal
import time

import pytest

from foldwise.planner.auto.clock import Clock, Overrun


def test_work_that_never_looks_at_the_time_is_interrupted():
    clock, before = Clock(), signal.getsignal(signal.SIGALRM)
    with pytest.raises(Overrun), clock.limit(clock.now() + 0.05):
        time.sleep(600)
    assert signal.getsignal(signal.SIGALRM) == before


def test_no_alarm_outlives_its_block():
    clock = Clock()
    with clock.limit(until := clock.now() + 600) as deadline:
        assert deadline == until
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
