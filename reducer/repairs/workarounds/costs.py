"""The backend's own switch beside a repair, and what each costs at run time."""

from collections.abc import Sequence
from dataclasses import replace

from reducer.graph.case import Case
from reducer.oracle.checker import Checker
from reducer.oracle.finding import Finding
from reducer.report.repair import RunTimes, Switch
from reducer.workers.backend import Backend
from reducer.workers.runner import Outputs
from reducer.workers.switches import switched_off, workaround
from reducer.workers.workers import Trial

TIMED_RUNS = 5


def switch_that_cures(first: Finding, names: Sequence[str]) -> Switch | None:
    """`names` cure the small cases. They are offered only if the whole model is then right."""
    assert first.signature is not None
    checker, plan = first.checker, replace(first.signature.plan, exhaustive=False)
    seen = checker.check(first.case, plan, tuple(names)) if names else None
    if seen is None or seen.failure or seen.obstacle:
        return None
    how = workaround(checker.workers, checker.sides.backend, names)
    return Switch(tuple(names), how or "")


def run_times(first: Finding, repaired: Case, switch: Switch | None) -> RunTimes | None:
    """None where a run cannot be timed apart from compiling."""
    assert first.signature is not None
    checker, original = first.checker, first.example.case
    backend = checker.sides.backend
    if not backend.spec or checker.traits.compiles_in_run:
        return None
    checker.workers.rest()
    switched = None
    if switch:
        switched = _seconds(checker, switched_off(checker.workers, backend, switch.names), original)
    return RunTimes(
        original=None if first.signature.failure.fault else _seconds(checker, backend, original),
        repaired=_seconds(checker, backend, repaired),
        switched=switched,
    )


def _seconds(checker: Checker, backend: Backend, case: Case) -> float | None:
    outcome = checker.run(backend, case, Trial(TIMED_RUNS))
    return outcome.fastest_seconds if isinstance(outcome, Outputs) else None
