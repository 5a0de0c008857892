"""Notices when an edit of shapes or values has met a second bug, which the model never had.

Wrong numbers and silent crashes all look alike. What tells them apart is the nodes that they need:
a part of the case that was right by itself, and fails by itself after the edit, has a new bug.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import cut
from reducer.graph.dataflow import Dataflow
from reducer.graph.recording import Recording
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.signature import Signature, same_failure

MOST_PARTS = 6  # each costs a check for every edit that is adopted


@dataclass(frozen=True)
class SecondBug:
    operators: tuple[str, ...]
    """Of the part that shows it."""
    failure: Failure

    def __str__(self) -> str:
        return f"it brings in a second bug, in {' and '.join(self.operators)}"


def second_bug(
    checker: Checker, best: Recording, signature: Signature, candidate: Case, *, exact: bool
) -> SecondBug | None:
    """`candidate` is an edit of `best`, and `signature` is how it fails."""
    if exact and best.constants.issuperset(walk.initializer_names(candidate.model.graph)):
        return None  # it gives the backend nothing new, not even a constant in place of an input
    traits = checker.traits
    # A cure is a better guard. A faulty schedule rightly needs other nodes at other sizes.
    if not signature.settled or signature.cure or traits.order_sensitive:
        return None
    if signature.failure.flaky or traits.asks:
        return None
    after = checker.recorder.record(candidate)
    rewired = set(after.flow.operations) != set(best.flow.operations)
    for nodes in _parts(after.flow, with_whole=rewired):
        whole = len(nodes) == len(after.flow.operations)
        now = candidate if whole else cut(after, nodes)
        before = cut(best, nodes) if best.flow.nodes.keys() >= set(nodes) else None
        if now is None or before is None or (rewired and not _comparable(best, before, now)):
            continue
        seen = signature.failure if whole else checker.check(now).failure
        failure = seen and same_failure(signature, after.flow, now, seen, exact=True)
        if failure and not ((earlier := checker.check(before)).failure or earlier.obstacle):
            operators = dict.fromkeys(after.flow.nodes[name].op_type for name in nodes)
            return SecondBug(tuple(operators), failure)
    return None


def _parts(flow: Dataflow, *, with_whole: bool) -> Iterator[list[str]]:
    """The nodes less one of the first or last. Any smaller pattern lies within one of these."""
    nodes = flow.operations
    if with_whole:
        yield nodes
    feeding = {source for name in nodes for source in flow.feeders(name)}
    ends = [name for name in nodes if name not in feeding or not flow.feeders(name)]
    for end in ends[:MOST_PARTS] if len(nodes) > 1 else ():
        yield [name for name in nodes if name != end]


def _comparable(best: Recording, before: Case, now: Case) -> bool:
    """Not where new neighbours, constants or a new order rightly stand in for lost nodes."""
    foldable = set(best.constants)
    for name, node in best.flow.nodes.items():
        if walk.is_standard(node, "Shape", "Size") or foldable.issuperset(best.flow.reads[name]):
            foldable.update(best.flow.writes[name])
    return foldable.isdisjoint(before.inputs) and _wiring(before, now) == _wiring(now, before)


def _wiring(case: Case, other: Case) -> list[object]:
    """Who reads what, and in which order. A tensor that only one case has goes by its place."""
    flow = Dataflow(case.model.graph)
    shared = walk.tensor_names(other.model)
    makers = {tensor: name for name in flow.operations for tensor in flow.writes[name]}
    operands = [tensor for name in flow.operations for tensor in flow.reads[name]]
    reads = [
        makers.get(each, each if each in shared else operands.index(each)) for each in operands
    ]
    return [flow.operations, reads, [makers.get(name) for name in case.output_names]]
