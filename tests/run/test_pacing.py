import threading

import pytest

from reducer.run.pacing import Pacer

PATIENCE = 60


def test_a_task_runs_without_any_further_call():
    done = threading.Event()
    Pacer(0.01).soon(done.set)
    assert done.wait(PATIENCE)


def test_only_the_latest_of_those_that_wait_is_run():
    pacer, ran, done = Pacer(0), [], threading.Event()
    with pacer._lock:  # as while an earlier one is running
        pacer._timer = timer = threading.Timer(0, pacer._run_waiting)
    pacer.soon(lambda: ran.append("old"))
    pacer.soon(lambda: (ran.append("new"), done.set()))
    timer.start()
    assert done.wait(PATIENCE)
    assert ran == ["new"]


def test_a_cancelled_task_never_runs():
    pacer, ran = Pacer(3600), []
    pacer.soon(lambda: ran.append("stale"))
    timer = pacer._timer
    pacer.cancel()
    timer.join(PATIENCE)
    assert not timer.is_alive() and not ran


def test_a_tasks_error_reaches_the_caller():
    pacer, begun = Pacer(0), threading.Event()

    def fail():
        begun.set()
        raise OSError("the disk is full")

    pacer.soon(fail)
    assert begun.wait(PATIENCE)
    with pytest.raises(OSError, match="full"):
        pacer.soon(print)
