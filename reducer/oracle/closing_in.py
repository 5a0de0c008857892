"""Narrows a region down to the stretch that fails alone, by probes. What it finds is a hint."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from reducer.graph.case import Case
from reducer.graph.cut import DEFAULT_STYLE, STATIC_STYLE, cut
from reducer.graph.recording import Recording
from reducer.oracle.identity import Target, same_failure
from reducer.oracle.observer import Observer
from reducer.oracle.probe import probe

WIDENINGS = (1, 2, 4)


class Stretch(NamedTuple):
    nodes: tuple[str, ...]
    """The last first."""
    case: Case


def close_in(
    observer: Observer, recording: Recording, target: Target, region: tuple[str, ...]
) -> Stretch | None:
    """None if no part of the region, or of what lies just behind it, fails alone.

    A probe is one run, where a step of the search takes several. So the search gets there in one.
    """
    flow, style = recording.flow, DEFAULT_STYLE

    def fails(nodes: Sequence[str]) -> bool:
        nonlocal style
        case = cut(recording, nodes, style)
        seen = case and probe(observer, recording, target, case).failure
        if seen and seen.fault and style.symbolic and recording.has_symbolic_inputs:
            style = STATIC_STYLE  # symbolic sizes that come from nowhere trouble many backends
            return fails(nodes)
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
            nodes = _shortest_start(ordered[::-1], fails)
            case = cut(recording, nodes, style)
            return case and Stretch(tuple(nodes), case)
    return None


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
