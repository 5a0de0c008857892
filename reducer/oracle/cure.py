"""Finds the fewest of a backend's switches that make a failure go away."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from reducer.backends.spec import Spec
from reducer.graph.case import Case
from reducer.oracle.bisection import shortest_start
from reducer.oracle.identity import Target
from reducer.oracle.model_file import model_file
from reducer.oracle.observer import Observer

FEW_SWITCHES = 8  # so few are also tried singly, in case they clash when all are off


def cures(observer: Observer, case: Case, target: Target, switches: Sequence[str]) -> bool:
    """Whether, with these switches off, the backend runs and gets the wrong outputs right."""
    seen = observer.observe(case, replace(target.plan, exhaustive=False), tuple(switches))
    if seen.obstacle or (seen.failure and seen.failure.fault):
        return False
    return seen.failure is None or set(seen.failure.outputs).isdisjoint(target.failure.outputs)


def switches_for(observer: Observer, case: Case) -> list[str]:
    """The precision settings come first, since one pass may bring in several of those ways."""
    return [*precision_settings(observer, case), *(_ask(observer, "switches", case) or ())]


def precision_settings(observer: Observer, case: Case) -> dict[str, str]:
    """The switches that end a lower precision which the backend chooses, each with what that is."""
    return dict(_ask(observer, "lower_precision", case) or {})


def _ask(observer: Observer, hook: str, case: Case) -> Any:
    backend = observer.setup.backend
    if not (isinstance(backend, Spec) and {hook, "switch_off"} <= observer.rig.traits.hooks):
        return None
    with model_file(case) as path:
        return observer.rig.call(hook, str(path), dict(backend.options))


def find_cure(
    observer: Observer, case: Case, target: Target, switches: list[str] | None = None
) -> tuple[str, ...]:
    """Empty where nothing cures it. Earlier switches are preferred."""
    switches = switches_for(observer, case) if switches is None else switches

    def works(chosen: Sequence[str]) -> bool:
        return bool(chosen) and cures(observer, case, target, chosen)

    if works(switches):
        return tuple(fewest(switches, works))
    singles = switches if len(switches) <= FEW_SWITCHES else []
    return next(((name,) for name in singles if works([name])), ())


def fewest(items: list[str], works: Callable[[Sequence[str]], bool]) -> list[str]:
    """A minimal subset that works, given that all do: bisects for the last one needed, in turn."""
    needed: list[str] = []
    while items and not works(tuple(needed)):
        *items, last = shortest_start(items, lambda start: works([*start, *needed]))
        needed.insert(0, last)
    return needed
