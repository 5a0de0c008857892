"""A process that imports what workers need, runs no model, and is forked for each new worker.

A leaf, for Linux. The first template has numpy. It is forked into one for each adapter, which
imports the backend. A request is a line of JSON with file descriptors attached.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import sys
import tempfile
from typing import Any, NoReturn

LONGEST_REQUEST = 65536


class Template:
    def __init__(self, requests: socket.socket, worker: Any) -> None:
        self.requests, self.worker = requests, worker
        self.reports: dict[int, int] = {}
        """Where each worker's exit code goes."""
        self.fork_server: list[int] = []

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, self.report_exits)
        signal.signal(signal.SIGTERM, self.end)
        while True:
            line, descriptors, _, _ = socket.recv_fds(self.requests, LONGEST_REQUEST, 4)
            if not line:
                self.end()
            if is_alone():  # else the request is dropped, and the worker is started anew
                self.fork(json.loads(line), descriptors)
            for descriptor in descriptors:
                os.close(descriptor)

    def fork(self, request: dict[str, Any], descriptors: list[int]) -> None:
        handled = (signal.SIGCHLD, signal.SIGTERM)
        gc.freeze()  # or a collection in the copy would touch, and so duplicate, every page
        signal.pthread_sigmask(signal.SIG_BLOCK, handled)  # until the child is on our lists
        pid = os.fork()
        if not pid:
            for number in handled:
                signal.signal(number, signal.SIG_DFL)
        elif "home" in request:
            self.reports[pid] = os.dup(descriptors[3])
            self.tell(self.reports[pid], pid)
        else:
            self.fork_server.append(pid)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handled)
        if pid:
            return
        try:
            self.requests.close()
            for report in self.reports.values():
                os.close(report)
            if "home" in request:
                self.become_worker(request["home"], request["env"], descriptors)
            else:
                self.become_template(request["adapter"], descriptors[0])
        finally:
            os._exit(1)

    def become_template(self, path: str, requests: int) -> None:
        os.set_inheritable(requests, False)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # it was the first template's socket
        with contextlib.suppress(Exception):  # each worker meets it again, and reports it
            getattr(self.worker.load_adapter(path), "preload", lambda: None)()
        Template(socket.socket(fileno=requests), self.worker).serve()

    def become_worker(self, home: str, env: dict[str, str], descriptors: list[int]) -> None:
        os.setpgid(0, 0)
        for standard, descriptor in enumerate(descriptors[:3]):
            os.dup2(descriptor, standard)
        for descriptor in descriptors:
            os.close(descriptor)
        os.environ.update(env)
        tempfile.tempdir = None
        gc.enable()
        self.worker.serve(home)

    def report_exits(self, *_: object) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self.fork_server:
                    self.fork_server.remove(ended[0])
                elif (report := self.reports.pop(ended[0], None)) is not None:
                    self.tell(report, os.waitstatus_to_exitcode(ended[1]))
                    os.close(report)

    def end(self, *_: object) -> None:
        """Waits for its children: in a container, nobody else may ever collect them."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        for pid in self.fork_server:
            os.kill(pid, signal.SIGTERM)
        for pid in self.reports:
            os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        os._exit(0)

    @staticmethod
    def tell(report: int, number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(report, number.to_bytes(4, "little", signed=True))


def is_alone() -> bool:
    """A fork loses every other thread, and keeps the locks that they held."""
    return len(os.listdir("/proc/self/task")) == 1


def take_over(requests: int, env: dict[str, str]) -> NoReturn:
    """In a fork of the reducer: shed all that a process started for this would not have."""
    try:
        os.setpgid(0, 0)
        os.dup2(requests, 0)
        os.closerange(3, 1 + max(map(int, os.listdir("/proc/self/fd"))))
        for standard in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), standard)
        os.environ.update(env)
        tempfile.tempdir, sys.unraisablehook = None, sys.__unraisablehook__
        sys.path[: not sys.flags.safe_path] = [os.path.dirname(__file__)]
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        gc.freeze()  # the reducer's files have lost their descriptors, and must never close them
        main()
    finally:
        os._exit(1)


def main() -> None:
    gc.disable()  # imports make no garbage
    requests = socket.socket(fileno=os.dup(0))
    worker = importlib.import_module("worker_main")
    worker.load_leaves()
    Template(requests, worker).serve()


if __name__ == "__main__":
    main()
