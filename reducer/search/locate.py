"""Where a search starts: a region that fails alone, found by probes. It is only a hint.

A probe is one run, where a step of the search takes several. So the search gets there in one step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

from reducer.graph.case import Case
from reducer.graph.cut import DEFAULT_STYLE, STATIC_STYLE, CutStyle, cut
from reducer.graph.dataflow import Dataflow
from reducer.graph.recording import Recording
from reducer.oracle.bisection import shortest_start
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.flakiness import flaky_signature
from reducer.oracle.probe import STRIDE, locate, probe
from reducer.oracle.signature import Signature, same_failure


def find_region(
    checker: Checker, recording: Recording, signature: Signature, probing: bool
) -> tuple[Signature, tuple[str, ...]]:
    """The nodes to keep first, and the signature as it is held to them while the case is large."""
    region, alone = _named_nodes(recording, signature.failure), None
    if found := probing and locate(checker, recording, signature):
        # A faint first difference may be beside the point, so it holds nothing.
        if found.tensor.margin > 1 or signature.failure.margin <= 1:
            # A difference can start within the tolerance, so the nodes just before count too.
            layers = islice(recording.flow.generations(found.suspects), 3)
            signature = replace(signature, suspects=tuple(chain.from_iterable(layers)))
        parts = _Parts(checker, recording, signature)
        narrow = parts.narrowed(found.region)
        alone = parts.case(narrow) if narrow else None
        region = narrow if alone else found.region
    if signature.rate_pending:
        measured = flaky_signature(checker, alone or recording.case, signature.failure)
        signature = replace(signature, plan=measured.plan, rate_pending=False)
    return signature, region


def _named_nodes(recording: Recording, failure: Failure) -> tuple[str, ...]:
    """The nodes that a fault's message names, or else the only ones of the operator it blames."""
    if failure.fault is None:
        return ()
    flow, line = recording.flow, failure.fault.headline
    quoted = {word.strip("'\"`,.;") for word in line.replace("Name:", " ").split()}
    named = [name for name in flow.operations if name in quoted and not name.isalpha()]
    blamed = [name for name in flow.operations if flow.nodes[name].op_type in failure.blamed]
    return tuple(named or blamed[: len(blamed) == 1 or failure.unsupported])


@dataclass
class _Parts:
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
        most = min(4 * max(len(region), STRIDE), len(flow.nodes) // 3, len(behind))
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
