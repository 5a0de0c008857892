"""Runs that were begun before their answers are needed, so that several processes work at once."""

import contextlib
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.graph.case import Case
from reducer.workers.model_file import model_file
from reducer.workers.runner import Fault, Job, Outcome
from reducer.workers.worker import Posted, Worker


@dataclass(frozen=True, eq=False)
class _Begun:
    case: Case
    worker: Worker
    posted: Posted
    file: contextlib.ExitStack


class Ahead:
    def __init__(self) -> None:
        self._begun: dict[Hashable, _Begun] = {}
        self._unwanted: list[_Begun] = []

    def __contains__(self, key: Hashable) -> bool:
        return key in self._begun

    def begin(
        self,
        key: Hashable,
        worker: Worker,
        case: Case,
        make_job: Callable[[Path], Job],
        rewritten: Case | None = None,
    ) -> None:
        """`rewritten` is what the worker runs in the place of `case`."""
        self.free(worker)
        with contextlib.ExitStack() as file:
            posted = worker.post(make_job(file.enter_context(model_file(rewritten or case))))
            self._begun[key] = _Begun(case, worker, posted, file.pop_all())

    def collect(self, key: Hashable, compile_limit: float, run_limit: float) -> Outcome | None:
        """None says to run it now. The limits may have changed since it was begun."""
        begun = self._begun.pop(key, None)
        if begun is None:
            return None
        with begun.file:
            job = replace(begun.posted.job, compile_limit=compile_limit, run_limit=run_limit)
            begun.posted.job = job
            outcome = begun.worker.collect(begun.posted)
        # Neither a loaded machine nor a late start of the clock may decide what is a hang.
        if outcome and _may_have_overrun(begun.posted, outcome):
            self.end_all()
            return None
        return outcome

    def abandon(self, case: Case | None = None, but: Case | None = None) -> int:
        """The runs of this case, or of all, will not be asked for. Returns how many they are.

        Replacing a worker is dear, so each may finish until the next time or until it is needed.
        """
        chosen = (key for key, each in self._begun.items() if case in (None, each.case))
        if keys := [key for key in chosen if self._begun[key].case is not but]:
            self.free()
            self._unwanted = [self._begun.pop(key) for key in keys]
        return len(keys)

    def is_wanted_of(self, worker: Worker) -> bool:
        """Whether it has a job that will be asked for."""
        return not worker.is_free and any(
            each.worker is worker and each.posted.outcome is None for each in self._begun.values()
        )

    def end_all(self) -> None:
        self.abandon()
        self.free()

    def free(self, runner: object = None) -> None:
        """End the abandoned runs of this runner, or of all."""
        for begun in [each for each in self._unwanted if runner in (None, each.worker)]:
            self._unwanted.remove(begun)
            with begun.file:
                begun.worker.abandon(begun.posted)


def _may_have_overrun(posted: Posted, outcome: Outcome) -> bool:
    job = posted.job
    if isinstance(outcome, Fault):
        waited = time.monotonic() - posted.since
        limit = job.compile_limit if outcome.stage == "compile" else job.run_limit
        return outcome.kind == "hang" or waited > limit
    return outcome.compile_seconds > job.compile_limit or outcome.seconds > job.run_limit
