"""Runs jobs in processes on this machine. One that dies takes only its own job with it."""

import json
import sys
import threading
from pathlib import Path
from typing import Any

from reducer.commands.capacity import jobs_that_fit
from reducer.triage.job import JobFailed, Options, Task
from reducer.triage.subjects import Subject
from reducer.workers import wire
from reducer.workers.faults import death_message
from reducer.workers.process import Child, Host
from reducer.workers.scratch import Scratch

BYTES_PER_JOB = 2**30  # a job's process, and its few workers
# It finds this package wherever we did, without a PYTHONPATH that backends would inherit.
_PROGRAM = (
    "import json, sys; sys.path[:], limit = json.loads(sys.argv[1]); "
    "from reducer.triage.job_main import main; main(limit)"
)


class JobProcesses:
    """As many as are asked for at once, from any thread. Each is kept for the next job.

    They are no `multiprocessing` pool: a Dask worker may not start one, and its processes would
    outlive a reducer that is killed.
    """

    def __init__(self, memory_limit: int | None) -> None:
        self.scratch, self._memory_limit = Scratch(), memory_limit
        self._idle: list[tuple[Child, wire.Connection]] = []
        self._lock, self._closed = threading.Lock(), False

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of `job_main.Reducer`."""
        child, connection = self._take()
        child.clear_output()
        try:
            connection.send((method, arguments))
            reply = connection.recv()
        except (EOFError, OSError):
            last_words = death_message(child.end(), child.output)
            raise JobFailed(f"Its process died: {last_words}".rstrip(": ")) from None
        if isinstance(reply, JobFailed):
            child.end()
        with self._lock:
            self._idle.append((child, connection))
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        """Ends the processes that are at work too."""
        with self._lock:
            self._closed = True
            self.scratch.close()

    def _take(self) -> tuple[Child, wire.Connection]:
        with self._lock:
            if self._closed:
                raise JobFailed("The run was stopped.")
            while self._idle:
                child, connection = self._idle.pop()
                if child.popen.poll() is None:
                    return child, connection
                child.end()  # its death is not the next model's doing
            arguments = json.dumps([list(map(str, sys.path)), self._memory_limit])
            connection, stdin = wire.connect()
            with stdin:
                argv = [sys.executable, "-P", "-c", _PROGRAM, arguments]
                return Child(argv, Host(self.scratch), stdin=stdin), connection


class LocalJobs:
    def __init__(self, options: Options, jobs: int | None) -> None:
        self._options, self._jobs = options, jobs
        self._processes = JobProcesses(options["memory_limit"])

    def capacity(self) -> int:
        if not self._jobs:
            self._jobs = int(
                self._processes.ask("fit", self._options, jobs_that_fit(BYTES_PER_JOB))
            )
        return self._jobs

    def versions(self) -> dict[str, str]:
        return dict(self._processes.ask("versions", self._options))

    def run(self, subject: Subject, entry: Path) -> None:
        layout = subject.layout
        task = Task(subject.model.name, layout.inputs, layout.shared, self._options)
        self._processes.ask("reduce", task, subject.model.parent, entry.absolute())

    def close(self) -> None:
        self._processes.close()
