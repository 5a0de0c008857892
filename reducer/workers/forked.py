"""A worker that a template has forked for us, and so is not our own child."""

import contextlib
import os
import signal
import subprocess
import weakref

from reducer.workers.scratch import is_readable


class Forked:
    """As much of a `Popen` as a `Child` uses. Its template reports its pid, then its exit code."""

    def __init__(self, stdin: int, stdout: int, stderr: int, report: int) -> None:
        self.stdin, self.stdout = os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb")
        self.stderr, self._report = os.fdopen(stderr, "rb"), os.fdopen(report, "rb", 0)
        weakref.finalize(self, self._report.close)
        self.pid = 0
        self.returncode: int | None = None

    def await_start(self, seconds: float) -> bool:
        """False if it has not been forked by then, or never will be."""
        if not self.pid and self.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.pid = self._next_number(seconds) or 0
        return bool(self.pid)

    def poll(self) -> int | None:
        """With its template gone, there is no telling: its end then shows in its pipes alone."""
        if self.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.returncode = self._next_number(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            code = self._next_number(timeout)
            self.returncode = -signal.SIGKILL if code is None else code
        return self.returncode

    def let_go(self) -> None:
        """One that is forked only later finds its input closed, and ends by itself."""
        with contextlib.suppress(OSError):
            self.stdin.close()
        self.returncode = self.returncode or -signal.SIGKILL

    def _next_number(self, seconds: float | None) -> int | None:
        """None once the template is gone."""
        if not is_readable(self._report.fileno(), seconds):
            raise subprocess.TimeoutExpired("worker", seconds or 0)
        data = self._report.read(4)
        return int.from_bytes(data, "little", signed=True) if data else None
