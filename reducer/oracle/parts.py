"""Finds a small part of a model that fails alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from reducer.graph.case import Case
from reducer.graph.cut import DEFAULT_STYLE, STATIC_STYLE, CutStyle, cut, sever
from reducer.graph.dataflow import Dataflow
from reducer.graph.recording import Recording
from reducer.oracle.bisection import shortest_start
from reducer.oracle.by_design import with_design_cure
from reducer.oracle.checker import Checker
from reducer.oracle.probe import STRIDE, locate, probe, wrong_when_severed
from reducer.oracle.signature import Signature, same_failure
from reducer.workers.runner import Outputs


def failing_part(checker: Checker, recording: Recording, signature: Signature) -> tuple[str, ...]:
    """Nodes that fail beyond their own noise, and not by design. The last comes first.

    `signature` is what the plain tolerance sees of the whole, which may be mere rounding.
    """
    checker = checker.with_sides(closely=False)
    parts = Parts(checker, recording, signature)

    def regions() -> Iterator[tuple[str, ...]]:
        location = locate(checker, recording, signature)
        if location and len(location.region) <= recording.case.nodes // 3:
            yield location.region
        yield from filter(parts.fails, wrong_when_severed(checker, recording, signature))

    for nodes in filter(None, map(parts.narrowed, regions())):
        part = parts.case(nodes)
        seen = checker.check(part).failure if part else None
        same = part and seen and same_failure(signature, recording.flow, part, seen, exact=True)
        # A faint difference may be beside the point.
        visible = same and (same.margin > 1 or signature.failure.margin <= 1)
        if part and same and visible and not with_design_cure(checker, part, Signature(same)).cure:
            return nodes
    return ()


def alone(
    checker: Checker, recording: Recording, signature: Signature
) -> tuple[Recording, Signature] | None:
    """The signature's part, if it has one, and how that fails."""
    parts = Parts(checker, recording, signature)
    if not (signature.part and parts.fails(signature.part)):  # this settles how it is cut
        return None
    part = parts.case(signature.part)
    failure = checker.check(part).failure if part else None
    return (checker.recorder.record(part), Signature(failure)) if part and failure else None


def spoils(checker: Checker, recording: Recording, signature: Signature) -> bool:
    """Whether the part's wrong values change each wrong output, when the reference is fed them."""
    checker = checker.with_sides(closely=False)
    if (found := alone(checker, recording, signature)) is None or not checker.sides.reference:
        return False
    case, (part, shown) = recording.case, found
    got = next(checker.runs(part.case)).values
    wrong = {name: got[name] for name in shown.failure.outputs if name in got}
    fed = sever(Recording(case, {**recording.computed, **wrong}), wrong)
    if not isinstance(outcome := checker.run(checker.sides.reference, fed), Outputs):
        return False
    values = {**outcome.runs[0], **wrong}
    changed = checker.comparer.judged(fed, checker.expected(case), values, filtered=False).wrong
    return changed.keys() >= set(signature.failure.outputs)


@dataclass
class Parts:
    """Cuts sets of nodes out of a recorded case, and probes them."""

    checker: Checker
    recording: Recording
    signature: Signature
    style: CutStyle = DEFAULT_STYLE

    def narrowed(self, region: tuple[str, ...]) -> tuple[str, ...]:
        """The last node first. Empty if neither the region fails, nor with what lies behind it."""
        flow = self.recording.flow
        # A tensor can be right although a node behind it is not, so the region may begin too late.
        behind = list(chain.from_iterable(flow.generations(region)))
        worth = max(4 * len(region), 4 * STRIDE, len(flow.nodes) // 20)
        most = min(worth, len(flow.nodes) // 3, len(behind))
        for size in _doublings(len(region), most):
            if self.fails(nodes := flow.latest_order(behind[:size])):
                # With taps, a wrong tensor still shows where the last nodes kept would hide it.
                nodes = shortest_start(nodes, partial(self.fails, taps=True))
                return tuple(shortest_start(_from_the_last(flow, nodes), self.fails))
        return ()

    def case(self, nodes: Sequence[str], taps: bool = False) -> Case | None:
        return cut(self.recording, nodes, replace(self.style, keep_taps=taps))

    def fails(self, nodes: Sequence[str], taps: bool = False) -> bool:
        recording, signature, case = self.recording, self.signature, self.case(nodes, taps)
        seen = probe(self.checker, recording, signature, case).failure if case else None
        if seen and seen.fault and self.style.symbolic and recording.has_symbolic_inputs:
            self.style = STATIC_STYLE  # symbolic sizes from nowhere trouble many backends
            return self.fails(nodes, taps)
        return bool(
            case and seen and same_failure(signature, recording.flow, case, seen, exact=True)
        )


def _doublings(size: int, most: int) -> Iterator[int]:
    yield size
    while size < most:
        yield (size := min(2 * size, most))


def _from_the_last(flow: Dataflow, nodes: list[str]) -> list[str]:
    """The last node, then those that lead to it, the nearest first, and then the others."""
    inside = set(nodes)
    cone = flow.cone(flow.writes[nodes[-1]], lambda name: flow.producer.get(name) not in inside)
    return [*flow.latest_order(inside - cone), *flow.latest_order(cone)][::-1]
