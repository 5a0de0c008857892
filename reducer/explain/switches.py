"""Which of the backend's switches cure the small case, and whether they cure the original."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from reducer.backends.runner import Outcome
from reducer.explain.lab import Lab, NotFound
from reducer.graph.case import Case
from reducer.graph.cut import cut
from reducer.immutable import immutable
from reducer.oracle.cure import cures, fewest, find_cure, switches_for
from reducer.oracle.identity import Target

OnOriginal = Literal["cured", "another failure", "not cured"]


@immutable
class Original:
    """The model that the small case came from."""

    case: Case
    target: Target
    remaining: frozenset[str]
    """The small case's nodes, as the original names them."""
    expected: Outcome | None = None
    """The reference's answer, if it was kept."""


def find_passes(lab: Lab) -> tuple[tuple[str, ...], str]:
    target = lab.target
    if "switch_off" not in lab.traits.hooks:
        raise NotFound("the backend declares no switches")
    passes = target.cure
    if not (passes and cures(lab.observer, lab.case, target, passes)):
        if lab.brief and not target.settled:
            raise NotFound("the search stopped before it tried them")
        # The search has tried them all, on a case that was little larger.
        tried = target.settled and (lab.brief or lab.hangs or lab.traits.slow_compile)
        passes = () if tried else find_cure(lab.observer, lab.case, target)
    if not passes:
        raise NotFound("no switch cures it")
    return passes, f"with {', '.join(passes)} {turned(passes)}, the case is right"


def turned(passes: Sequence[str]) -> str:
    """A switch is the name of something to turn off, a flag to give, or an option to set."""
    if all(name.startswith("-") for name in passes):
        return "given"
    return "set" if all("=" in name for name in passes) else "off"


def confirm_passes(
    lab: Lab, passes: tuple[str, ...], original: Original
) -> tuple[tuple[OnOriginal, tuple[str, ...]], str]:
    """How the original fares, and the further switches that it needs for the same failure."""
    observer, target = lab.observer, replace(original.target, plan=lab.target.plan)

    if original.expected:
        observer.rig.take_as_expected(original.case, original.expected)

    def works(more: Sequence[str]) -> bool:
        return cures(observer, original.case, target, (*passes, *more))

    if works(()):
        return ("cured", ()), "the original model is right too"
    if not (lab.brief or lab.hangs):
        elsewhere = _fails_elsewhere(lab, passes, original)
        if elsewhere:
            return ("another failure", ()), (
                "the original still fails, and does so without these nodes: it has another failure"
            )
        others = [name for name in switches_for(observer, original.case) if name not in passes]
        if elsewhere is not None and others and works(others):
            more = tuple(fewest(others, works))
            return ("cured", more), f"the original is right with {', '.join(more)} as well"
    return ("not cured", ()), "the original model still fails"


def _fails_elsewhere(lab: Lab, passes: tuple[str, ...], original: Original) -> bool | None:
    """None where the small case's nodes cannot be cut out of the original."""
    recording = lab.observer.recorder.record(original.case)
    operations = set(recording.flow.operations)
    if operations.isdisjoint(original.remaining):
        return None
    if operations <= original.remaining:
        return False
    rest = cut(recording, operations - original.remaining)
    seen = lab.observe(rest, passes) if rest else None
    if seen is None or seen.obstacle or (seen.failure and seen.failure.unsupported):
        return None
    return seen.failure is not None
