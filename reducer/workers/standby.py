"""Runs a script in a new process of the backend's interpreter, perhaps one started early."""

import contextlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from reducer.workers.environment import TEMPORARY_FOLDER_VARIABLES, backend_environment
from reducer.workers.process import Child, Host
from reducer.workers.scratch import is_readable
from reducer.workers.spec import Spec

PATIENCE_SECONDS = 1.0  # early imports get only idle cores, and a loaded machine has none


class Standby:
    """For one script at a time: `prepare` if there is time, `begin`, `under_way`, `close`."""

    def __init__(self, spec: Spec, host: Host) -> None:
        self._spec, self._host = spec, host
        self._child: Child | None = None
        self._argv: Sequence[str] = ()

    def prepare(self) -> None:
        """Have the next script's imports done by the time that it is known."""
        if self._child is None and sys.platform == "linux":  # elsewhere the script starts anew
            program = Path(__file__).with_stem("standby_main")
            self._child = self._start([str(program), str(self._spec.adapter)], early=True)

    def begin(self, argv: Sequence[str]) -> None:
        self._argv = argv
        if self._child and (pipe := self._child.popen.stdin):
            with contextlib.suppress(OSError):  # `under_way` replaces one that has died
                pipe.write(json.dumps(argv).encode() + b"\n")
                pipe.flush()
        else:
            self._child = self._start(argv)

    def under_way(self) -> Child:
        """The process that runs the script. One that is still at its imports is replaced."""
        assert self._child is not None
        if self._child.popen.stdin and (pipe := self._child.popen.stdout):
            with pipe:
                has_begun = is_readable(pipe.fileno(), PATIENCE_SECONDS) and pipe.read(1)
            if not has_begun:
                self.close()
                self._child = self._start(self._argv)
        return self._child

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.end()
            if child.popen.stdin and child.popen.stdout:
                child.popen.stdout.close()

    def _start(self, argv: Sequence[str], *, early: bool = False) -> Child:
        home = self._host.scratch.new_path("script")
        home.mkdir()
        env = backend_environment(self._spec) | dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(home))
        python = self._spec.python or sys.executable
        return Child([python, *argv], self._host, env, home, converses=early, own_session=not early)
