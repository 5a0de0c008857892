"""The one way to run a model: `Workers.submit(backend, case, limits)` gives a future."""

import contextlib
import itertools
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from cachetools import LRUCache
from onnx import ModelProto

from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.workers.backend import Backend, Emulated, Runtime, Tool
from reducer.workers.environment import FILL_BYTES, WARM_FILLS
from reducer.workers.limits import Limits
from reducer.workers.model_file import model_file
from reducer.workers.process import Host
from reducer.workers.rewriting import Rewriting
from reducer.workers.runner import Fault, Job, Outcome, Outputs, Runner, Traits
from reducer.workers.worker import Posted, Worker
from reducer.workers.worker_main import MUCH_BYTES

HEAPS = len(WARM_FILLS)
KEPT_MODELS = 8
PATIENCE_SECONDS = 1.0  # a cancelled run may go on this long, as replacing its worker costs too


@dataclass(frozen=True)
class Trial:
    """How a case is run: compiled once, then run one or more times."""

    runs: int = 1
    heap: int = 0
    """Which of the warm workers' heaps. The first is plain, and the others fill new memory."""
    fresh: bool = False
    """In a new process, with a fill of its own."""
    earlier: Case | None = None
    """The compiled model is first run on the inputs of this."""
    expected: Mapping[str, Value] = field(default_factory=dict, repr=False)
    """For a person, who has nothing else to tell wrong values by."""
    feeds: Mapping[str, Value] = field(default_factory=dict, repr=False)
    """They add to the case's inputs, or replace them."""
    stays_compiled: bool = False
    """The next such trial of this model need not compile it, where the backend allows that."""


class RunCase(Protocol):
    """Submits a run, and waits for it."""

    def __call__(self, backend: Backend, case: Case, trial: Trial | None = None) -> Outcome: ...


class Workers:
    """Each is started when it is first needed, and stays warm until `close`."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.jobs = 1
        """How many may work for one runtime at a time. With 1, nothing runs until it is awaited."""
        self.transformed_models: LRUCache[Hashable, ModelProto] = LRUCache(KEPT_MODELS)
        """What transforms made of the last few models, whose inputs may change meanwhile."""
        self._warm: dict[tuple[Runtime, int], list[Runner]] = {}
        self._fresh: dict[Runtime, list[Runner]] = {}
        self._fills = itertools.cycle(FILL_BYTES[HEAPS - 1 :] + FILL_BYTES)
        self._running: dict[Runner, Future] = {}
        self._taking_much: set[Runtime] = set()
        """Those whose runs of a large model take much memory. They repeat it one at a time."""

    def submit(
        self, backend: Backend, case: Case, limits: Limits, trial: Trial | None = None
    ) -> "Future":
        future = Future(self, backend, case, limits, trial := trial or Trial())
        is_repeat = case.is_large and (trial.fresh or trial.earlier)
        waits = backend.transforms or (is_repeat and backend.runtime in self._taking_much)
        if self.jobs > 1 and backend.spec and not waits:
            worker = self._new(backend) if trial.fresh else self._vacant(backend, trial.heap)
            if isinstance(worker, Worker):  # if all are busy, it runs when it is awaited
                self._running[worker] = future
                future.begin(worker)
        return future

    def transformed(self, backend: Backend, case: Case, limits: Limits) -> Case | Fault:
        """What the backend's runtime is given for the case. It may be no valid model."""
        if not backend.transforms:
            return case
        return Rewriting(self, backend, case, limits, Trial()).transformed()

    def traits(self, backend: Tool) -> Traits:
        return self.start(backend)[0].traits

    def call(self, backend: Tool, hook: str, *arguments: Any) -> Any:
        """One of the adapter's optional functions, with a path in the place of each case.

        None if it has no such function, or if that fails.
        """
        if hook not in self.traits(backend).hooks:
            return None
        with contextlib.ExitStack() as files:
            given = [
                files.enter_context(model_file(each)) if isinstance(each, Case) else each
                for each in arguments
            ]
            return self._next(backend, 0).call(hook, *given)

    def start(self, backend: Tool, heap: int = 0) -> list[Runner]:
        """Does not wait, so that a process can do its imports before it is needed."""
        key = backend.runtime, heap if backend.spec else 0
        if key not in self._warm:
            self._warm[key] = [backend.runtime.start(self.host, WARM_FILLS[key[1]], fresh=False)]
        return self._warm[key]

    def start_fresh(self, backend: Backend, count: int) -> None:
        """The same for the processes of the next `count` fresh trials."""
        started = self._fresh.setdefault(backend.runtime, [])
        while backend.spec and len(started) < count:
            started.append(backend.runtime.start(self.host, next(self._fills), fresh=True))

    def rest(self) -> None:
        """Leave nothing running. A future that is still awaited runs again."""
        while self._running:
            runner, future = self._running.popitem()
            future.end(0)
            if future.trial.fresh:  # it may have been interrupted before it began
                runner.close()

    def close(self) -> None:
        """End every process. Later runs get new ones."""
        runners = [*itertools.chain(*self._warm.values(), *self._fresh.values()), *self._running]
        self._warm, self._fresh, self._running = {}, {}, {}
        for runner in runners:
            runner.close()

    def _run(self, backend: Backend, trial: Trial, job: Job) -> Outcome:
        if not (trial.fresh and backend.spec):
            return self._next(backend, trial.heap).run(job)
        with contextlib.closing(self._new(backend)) as runner:
            return runner.run(job)

    def _new(self, backend: Backend) -> Runner:
        self.start_fresh(backend, 1)
        return self._fresh[backend.runtime].pop(0)

    def _vacant(self, backend: Tool, heap: int) -> Runner | None:
        runners = self.start(backend, heap)
        if idle := next((each for each in runners if each not in self._running), None):
            return idle
        if unwanted := next((each for each in runners if self._running[each].cancelled), None):
            self._running.pop(unwanted).end(PATIENCE_SECONDS)
            return unwanted
        if len(runners) < self.jobs:
            runners.append(backend.runtime.start(self.host, WARM_FILLS[heap], fresh=False))
            return runners[-1]
        return None

    def _next(self, backend: Tool, heap: int) -> Runner:
        """If none is vacant, the first: a worker finishes its job before it takes another."""
        runner = self._vacant(backend, heap) or self.start(backend, heap)[0]
        if future := self._running.pop(runner, None):
            future.wait()
        return runner


class Future:
    """The outcome of a run. There are no threads: whoever asks for it reads the worker's pipe."""

    def __init__(
        self, workers: Workers, backend: Backend, case: Case, limits: Limits, trial: Trial
    ) -> None:
        self._workers, self._backend, self._case, self._limits = workers, backend, case, limits
        self.trial, self.cancelled = trial, False
        self._file = contextlib.ExitStack()
        self._begun: tuple[Worker, Posted] | None = None
        self._emulated: Emulated | None = None
        self._rewriting = (
            Rewriting(workers, backend, case, limits, trial) if backend.transforms else None
        )
        self._outcome: Outcome | None = None

    @property
    def done(self) -> bool:
        """Whether `result` has been taken."""
        return self._outcome is not None

    def result(self) -> Outcome:
        if self._outcome is None and self._rewriting:
            self._outcome = self._rewriting.outcome()
        elif self._outcome is None:
            self._outcome = self._restored(self._collected() or self._run_now())
            if isinstance(self._outcome, Outputs) and self._outcome.run_bytes > MUCH_BYTES:
                self._workers._taking_much.add(self._backend.runtime)
        return self._outcome

    def cancel(self) -> None:
        """Its worker may be taken for another run. If it is awaited after all, it runs again."""
        self.cancelled = True
        if self._rewriting:
            self._rewriting.cancel()
        elif self._begun and self.trial.fresh:
            self._workers._running.pop(self._begun[0], None)
            self.end(0)

    def allow(self, limits: Limits) -> None:
        """If it overruns the limits that it began with, it is run again within these."""
        self._limits = limits
        if self._rewriting:
            self._rewriting.limits = limits

    def begin(self, worker: Worker) -> None:
        self._begun = worker, worker.post(self._job())

    def wait(self) -> None:
        if self._begun:
            with self._file:
                self._begun[0].collect(self._begun[1])

    def end(self, patience: float) -> None:
        if self._begun:
            (worker, posted), self._begun = self._begun, None
            with self._file:
                if self.trial.fresh:
                    worker.close()
                else:
                    worker.abandon(posted, max(0.0, posted.since + patience - time.monotonic()))

    def _collected(self) -> Outcome | None:
        if self._begun is None:
            return None
        worker, posted = self._begun
        if self._workers._running.get(worker) is self:
            del self._workers._running[worker]
        try:
            self.wait()
        finally:
            if self.trial.fresh:
                worker.close()
        self._begun = None
        # Neither a loaded machine nor a late start of the clock may decide what is a hang.
        if posted.outcome and posted.may_have_overrun:
            self._workers.rest()
            return None
        return posted.outcome

    def _run_now(self) -> Outcome:
        with self._file:
            return self._workers._run(self._backend, self.trial, self._job())

    def _job(self) -> Job:
        backend, trial, limits = self._backend, self.trial, self._limits
        self._emulated = backend.emulation(self._case) if backend.emulation else None
        case = self._emulated.case if self._emulated else self._case
        traits = self._workers.traits(backend)
        return Job(
            self._file.enter_context(model_file(case)),
            {**case.feeds(), **trial.feeds},
            case.output_names,
            limits.compile(case),
            limits.run(case, compiles=traits.compiles_in_run or traits.slow_first_run),
            1 if traits.compiles_in_run else trial.runs,
            backend.switched,
            trial.expected,
            trial.earlier.feeds() if trial.earlier else None,
            # Another adapter's compiled model may need files that are gone by then.
            stays_compiled=trial.stays_compiled and backend.name == "ort",
        )

    def _restored(self, outcome: Outcome) -> Outcome:
        if self._emulated and isinstance(outcome, Outputs):
            return replace(outcome, runs=list(map(self._emulated.restored, outcome.runs)))
        if self._emulated and isinstance(outcome, Fault) and outcome.kind == "error":
            # An operator may not take the emulation. If not, the message names the user's tensors.
            self._backend = replace(self._backend, emulation=None)
            return self._run_now()
        return outcome
