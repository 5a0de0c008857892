"""The processes that run cases: the backend under test, the reference and the recorder."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from reducer.backends.backend import Backend, start
from reducer.backends.pool import WorkerPool
from reducer.backends.process import Host
from reducer.backends.runner import Job, Outcome, Outputs, Runner, Traits
from reducer.backends.spec import Spec
from reducer.backends.standby import Standby
from reducer.backends.worker import Worker
from reducer.graph.case import Case
from reducer.oracle.ahead import Ahead
from reducer.oracle.ledger import Ledger
from reducer.oracle.limits import Limits
from reducer.oracle.model_file import model_file
from reducer.oracle.recent import Recent
from reducer.oracle.tolerance import Tolerances

WARM_WORKERS = 3
FILL_BYTES = (165, 190, 60, 77, 201, 33, 131, 250)  # as floats: huge, ordinary, tiny, negative


@dataclass
class Setup:
    """How a run's cases are judged. The diagnosis settles the last three."""

    backend: Backend
    reference: Backend | None
    """None where nothing but the backend can run the model."""
    host: Host
    tolerances: Tolerances = field(default_factory=Tolerances)
    repeat: int | None = None
    accept_rounding: bool = False
    pool: WorkerPool | None = None
    """Lends the warm workers. Fresh ones are always started anew."""
    jobs: int = 1
    """Above 1, runs are begun side by side. That changes no verdict, but some are made in vain."""
    ledger: Ledger = field(default_factory=Ledger)
    limits: Limits = field(default_factory=Limits)
    recorder: Backend | None = None
    checker_accepts: bool = True


class Rig:
    """The runners of a run. Each is started when first needed, and then kept warm."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._warm: dict[int, Runner] = {}
        self._helpers: dict[str, Runner] = {}
        self._fresh: list[Runner] = []
        self._spares: dict[Worker, list[Worker]] = {}
        self._fills = itertools.cycle(FILL_BYTES[WARM_WORKERS - 1 :] + FILL_BYTES)
        self._expected: Recent[Outcome] = Recent(4)
        self._ahead, self._closing = Ahead(), contextlib.ExitStack()

    @property
    def traits(self) -> Traits:
        return self.warm(0).traits

    @cached_property
    def standby(self) -> Standby:
        """For a backend that is a SPEC."""
        assert isinstance(self.setup.backend, Spec)
        return self._closing.enter_context(
            contextlib.closing(Standby(self.setup.backend, self.setup.host))
        )

    def warm(self, turn: int) -> Runner:
        slot = turn % WARM_WORKERS if isinstance(self.setup.backend, Spec) else 0
        if slot not in self._warm:
            fill = FILL_BYTES[slot - 1] if slot else 0
            self._warm[slot] = self._lasting(self.setup.backend, fill)
        return self._warm[slot]

    def helper(self, backend: Backend, *, filled: bool = False) -> Runner:
        """A runner for something that is not under test: the reference, or a recorder."""
        key = repr((backend, filled))
        if key not in self._helpers:
            self._helpers[key] = self._lasting(backend, FILL_BYTES[0] if filled else 0)
        return self._helpers[key]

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
        with model_file(case) as path, self._runner(turn, fresh) as runner:
            self._ahead.free([runner])
            job = self._trial_job(case, runs, options, path)
            if self.traits.asks and isinstance(expected := self.expected(case), Outputs):
                job = replace(job, expected=expected.runs[0])
            return runner.run(job)

    def run_helper(
        self, backend: Backend, case: Case, runs: int = 1, *, filled: bool = False
    ) -> Outcome:
        runner = self.helper(backend, filled=filled)
        key = case, id(runner), runs
        if outcome := self._ahead.collect(key, *self._helper_limits(runner, case)):
            return outcome
        self._ahead.free([runner])
        with model_file(case) as path:
            return runner.run(self._helper_job(runner, case, runs, path))

    def begin_trial(
        self,
        case: Case,
        turn: int = 0,
        options: Mapping[str, str] | None = None,
    ) -> None:
        """Start what `trial` will be asked."""
        key = _trial_key(case, turn, 1, options)
        if self._may_begin(key) and isinstance(worker := self.warm(turn), Worker):
            worker = worker if turn else self._least_busy(worker, self.setup.backend)
            self.setup.ledger.charge(case.nodes)
            self._ahead.begin(key, worker, case, partial(self._trial_job, case, 1, options))

    def begin_reference(self, case: Case, *, filled: bool = False) -> None:
        reference = self.setup.reference
        if reference is None or (case in self._expected and not filled):
            return
        worker = self.helper(reference, filled=filled)
        if self._may_begin(key := (case, id(worker), 1)) and isinstance(worker, Worker):
            worker = worker if filled else self._least_busy(worker, reference)
            self._ahead.begin(key, worker, case, partial(self._helper_job, worker, case, 1))

    def abandon(self, case: Case | None = None) -> None:
        """What was begun for this case, or for any, will not be asked for."""
        in_vain, ledger = self._ahead.abandon(case), self.setup.ledger
        if ledger.max_checks:  # an allowance is for the runs that are used
            ledger.max_checks += in_vain

    def rest(self) -> None:
        """Leave nothing running, since nobody would mind its time and memory."""
        self._ahead.abandon()
        self._ahead.free()

    def call(self, hook: str, *arguments: Any) -> Any:
        """One of the optional functions of the backend's adapter."""
        runner = self.warm(0)
        if isinstance(runner, Worker):
            runner = self._least_busy(runner, self.setup.backend)
        self._ahead.free([runner])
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

    def warm_up(self) -> None:
        """Start the workers that confirm a success, so that they are ready for the first."""
        for turn in range(1, WARM_WORKERS):
            self.warm(turn)
        if reference := self.native_reference:
            self.helper(reference, filled=True)

    @property
    def native_reference(self) -> Spec | None:
        """The reference, if it is a program that could leave memory unwritten."""
        reference = self.setup.reference
        return (
            reference
            if isinstance(reference, Spec) and reference.name != "onnx-reference"
            else None
        )

    def close(self) -> None:
        spares = itertools.chain.from_iterable(self._spares.values())
        for runner in (*self._warm.values(), *self._helpers.values(), *self._fresh, *spares):
            runner.close()
        self._closing.close()

    def _lasting(self, backend: Backend, fill: int) -> Runner:
        if self.setup.pool and isinstance(backend, Spec):
            return self.setup.pool.lend(backend, fill)
        return start(backend, self.setup.host, fill)

    def _may_begin(self, key: Hashable) -> bool:
        return self.setup.jobs > 1 and key not in self._ahead

    def _least_busy(self, first: Worker, backend: Backend) -> Worker:
        """It, or another with a plain heap. There are at most as many as jobs."""
        assert isinstance(backend, Spec)
        workers = self._spares.setdefault(first, [first])
        if chosen := next((each for each in workers if each.is_free), None):
            return chosen
        if len(workers) < self.setup.jobs:
            workers.append(Worker(backend, self.setup.host))
            return workers[-1]
        return min(workers, key=self._ahead.is_wanted_of)

    def _trial_limits(self, case: Case) -> tuple[float, float]:
        limits = self.setup.limits
        return limits.compile(case), limits.run(case, compiles=self.traits.compiles_in_run)

    def _trial_job(
        self, case: Case, runs: int, options: Mapping[str, str] | None, path: Path
    ) -> Job:
        runs = 1 if self.traits.compiles_in_run else runs
        return Job(path, case.feeds(), case.output_names, *self._trial_limits(case), runs, options)

    def _helper_limits(self, runner: Runner, case: Case) -> tuple[float, float]:
        limits, compiles = self.setup.limits, runner.traits.compiles_in_run
        return limits.reference_compile(case), limits.reference_run(case, compiles=compiles)

    def _helper_job(self, runner: Runner, case: Case, runs: int, path: Path) -> Job:
        return Job(path, case.feeds(), case.output_names, *self._helper_limits(runner, case), runs)

    @contextlib.contextmanager
    def _runner(self, turn: int, fresh: bool) -> Iterator[Runner]:
        if not (fresh and isinstance(self.setup.backend, Spec)):
            yield self.warm(turn)
            return
        while len(self._fresh) < 2:  # the next one starts while this one works
            fill = next(self._fills)
            self._fresh.append(start(self.setup.backend, self.setup.host, fill, fresh=True))
        try:
            yield self._fresh[0]
        finally:
            self._fresh.pop(0).close()


def _trial_key(case: Case, turn: int, runs: int, options: Mapping[str, str] | None) -> Hashable:
    return case.digest, turn, runs, repr(options)
