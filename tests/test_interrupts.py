"""A stop arrives at each point in turn at which Python could deliver it."""

import subprocess
import sys
from pathlib import Path

import pytest

# In a process of its own, because a lock that is left held shows as an exit that never ends.
PROGRAM = """
import itertools, signal, sys, threading
from reducer.workers.scratch import Scratch
from reducer.cli.signals import stopping_on_signals

def stop_at_each_point(task):
    for point in itertools.count():
        points, reached = itertools.count(), []

        def profile(frame, event, argument):
            if event in ("call", "c_return") and next(points) == point:
                reached.append(point)
                signal.raise_signal(signal.SIGINT)

        try:
            sys.setprofile(profile)
            task()
            sys.setprofile(None)
            if not reached:
                return print(point)
            while True:
                signal.pause()  # it was put off, and must still arrive
        except KeyboardInterrupt:
            sys.setprofile(None)
"""
SPAWNING = """
signal.signal(signal.SIGINT, signal.default_int_handler)
scratch = Scratch()
stop_at_each_point(lambda: scratch.spawn([sys.executable, "-S", "-c", ""]))
scratch.close()
"""
STARTING_A_THREAD = """
with stopping_on_signals():
    stop_at_each_point(lambda: threading.Thread(daemon=True).start())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("task", [SPAWNING, STARTING_A_THREAD], ids=["process", "thread"])
def test_a_stop_during_a_start_neither_hangs_nor_becomes_another_error(task):
    argv, root = [sys.executable, "-c", PROGRAM + task], Path(__file__).parents[1]
    ended = subprocess.run(argv, cwd=root, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 0, ended.stderr
    assert int(ended.stdout) > 3
