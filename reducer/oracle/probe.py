"""Runs made to look, not to shrink. Looking can hide a bug, so what they find is a hint."""

from collections.abc import Iterable
from dataclasses import dataclass

from reducer.graph.cut import expose
from reducer.graph.recording import Recording
from reducer.graph.store import Value
from reducer.oracle.compare import Difference
from reducer.oracle.failure import WrongOutput
from reducer.oracle.identity import Target
from reducer.oracle.observer import Observer

STRIDE = 19  # most fused patterns fit between two tensors this far apart
MOST_EXPOSED = 400
SMALL = 40  # up to this many nodes, exposing everything is tried first


@dataclass(frozen=True)
class Location:
    tensor: WrongOutput
    """The first wrong tensor among those looked at."""
    node: str
    region: tuple[str, ...]
    """That node, then by distance those behind it that no right tensor vouches for."""


@dataclass(frozen=True)
class Sighting:
    """One tensor on both sides."""

    expected: Value
    got: Value
    difference: Difference | None
    failure_remains: bool
    fault: str = ""


def locate(observer: Observer, recording: Recording, target: Target) -> Location | None:
    """A cheap search for where the wrong values begin; None if every look hid them."""
    tensors = _behind(recording, target)
    stride = max(STRIDE, len(tensors) // MOST_EXPOSED)
    samples = [tensors] if len(tensors) <= SMALL else []
    samples += [tensors[stride - 1 :: stride], tensors[stride // 2 :: stride]]
    for sample in samples:
        if sample and (location := _look(observer, recording, target, sample)):
            return location
    return None


def first_wrong(observer: Observer, recording: Recording, target: Target) -> Location | None:
    """The first wrong tensor that can be looked at without hiding the failure."""
    flow = recording.flow
    location = _look(observer, recording, target, _behind(recording, target))
    if location:
        return location
    location = locate(observer, recording, target) or _look(observer, recording, target, [])
    while location:  # step back through operands, one look each
        operands = [name for name in flow.reads[location.node] if name in flow.producer]
        looks = (_look(observer, recording, target, [name]) for name in operands)
        position = flow.position[location.node]
        earlier = next(
            (seen for seen in looks if seen and flow.position[seen.node] < position), None
        )
        if earlier is None:
            return location
        location = earlier
    return None


def sight(observer: Observer, recording: Recording, target: Target, tensor: str) -> Sighting:
    case = expose(recording, [tensor])
    runs = list(observer.runs(case, target.plan))
    run = next((run for run in runs if run.fails), runs[0])
    wrong_still = not set(run.wrong).isdisjoint(target.failure.outputs)
    return Sighting(
        observer.expected(case).get(tensor, recording.computed.get(tensor)),
        run.values.get(tensor),
        run.wrong.get(tensor),
        wrong_still or bool(run.fault and run.fault.kind == target.failure.symptom),
        str(run.fault or ""),
    )


def _behind(recording: Recording, target: Target) -> list[str]:
    """The tensors that the wrong outputs are computed from. Constants are only folded away."""
    flow = recording.flow
    return [
        name
        for node in flow.in_order(flow.cone(target.failure.outputs))
        for name in flow.writes[node]
        if name in flow.consumers and name not in recording.constants
    ]


def _look(
    observer: Observer, recording: Recording, target: Target, tensors: Iterable[str]
) -> Location | None:
    flow, case = recording.flow, expose(recording, tensors)
    seen = observer.observe(case, target.plan, filtered=target.failure.noisy)
    wrong = {each.name: each for each in seen.failure.wrong} if seen.failure else {}
    still_wrong = [
        name for name in target.failure.outputs if name in wrong and name in flow.producer
    ]
    if not still_wrong:
        return None
    right = set(case.output_names) - set(wrong) - set(seen.rounding)
    # A wrong tensor behind a right one is harmless here, or another bug.
    tainted = flow.in_order(flow.cone(still_wrong, stop_at=right.__contains__))
    node, tensor = next((n, t) for n in tainted for t in flow.writes[n] if t in wrong)
    unvouched = flow.cone([tensor], stop_at=right.__contains__)
    layers = flow.by_distance([node], upstream=True)
    region = [name for layer in layers for name in layer if name in unvouched]
    return Location(wrong[tensor], node, tuple(region or [node]))
