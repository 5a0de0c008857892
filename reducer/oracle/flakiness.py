"""Provokes results that change between runs, and measures how often they show."""

from collections.abc import Callable
from dataclasses import astuple, replace
from operator import add

from reducer.graph.case import Case
from reducer.oracle.checker import Checker, PendingCheck
from reducer.oracle.failure import Failure, Observation, Tally
from reducer.oracle.repeats import (
    FEWEST_TRIALS,
    RUNS_PER_TRIAL,
    Plan,
    trials_needed,
    trials_to_see_change,
)
from reducer.oracle.signature import Signature

RATE_TO_CATCH = 0.3  # the rarest failure for which a light model is not called healthy
FIRST_SAMPLE, FULL_SAMPLE = 6, 24


def provoke(
    checker: Checker, case: Case, restricted: Callable[[Observation], Observation]
) -> PendingCheck:
    """Try harder on a case that agreed at first: fresh processes, filled heaps, several runs.

    `restricted` leaves out the outputs that do not count.
    """
    if checker.sides.in_bulk and not checker.sides.repeat:
        # Among many models, starting processes for each healthy one would be most of the work.
        return checker.submit(case, Plan(FEWEST_TRIALS, RUNS_PER_TRIAL, "warm"))
    traits = checker.traits
    light = not (case.is_large or traits.slow_compile)
    trials = checker.sides.repeat or (trials_needed(RATE_TO_CATCH) if light else FEWEST_TRIALS)
    if light or checker.sides.repeat or traits.transforms or not traits.single_threaded:
        return checker.submit(case, Plan(trials, RUNS_PER_TRIAL, "fresh"))
    # Without threads nothing is left to chance within a process. Only a second run can differ, as
    # it meets what the first has left behind.
    checker.workers.start_fresh(checker.sides.backend, trials)
    twice = checker.submit(case, Plan(1, 2, "fresh"))

    def finish() -> Observation:
        if (first := restricted(twice.result())).failure:
            return first
        rest = checker.check(case, Plan(trials - 1, 1, "fresh"))
        return replace(rest, tally=Tally(*map(add, astuple(first.tally), astuple(rest.tally))))

    return replace(twice, finish=finish)


def measure(checker: Checker, case: Case, *, fresh: bool) -> Observation:
    """A small sample is enough for a failure that shows every time."""
    plan = Plan(FIRST_SAMPLE, RUNS_PER_TRIAL, "fresh" if fresh else "warm", exhaustive=True)
    seen = checker.check(case, plan)
    if seen.failure and seen.failure.flaky and trials_to_see_change(seen.tally) <= FIRST_SAMPLE:
        return seen
    return checker.check(case, replace(plan, trials=FULL_SAMPLE))


def varies(checker: Checker, case: Case, *, fresh: bool) -> bool:
    """For a case that was seen to fail. It takes as many trials as `measure` only to say no."""
    plan = Plan(FIRST_SAMPLE + FULL_SAMPLE, RUNS_PER_TRIAL, "fresh" if fresh else "warm")
    seen = checker.check(case, plan).failure
    return seen is None or seen.flaky


def unmeasured_signature(failure: Failure) -> Signature:
    """Measuring a rate takes many trials, which are better spent on a small case."""
    return Signature(changing_part(failure), Plan(FEWEST_TRIALS, RUNS_PER_TRIAL), rate_pending=True)


def flaky_signature(checker: Checker, case: Case, failure: Failure) -> Signature:
    """The signature for a failure that was seen to come and go, with repeats to suit its rate.

    Warm workers are far cheaper, so fresh ones are used only where nothing else shows it.
    """
    for fresh in (False, True):
        seen = measure(checker, case, fresh=fresh)
        if seen.failure and seen.failure.flaky:
            break
    # Fresh processes that all fail alike differ from a plain one, which only warm turns include.
    fresh = bool(fresh and not (seen.failure and not seen.failure.flaky))
    trials = checker.sides.repeat or trials_to_see_change(seen.tally)
    plan = Plan(max(trials, 2), RUNS_PER_TRIAL, "fresh" if fresh else "warm")
    return Signature(changing_part(failure), plan)


def changing_part(failure: Failure) -> Failure:
    """The outputs that vary; or all of it, marked as varying, if only another run showed that."""
    if failure.fault:
        return replace(failure, fault_varies=True)
    wrong = [each for each in failure.wrong if each.varies or not failure.flaky]
    return replace(failure, wrong=tuple(replace(each, varies=True) for each in wrong))
