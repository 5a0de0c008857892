"""Runs a case on both sides, as often as a plan says, and reports what was seen."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse, islice

import numpy as np

from reducer.backends.runner import Fault, Outcome, Outputs
from reducer.backends.spec import Spec
from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.graph.types import conforms
from reducer.immutable import immutable
from reducer.oracle.compare import Difference, Tolerance, compare, flattened
from reducer.oracle.failure import Failure, Observation, Tally, WrongOutput
from reducer.oracle.payoff import Payoff
from reducer.oracle.recent import Recent
from reducer.oracle.recorder import Recorder
from reducer.oracle.repeats import ONCE, Plan
from reducer.oracle.rig import Rig
from reducer.oracle.rounding import Noise, measure_noise
from reducer.oracle.runners import WARM_WORKERS
from reducer.oracle.setup import Setup

Values = Mapping[str, Value]
Forewarn = Callable[[Failure], None]


@immutable
class Run:
    """One run of the backend: its fault, or its outputs and those among them that are wrong."""

    trial: int
    fault: Fault | None
    values: Values
    wrong: Mapping[str, Difference]

    @property
    def fails(self) -> bool:
        return bool(self.fault or self.wrong)


class Observer:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.rig = Rig(setup)
        self.recorder = Recorder(self.rig)
        self._first_trials: Recent[Outcome] = Recent(3)
        self._options_without: dict[tuple[str, ...], dict[str, str] | None] = {}
        self._payoff = Payoff()
        self._noise: dict[tuple[str, ...], Noise] = {}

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
            self.setup.ledger.remember(observation_key(case, plan, off, filtered), seen)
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
        rounding: set[str] = set()
        noisy, failure = False, None
        for run in self.runs(case, plan, off):
            if run.wrong and filtered and not self.setup.accept_rounding:
                if forewarn and (difference := self._summarize(case, [run])[0]):
                    forewarn(difference)
                noise = self._measure_noise(case, run)
                rounding |= noise.explained
                noisy |= noise.unstable
                real = {name: each for name, each in run.wrong.items() if name not in rounding}
                run = replace(run, wrong=real)
            runs.append(run)
            failure, tally = self._summarize(case, runs)
            if failure and failure.flaky and not plan.exhaustive:
                break
        failure = failure and replace(failure, noisy=noisy)
        return Observation(failure, "", tuple(sorted(rounding)), tally)

    def runs(self, case: Case, plan: Plan = ONCE, off: Sequence[str] = ()) -> Iterator[Run]:
        """Each run that the plan makes, compared with the reference. Trials are made on demand."""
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
        plain = known.get(observation_key(case, plan, off, filtered=False))
        agreed = plain if plain and not (plain.failure or plain.obstacle) else None
        return known.get(observation_key(case, plan, off, filtered), agreed)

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
        return ""

    def misdeclared_output(self, case: Case) -> str | None:
        expected = self.expected(case)
        outputs = (info for info in case.model.graph.output if info.name in expected)
        return next((o.name for o in outputs if not conforms(expected[o.name], o.type)), None)

    def _measure_noise(self, case: Case, run: Run) -> Noise:
        key = (case.digest, *(f"{name} {each.summary}" for name, each in run.wrong.items()))
        if key not in self._noise:
            got = {name: run.values[name] for name in run.wrong}
            recording, tolerances = self.recorder.record(case), self.setup.tolerances
            self._noise[key] = measure_noise(
                self.rig, recording, self.expected(case), got, tolerances.for_outputs(case)
            )
        return self._noise[key]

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
                    WrongOutput(name, each.category, each.summary, each.margin, bool(changed[name]))
                    for name, each in first.wrong.items()
                )
            )
        return failure, replace(tally, odd_trials=len({run.trial for run in odd}))


def observation_key(case: Case, plan: Plan, off: Sequence[str] = (), filtered: bool = True) -> str:
    how = (plan.trials, plan.runs, plan.processes, plan.exhaustive, filtered, *off)
    return " ".join(map(str, (case.digest, *how)))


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
