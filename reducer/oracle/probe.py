"""Runs made to look, not to shrink. Looking can hide a bug, so what they find is a hint."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, filterfalse, islice, takewhile

from reducer.graph.case import Case
from reducer.graph.cut import expose, sever
from reducer.graph.dataflow import Dataflow
from reducer.graph.recording import Recording
from reducer.graph.store import Value
from reducer.oracle.amplifiers import steps
from reducer.oracle.checker import Checker
from reducer.oracle.compare import Difference
from reducer.oracle.failure import Observation, WrongOutput
from reducer.oracle.signature import Signature

STRIDE = 19  # most fused patterns fit between two tensors this far apart
MOST_EXPOSED, MOST_REGIONS = 400, 12
SMALL = 40  # up to this many nodes, exposing everything is tried first
BLIND = frozenset({"Shape", "Size"})  # right whatever values they are given


@dataclass(frozen=True)
class Location:
    tensor: WrongOutput
    """The first wrong tensor among those looked at."""
    node: str
    region: tuple[str, ...]
    """That node, then by distance those behind it that feed no right tensor: the likely ones."""
    suspects: tuple[str, ...]
    """All that lead to it by some way past the right tensors: the possible ones."""


@dataclass(frozen=True)
class Sighting:
    """One tensor on both sides."""

    expected: Value
    got: Value
    difference: Difference | None
    failure_remains: bool
    fault: str = ""


def probe(checker: Checker, recording: Recording, signature: Signature, part: Case) -> Observation:
    """A look at a case whose tensors hold the recorded values.

    Rounding is asked about only where the failure is noisy.
    """
    sides, noisy = checker.sides, signature.failure.noisy
    recorded = not recording.made_up and all(map(recording.has, part.output_names))
    # For a noisy failure a verdict may rest on this check too, so the reference must really run.
    is_known = recorded and sides.recorder == sides.reference and not noisy
    expected = {name: recording.value(name) for name in part.output_names} if is_known else None
    return checker.check(part, signature.plan, filtered=noisy, expected=expected)


def locate(checker: Checker, recording: Recording, signature: Signature) -> Location | None:
    """A cheap search for where the wrong values begin; None if every look hid them."""
    for sample in _samples(recording, signature.failure.outputs):
        if location := _look(checker, recording, signature, sample):
            return location
    return None


def first_wrong(checker: Checker, recording: Recording, signature: Signature) -> Location | None:
    """The first wrong tensor that can be looked at without hiding the failure."""
    flow = recording.flow
    location = _look(checker, recording, signature, _behind(recording, signature.failure.outputs))
    if location:
        return location
    location = locate(checker, recording, signature) or _look(checker, recording, signature, [])
    while location:  # step back through operands, one look each
        operands = [name for name in flow.reads[location.node] if name in flow.producer]
        looks = (_look(checker, recording, signature, [name]) for name in operands)
        position = flow.position[location.node]
        earlier = next(
            (seen for seen in looks if seen and flow.position[seen.node] < position), None
        )
        if earlier is None:
            return location
        location = earlier
    return None


def wrong_when_severed(
    checker: Checker, recording: Recording, signature: Signature
) -> Iterator[tuple[str, ...]]:
    """Regions that end in a wrong tensor although they begin with right ones, the worst first.

    Where a model amplifies rounding, the first wrong tensor says nothing of a bug after it.
    """
    flow, outputs = recording.flow, signature.failure.outputs
    behind = _behind(recording, outputs)
    stepping = {name for node in flow.nodes if steps(recording, node) for name in flow.reads[node]}
    for sample in _samples(recording, outputs):
        severed = stepping.intersection(behind).union(sample)
        seen = probe(checker, recording, signature, sever(recording, severed)).failure
        wrong = [each for each in (seen.wrong if seen else ()) if each.name in flow.producer]
        for each in sorted(wrong, key=lambda each: -each.margin)[:MOST_REGIONS]:
            cone = flow.cone([each.name], stop_at=severed.__contains__)
            nearest = chain.from_iterable(flow.generations([flow.producer[each.name]]))
            yield tuple(islice(filter(cone.__contains__, nearest), 2 * STRIDE))


def sight(checker: Checker, recording: Recording, signature: Signature, tensor: str) -> Sighting:
    case = expose(recording, [tensor])
    runs = list(checker.runs(case, signature.plan))
    run = next((run for run in runs if run.fails), runs[0])
    wrong_still = not set(run.wrong).isdisjoint(signature.failure.outputs)
    return Sighting(
        checker.expected(case).get(tensor, recording.computed.get(tensor)),
        run.values.get(tensor),
        run.wrong.get(tensor),
        wrong_still or bool(run.fault and run.fault.kind == signature.failure.symptom),
        str(run.fault or ""),
    )


def _samples(recording: Recording, outputs: tuple[str, ...]) -> list[list[str]]:
    tensors = _behind(recording, outputs)
    samples = [tensors] if len(tensors) <= SMALL else []
    tensors = _carrying_values(recording, tensors) or tensors
    stride = max(STRIDE, len(tensors) // MOST_EXPOSED)
    samples += [tensors[stride - 1 :: stride], tensors[stride // 2 :: stride]]
    return list(filter(None, samples))


def _behind(recording: Recording, outputs: Iterable[str]) -> list[str]:
    """The tensors that the wrong outputs are computed from. Constants are only folded away."""
    flow = recording.flow
    return [
        name
        for node in flow.in_order(flow.cone(outputs))
        for name in flow.writes[node]
        if name in flow.consumers and name not in recording.constants
    ]


def _carrying_values(recording: Recording, tensors: list[str]) -> list[str]:
    """Less those that are computed from shapes alone, which say nothing of the values before."""
    flow, blind = recording.flow, set(recording.constants)
    for name, node in flow.nodes.items():
        if node.op_type in BLIND or blind.issuperset(flow.reads[name]):
            blind.update(flow.writes[name])
    return [name for name in tensors if name not in blind]


def _look(
    checker: Checker, recording: Recording, signature: Signature, tensors: Iterable[str]
) -> Location | None:
    flow, case = recording.flow, expose(recording, tensors)
    seen = probe(checker, recording, signature, case)
    wrong = {each.name: each for each in seen.failure.wrong} if seen.failure else {}
    still_wrong = [
        name for name in signature.failure.outputs if name in wrong and name in flow.producer
    ]
    if not still_wrong:
        return None
    right = set(case.output_names) - set(wrong) - set(seen.rounding)
    # A wrong tensor behind a right one is harmless here, or another bug.
    tainted = flow.in_order(flow.cone(still_wrong, stop_at=right.__contains__))
    node, tensor = next((n, t) for n in tainted for t in flow.writes[n] if t in wrong)
    suspects = flow.cone([tensor], stop_at=right.__contains__)
    likely = suspects - _vouched_for(flow, right, before=node)
    layers = takewhile(likely.intersection, flow.generations([node]))
    region = [name for layer in layers for name in layer if name in likely]
    possible = flow.in_order(suspects.intersection(flow.operations) or [node])
    return Location(wrong[tensor], node, tuple(region), tuple(possible))


def _vouched_for(flow: Dataflow, right: set[str], before: str) -> set[str]:
    """Skip connections lead past any sample, so a right tensor speaks for all that is behind it."""

    def is_blind(tensor: str) -> bool:
        return tensor not in flow.producer or flow.nodes[flow.producer[tensor]].op_type in BLIND

    telling = filterfalse(is_blind, right)
    earlier = (t for t in telling if flow.position[flow.producer[t]] < flow.position[before])
    return flow.cone(earlier, stop_at=is_blind)
