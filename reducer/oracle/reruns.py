"""Runs a model that agrees again, for a failure that comes and goes or needs an earlier run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from reducer.graph.case import Case
from reducer.graph.recording import Recording
from reducer.inputs.sets import Example
from reducer.oracle.checker import PendingCheck
from reducer.oracle.finding import Finding
from reducer.oracle.flakiness import flaky_signature, provoke, unmeasured_signature
from reducer.oracle.signature import Signature


def run_again(
    found: Finding, others: Sequence[Finding] = (), spare: Iterable[Example] = ()
) -> Finding:
    """`others` are the findings for other inputs. Without any, `spare` has some to run first."""
    repeats = _submit_repeats(found)
    earlier = _to_run_first(found, others, spare)
    pending = [_after(found, each).checker.submit(found.case) for each in earlier[:1]]
    try:
        if (found := _try_harder(found, repeats)).signature:
            return found
        tried = (_run_after(found, each) for each in earlier)
        found = next((each for each in tried if each.earlier), found)
    finally:
        for each in pending:
            each.cancel()
    before = (each for each in others if any(each.example is first for first in earlier))
    swapped = (_run_after(each, found.example) for each in before)
    return found if found.signature else next((each for each in swapped if each.signature), found)


def _to_run_first(
    found: Finding, others: Sequence[Finding], spare: Iterable[Example]
) -> list[Example]:
    """Other inputs, if possible of other shapes. The reference may yet refuse those of `spare`."""
    checker, shapes = found.checker, _shapes(found.example.case)
    compiles_once = checker.sides.backend.spec and not checker.traits.compiles_in_run
    if not compiles_once or found.all_random or not found.case.inputs:
        return []
    examples = [each.example for each in others] or islice(spare, 2)
    ordered = sorted(examples, key=lambda each: _shapes(each.case) == shapes)
    return ordered[:1] if others else ordered


def _shapes(case: Case) -> list[object]:
    return [getattr(handle, "dims", None) for handle in case.inputs.values()]


def _submit_repeats(found: Finding) -> PendingCheck | None:
    if found.checker.traits.asks or found.checker.sides.repeat == 1 or found.all_random:
        return None
    return provoke(found.checker, found.case, found.restricted)


def _try_harder(found: Finding, repeats: PendingCheck | None) -> Finding:
    """For a failure that comes and goes. A search measures its rate once it is located."""
    if repeats is None:
        return found
    checker, case, seen = found.checker, found.case, found.restricted(repeats.result())
    if seen.failure is None:
        return replace(found, tally=seen.tally)
    if found.to_reduce and seen.failure.wrong:
        return found.failing(case, unmeasured_signature(seen.failure))
    return found.failing(case, flaky_signature(checker, case, seen.failure))


def _after(found: Finding, other: Example) -> Finding:
    """With sides that run each compiled model on the other inputs first."""
    # Frozen random numbers are inputs too, whose shapes must suit the others.
    has_more_inputs = found.case.inputs.keys() - other.case.inputs.keys()
    record = found.checker.recorder.record
    return found.with_sides(
        earlier=record(other.case) if has_more_inputs else Recording(other.case, {})
    )


def _run_after(found: Finding, other: Example) -> Finding:
    """A compiled model may keep something of an earlier run: a buffer, a shape, a result."""
    seen = _after(found, other).check(found.case)
    # Inputs of our own making may be the cause by themselves, and were not asked about.
    alone = seen.failure and seen.failure.fault and found.checker.check(other.case).failure
    if seen.obstacle or (alone and alone.fault):
        return found
    if seen.failure:
        note = (
            "The failure needs an earlier run: the compiled model is right on these inputs, unless "
            f"it was given others first ({other.origin})."
        )
        found = found.with_sides(earlier=found.checker.recorder.record(other.case))
        found = found.failing(found.case, Signature(seen.failure), note)
    return replace(found, earlier=other)
