"""For a reduction's summary: whether one of the first few changes cures its result."""

from functools import partial

from reducer.explain.experiments import Experiments, NotFound
from reducer.repairs.workarounds.cures import SmallCase

RUNS, SLOW_RUNS = 4, 2


def curing_change(experiments: Experiments) -> str | None:
    """None, too, where runs are dear, or `repair` would not take the run's options."""
    sides, traits, plan = experiments.checker.sides, experiments.traits, experiments.signature.plan
    dear = experiments.brief or experiments.hangs or sides.in_bulk or plan.processes == "fresh"
    if dear or traits.judges or sides.backend.named_transforms or not sides.reference:
        return None
    method = "make a change that keeps the case's meaning, and run both sides"
    runs = SLOW_RUNS if traits.slow_compile else RUNS
    return experiments.attempt("repair", method, runs, partial(_first_cure, experiments))


def _first_cure(experiments: Experiments) -> tuple[str, str]:
    small = SmallCase(experiments.checker, experiments.case, experiments.signature)
    for outcome in small.outcomes(small.changes({})):
        if outcome.cures:
            return outcome.change.summary, f"{outcome.change.summary}, and the case is right"
    raise NotFound("no change cures it")
