"""Makes workers by forking processes that have done their imports (see `fork_server_main.py`).

Forks of one template share an address layout and a hash seed. So each fill of the heap has a
template of its own, started apart, and a trial that asks for a fresh process never gets a fork.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from reducer.workers import fork_server_main
from reducer.workers.clearing import end_group
from reducer.workers.environment import TEMPORARY_FOLDER_VARIABLES, worker_environment
from reducer.workers.forked import Forked
from reducer.workers.scratch import Scratch, is_readable
from reducer.workers.spec import Spec, parse_spec

END_SECONDS = 1.0

Origin = tuple[str, frozenset[tuple[str, str]]]


class ForkServer:
    """Each environment has a first template, from which one is forked for each adapter."""

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self._firsts: dict[Hashable, tuple[int, socket.socket]] = {}
        self._adapters: dict[Hashable, socket.socket] = {}
        self._own_copy: int | None = None

    def prepare(self, spec: Spec, fill: int = 0) -> socket.socket | None:
        """Have the backend imported, without waiting. None where it is not to be forked."""
        if sys.platform != "linux" or not spec.built_in:  # we know what ours do at import
            return None
        python, env = _origin(spec, fill)
        if (python, env) not in self._firsts:
            try:
                self._firsts[python, env] = self._start(python, dict(env))
            except OSError:
                return None
        if (key := (python, env, spec.adapter)) not in self._adapters:
            self._adapters[key] = _fork_for(spec.adapter, self._firsts[python, env][1])
        return self._adapters[key]

    def copy_this_process(self) -> None:
        """Let a fork of ours be the first template for our interpreter, to save it our imports.

        Only for a process that is ours alone, and has done nothing but import.
        """
        origin = _our_origin()
        if sys.platform != "linux" or origin in self._firsts or not fork_server_main.is_alone():
            return
        env = self._with_home(dict(origin[1]))
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                if not (pid := os.fork()):
                    fork_server_main.take_over(theirs.fileno(), env)
                self._own_copy, self._firsts[origin] = pid, (pid, ours)
                self.scratch.watch(pid)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def fork(self, spec: Spec, fill: int, home: Path) -> Forked | None:
        """It is not waited for either, and may turn out never to start."""
        template = self.prepare(spec, fill)
        if template is None:
            return None
        env = dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))
        stdin, *outputs = (os.pipe() for _ in range(4))
        theirs = [stdin[0], *(writing for _, writing in outputs)]
        with contextlib.suppress(OSError):
            _send(template, {"home": str(home), "env": env}, theirs)
        for descriptor in theirs:
            os.close(descriptor)
        return Forked(stdin[1], *(reading for reading, _ in outputs))

    def close(self) -> None:
        for pid, _ in self._firsts.values():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        for each in self._adapters.values():
            each.close()
        for _, requests in self._firsts.values():
            with requests:
                is_readable(requests.fileno(), END_SECONDS)  # it has ended, or the janitor ends it
        if self._own_copy:
            self.scratch.forget(self._own_copy)
            end_group(self._own_copy)
            with contextlib.suppress(ChildProcessError):  # our starter may ignore SIGCHLD
                os.waitpid(self._own_copy, 0)

    def _start(self, python: str, env: Mapping[str, str]) -> tuple[int, socket.socket]:
        env = self._with_home(env)
        argv = [python, fork_server_main.__file__, env["TMPDIR"]]
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            silent = subprocess.DEVNULL
            streams = {"stdin": theirs, "stdout": silent, "stderr": silent}
            # Linux shares the cores by session, so in one of their own no priority would count.
            group = {"start_new_session": False, "process_group": 0}
            first = self.scratch.spawn(argv, env=env, **streams, **group)
        return first.pid, ours

    def _with_home(self, env: Mapping[str, str]) -> dict[str, str]:
        home = self.scratch.new_path("template")
        home.mkdir()
        return {**env, **dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))}


def runs_like_us(spec: Spec) -> bool:
    """Whether its workers with a plain heap would come from `copy_this_process`."""
    return _origin(spec, 0) == _our_origin()


def _our_origin() -> Origin:
    """Not the default reference's, which may be a private copy of ONNX Runtime."""
    return _origin(parse_spec("onnx-reference"), 0)


def _origin(spec: Spec, fill: int) -> Origin:
    """The interpreter and the variables of a first template."""
    return spec.python or sys.executable, frozenset(worker_environment(spec, fill).items())


def _fork_for(adapter: Path, template: socket.socket) -> socket.socket:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, contextlib.suppress(OSError):
        _send(template, {"adapter": str(adapter)}, [theirs.fileno()])
    return ours


def _send(template: socket.socket, request: object, descriptors: Sequence[int]) -> None:
    socket.send_fds(template, [json.dumps(request).encode()], descriptors)
