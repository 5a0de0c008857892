"""Makes workers by forking processes that have done their imports (see `fork_server_main.py`).

Forks of one process share an address layout and a hash seed. So each fill of the heap has a
server of its own, and a trial that asks for a fresh process never gets a fork.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Hashable, Mapping
from multiprocessing.connection import wait
from pathlib import Path
from typing import IO

from reducer.workers import fork_server_main
from reducer.workers.environment import TEMPORARY_FOLDER_VARIABLES, worker_environment
from reducer.workers.forked import Forked
from reducer.workers.scratch import Scratch
from reducer.workers.spec import Spec

END_SECONDS = 1.0


class ForkServer:
    """Keeps one server process for each adapter, interpreter and set of variables."""

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self._servers: dict[Hashable, tuple[int, socket.socket]] = {}

    def prepare(self, spec: Spec, fill: int = 0) -> socket.socket | None:
        """Have the backend imported, without waiting. None where it is not to be forked."""
        if sys.platform != "linux" or not spec.built_in:  # we know what ours do at import
            return None
        if spec.via:
            return None
        env = worker_environment(spec, fill)
        if (key := (spec.adapter, spec.python, frozenset(env.items()))) not in self._servers:
            try:
                self._servers[key] = self._start(spec, env)
            except OSError:
                return None
        return self._servers[key][1]

    def fork(self, spec: Spec, fill: int, home: Path, stdin: IO[bytes]) -> Forked | None:
        """It is not waited for either, and may turn out never to start."""
        server = self.prepare(spec, fill)
        if server is None:
            return None
        request = {"home": str(home), "env": dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))}
        ours, theirs = zip(os.pipe(), os.pipe(), strict=True)
        with contextlib.suppress(OSError):
            socket.send_fds(server, [json.dumps(request).encode()], [stdin.fileno(), *theirs])
        for descriptor in theirs:
            os.close(descriptor)
        return Forked(*ours)

    def close(self) -> None:
        for pid, _ in self._servers.values():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        for _, requests in self._servers.values():
            with requests:
                wait([requests], END_SECONDS)  # it has ended, or the janitor ends it

    def _start(self, spec: Spec, env: Mapping[str, str]) -> tuple[int, socket.socket]:
        home = self.scratch.new_path("fork-server")
        home.mkdir()
        env = {**env, **dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))}
        argv = [spec.python or sys.executable, fork_server_main.__file__, str(spec.adapter)]
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            silent = subprocess.DEVNULL
            server = self.scratch.spawn(argv, env=env, stdin=theirs, stdout=silent, stderr=silent)
        return server.pid, ours
