"""Holds a changed model to what the reference makes of the model before the change."""

from dataclasses import dataclass

import numpy as np

from reducer.graph.case import Case
from reducer.graph.dtypes import is_float
from reducer.graph.store import Value
from reducer.inputs.sets import Example
from reducer.oracle.checker import Checker
from reducer.oracle.compare import flattened
from reducer.oracle.defined import without_free_choices
from reducer.oracle.distance import distance
from reducer.oracle.hazards import undefined_behaviour
from reducer.workers.backend import Backend
from reducer.workers.runner import Fault

MOST_ROUNDING = 0.1
"""The share of an output's norm, or of its integers, that amplified rounding may change."""


@dataclass(frozen=True)
class Departure:
    summary: str
    by_rounding: bool = False
    """No backend is at fault, but the outputs are too far off to be called the model's."""

    def says_nothing(self, checker: Checker, example: Example) -> bool:
        """Inputs of our own making may be ones on which the model has no one answer."""
        if not example.generated:
            return False
        recorder = checker.recorder
        return self.by_rounding or bool(
            undefined_behaviour(recorder.record(example.case), recorder.evaluate)
        )


def departure(
    checker: Checker, backend: Backend, original: Case, changed: Case
) -> Departure | None:
    """How `changed`, run on `backend`, fails to give the outputs of `original`.

    It is the original's rounding that is allowed for. A change can add steps, such as Round or
    Equal, under whose own noise any difference would pass.
    """
    before, after = (_settled(checker, each) for each in (original, changed))
    if before is None or not (expected := checker.expected(before)):
        return None
    if after is None or after.inputs.keys() != before.inputs.keys():
        return Departure("its random numbers cannot be set to the original's")
    after = after if before is original else before.with_model(after.model)
    if backend == checker.sides.reference:
        if isinstance(outcome := checker.reference_outcome(after), Fault):
            return Departure(f"the reference cannot run it ({outcome})")
        values = checker.expected(after)
    else:
        run = next(checker.runs(after))
        if run.fault:
            return Departure(str(run.fault))
        values = run.values
    judged = checker.judged(before, values)
    for name, difference in judged.wrong.items():
        return Departure(f"{name} is not the original's: {difference.summary}")
    for name in sorted(judged.rounding):
        if _is_swamped(expected[name], values[name]):
            said = f"the model amplifies rounding until {name} is far from the reference's"
            return Departure(said, by_rounding=True)
    return None


def _is_swamped(expected: Value, got: Value) -> bool:
    expected, got = flattened(expected, got)
    if not (isinstance(expected, np.ndarray) and isinstance(got, np.ndarray)):
        return True
    if expected.shape != got.shape:
        return True
    if not is_float(expected.dtype):
        return bool(np.mean(expected != got) > MOST_ROUNDING)
    finite = expected[np.isfinite(expected)].astype(np.float64)
    apart = distance(expected, got).astype(np.float64)
    return bool(np.linalg.norm(apart) > MOST_ROUNDING * np.linalg.norm(finite))


def _settled(checker: Checker, case: Case) -> Case | None:
    """None if all that it computes is random."""
    defined = without_free_choices(case, checker.recorder)
    return defined.case if defined else case
