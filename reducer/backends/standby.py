"""Runs a script in a new process of the backend's interpreter, perhaps one started early."""

import contextlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from reducer.backends.environment import TEMPORARY_FOLDER_VARIABLES, backend_environment
from reducer.backends.process import Child, Host
from reducer.backends.spec import Spec


class Standby:
    def __init__(self, spec: Spec, host: Host) -> None:
        self._spec, self._host = spec, host
        self._waiting: Child | None = None

    def prepare(self) -> None:
        """Have the next script's imports done by the time that it is known."""
        if self._waiting is None and sys.platform == "linux":  # elsewhere the script starts anew
            program = Path(__file__).with_stem("standby_main")
            self._waiting = self._start([str(program), str(self._spec.adapter)], waits=True)
            assert self._waiting.popen.stdout is not None
            self._waiting.popen.stdout.close()

    @property
    def is_prepared(self) -> bool:
        """The next script then runs at a low priority."""
        return self._waiting is not None

    def run(self, argv: Sequence[str]) -> Child:
        child, self._waiting = self._waiting, None
        if child and child.popen.poll() is None:
            assert child.popen.stdin is not None
            with contextlib.suppress(OSError):
                child.popen.stdin.write(json.dumps(argv).encode() + b"\n")
                child.popen.stdin.flush()
                return child
        if child:
            child.end()
        return self._start(argv)

    def _start(self, argv: Sequence[str], *, waits: bool = False) -> Child:
        home = self._host.scratch.new_path("script")
        home.mkdir()
        env = backend_environment(self._spec) | dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))
        python = self._spec.python or sys.executable
        return Child([python, *argv], self._host, env, home, converses=waits, own_session=not waits)

    def close(self) -> None:
        if self._waiting:
            self._waiting.end()
        self._waiting = None
