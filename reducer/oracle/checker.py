"""Runs a case on both sides, as often as a plan says, and reports what was seen."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse, islice

import numpy as np

from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.graph.store import Value
from reducer.graph.types import conforms
from reducer.oracle.compare import Difference, Tolerance, compare, flattened
from reducer.oracle.draws import Draws
from reducer.oracle.failure import Failure, Observation, Tally, WrongOutput
from reducer.oracle.history import with_earlier_inputs
from reducer.oracle.noise import Measurement, abridged
from reducer.oracle.payoff import Payoff
from reducer.oracle.precision import Precision
from reducer.oracle.recent import Recent
from reducer.oracle.recorder import Recorder
from reducer.oracle.repeats import ONCE, Plan
from reducer.oracle.rig import Rig
from reducer.oracle.runners import WARM_WORKERS
from reducer.oracle.sides import Setup
from reducer.workers.runner import Fault, Outcome, Outputs
from reducer.workers.spec import Spec

Values = Mapping[str, Value]
Forewarn = Callable[[Failure], None]


@dataclass(frozen=True)
class Run:
    """One run of the backend: its fault, or its outputs and those among them that are wrong."""

    trial: int
    fault: Fault | None
    values: Values
    wrong: Mapping[str, Difference]
    rounding: frozenset[str] = frozenset()
    """The outputs that fail the plain tolerance, but not by their own noise."""
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    """For the wrong outputs that the plain tolerance cannot judge."""
    noisy: bool = False
    subtle: bool = False

    @property
    def fails(self) -> bool:
        return bool(self.fault or self.wrong)


class Checker:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.rig = Rig(setup)
        self.recorder, self.precision = Recorder(self.rig), Precision(self.rig)
        self._first_trials: Recent[Outcome] = Recent(3)
        self._options_without: dict[tuple[str, ...], dict[str, str] | None] = {}
        self._payoff = Payoff()
        self._noise: Recent[Measurement] = Recent(3)

    def observe(
        self,
        case: Case,
        plan: Plan = ONCE,
        off: Sequence[str] = (),
        *,
        filtered: bool = True,
        forewarn: Forewarn | None = None,
    ) -> Observation:
        """Cached by content. `off` turns switches off; `filtered` sets rounding aside.

        `forewarn` hears of a difference before it is known whether that is only rounding.
        """
        if (seen := self._known(case, plan, off, filtered)) is None:
            seen = self._look(case, plan, off, filtered, forewarn)
            self.setup.ledger.remember(self._key(case, plan, off, filtered), seen)
        return seen

    def begin(self, case: Case, plan: Plan = ONCE, off: Sequence[str] = ()) -> None:
        """Set the processes to work on what `observe` will need, where runs may overlap."""
        if not self._known(case, plan, off):
            self.begin_runs(case, plan, off)

    def begin_runs(self, case: Case, plan: Plan = ONCE, off: Sequence[str] = ()) -> None:
        """The same for `runs`, which the ledger cannot answer."""
        if self.setup.jobs > 1 and plan == Plan(min(plan.trials, WARM_WORKERS)):
            for trial in range(plan.trials):
                if trial or off or (case.digest, 1) not in self._first_trials:
                    self.rig.begin_trial(case, trial, self.options_without(off))
            self.rig.begin_reference(case)

    def begin_in_turn(
        self, case: Case, following: Iterable[Case], *, hopeful: bool = False
    ) -> None:
        """Begin on a case, and on as many of those that follow its refusal as jobs allow."""
        if self.setup.jobs == 1:
            return
        self.begin(case)
        if (probed := self._known(case, filtered=False)) and probed.failure:
            return
        if not self.guessing_pays(hopeful=hopeful):
            next(iter(following), None)  # at least it is built while the processes work
            return
        for each in islice(filterfalse(self._known, following), self.setup.jobs - 1):
            if self.rig.has_room:  # a guess is not worth waiting for a long run to end
                self.begin(each)

    def guessing_pays(self, *, hopeful: bool) -> bool:
        """`hopeful` says that the run before the guess may well make it needless."""
        return self.setup.jobs > 1 and self._payoff.guessing_pays(hopeful=hopeful)

    def look(self, case: Case, plan: Plan) -> Observation:
        """As `observe`, but the answer is neither taken from the ledger nor put there."""
        return self._look(case, plan, off=(), filtered=True, forewarn=None)

    def _look(
        self, case: Case, plan: Plan, off: Sequence[str], filtered: bool, forewarn: Forewarn | None
    ) -> Observation:
        self.begin_runs(case, plan, off)
        if obstacle := self._obstacle(case):
            self.rig.abandon(case)
            return Observation(obstacle=obstacle)
        runs: list[Run] = []
        failure = None
        for run in self._plain_runs(case, plan, off):
            if filtered:
                if forewarn and run.wrong and (difference := self._summarize(case, [run])[0]):
                    forewarn(difference)
                run = self._by_noise(case, run)
            runs.append(run)
            failure, tally = self._summarize(case, runs)
            if failure and failure.flaky and not plan.exhaustive:
                break
        failure = failure and replace(failure, noisy=any(run.noisy for run in runs))
        rounding = {name for run in runs for name in run.rounding}
        return Observation(failure, "", tuple(sorted(rounding)), tally)

    def runs(self, case: Case, plan: Plan = ONCE, off: Sequence[str] = ()) -> Iterator[Run]:
        """Each run that the plan makes, compared with the reference. Trials are made on demand.

        The plain tolerance judges them, unless the set-up is to look closely.
        """
        for run in self._plain_runs(case, plan, off):
            yield self._by_noise(case, run) if self.setup.closely else run

    def draws(self, case: Case) -> Draws:
        return Draws(self.rig, self.precision, self.recorder.record(case))

    def hold_to_range(self, overflows: bool) -> None:
        """Says whether the reference's float16 overflows from now on."""
        if overflows != self.setup.overflows:
            self.setup.overflows = overflows
            self.rig.abandon()
            self.rig.forget_expected()
            self.recorder.forget()
            self._noise.clear()

    def run_after(self, earlier: Recording | None) -> None:
        """Says which inputs each compiled model is given first from now on."""
        self.setup.earlier = earlier
        self.rig.abandon()
        self._first_trials.clear()

    def _plain_runs(self, case: Case, plan: Plan, off: Sequence[str]) -> Iterator[Run]:
        expected, tolerances = self.expected(case), self.setup.tolerances.for_outputs(case)
        for trial in range(plan.trials):
            outcome = self._trial(case, plan, trial, off)
            if isinstance(outcome, Fault):
                yield Run(trial, outcome, {}, {})
                continue
            self._payoff.note_trial(outcome.compile_seconds + outcome.seconds)
            for values in outcome.runs or [{}]:
                differences = {
                    name: compare(expected[name], value, tolerances[name])
                    for name, value in values.items()
                    if name in expected
                }
                wrong = {name: each for name, each in differences.items() if each}
                yield Run(trial, None, values, wrong)

    def expected(self, case: Case) -> Values:
        """The reference's outputs; empty where there are none."""
        outcome = self.rig.expected(case)
        return outcome.runs[0] if isinstance(outcome, Outputs) else {}

    def forget_after(self, count: int) -> None:
        """Keep only the first `count` observations, so that later cases are asked about again."""
        self.setup.ledger.forget_after(count)
        self._first_trials.clear()

    def options_without(self, off: Sequence[str]) -> dict[str, str] | None:
        backend = self.setup.backend
        if not off or not isinstance(backend, Spec):
            return None
        if self._options_without.get(key := tuple(off)) is None:
            options = self.rig.call("switch_off", dict(backend.options), list(off))
            self._options_without[key] = None if options is None else dict(options)
        return self._options_without[key]

    def _known(
        self, case: Case, plan: Plan = ONCE, off: Sequence[str] = (), filtered: bool = True
    ) -> Observation | None:
        """Where nothing differed even with rounding counted, it need not be set aside."""
        known = self.setup.ledger.observations
        plain = None if self.setup.closely else known.get(self._key(case, plan, off, False))
        agreed = plain if plain and not (plain.failure or plain.obstacle) else None
        return known.get(self._key(case, plan, off, filtered), agreed)

    def _key(self, case: Case, plan: Plan, off: Sequence[str], filtered: bool) -> str:
        setup = self.setup
        how = [plan.trials, plan.runs, plan.processes, plan.exhaustive, filtered, *off]
        how += ["after", setup.earlier.case.digest] if setup.earlier else []
        how += [] if setup.tolerances.share else ["by noise alone"]
        return " ".join(map(str, (case.digest, *how)))

    def _trial(self, case: Case, plan: Plan, trial: int, off: Sequence[str]) -> Outcome:
        fresh = plan.processes == "fresh"
        if not (trial or fresh or off):
            # A second look starts from the first.
            first = partial(self.rig.trial, case, 0, plan.runs)
            return self._first_trials.get((case.digest, plan.runs), first)
        options = self.options_without(off)
        return self.rig.trial(case, trial, plan.runs, fresh=fresh, options=options)

    def _obstacle(self, case: Case) -> str:
        outcome = self.rig.expected(case)
        if isinstance(outcome, Fault):
            return f"the reference cannot run it ({outcome})"
        if self.setup.earlier and self.setup.reference:
            earlier = with_earlier_inputs(case, self.setup.earlier)
            if isinstance(outcome := self.rig.expected(earlier), Fault):
                return f"the reference cannot run it on the earlier inputs ({outcome})"
        return ""

    def misdeclared_output(self, case: Case) -> str | None:
        expected = self.expected(case)
        outputs = (info for info in case.model.graph.output if info.name in expected)
        return next((o.name for o in outputs if not conforms(expected[o.name], o.type)), None)

    def _by_noise(self, case: Case, run: Run) -> Run:
        """The run with each element that is in doubt held to its own noise."""
        setup, expected = self.setup, self.expected(case)
        gross = [] if setup.accept_rounding else list(run.wrong)
        close = (name for name in run.values if name in expected and name not in run.wrong)
        doubtful = [
            name
            for name in (close if setup.closely else ())
            if setup.tolerances.is_in_doubt(expected[name], run.values[name])
        ]
        if not (names := (*gross, *doubtful)):
            return run
        measured = self._noise.get(
            (case.digest, names),
            lambda: Measurement(self.draws(case), names, setup.tolerances),
        )
        left = measured.differences(expected, run.values, setup.tolerances, gross)
        wrong, own = {n: each for n, each in run.wrong.items() if n not in gross or n in left}, {}
        for name, difference in left.items():
            if name in doubtful or measured.noise[name].unstable:
                sides = expected[name], run.values[name]
                tolerance = measured.noise[name].tolerance(*sides, setup.tolerances)
                wrong[name], own[name] = difference, abridged(tolerance, difference)
        subtle = bool(wrong) and wrong.keys().isdisjoint(run.wrong)
        return replace(
            run,
            wrong={name: wrong[name] for name in run.values if name in wrong},
            rounding=frozenset(gross).difference(left),
            tolerances=own,
            noisy=bool(own) or any(measured.noise[name].unstable for name in gross),
            subtle=subtle,
        )

    def _summarize(self, case: Case, runs: list[Run]) -> tuple[Failure | None, Tally]:
        failing = [run for run in runs if run.fails]
        tally = Tally(
            trials=runs[-1].trial + 1,
            failing_trials=len({run.trial for run in failing}),
            runs=len(runs),
            failing_runs=len(failing),
        )
        if not failing:
            return None, tally
        first = failing[0]
        if first.fault:
            odd = [run for run in runs if not run.fault or run.fault.kind != first.fault.kind]
            failure = replace(Failure.of_fault(first.fault, case), fault_varies=bool(odd))
        else:
            changed = {
                name: [run for run in runs if _differs(first, run, name)] for name in first.wrong
            }
            odd = [run for each in changed.values() for run in each]
            failure = Failure(
                tuple(
                    WrongOutput(
                        *(name, each.category, each.summary, each.margin),
                        varies=bool(changed[name]),
                        tolerance=first.tolerances.get(name),
                    )
                    for name, each in first.wrong.items()
                ),
                subtle=first.subtle,
            )
        return failure, replace(tally, odd_trials=len({run.trial for run in odd}))


def _differs(first: Run, other: Run, name: str) -> bool:
    """Whether an output that was wrong in one run is something else in another.

    Only the wrong elements are compared, and each on its own scale too: stray memory is often
    tiny beside its neighbours, while the last bits, which threads may change, are not a failure.
    """
    if other is first:
        return False
    if other.fault:
        return True
    a, b = flattened(first.values[name], other.values[name])
    wrong = first.wrong[name].wrong
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape:
        a, b = (a, b) if wrong is None else (a[wrong], b[wrong])
    narrow = isinstance(a, np.ndarray) and a.dtype.itemsize < 4
    beside_the_rest, by_itself = Tolerance(3e-2 if narrow else 1e-3), Tolerance(0.5, atol=0.0)
    return any(compare(a, b, tolerance) for tolerance in (beside_the_rest, by_itself))
