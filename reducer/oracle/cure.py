"""Finds the fewest of a backend's switches that make a failure go away."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from reducer.graph.case import Case
from reducer.oracle.bisection import shortest_start
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Observation
from reducer.oracle.runs import Values
from reducer.oracle.signature import Signature
from reducer.workers.switches import transform_switches

FEW_SWITCHES = 8  # so few are also tried singly, where all together bring another failure


def cures(
    checker: Checker,
    case: Case,
    signature: Signature,
    switches: Sequence[str],
    expected: Values | None = None,
) -> bool:
    """Whether, with these switches off, the backend runs and gets the wrong outputs right."""
    plan = replace(signature.plan, exhaustive=False)
    return is_cured(checker.check(case, plan, tuple(switches), expected=expected), signature)


def is_cured(seen: Observation, signature: Signature) -> bool:
    if seen.obstacle or (seen.failure and seen.failure.fault):
        return False
    return seen.failure is None or set(seen.failure.outputs).isdisjoint(signature.failure.outputs)


def switches_for(checker: Checker, case: Case) -> list[str]:
    """The precision settings come first, since one pass may bring in several of those ways."""
    of_transforms = transform_switches(checker.workers, checker.sides.backend)
    own = _ask(checker, "switches", case) or ()
    return [*precision_settings(checker, case), *of_transforms, *own]


def precision_settings(checker: Checker, case: Case) -> dict[str, str]:
    """The switches that end a lower precision which the backend chooses, each with what that is."""
    return dict(_ask(checker, "lower_precision", case) or {})


def _ask(checker: Checker, hook: str, case: Case) -> Any:
    has_switches = "switch_off" in checker.traits.hooks
    return checker.call(hook, case, checker.sides.backend.options) if has_switches else None


def find_cure(checker: Checker, case: Case, signature: Signature) -> tuple[str, ...]:
    """Empty where nothing cures it. Earlier switches are preferred."""
    switches = switches_for(checker, case)

    def works(chosen: Sequence[str]) -> bool:
        return bool(chosen) and cures(checker, case, signature, chosen)

    if works(switches):
        return tuple(fewest(switches, works))
    if not 1 < len(switches) <= FEW_SWITCHES:
        return ()
    plan = replace(signature.plan, exhaustive=False)
    unchanged = checker.check(case, plan, switches).failure == checker.check(case, plan).failure
    singles = [] if unchanged else switches
    return next(((name,) for name in singles if works([name])), ())


def fewest(items: list[str], works: Callable[[Sequence[str]], bool]) -> list[str]:
    """A minimal subset that works, given that all do: bisects for the last one needed, in turn."""
    needed: list[str] = []
    while items and not works(tuple(needed)):
        *items, last = shortest_start(items, lambda start: works([*start, *needed]))
        needed.insert(0, last)
    return needed
