"""Which of the backend's switches cure the small case, and whether they cure the original."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reducer.explain.experiments import Experiments, NotFound
from reducer.graph.case import Case
from reducer.graph.cut import cut
from reducer.oracle.cure import cures, fewest, find_cure, switches_for
from reducer.oracle.runs import Values
from reducer.oracle.signature import Signature

OnOriginal = Literal["cured", "another failure", "not cured"]


@dataclass(frozen=True)
class Original:
    """The model that the small case came from."""

    case: Case
    signature: Signature
    remaining: frozenset[str]
    """The small case's nodes, as the original names them."""
    expected: Values | None = None
    """The reference's outputs, if they were kept."""


def find_passes(experiments: Experiments) -> tuple[tuple[str, ...], str]:
    signature = experiments.signature
    if "switch_off" not in experiments.traits.hooks:
        raise NotFound("the backend declares no switches")
    passes = signature.cure
    if not (passes and cures(experiments.checker, experiments.case, signature, passes)):
        if experiments.brief and not signature.settled:
            raise NotFound("the search stopped before it tried them")
        # The search has tried them all, on a case that was little larger.
        tried = signature.settled and (
            experiments.brief or experiments.hangs or experiments.traits.slow_compile
        )
        passes = () if tried else find_cure(experiments.checker, experiments.case, signature)
    if not passes:
        raise NotFound("no switch cures it")
    return passes, f"with {', '.join(passes)} {turned(passes)}, the case is right"


def turned(passes: Sequence[str]) -> str:
    """A switch is the name of something to turn off, a flag to give, or an option to set."""
    if all(name.startswith("-") for name in passes):
        return "given"
    return "set" if all("=" in name for name in passes) else "off"


def confirm_passes(
    experiments: Experiments, passes: tuple[str, ...], original: Original
) -> tuple[tuple[OnOriginal, tuple[str, ...]], str]:
    """How the original fares, and the further switches that it needs for the same failure."""
    checker, signature = (
        experiments.checker,
        replace(original.signature, plan=experiments.signature.plan),
    )

    def works(more: Sequence[str]) -> bool:
        return cures(checker, original.case, signature, (*passes, *more), original.expected)

    if works(()):
        return ("cured", ()), "the original model is right too"
    if not (experiments.brief or experiments.hangs):
        elsewhere = _fails_elsewhere(experiments, passes, original)
        if elsewhere:
            return ("another failure", ()), (
                "the original still fails, and does so without these nodes: it has another failure"
            )
        others = [name for name in switches_for(checker, original.case) if name not in passes]
        if elsewhere is not None and others and works(others):
            more = tuple(fewest(others, works))
            return ("cured", more), f"the original is right with {', '.join(more)} as well"
    return ("not cured", ()), "the original model still fails"


def _fails_elsewhere(
    experiments: Experiments, passes: tuple[str, ...], original: Original
) -> bool | None:
    """None where the small case's nodes cannot be cut out of the original."""
    recording = experiments.checker.recorder.record(original.case)
    operations = set(recording.flow.operations)
    if operations.isdisjoint(original.remaining):
        return None
    if operations <= original.remaining:
        return False
    rest = cut(recording, operations - original.remaining)
    seen = experiments.check(rest, passes) if rest else None
    if seen is None or seen.obstacle or (seen.failure and seen.failure.unsupported):
        return None
    return seen.failure is not None
