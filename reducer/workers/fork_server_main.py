"""A process that imports what workers need, runs no model, and is forked for each new worker.

A leaf, for Linux, started with the path of an adapter. A request is a line of JSON with three file
descriptors attached: the worker's input, its output, and where to report its pid and exit code.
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
from multiprocessing.connection import Connection
from typing import Any, NoReturn

LONGEST_REQUEST = 65536


class Server:
    def __init__(self, requests: socket.socket, worker: Any) -> None:
        self.requests, self.worker = requests, worker
        self.reports: dict[int, Connection] = {}

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, self.report_exits)
        signal.signal(signal.SIGTERM, self.end)
        while True:
            line, descriptors, _, _ = socket.recv_fds(self.requests, LONGEST_REQUEST, 3)
            if not line:
                self.end()
            # A fork loses every other thread, and keeps the locks that they held.
            if len(os.listdir("/proc/self/task")) == 1:  # else the worker is started anew
                self.fork(json.loads(line), descriptors)
            for descriptor in descriptors:
                os.close(descriptor)

    def fork(self, request: dict[str, Any], descriptors: list[int]) -> None:
        handled = (signal.SIGCHLD, signal.SIGTERM)
        gc.freeze()  # or a collection in the copy would touch, and so duplicate, every page
        signal.pthread_sigmask(signal.SIG_BLOCK, handled)  # until the child is on our list
        if pid := os.fork():
            self.reports[pid] = Connection(os.dup(descriptors[2]))
            with contextlib.suppress(OSError):
                self.reports[pid].send(pid)
        else:
            for number in handled:
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handled)
        if not pid:
            self.become_worker(request["home"], request["env"], descriptors)

    def become_worker(self, home: str, env: dict[str, str], descriptors: list[int]) -> NoReturn:
        try:
            os.setpgid(0, 0)
            self.requests.close()
            for report in self.reports.values():
                report.close()
            stdin, output, _ = descriptors
            for standard, descriptor in enumerate((stdin, output, output)):
                os.dup2(descriptor, standard)
            for descriptor in descriptors:
                os.close(descriptor)
            os.environ.update(env)
            tempfile.tempdir = None
            gc.enable()
            self.worker.serve(home)
        finally:
            os._exit(1)

    def report_exits(self, *_: object) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if report := self.reports.pop(ended[0], None):
                    with report, contextlib.suppress(OSError):
                        report.send(os.waitstatus_to_exitcode(ended[1]))

    def end(self, *_: object) -> None:
        """Waits for its children: in a container, nobody else may ever collect them."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        for pid in self.reports:
            os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        os._exit(0)


def main(adapter: str) -> None:
    gc.disable()  # imports make no garbage
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    worker = importlib.import_module("worker_main")
    worker.load_leaves()
    with contextlib.suppress(Exception):  # each worker meets it again, and reports it
        getattr(worker.load_adapter(adapter), "preload", lambda: None)()
    Server(requests, worker).serve()


if __name__ == "__main__":
    main(sys.argv[1])
