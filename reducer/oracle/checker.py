"""Checks a case: runs it on both sides, as often as a plan says, and compares."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from reducer.graph.case import Case
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.oracle.comparer import Comparer
from reducer.oracle.draws import Draws
from reducer.oracle.failure import Observation
from reducer.oracle.history import with_earlier_inputs
from reducer.oracle.loss import Loss, loss_of
from reducer.oracle.precision import Precision
from reducer.oracle.recorder import Recorder
from reducer.oracle.repeats import ONCE, Plan
from reducer.oracle.runs import Run, Values, summarize
from reducer.oracle.sides import Sides
from reducer.workers.backend import Backend
from reducer.workers.runner import Fault, Outcome, Outputs, Traits
from reducer.workers.switches import switched_off
from reducer.workers.workers import HEAPS, Future, Trial, Workers

_ON_THE_FILE = frozenset({"command_line", "find_overwrite"})
"""Hooks whose answers speak of the case as it is written, which a transform has changed."""


@dataclass(frozen=True)
class PendingCheck:
    """The future of a check. Its runs may already be under way."""

    finish: Callable[[], Observation]
    trials: list[Future] = field(default_factory=list)
    reference: Future | None = None

    def result(self) -> Observation:
        try:
            return self.finish()
        finally:
            self.cancel()

    def cancel(self) -> None:
        for run in filter(None, (*self.trials, self.reference)):
            run.cancel()


@dataclass(frozen=True, eq=False)
class Checker:
    sides: Sides
    workers: Workers
    cache: Cache = field(default_factory=Cache)
    budget: Budget = field(default_factory=Budget)

    def with_sides(self, **changes: Any) -> "Checker":
        """One for other sides, which shares the workers, the cache and the budget."""
        return replace(self, sides=replace(self.sides, **changes))

    def with_backend(self, backend: Backend) -> "Checker":
        """One for another backend, which needs a cache of its own."""
        return replace(self, sides=replace(self.sides, backend=backend), cache=Cache())

    @property
    def traits(self) -> Traits:
        """Those of the runtime, with the switches of the transforms before it."""
        backend, own = self.sides.backend, self.workers.traits(self.sides.backend)
        if not backend.transforms:
            return own
        theirs = tuple(map(self.workers.traits, backend.transforms))
        hooks = own.hooks.union(*(each.hooks & {"switch_off"} for each in theirs))
        return replace(own, hooks=hooks - _ON_THE_FILE, transforms=theirs)

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(self.run, self.sides.recorder, self.cache)

    @cached_property
    def precision(self) -> Precision:
        return Precision(self.run, self.sides, self.cache)

    @cached_property
    def comparer(self) -> Comparer:
        return Comparer(self.sides, self.cache, self.draws)

    def check(
        self, case: Case, plan: Plan = ONCE, off: Sequence[str] = (), **how: Any
    ) -> Observation:
        return self.submit(case, plan, off, **how).result()

    def submit(
        self,
        case: Case,
        plan: Plan = ONCE,
        off: Sequence[str] = (),
        *,
        filtered: bool = True,
        expected: Values | None = None,
    ) -> PendingCheck:
        """Cached by content. `off` turns switches off, and `filtered` sets rounding aside.

        `expected` stands for the reference's outputs, where they are known.
        """
        if known := self._known(case, plan, off, filtered):
            return PendingCheck(lambda: known)
        at_once = self.workers.jobs if plan.processes == "fresh" else HEAPS
        trials = [self._trial(case, plan, turn, off) for turn in range(min(plan.trials, at_once))]
        reference = None if expected else self._reference(case)

        def finish() -> Observation:
            seen = self._observation(case, plan, off, filtered, expected, trials)
            self.cache.remember(self._key(case, plan, off, filtered), seen)
            return seen

        return PendingCheck(finish, trials, reference)

    def runs(self, case: Case, plan: Plan = ONCE) -> Iterator[Run]:
        """Each run that the plan makes, with its values. Trials are made on demand.

        The plain tolerance judges them, unless the sides are to be compared closely.
        """
        trials = list[Future]()
        try:
            yield from self._runs(case, plan, (), self.expected(case), trials, self.sides.closely)
        finally:
            for trial in trials:
                trial.cancel()

    def judged(self, case: Case, values: Values) -> Run:
        """Judges outputs that came from elsewhere as those of a run of the case are judged."""
        return self.comparer.judged(case, self.expected(case), values, filtered=True)

    def reference_outcome(self, case: Case) -> Outcome | None:
        """None if there is no reference."""
        future = self._reference(case)
        return future.result() if future else None

    def expected(self, case: Case) -> Values:
        """The reference's outputs; empty where there are none."""
        outcome = self.reference_outcome(case)
        return outcome.runs[0] if isinstance(outcome, Outputs) else {}

    def run(self, backend: Backend, case: Case, trial: Trial | None = None) -> Outcome:
        """A run that is no check, such as a recording. It is not counted, and has more time."""
        return self.workers.submit(backend, case, self.sides.limits.patient, trial).result()

    def call(self, hook: str, *arguments: Any) -> Any:
        """One of the optional functions of the backend's adapter, on what the adapter is given."""
        if hook not in self.traits.hooks:
            return None
        given = [self.transformed(each) if isinstance(each, Case) else each for each in arguments]
        if any(isinstance(each, Fault) for each in given):
            return None
        return self.workers.call(self.sides.backend, hook, *given)

    def transformed(self, case: Case) -> Case | Fault:
        """What the backend's transforms make of the case, which is the case if there are none."""
        if not (backend := self.sides.backend).transforms:
            return case
        seen = self._known(case, ONCE, (), True)
        if seen and seen.failure and (fault := seen.failure.fault) and fault.tool:
            return fault
        make = partial(self.workers.transformed, backend, case, self.sides.limits)
        return self.cache.recent("transformed", 2, (backend, case.digest), make)

    def loss(self, case: Case) -> Loss:
        made = self.transformed(case)
        if made is case or isinstance(made, Fault):
            return Loss()
        return self.cache.recent("loss", 2, made, lambda: loss_of(self.recorder.record(case), made))

    def draws(self, case: Case) -> Draws:
        recording = self.recorder.record(case)
        make = partial(Draws, self.run, self.sides.recorder, self.precision, recording)
        key = recording, self.sides.backend, self.sides.reference
        return self.cache.recent("draws", 2, key, lambda: make(self.loss(case)))

    def _known(
        self, case: Case, plan: Plan, off: Sequence[str], filtered: bool
    ) -> Observation | None:
        """Where nothing differed even with rounding counted, it need not be set aside."""
        known = self.cache.observations
        plain = None if self.sides.closely else known.get(self._key(case, plan, off, False))
        agreed = plain if plain and not (plain.failure or plain.obstacle) else None
        return known.get(self._key(case, plan, off, filtered), agreed)

    def _key(self, case: Case, plan: Plan, off: Sequence[str], filtered: bool) -> str:
        how = plan.trials, plan.runs, plan.processes, plan.exhaustive, filtered, *off
        return " ".join(map(str, (case.digest, *how, *self.sides.key)))

    def _reference(self, case: Case) -> Future | None:
        if (reference := self.sides.reference) is None:
            return None
        submit = partial(self.workers.submit, reference, case, self.sides.limits.patient)
        return self.cache.recent_of(
            case, "reference", 3 + self.workers.jobs, (reference, case.digest), submit
        )

    def _trial(self, case: Case, plan: Plan, turn: int, off: Sequence[str]) -> Future:
        sides, backend = self.sides, self.sides.backend
        if off:
            switch_off = partial(switched_off, self.workers, backend, off)
            backend = self.cache.recent("switched", 64, (backend, *off), switch_off)
        if plan.processes == "fresh":  # the next one starts while this one works
            self.workers.start_fresh(backend, min(2, plan.trials - turn))
        trial = Trial(
            plan.runs,
            turn % HEAPS,
            plan.processes == "fresh",
            self._earlier(case),
            self.expected(case) if self.traits.asks else {},
        )
        submit = partial(self.workers.submit, backend, case, sides.limits, trial)
        if turn or trial.fresh or off:
            return submit()
        earlier = sides.earlier and sides.earlier.case.digest
        key = case.digest, plan.runs, earlier  # a second look starts from the first
        future = self.cache.recent_of(case, "first trial", 2 + self.workers.jobs, key, submit)
        future.allow(sides.limits)  # it may have begun before the reference's time was known
        return future

    def _earlier(self, case: Case) -> Case | None:
        return with_earlier_inputs(case, self.sides.earlier) if self.sides.earlier else None

    def _observation(
        self,
        case: Case,
        plan: Plan,
        off: Sequence[str],
        filtered: bool,
        expected: Values | None,
        trials: list[Future],
    ) -> Observation:
        if not expected and isinstance(outcome := self.reference_outcome(case), Fault):
            return Observation(obstacle=f"the reference cannot run it ({outcome})")
        runs = list[Run]()
        for run in self._runs(case, plan, off, expected or self.expected(case), trials, filtered):
            runs.append(run)
            seen = summarize(case, runs)
            if seen.failure and seen.failure.flaky and not plan.exhaustive:
                break
        earlier = seen.failure and self._earlier(case)
        if earlier and isinstance(outcome := self.reference_outcome(earlier), Fault):
            obstacle = f"the reference cannot run it on the earlier inputs ({outcome})"
            return Observation(obstacle=obstacle)
        return seen

    def _runs(
        self,
        case: Case,
        plan: Plan,
        off: Sequence[str],
        expected: Values,
        trials: list[Future],
        filtered: bool,
    ) -> Iterator[Run]:
        """`trials` has those that were submitted before, and is given the others."""
        ahead = self.workers.jobs if plan.processes == "fresh" else 1
        for turn in range(plan.trials):
            while len(trials) < min(turn + ahead, plan.trials):
                trials.append(self._trial(case, plan, len(trials), off))
            if not trials[turn].done:
                self.budget.charge(case.nodes)
            if isinstance(outcome := trials[turn].result(), Fault):
                yield Run(turn, outcome, {}, {})
                continue
            for values in outcome.runs or [{}]:
                run = self.comparer.judged(case, expected, values, filtered=filtered)
                yield replace(run, trial=turn, fallback=outcome.fallback)
