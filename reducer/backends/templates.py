"""Makes workers by forking processes that have done their imports (see `template_main.py`).

Forks of one template share an address layout. So workers with a plain heap and those with a filled
one come from separate templates, and a trial that asks for a fresh process never gets a fork.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from reducer.backends.environment import (
    FILL_VARIABLE,
    TEMPORARY_FOLDER_VARIABLES,
    worker_environment,
)
from reducer.backends.scratch import Scratch, await_exit, is_readable
from reducer.backends.spec import Spec

ANY_FILL = 1
END_SECONDS = 1.0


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
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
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


class Templates:
    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self._sockets: dict[object, socket.socket] = {}
        self._firsts: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()

    def prepare(self, spec: Spec, *, filled: bool = False) -> socket.socket | None:
        """Have the backend imported, without waiting. None where it is not to be forked."""
        if sys.platform != "linux" or not spec.built_in:  # we know what ours do at import
            return None
        env = worker_environment(spec, ANY_FILL * filled)
        if filled:
            del env[FILL_VARIABLE]
        python = spec.python or sys.executable
        first = (python, *env.items())
        with self._lock, contextlib.suppress(OSError):
            if first not in self._sockets:
                self._sockets[first] = self._start(python, env)
            if (first, spec.adapter) not in self._sockets:
                self._sockets[first, spec.adapter] = _fork_for(spec.adapter, self._sockets[first])
            return self._sockets[first, spec.adapter]
        return None

    def fork(self, spec: Spec, fill: int, home: Path) -> Forked | None:
        """It is not waited for either, and may turn out never to start."""
        template = self.prepare(spec, filled=bool(fill))
        if template is None:
            return None
        env = dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))
        env |= {FILL_VARIABLE: str(fill)} if fill else {}
        stdin, *outputs = (os.pipe() for _ in range(4))
        theirs = [stdin[0], *(writing for _, writing in outputs)]
        with contextlib.suppress(OSError):
            _send(template, {"home": str(home), "env": env}, theirs)
        for descriptor in theirs:
            os.close(descriptor)
        return Forked(stdin[1], *(reading for reading, _ in outputs))

    def close(self) -> None:
        with self._lock:
            for process in self._firsts:
                process.terminate()
            for each in self._sockets.values():
                each.close()
            for process in self._firsts:
                with contextlib.suppress(subprocess.TimeoutExpired):  # then the janitor ends it
                    await_exit(process, END_SECONDS)

    def _start(self, python: str, env: Mapping[str, str]) -> socket.socket:
        home = self.scratch.new_path("template")
        home.mkdir()
        env = {**env, **dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))}
        argv = [python, str(Path(__file__).with_stem("template_main")), str(home)]
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            silent = subprocess.DEVNULL
            first = self.scratch.spawn(argv, stdin=theirs, stdout=silent, stderr=silent, env=env)
        self._firsts.append(first)
        return ours


def _fork_for(adapter: Path, template: socket.socket) -> socket.socket:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, contextlib.suppress(OSError):
        _send(template, {"adapter": str(adapter)}, [theirs.fileno()])
    return ours


def _send(template: socket.socket, request: object, descriptors: Sequence[int]) -> None:
    socket.send_fds(template, [json.dumps(request).encode()], descriptors)
