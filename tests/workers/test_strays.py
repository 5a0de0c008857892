"""Processes that a backend sets loose end with the run."""

import subprocess
import sys
import time

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they are found through /proc")

# The daemon has a session of its own, and its parent is gone. The bystander is the user's.
RUN = """
import os, subprocess, sys
from reducer.workers.scratch import Scratch

scratch = Scratch()
DAEMON = '''
import subprocess as s, sys
print(s.Popen(["sleep", "60"], start_new_session=True, stdout=s.DEVNULL).pid)
'''
bystander = subprocess.Popen(["sleep", "60"], cwd=scratch.folder, stdout=subprocess.DEVNULL)
argv = [sys.executable, "-c", DAEMON]
if sys.argv[1] == "spawned":
    parent = scratch.spawn(argv, stdout=subprocess.PIPE)
else:  # as from a forked worker, whose variables are set only afterwards
    env = {**os.environ, "TMPDIR": scratch.new_name("worker")}
    parent = subprocess.Popen(argv, stdout=subprocess.PIPE, env=env)
print(int(parent.communicate()[0]), bystander.pid, flush=True)
sys.stdin.readline()
scratch.close()
"""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("parent", ["spawned", "forked"])
def test_a_daemon_ends_with_the_run(parent, killed):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", RUN, parent], **pipes) as run:
        daemon, bystander = (psutil.Process(int(pid)) for pid in run.stdout.readline().split())
        assert is_alive(daemon)
        if killed:
            run.kill()
    deadline = time.monotonic() + 30
    while is_alive(daemon) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_alive(daemon)
    assert is_alive(bystander)
    bystander.kill()
