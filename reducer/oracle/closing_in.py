"""Narrows a region down to the stretch that fails alone, by probes. What it finds is a hint.

A probe is one run, where a step of the search takes several. So the search gets there in one step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from reducer.graph.case import Case
from reducer.graph.cut import DEFAULT_STYLE, STATIC_STYLE, cut
from reducer.graph.dataflow import Dataflow
from reducer.graph.recording import Recording
from reducer.oracle.bisection import shortest_start
from reducer.oracle.identity import Target, same_failure
from reducer.oracle.observer import Observer
from reducer.oracle.probe import STRIDE, probe


class Stretch(NamedTuple):
    nodes: tuple[str, ...]
    """The last first."""
    case: Case


def close_in(
    observer: Observer, recording: Recording, target: Target, region: tuple[str, ...]
) -> Stretch | None:
    """None if neither the region fails alone, nor together with what lies just behind it."""
    flow, style = recording.flow, DEFAULT_STYLE

    def fails(nodes: Sequence[str], *, taps: bool = False) -> bool:
        nonlocal style
        case = cut(recording, nodes, replace(style, keep_taps=taps))
        seen = probe(observer, recording, target, case).failure if case else None
        if seen and seen.fault and style.symbolic and recording.has_symbolic_inputs:
            style = STATIC_STYLE  # symbolic sizes that come from nowhere trouble many backends
            return fails(nodes, taps=taps)
        return bool(case and seen and same_failure(target, flow, case, seen, exact=True))

    # A tensor can be right although a node behind it is not, so the region may begin too late.
    behind = list(chain.from_iterable(flow.generations(region)))
    most = min(4 * max(len(region), STRIDE), len(flow.nodes) // 3, len(behind))
    for size in _doublings(len(region), most):
        nodes = flow.latest_order(behind[:size])
        if fails(nodes):
            # With taps, a wrong tensor still shows where the last nodes kept would hide it.
            nodes = shortest_start(nodes, partial(fails, taps=True))
            nodes = shortest_start(_from_the_last(flow, nodes), fails)
            case = cut(recording, nodes, style)
            return Stretch(tuple(nodes), case) if case else None
    return None


def _doublings(size: int, most: int) -> Iterator[int]:
    yield size
    while size < most:
        yield (size := min(2 * size, most))


def _from_the_last(flow: Dataflow, nodes: list[str]) -> list[str]:
    """The last node, then those that lead to it, the nearest first, and then the others."""
    inside = set(nodes)
    cone = flow.cone(flow.writes[nodes[-1]], lambda name: flow.producer.get(name) not in inside)
    return [*flow.latest_order(inside - cone), *flow.latest_order(cone)][::-1]
