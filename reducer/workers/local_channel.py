"""A worker process on this machine. It reads our files, and its standard input is a connection."""

import contextlib
import errno
import os
import shutil
import sys
import time
from pathlib import Path
from typing import IO, Any

from reducer.errors import InputError
from reducer.workers import wire
from reducer.workers.channel import LAST_CHANCE_SECONDS, Died
from reducer.workers.environment import TEMPORARY_FOLDER_VARIABLES, worker_environment
from reducer.workers.process import POLL_SECONDS, Child, ForkedChild, Host
from reducer.workers.spec import Spec

EXIT_SECONDS = 300
LEAST_FREE_BYTES = 1 << 20


class LocalChannel:
    machine = None

    def __init__(self, spec: Spec, host: Host, fill: int, *, forked: bool) -> None:
        self._host, self._home = host, host.scratch.new_path("worker")
        self._home.mkdir()
        self._has_answered = False
        self._connection, stdin = wire.connect()
        with stdin:
            server = host.fork_server if forked else None
            fork = server and server.fork(spec, fill, self._home, stdin)
            self.child = ForkedChild(fork, host) if fork else self._spawn(spec, fill, stdin)

    def _spawn(self, spec: Spec, fill: int, stdin: IO[bytes]) -> Child:
        env = worker_environment(spec, fill)
        env |= dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(self._home))
        python = spec.python or sys.executable
        argv = [python, str(Path(__file__).with_stem("worker_main")), str(self._home)]
        try:
            return Child(argv, self._host, env, stdin=stdin)
        except OSError as error:
            raise InputError(f"python={python} cannot be started: {error.strerror}.") from None

    def await_start(self, seconds: float) -> bool:
        return not isinstance(self.child, ForkedChild) or self.child.await_start(seconds)

    def ready(self) -> bool:
        return not self.child.overrun

    def share(self, file: Path) -> str:
        return str(file)

    def reserve(self, file: Path) -> str:
        return str(file)

    def retrieve(self, file: Path) -> None:
        """It is there already."""

    def send(self, message: Any) -> None:
        if self._has_answered:  # else what it has printed may be why it did not start
            self.child.clear_output()
        with contextlib.suppress(OSError):
            self._connection.send(message)

    def leave(self) -> None:
        self._host.unattended.add(self.child)

    def receive(self, limit: float) -> Any:
        child, started = self.child, time.monotonic()
        self._host.unattended.discard(child)
        while not self._connection.poll(POLL_SECONDS if limit else LAST_CHANCE_SECONDS):
            if child.popen.poll() is not None:
                child.end()  # a program that it forked may still hold the connection open
                continue
            for other in list(self._host.unattended):
                other.end_if_too_large()
            child.watch(started, limit)
        try:
            answer, self._has_answered = self._connection.recv(), True
        except (EOFError, OSError):
            code = child.wait(EXIT_SECONDS)
            raise child.overrun or Died(code, child.output) from None
        return answer

    def require_room(self, code: int | None) -> None:
        if not code and shutil.disk_usage(self._host.scratch.folder).free < LEAST_FREE_BYTES:
            code = errno.ENOSPC  # many programs only say that they could not write
        if code:
            raise OSError(code, os.strerror(code))

    def close(self) -> None:
        self._host.unattended.discard(self.child)
        self.child.dismiss()
        self._connection.close()
        shutil.rmtree(self._home, ignore_errors=True)
