"""The far end of a connection: it keeps the files that it is sent, and starts and minds processes.

It needs only Python, as do the modules that it imports. It is sent anew for each connection. When
that ends, however it ends, the processes and the files go.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from reducer.workers import cgroups
from reducer.workers.clearing import end_group
from reducer.workers.machine import this_machine
from reducer.workers.remote.stream import GREETING, Stream
from reducer.workers.scratch import Scratch

TAIL_BYTES = 256 * 1024
READ_BYTES = 8 << 20
POLL_SECONDS = 0.2
SHUTDOWN_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
SHUTDOWN_SECONDS = 1.0


class Process:
    def __init__(self, popen: "subprocess.Popen[bytes]", connection: Connection | None) -> None:
        self.popen, self.connection = popen, connection
        self.overrun = False
        self._tail, self._lock = b"", threading.Lock()
        self._drainer = threading.Thread(target=self._drain, daemon=True)
        self._drainer.start()

    def take_output(self) -> bytes:
        with self._lock:
            tail, self._tail = self._tail, b""
        return tail

    def news(self, seconds: float) -> dict[str, Any]:
        """Its `reply` or its exit `code`, if either comes in time."""
        if self.connection:
            exited = self.popen.poll() is not None  # a fork of it may hold the connection open
            with contextlib.suppress(EOFError, OSError):
                if self.connection.poll(0 if exited else seconds):
                    return {"reply": self.connection.recv()}
                if not exited:
                    return {}
            self.connection = None
        try:
            code = self.popen.wait(seconds)
        except subprocess.TimeoutExpired:
            return {}
        if -code in SHUTDOWN_SIGNALS and not self.overrun:
            time.sleep(SHUTDOWN_SECONDS)  # if the machine is going down, that must not be a crash
        end_group(self.popen.pid)
        self._drainer.join(1)
        return {"code": code, "overrun": self.overrun}

    def kill(self) -> None:
        tree = _tree(self.popen.pid, _process_table()) if self.popen.poll() is None else {}
        end_group(self.popen.pid)
        for pid in tree:  # some may have left the group
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    def _drain(self) -> None:
        assert self.popen.stdout is not None
        with self.popen.stdout as stream:
            while chunk := os.read(stream.fileno(), TAIL_BYTES):
                with self._lock:
                    self._tail = (self._tail + chunk)[-TAIL_BYTES:]


def _process_table() -> dict[int, tuple[int, int]]:
    """Each process's parent and resident bytes. Empty where there is no /proc."""
    table = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
            table[int(path.name)] = int(fields[1]), int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    return table


def _tree(root: int, table: dict[int, tuple[int, int]]) -> dict[int, int]:
    """The resident bytes of a process and of each of its descendants."""
    members = [root] if root in table else []
    for member in members:
        members += [pid for pid, (parent, _) in table.items() if parent == member]
    return {pid: table[pid][1] for pid in members}


class Agent:
    """Its public methods are the requests. A file comes as pieces: bytes, or a stored hash."""

    def __init__(self, scratch: Scratch, code: str) -> None:
        self._scratch, self._code = scratch, code
        self._store = scratch.folder / "store"
        self._store.mkdir()
        self._processes: dict[int, Process] = {}
        self._memory_limit = 0

    def hello(self, memory_limit: int | None) -> dict[str, Any]:
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        memory = int(min(installed, cgroups.memory_bytes()))
        self._memory_limit = memory_limit or memory * 3 // 4
        return {
            "machine": asdict(this_machine()),
            "folder": str(self._scratch.folder),
            "code": self._code,
            "memory_limit": self._memory_limit,
        }

    def ping(self) -> None:
        """Its answer tells that all before it has been done."""

    def store(self, digest: str, offset: int, chunk: bytes) -> None:
        with (self._store / digest).open("ab" if offset else "wb") as file:
            file.write(chunk)

    def write(self, path: str, pieces: list[bytes | str]) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file:
            file.writelines(self._contents(pieces))

    def remove(self, paths: list[str]) -> None:
        for path in paths:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(path)

    def empty(self, folder: str) -> None:
        self.remove([folder])
        os.makedirs(folder)

    def listing(self, folder: str) -> list[str]:
        return [path.name for path in Path(folder).iterdir() if path.is_file()]

    def read(self, path: str, offset: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(READ_BYTES)

    def start(self, number: int, argv: list[str], env: dict[str, str], is_worker: bool) -> None:
        home = env["TMPDIR"]
        os.makedirs(home, exist_ok=True)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            popen = self._scratch.spawn(
                [sys.executable, *argv],
                env={**os.environ, **env},
                cwd=None if is_worker else home,
                stdin=theirs if is_worker else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            connection = Connection(ours.detach()) if is_worker else None
        self._processes[number] = Process(popen, connection)

    def send(self, number: int, pieces: list[bytes | str]) -> None:
        process, message = self._processes[number], b"".join(self._contents(pieces))
        with contextlib.suppress(OSError):  # a dead worker is noticed by its missing reply
            if process.connection:
                process.connection.send_bytes(message)

    def wait(self, number: int, seconds: float) -> dict[str, Any]:
        process, deadline = self._processes[number], time.monotonic() + seconds
        while not (news := process.news(min(seconds, POLL_SECONDS))):
            self._end_the_too_large()
            if time.monotonic() >= deadline:
                break
        return {
            **news,
            "output": process.take_output(),
            "free": shutil.disk_usage(self._store).free,
            "too_large": [each for each, other in self._processes.items() if other.overrun],
        }

    def stop(self, number: int) -> None:
        if process := self._processes.pop(number, None):
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # it may be stuck in a driver
                process.popen.wait(5)
            self._scratch.forget(process.popen.pid)

    def _end_the_too_large(self) -> None:
        table = _process_table()
        for process in self._processes.values():
            if sum(_tree(process.popen.pid, table).values()) > self._memory_limit:
                process.overrun = True
                process.kill()

    def _contents(self, pieces: list[bytes | str]) -> Iterator[bytes]:
        for piece in pieces:
            yield (self._store / piece).read_bytes() if isinstance(piece, str) else piece


def serve(code: str) -> None:
    """`code` is the folder that holds these modules. A request with a number gets an answer."""
    source, sink = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.closing(Scratch()) as scratch, contextlib.suppress(EOFError):
        scratch.watch(code)
        sink.write(b"\n" + GREETING)
        sink.flush()
        agent, stream = Agent(scratch, code), Stream(source, sink)
        while True:
            number, method, arguments = stream.receive()
            answer = getattr(agent, method)(*arguments)
            if number:
                stream.send((number, answer))
