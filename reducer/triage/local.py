"""Runs jobs in processes on this machine. One that dies takes only its own job with it."""

import contextlib
import json
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reducer.commands.capacity import jobs_that_fit
from reducer.errors import InputError
from reducer.triage.job import JobFailed, Options, Task
from reducer.triage.subjects import Subject
from reducer.workers import wire
from reducer.workers.faults import death_message
from reducer.workers.process import Child, Host
from reducer.workers.scratch import Scratch

BYTES_PER_JOB = 2**30  # a job's process, and its few workers
# It finds this package wherever we did, without a PYTHONPATH that backends would inherit.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from reducer.triage.job_main import main; main()"
)


class JobProcesses:
    """As many as are asked for at once, from any thread. Each is kept for the next job."""

    def __init__(self, memory_limit: int | None) -> None:
        self.scratch, self._memory_limit = Scratch(), memory_limit
        self._idle: list[Child] = []
        self._lock, self._closed = threading.Lock(), False

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of `job_main.Reducer`."""
        with self._process() as child:
            assert child.popen.stdout is not None
            _send(child, (method, arguments))
            reply = wire.receive(child.popen.stdout)
            if reply is None:
                last_words = death_message(child.end(), child.output)
                raise JobFailed(f"Its process died: {last_words}".rstrip(": "))
            if reply[0] == "fault":
                raise JobFailed(f"A fault of our own; please report it. {reply[1]}")
        if reply[0] == "refused":
            raise InputError(reply[1])
        return reply[1]

    def close(self) -> None:
        """Ends the processes that are at work too."""
        with self._lock:
            self._closed = True
            self.scratch.close()
            while self._idle:
                _end(self._idle.pop())

    @contextlib.contextmanager
    def _process(self) -> Iterator[Child]:
        with self._lock:
            if self._closed:
                raise JobFailed("The run was stopped.")
            while self._idle and self._idle[-1].popen.poll() is not None:
                _end(self._idle.pop())  # its death is not the next model's doing
            child = self._idle.pop() if self._idle else self._start()
        child.clear_output()
        try:
            yield child
        except BaseException:
            _end(child)
            raise
        with self._lock:
            self._idle.append(child)

    def _start(self) -> Child:
        argv = [sys.executable, "-P", "-c", _PROGRAM, json.dumps(list(map(str, sys.path)))]
        child = Child(argv, Host(self.scratch), converses=True)
        _send(child, self._memory_limit)
        return child


class LocalJobs:
    def __init__(self, options: Options, jobs: int | None) -> None:
        self._options, self._jobs = options, jobs or jobs_that_fit(BYTES_PER_JOB)
        self._processes = JobProcesses(options["memory_limit"])

    def capacity(self) -> int:
        return self._jobs

    def versions(self) -> dict[str, str]:
        return dict(self._processes.ask("versions", self._options))

    def run(self, subject: Subject, entry: Path) -> None:
        layout = subject.layout
        task = Task(subject.model.name, layout.inputs, layout.shared, self._options)
        self._processes.ask("reduce", task, subject.model.parent, entry.absolute())

    def close(self) -> None:
        self._processes.close()


def _send(child: Child, message: object) -> None:
    assert child.popen.stdin is not None
    with contextlib.suppress(OSError):  # a dead process is noticed by its missing reply
        wire.send(child.popen.stdin, message)


def _end(child: Child) -> None:
    child.end()
    assert child.popen.stdout is not None
    child.popen.stdout.close()
