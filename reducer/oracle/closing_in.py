"""Narrows a region down to the stretch that fails alone, by probes. What it finds is a hint.

A probe is one run, where a step of the search takes several. So the search gets there in one step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

from reducer.graph.case import Case
from reducer.graph.cut import DEFAULT_STYLE, STATIC_STYLE, cut
from reducer.graph.dataflow import Dataflow
from reducer.graph.recording import Recording
from reducer.oracle.bisection import shortest_start
from reducer.oracle.checker import Checker
from reducer.oracle.probe import STRIDE, begin_probe, probe
from reducer.oracle.repeats import ONCE
from reducer.oracle.signature import Signature, same_failure


class Stretch(NamedTuple):
    nodes: tuple[str, ...]
    """The last first."""
    case: Case


def close_in(
    checker: Checker, recording: Recording, signature: Signature, region: tuple[str, ...]
) -> Stretch | None:
    """None if neither the region fails alone, nor together with what lies just behind it."""
    flow, parts = recording.flow, _Parts(checker, recording, signature)
    # A tensor can be right although a node behind it is not, so the region may begin too late.
    behind = list(chain.from_iterable(flow.generations(region)))
    most = min(4 * max(len(region), STRIDE), len(flow.nodes) // 3, len(behind))
    for size in _doublings(len(region), most):
        nodes = flow.latest_order(behind[:size])
        if parts.fails(nodes):
            # With taps, a wrong tensor still shows where the last nodes kept would hide it.
            nodes = parts.shortest_start(nodes, taps=True)
            nodes = parts.shortest_start(_from_the_last(flow, nodes), taps=False)
            case = parts.case(nodes)
            return Stretch(tuple(nodes), case) if case else None
    return None


class _Parts:
    """Cuts sets of nodes out of a recorded case, and probes them."""

    def __init__(self, checker: Checker, recording: Recording, signature: Signature) -> None:
        self._checker, self._recording, self._signature = checker, recording, signature
        self._style = DEFAULT_STYLE
        self._cut = lru_cache(maxsize=4)(partial(cut, recording))

    def case(self, nodes: Sequence[str], taps: bool = False) -> Case | None:
        return self._cut(tuple(nodes), replace(self._style, keep_taps=taps))

    def fails(self, nodes: Sequence[str], taps: bool = False) -> bool:
        recording, signature, case = self._recording, self._signature, self.case(nodes, taps)
        seen = probe(self._checker, recording, signature, case).failure if case else None
        if seen and seen.fault and self._style.symbolic and recording.has_symbolic_inputs:
            self._style = STATIC_STYLE  # symbolic sizes from nowhere trouble many backends
            return self.fails(nodes, taps)
        return bool(
            case and seen and same_failure(signature, recording.flow, case, seen, exact=True)
        )

    def shortest_start(self, nodes: list[str], *, taps: bool) -> list[str]:
        return shortest_start(nodes, partial(self.fails, taps=taps), partial(self._begin, taps))

    def _begin(self, taps: bool, now: Sequence[str], then: Sequence[str]) -> None:
        """A guess that was right is under way or done, so none is made behind it."""
        checker, signature = self._checker, self._signature
        if signature.plan != ONCE or not checker.guessing_pays(hopeful=True):
            return
        case = self.case(now, taps)
        checker.rig.abandon(but=case)
        if case and not checker.rig.has_begun(case):
            for part in filter(None, (case, self.case(then, taps))):
                begin_probe(checker, self._recording, signature, part)


def _doublings(size: int, most: int) -> Iterator[int]:
    yield size
    while size < most:
        yield (size := min(2 * size, most))


def _from_the_last(flow: Dataflow, nodes: list[str]) -> list[str]:
    """The last node, then those that lead to it, the nearest first, and then the others."""
    inside = set(nodes)
    cone = flow.cone(flow.writes[nodes[-1]], lambda name: flow.producer.get(name) not in inside)
    return [*flow.latest_order(inside - cone), *flow.latest_order(cone)][::-1]
