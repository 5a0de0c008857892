"""A run's temporary folder and child processes, cleared away even if the reducer is killed."""

import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path


class Scratch:
    def __init__(self) -> None:
        script = Path(__file__).with_name("janitor_main.py")
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", str(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of the way of Ctrl-C
        )
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self.folder = Path(tempfile.mkdtemp(prefix="onnx-reduce-"))
        self.watch(str(self.folder))

    def new_path(self, stem: str) -> Path:
        return self.folder / f"{stem}-{next(self._numbers)}"

    def watch(self, entry: int | str) -> None:
        """Have a process group ended, or a path removed, when the run ends."""
        self._tell(True, entry)

    def forget(self, entry: int | str) -> None:
        self._tell(False, entry)

    def _tell(self, add: bool, entry: int | str) -> None:
        assert self._janitor.stdin is not None
        with self._lock:
            if not self._janitor.stdin.closed:
                self._janitor.stdin.write(json.dumps([add, entry]).encode() + b"\n")
                self._janitor.stdin.flush()

    def close(self) -> None:
        assert self._janitor.stdin is not None
        with self._lock, contextlib.suppress(OSError):
            self._janitor.stdin.close()
        self._janitor.wait()
