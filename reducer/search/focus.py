"""Where a search starts: the nodes that it first tries to keep."""

from dataclasses import replace
from itertools import islice

from reducer.graph.recording import Recording
from reducer.oracle.closing_in import close_in
from reducer.oracle.failure import Failure
from reducer.oracle.flakiness import flaky_target
from reducer.oracle.identity import Target
from reducer.oracle.observer import Observer
from reducer.oracle.probe import locate


def find_focus(
    observer: Observer, recording: Recording, target: Target, probing: bool
) -> tuple[Target, tuple[str, ...]]:
    """The focus, and the target as it is held to that place while the case is large."""
    focus, stretch = _named_nodes(recording, target.failure), None
    if found := probing and locate(observer, recording, target):
        # A faint first difference may be beside the point, so it holds nothing.
        if found.tensor.margin > 1 or target.failure.margin <= 1:
            target = replace(target, suspects=_with_sources(recording, found.suspects))
        stretch = close_in(observer, recording, target, found.region)
        focus = stretch.nodes if stretch else found.region
    observer.rig.abandon()
    if target.rate_pending:
        measured = flaky_target(observer, (stretch or recording).case, target.failure)
        target = replace(target, plan=measured.plan, rate_pending=False)
    return target, focus


def _named_nodes(recording: Recording, failure: Failure) -> tuple[str, ...]:
    """The nodes that a fault's message names, or else the only ones of the operator it blames."""
    if failure.fault is None:
        return ()
    flow, line = recording.flow, failure.fault.headline
    quoted = {word.strip("'\"`,.;") for word in line.replace("Name:", " ").split()}
    named = [name for name in flow.operations if name in quoted and not name.isalpha()]
    blamed = [name for name in flow.operations if flow.nodes[name].op_type in failure.blamed]
    return tuple(named or blamed[: len(blamed) == 1 or failure.unsupported])


def _with_sources(recording: Recording, nodes: tuple[str, ...]) -> tuple[str, ...]:
    """A difference can start within the tolerance, so the nodes just before are suspects too."""
    layers = islice(recording.flow.generations(nodes), 3)
    return tuple(name for layer in layers for name in layer)
