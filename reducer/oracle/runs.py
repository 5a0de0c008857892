"""One run of the backend beside the reference, and what several of them add up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from reducer.graph.case import Case
from reducer.graph.store import Value
from reducer.oracle.compare import Difference, Tolerance, compare, flattened, same_bits
from reducer.oracle.failure import Failure, Observation, Tally, WrongOutput
from reducer.workers.runner import Fallback, Fault

Values = Mapping[str, Value]


@dataclass(frozen=True)
class Run:
    """Its fault, or its outputs and those among them that are wrong."""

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
    fallback: Fallback | None = None

    @property
    def fails(self) -> bool:
        return bool(self.fault or self.wrong)


def summarize(case: Case, runs: Sequence[Run]) -> Observation:
    """The failure is that of the first run that fails."""
    failing = [run for run in runs if run.fails]
    rounding = tuple(sorted({name for run in runs for name in run.rounding}))
    tally = Tally(
        trials=runs[-1].trial + 1,
        failing_trials=len({run.trial for run in failing}),
        runs=len(runs),
        failing_runs=len(failing),
    )
    if not failing:
        return Observation(None, "", rounding, tally, runs[0].fallback)
    first = failing[0]
    if first.fault:
        odd = [run for run in runs if not run.fault or run.fault.kind != first.fault.kind]
        failure = replace(Failure.of_fault(first.fault, case), fault_varies=bool(odd))
    else:
        changed = {n: [run for run in runs if _differs(first, run, n)] for n in first.wrong}
        odd = [run for each in changed.values() for run in each]
        wrong = (
            WrongOutput(
                *(name, each.category, each.summary, each.margin),
                varies=bool(changed[name]),
                tolerance=first.tolerances.get(name),
            )
            for name, each in first.wrong.items()
        )
        failure = Failure(tuple(wrong), subtle=first.subtle)
    failure = replace(failure, noisy=any(run.noisy for run in runs), fallback=first.fallback)
    tally = replace(tally, odd_trials=len({run.trial for run in odd}))
    return Observation(failure, "", rounding, tally, first.fallback)


def _differs(first: Run, other: Run, name: str) -> bool:
    """Whether an output that was wrong in one run is something else in another.

    Only the wrong elements are compared, and each on its own scale too: stray memory is often
    tiny beside its neighbours, while the last bits, which threads may change, are not a failure.
    """
    if other.values is first.values:
        return False
    if other.fault:
        return True
    a, b = flattened(first.values[name], other.values[name])
    if same_bits(a, b):
        return False
    wrong = first.wrong[name].wrong
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape:
        a, b = (a, b) if wrong is None else (a[wrong], b[wrong])
    narrow = isinstance(a, np.ndarray) and a.dtype.itemsize < 4
    beside_the_rest, by_itself = Tolerance(3e-2 if narrow else 1e-3), Tolerance(0.5, atol=0.0)
    return any(compare(a, b, tolerance) for tolerance in (beside_the_rest, by_itself))
