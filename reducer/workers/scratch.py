"""A run's temporary folder and child processes, cleared away even if the reducer is killed."""

import _thread
import contextlib
import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from reducer.workers.clearing import RUN_VARIABLE, clear

T = TypeVar("T")


def _on_another_thread(task: Callable[[], T]) -> T:
    """Not with `Thread` or `Future`: an interrupt can leave their locks held, and the exit hung."""
    outcomes: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcomes.put(task())
        except Exception as error:
            outcomes.put(error)

    _thread.start_new_thread(run, ())
    if isinstance(outcome := outcomes.get(), Exception):
        raise outcome
    return outcome


class Scratch:
    def __init__(self) -> None:
        script = Path(__file__).with_name("janitor_main.py")
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", str(script)],
            env={**os.environ, RUN_VARIABLE: ""},  # it must outlive a run that started this one
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of the way of Ctrl-C
        )
        self._lock = threading.RLock()
        self._children: dict[int | str, subprocess.Popen[bytes]] = {}
        self._watched: set[int | str] = set()
        self._kept: dict[Hashable, Any] = {}
        self._numbers = itertools.count()
        self.folder = Path(tempfile.mkdtemp(prefix="onnx-reduce-"))
        self.watch(str(self.folder))

    def new_path(self, stem: str) -> Path:
        return Path(self.new_name(stem))

    def new_name(self, stem: str) -> str:
        return f"{self.folder}{os.sep}{stem}-{next(self._numbers)}"

    def spawn(self, argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        """Start a watched process. By default it leads a session, out of the way of Ctrl-C."""
        options.setdefault("start_new_session", True)
        env = os.environ if options.get("env") is None else options["env"]
        options["env"] = {**env, RUN_VARIABLE: str(self.folder)}

        def start() -> "subprocess.Popen[bytes]":
            assert self._janitor.stdin is not None
            with self._lock:
                if self._janitor.stdin.closed:
                    raise RuntimeError("the run has ended")
                child = subprocess.Popen(argv, **options)
                self._children[child.pid] = child
                self.watch(child.pid)
                return child

        # Only the main thread is interrupted, so no signal falls between starting and watching.
        return _on_another_thread(start)

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """The run's one object of that key. Its `close` is called before any process is ended."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def watch(self, entry: int | str) -> None:
        """Have a process group ended, or a path removed, when the run ends."""
        self._tell(True, entry)

    def forget(self, entry: int | str) -> None:
        self._children.pop(entry, None)
        self._tell(False, entry)

    def _tell(self, add: bool, entry: int | str) -> None:
        assert self._janitor.stdin is not None
        with self._lock:
            if not self._janitor.stdin.closed:
                (self._watched.add if add else self._watched.discard)(entry)
                self._janitor.stdin.write(json.dumps([add, entry]).encode() + b"\n")
                self._janitor.stdin.flush()

    def close(self) -> None:
        assert self._janitor.stdin is not None
        with self._lock:
            try:
                while self._kept:
                    self._kept.popitem()[1].close()
                clear(self._watched)
                self._watched.clear()
                self._janitor.kill()
            finally:  # if that was interrupted, the janitor takes over
                with contextlib.suppress(OSError):
                    self._janitor.stdin.close()
                self._janitor.wait()
        for child in list(self._children.values()):
            child.kill()
            child.wait()
