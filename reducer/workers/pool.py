"""Workers that outlive a run, for a process that reduces one model after another."""

from typing import Any

from reducer.workers.process import Host
from reducer.workers.runner import Job, Outcome, Runner, Traits
from reducer.workers.spec import Spec
from reducer.workers.worker import Worker

MOST_IDLE = 8  # a run's usual workers, and a few of those that it seldom needs


class WorkerPool:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._idle: list[tuple[str, Worker]] = []

    def lend(self, spec: Spec, fill: int = 0) -> Runner:
        """A runner whose `close` hands its worker back."""
        kind = repr((spec, fill))
        for entry in self._idle:
            if entry[0] == kind:
                self._idle.remove(entry)
                return _Loan(self, *entry)
        return _Loan(self, kind, Worker(spec, self._host, fill))

    def take_back(self, kind: str, worker: Worker) -> None:
        self._idle.append((kind, worker))
        if len(self._idle) > MOST_IDLE:
            self._idle.pop(0)[1].close()

    def clear(self) -> None:
        """End the idle workers, so that later loans are of new ones."""
        while self._idle:
            self._idle.pop()[1].close()


class _Loan:
    def __init__(self, pool: WorkerPool, kind: str, worker: Worker) -> None:
        self._pool, self._kind, self._worker, self._returned = pool, kind, worker, False

    @property
    def traits(self) -> Traits:
        return self._worker.traits

    def run(self, job: Job) -> Outcome:
        return self._worker.run(job)

    def call(self, hook: str, *arguments: Any) -> Any:
        return self._worker.call(hook, *arguments)

    def close(self) -> None:
        if not self._returned:
            self._returned = True
            self._pool.take_back(self._kind, self._worker)
