"""Gives a case to the backend or to a helper, now or ahead of time, within its limits."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from reducer.graph.case import Case
from reducer.graph.float16 import Widened
from reducer.oracle.ahead import Ahead
from reducer.oracle.faithful import faithful, is_plain_onnxruntime
from reducer.oracle.history import with_earlier_inputs
from reducer.oracle.recent import Recent
from reducer.oracle.runners import Runners
from reducer.oracle.sides import Setup
from reducer.workers.backend import Backend
from reducer.workers.model_file import model_file
from reducer.workers.runner import Fault, Job, Outcome, Outputs, Runner, Traits
from reducer.workers.worker import Worker


class Rig:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.runners = setup, Runners(setup)
        self._expected: Recent[Outcome] = Recent(4)
        self._ahead = Ahead()

    @property
    def traits(self) -> Traits:
        return self.runners.warm(0).traits

    @property
    def has_room(self) -> bool:
        return self.runners.has_room(self._ahead.is_wanted_of)

    def has_begun(self, case: Case) -> bool:
        """Whether its first trial is waiting to be asked for."""
        return _trial_key(case, 0, 1, None) in self._ahead

    def trial(
        self,
        case: Case,
        turn: int = 0,
        runs: int = 1,
        *,
        fresh: bool = False,
        options: Mapping[str, str] | None = None,
    ) -> Outcome:
        """Give a case to the backend under test. This is what counts as a check."""
        key = None if fresh else _trial_key(case, turn, runs, options)
        if outcome := self._ahead.collect(key, *self._trial_limits(case)):
            return outcome
        self.setup.ledger.charge(case.nodes)
        with model_file(case) as path, self.runners.for_trial(turn, fresh) as runner:
            self._ahead.free(runner)
            job = self._trial_job(case, runs, options, path)
            if self.traits.asks and isinstance(expected := self.expected(case), Outputs):
                job = replace(job, expected=expected.runs[0])
            return runner.run(job)

    def run_helper(
        self,
        backend: Backend,
        case: Case,
        runs: int = 1,
        *,
        filled: bool = False,
        as_is: bool = False,
    ) -> Outcome:
        """Plain ONNX Runtime is given the case's faithful form, unless it is to run `as_is`."""
        runner = self.runners.helper(backend, filled=filled)
        rewritten = None if as_is else self._faithful(backend, case)
        given = rewritten.case if rewritten else case
        key = given, id(runner), runs
        if not (outcome := self._ahead.collect(key, *self._helper_limits(runner, given))):
            self._ahead.free(runner)
            with model_file(given) as path:
                outcome = runner.run(self._helper_job(runner, given, runs, path))
        if rewritten and isinstance(outcome, Outputs):
            return replace(outcome, runs=list(map(rewritten.narrowed, outcome.runs)))
        if rewritten and isinstance(outcome, Fault) and outcome.kind == "error":
            # An operator may only exist for float16. If not, the message names the user's tensors.
            return self.run_helper(backend, case, runs, filled=filled, as_is=True)
        return outcome

    def begin_trial(
        self,
        case: Case,
        turn: int = 0,
        options: Mapping[str, str] | None = None,
    ) -> None:
        """Start what `trial` will be asked."""
        key = _trial_key(case, turn, 1, options)
        if self._may_begin(key) and isinstance(worker := self.runners.warm(turn), Worker):
            worker = worker if turn else self._least_busy(worker, self.setup.backend)
            self.setup.ledger.charge(case.nodes)
            self._ahead.begin(key, worker, case, partial(self._trial_job, case, 1, options))

    def begin_reference(self, case: Case, *, filled: bool = False) -> None:
        reference = self.setup.reference
        if reference is not None and (filled or case not in self._expected):
            self.begin_helper(reference, case, filled=filled)

    def begin_helper(
        self,
        backend: Backend,
        case: Case,
        runs: int = 1,
        *,
        filled: bool = False,
        as_is: bool = False,
    ) -> None:
        """Start what `run_helper` will be asked."""
        worker = self.runners.helper(backend, filled=filled)
        rewritten = None if as_is else self._faithful(backend, case)
        given = rewritten.case if rewritten else case
        if self._may_begin(key := (given, id(worker), runs)) and isinstance(worker, Worker):
            worker = worker if filled else self._least_busy(worker, backend)
            make_job = partial(self._helper_job, worker, given, runs)
            self._ahead.begin(key, worker, case, make_job, given)

    def abandon(self, case: Case | None = None, *, but: Case | None = None) -> None:
        """What was begun for this case, or for any, will not be asked for."""
        in_vain, ledger = self._ahead.abandon(case, but), self.setup.ledger
        if ledger.max_checks:  # an allowance is for the runs that are used
            ledger.max_checks += in_vain

    def rest(self) -> None:
        """Leave nothing running, since nobody would mind its time and memory."""
        self._ahead.end_all()

    def call(self, hook: str, *arguments: Any) -> Any:
        """One of the optional functions of the backend's adapter."""
        runner = self.runners.warm(0)
        if isinstance(runner, Worker):
            runner = self._least_busy(runner, self.setup.backend)
        self._ahead.free(runner)
        return runner.call(hook, *arguments)

    def expected(self, case: Case) -> Outcome | None:
        """The reference's answer; None if there is no reference."""
        reference = self.setup.reference
        if reference is None:
            return None
        return self._expected.get(case, partial(self.run_helper, reference, case))

    def take_as_expected(self, case: Case, outcome: Outcome) -> None:
        """For this very object, and not for another case with the same content."""
        self._expected.put(case, outcome)

    def forget_expected(self) -> None:
        self._expected.clear()

    def close(self) -> None:
        self.runners.close()

    def _faithful(self, backend: Backend, case: Case) -> Widened | None:
        return faithful(case, self.setup.overflows) if is_plain_onnxruntime(backend) else None

    def _least_busy(self, first: Worker, backend: Backend) -> Worker:
        return self.runners.least_busy(first, backend, self._ahead.is_wanted_of)

    def _may_begin(self, key: Hashable) -> bool:
        return self.setup.jobs > 1 and key not in self._ahead

    def _trial_limits(self, case: Case) -> tuple[float, float]:
        limits = self.setup.limits
        return limits.compile(case), limits.run(case, compiles=self.traits.compiles_in_run)

    def _trial_job(
        self, case: Case, runs: int, options: Mapping[str, str] | None, path: Path
    ) -> Job:
        runs = 1 if self.traits.compiles_in_run else runs
        job = Job(path, case.feeds(), case.output_names, *self._trial_limits(case), runs, options)
        if earlier := self.setup.earlier:
            return replace(job, earlier=with_earlier_inputs(case, earlier).feeds())
        return job

    def _helper_limits(self, runner: Runner, case: Case) -> tuple[float, float]:
        limits, compiles = self.setup.limits, runner.traits.compiles_in_run
        return limits.reference_compile(case), limits.reference_run(case, compiles=compiles)

    def _helper_job(self, runner: Runner, case: Case, runs: int, path: Path) -> Job:
        return Job(path, case.feeds(), case.output_names, *self._helper_limits(runner, case), runs)


def _trial_key(case: Case, turn: int, runs: int, options: Mapping[str, str] | None) -> Hashable:
    return case.digest, turn, runs, repr(options)
