"""A worker that a fork server has made for us, and so is not our own child."""

import contextlib
import os
import signal
import subprocess
from multiprocessing.connection import Connection


class Forked:
    """As much of a `Popen` as a `Child` uses. The server reports its pid, then its exit code."""

    def __init__(self, stdout: int, report: int) -> None:
        self.stdout, self._report = os.fdopen(stdout, "rb"), Connection(report)
        self.pid = 0
        self.returncode: int | None = None

    def await_start(self, seconds: float) -> bool:
        """False if it has not been forked by then, or never will be."""
        if not self.pid and self.returncode is None and self._report.poll(seconds):
            with contextlib.suppress(EOFError):
                self.pid = self._report.recv()
        return bool(self.pid)

    def poll(self) -> int | None:
        """With the server gone, there is no telling: its end then shows in its connection alone."""
        if self.returncode is None and self._report.poll():
            with contextlib.suppress(EOFError):
                self.returncode = self._report.recv()
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None and not self._report.poll(timeout):
            raise subprocess.TimeoutExpired("worker", timeout or 0)
        code = self.poll()
        self.returncode = -signal.SIGKILL if code is None else code
        return self.returncode
