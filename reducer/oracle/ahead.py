"""Runs that were begun before their answers are needed, so that several processes work at once."""

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.backends.runner import Job, Outcome
from reducer.backends.worker import Posted, Worker
from reducer.graph.case import Case
from reducer.oracle.model_file import model_file

MakeJob = Callable[[Path], Job]


@dataclass(frozen=True)
class _Begun:
    worker: Worker
    posted: Posted
    file: contextlib.ExitStack


class Ahead:
    def __init__(self) -> None:
        self._begun: dict[Hashable, _Begun] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._begun

    def begin(self, key: Hashable, worker: Worker, case: Case, make_job: MakeJob) -> None:
        with contextlib.ExitStack() as file:
            posted = worker.post(make_job(file.enter_context(model_file(case))))
            self._begun[key] = _Begun(worker, posted, file.pop_all())

    def collect(self, key: Hashable, compile_limit: float, run_limit: float) -> Outcome:
        """The limits are those of now, when more may be known of the model."""
        begun = self._begun.pop(key)
        with begun.file:
            job = replace(begun.posted.job, compile_limit=compile_limit, run_limit=run_limit)
            begun.posted.job = job
            return begun.worker.collect(begun.posted)

    def abandon(self) -> None:
        while self._begun:
            _, begun = self._begun.popitem()
            with begun.file:
                begun.worker.abandon(begun.posted)
