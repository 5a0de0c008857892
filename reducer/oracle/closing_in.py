"""Narrows a region down to the stretch that fails alone, by probes. What it finds is a hint."""

from collections.abc import Callable, Sequence
from itertools import chain

from reducer.graph.cut import cut
from reducer.graph.recording import Recording
from reducer.oracle.identity import Target, same_failure
from reducer.oracle.observer import Observer
from reducer.oracle.probe import probe

WIDENINGS = (1, 2, 4)


def close_in(
    observer: Observer, recording: Recording, target: Target, region: tuple[str, ...]
) -> tuple[str, ...]:
    """The stretch, last node first; or the region as it is, if no part of it fails alone.

    A probe is one run, where a step of the search takes several. So the search gets there in one.
    """
    flow = recording.flow

    def fails(nodes: Sequence[str]) -> bool:
        case = cut(recording, nodes)
        seen = case and probe(observer, recording, target, case).failure
        return bool(case and seen and same_failure(target, flow, case, seen, exact=True))

    # A tensor can be right although a node behind it is not, so the region may begin too late.
    behind = list(chain.from_iterable(flow.generations(region)))
    sizes = {min(len(behind), factor * len(region)) for factor in WIDENINGS}
    for size in sorted(size for size in sizes if size <= max(len(region), len(flow.nodes) // 3)):
        nodes = flow.latest_order(behind[:size])
        if fails(nodes):
            nodes = _shortest_start(nodes, fails)
            cone = flow.cone(flow.writes[nodes[-1]], stop_at=_outside(recording, nodes))
            ordered = [*flow.latest_order(set(nodes) - cone), *flow.latest_order(cone & {*nodes})]
            return tuple(_shortest_start(ordered[::-1], fails))
    return region


def _shortest_start(nodes: list[str], fails: Callable[[Sequence[str]], bool]) -> list[str]:
    """Bisects, given that all of them fail."""
    too_few, enough = 0, len(nodes)
    while too_few + 1 < enough:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if fails(nodes[:middle]) else (middle, enough)
    return nodes[:enough]


def _outside(recording: Recording, nodes: list[str]) -> Callable[[str], bool]:
    inside = set(nodes)
    return lambda tensor: recording.flow.producer.get(tensor) not in inside
