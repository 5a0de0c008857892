"""A child process whose output, time and memory are bounded, and whose whole tree can be ended."""

import contextlib
import math
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from reducer.workers.clearing import end_group
from reducer.workers.fork_server import ForkServer
from reducer.workers.forked import Forked
from reducer.workers.process_tree import killing_afterwards, machine_bytes, resident_bytes
from reducer.workers.scratch import Scratch

MEMORY_OVERRUN = "passed the memory limit"
TAIL_BYTES = 256 * 1024
POLL_SECONDS = 0.2  # each poll walks the machine's process table


@dataclass(frozen=True)
class Host:
    """What all the child processes of a run share."""

    scratch: Scratch
    memory_limit: int | None = None
    """Resident bytes per process tree; by default, three quarters of the machine's memory."""
    echo: Callable[[str], None] | None = None
    fork_server: ForkServer | None = None
    """Without it, every worker is started anew."""
    unattended: set["Child"] = field(default_factory=set)
    """Those at work with nobody waiting for them. Whoever waits for another minds their memory."""


class Overrun(Exception):
    """A child passed its limit on `resource`, "time" or "memory"."""

    def __init__(self, resource: str, message: str) -> None:
        super().__init__(message)
        self.resource = resource

    @staticmethod
    def of_time(seconds: float) -> "Overrun":
        return Overrun("time", f"no answer within {seconds:.3g} s")

    @staticmethod
    def of_memory(cap: int) -> "Overrun":
        return Overrun("memory", f"{MEMORY_OVERRUN} of {cap / 2**20:.0f} MB")


class Child:
    def __init__(
        self,
        argv: Sequence[str],
        host: Host,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        *,
        stdin: IO[bytes] | None = None,
        observe: Callable[[bytes], None] | None = None,
    ) -> None:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        popen = host.scratch.spawn(
            argv, stdin=stdin or subprocess.DEVNULL, **streams, env=env, cwd=cwd
        )
        self._follow(popen, host, observe)

    def _follow(
        self,
        popen: "subprocess.Popen[bytes] | Forked",
        host: Host,
        observe: Callable[[bytes], None] | None = None,
    ) -> None:
        self.popen = popen
        self.overrun: Overrun | None = None
        """Why `end_if_too_large` ended it."""
        self._host, self._observe, self._tail, self._ended = host, observe, b"", False
        self._drainer = threading.Thread(target=self._drain, args=(popen.stdout,), daemon=True)
        self._drainer.start()

    @property
    def output(self) -> str:
        """The end of what it printed since `clear_output`."""
        return self._tail.decode(errors="replace")

    def clear_output(self) -> None:
        self._tail = b""

    def watch(self, started: float, limit: float) -> None:
        """Raises Overrun if the time since `started` or the tree's memory is past its limit."""
        if time.monotonic() - started > limit:
            raise Overrun.of_time(limit)
        cap = self._host.memory_limit or machine_bytes() * 3 // 4
        if self.popen.returncode is None and resident_bytes(self.popen.pid) > cap:
            raise Overrun.of_memory(cap)

    def end_if_too_large(self) -> None:
        try:
            self.watch(0, math.inf)
        except Overrun as overrun:
            self.overrun = overrun
            self.end()

    def wait(self, limit: float) -> int:
        """Wait for the exit, then end what is left of the tree."""
        started = time.monotonic()
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return self.popen.wait(POLL_SECONDS)
                self.watch(started, limit)
        finally:
            self.end()

    def end(self) -> int:
        if not self._ended:
            self._ended = True
            self._kill_tree()
            self._host.scratch.forget(self.popen.pid)
            self._drainer.join(1)
        return self.popen.wait()

    def dismiss(self) -> None:
        """As `end`, where the exit code is of no interest."""
        self.end()

    def _kill_tree(self) -> None:
        if self.popen.returncode is not None:
            end_group(self.popen.pid)
            return
        with killing_afterwards(self.popen.pid):  # some may have left the group
            end_group(self.popen.pid)

    def _drain(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := stream.read1(TAIL_BYTES):  # type: ignore[attr-defined]
                self._tail = (self._tail + chunk)[-TAIL_BYTES:]
                if self._observe:
                    self._observe(self._tail)
                if self._host.echo:
                    self._host.echo(chunk.decode(errors="replace"))


class ForkedChild(Child):
    """Until `await_start` has said so, there may be no process, and it must be given no work."""

    def __init__(self, forked: Forked, host: Host) -> None:
        self._forked = forked
        self._follow(forked, host)

    def await_start(self, seconds: float) -> bool:
        if started := self._forked.await_start(seconds):
            self._host.scratch.watch(self._forked.pid)
        return started

    def end(self) -> int:
        if self._ended or self._forked.await_start(0):
            return super().end()
        self.dismiss()
        return -signal.SIGKILL

    def dismiss(self) -> None:
        """The fork server does the waiting. Our adapters' own children all stay in its group.

        One that is forked only later finds its connection closed, and ends by itself.
        """
        if not self._ended:
            self._ended = True
            if self._forked.await_start(0):
                end_group(self._forked.pid)
                self._host.scratch.forget(self._forked.pid)
            self._forked.returncode = self._forked.returncode or -signal.SIGKILL
