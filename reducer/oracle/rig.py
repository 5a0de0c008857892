"""The processes that run cases: the backend under test, the reference and the recorder."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from reducer.backends.backend import Backend, start
from reducer.backends.pool import WorkerPool
from reducer.backends.process import Host
from reducer.backends.runner import Job, Outcome, Outputs, Runner, Traits
from reducer.backends.spec import Spec
from reducer.backends.worker import heap_fill
from reducer.graph.case import Case
from reducer.graph.save import whole_model
from reducer.oracle.ledger import Ledger
from reducer.oracle.limits import Limits
from reducer.oracle.tolerance import Tolerances

INLINE_MODEL_BYTES = 1024 * 1024
"""Up to here a candidate holds its weights, as the written result will; then it refers to them."""
WARM_WORKERS = 3
FILL_BYTES = (165, 190, 60, 77, 201, 33, 131, 250)  # as floats: huge, ordinary, tiny, negative


@dataclass
class Setup:
    """What all the rigs of a run share. The diagnosis settles the last three."""

    backend: Backend
    reference: Backend | None
    """None where nothing but the backend can run the model."""
    host: Host
    tolerances: Tolerances = field(default_factory=Tolerances)
    repeat: int | None = None
    accept_rounding: bool = False
    pool: WorkerPool | None = None
    """Lends the warm workers. Fresh ones are always started anew."""
    ledger: Ledger = field(default_factory=Ledger)
    limits: Limits = field(default_factory=Limits)
    recorder: Backend | None = None
    checker_accepts: bool = True


@contextlib.contextmanager
def model_file(case: Case) -> Iterator[Path]:
    """The case's model, written into the store, where its references to weights resolve."""
    model = whole_model(case) if case.stored_bytes <= INLINE_MODEL_BYTES else case.model
    descriptor, name = tempfile.mkstemp(".onnx", "model-", case.store.folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(model.SerializeToString())
        yield Path(name)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(name)


class Rig:
    """One thread's set of runners. Each is started when first needed, and then kept warm."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._warm: dict[int, Runner] = {}
        self._helpers: dict[str, Runner] = {}
        self._fresh: list[Runner] = []
        self._fills = itertools.cycle(FILL_BYTES[WARM_WORKERS - 1 :] + FILL_BYTES)
        self.expected = lru_cache(maxsize=4)(self._expected)

    @property
    def traits(self) -> Traits:
        return self.warm(0).traits

    def warm(self, turn: int) -> Runner:
        slot = turn % WARM_WORKERS if isinstance(self.setup.backend, Spec) else 0
        if slot not in self._warm:
            fill = heap_fill(FILL_BYTES[slot - 1]) if slot else None
            self._warm[slot] = self._lasting(self.setup.backend, fill)
        return self._warm[slot]

    def helper(self, backend: Backend, *, filled: bool = False) -> Runner:
        """A runner for something that is not under test: the reference, or a recorder."""
        key = repr((backend, filled))
        if key not in self._helpers:
            self._helpers[key] = self._lasting(
                backend, heap_fill(FILL_BYTES[0]) if filled else None
            )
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
        compiles, limits = self.traits.compiles_in_run, self.setup.limits
        self.setup.ledger.charge(case.nodes)
        with model_file(case) as path, self._runner(turn, fresh) as runner:
            time = limits.compile(case), limits.run(case, compiles=compiles)
            job = Job(path, case.feeds(), case.output_names, *time, options=options)
            if self.traits.asks and isinstance(expected := self.expected(case), Outputs):
                job = replace(job, expected=expected.runs[0])
            return runner.run(job if compiles else replace(job, runs=runs))

    def run_helper(
        self, backend: Backend, case: Case, runs: int = 1, *, filled: bool = False
    ) -> Outcome:
        runner, limits = self.helper(backend, filled=filled), self.setup.limits
        compiles = runner.traits.compiles_in_run
        time = limits.reference_compile(case), limits.reference_run(case, compiles=compiles)
        with model_file(case) as path:
            return runner.run(Job(path, case.feeds(), case.output_names, *time, runs))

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
        for runner in (*self._warm.values(), *self._helpers.values(), *self._fresh):
            runner.close()

    def _lasting(self, backend: Backend, env: Mapping[str, str] | None = None) -> Runner:
        if self.setup.pool and isinstance(backend, Spec):
            return self.setup.pool.lend(backend, env)
        return start(backend, self.setup.host, env)

    def _expected(self, case: Case) -> Outcome | None:
        """The reference's answer; None if there is no reference."""
        reference = self.setup.reference
        return None if reference is None else self.run_helper(reference, case)

    @contextlib.contextmanager
    def _runner(self, turn: int, fresh: bool) -> Iterator[Runner]:
        if not (fresh and isinstance(self.setup.backend, Spec)):
            yield self.warm(turn)
            return
        while len(self._fresh) < 2:  # the next one starts while this one works
            fill = heap_fill(next(self._fills))
            self._fresh.append(start(self.setup.backend, self.setup.host, fill))
        try:
            yield self._fresh[0]
        finally:
            self._fresh.pop(0).close()
