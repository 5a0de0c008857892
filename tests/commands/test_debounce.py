import threading

import pytest

from reducer.commands.debounce import Debounce

PATIENCE = 60


def test_a_task_runs_without_any_further_call():
    done = threading.Event()
    Debounce(0.01).soon(done.set)
    assert done.wait(PATIENCE)


def test_only_the_latest_of_those_that_wait_is_run():
    debounce, ran, done = Debounce(0), [], threading.Event()
    with debounce._lock:  # as while an earlier one is running
        debounce._timer = timer = threading.Timer(0, debounce._run_waiting)
    debounce.soon(lambda: ran.append("old"))
    debounce.soon(lambda: (ran.append("new"), done.set()))
    timer.start()
    assert done.wait(PATIENCE)
    assert ran == ["new"]


def test_a_cancelled_task_never_runs():
    debounce, ran = Debounce(3600), []
    debounce.soon(lambda: ran.append("stale"))
    timer = debounce._timer
    debounce.cancel()
    timer.join(PATIENCE)
    assert not timer.is_alive() and not ran


def test_a_tasks_error_reaches_the_caller():
    debounce, begun = Debounce(0), threading.Event()

    def fail():
        begun.set()
        raise OSError("the disk is full")

    debounce.soon(fail)
    assert begun.wait(PATIENCE)
    with pytest.raises(OSError, match="full"):
        debounce.soon(print)
