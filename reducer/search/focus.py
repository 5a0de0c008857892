"""Where a search starts: the nodes that it first tries to keep."""

from dataclasses import replace
from itertools import islice

from reducer.graph.recording import Recording
from reducer.oracle.checker import Checker
from reducer.oracle.closing_in import close_in
from reducer.oracle.failure import Failure
from reducer.oracle.flakiness import flaky_signature
from reducer.oracle.probe import locate
from reducer.oracle.signature import Signature


def find_focus(
    checker: Checker, recording: Recording, signature: Signature, probing: bool
) -> tuple[Signature, tuple[str, ...]]:
    """The focus, and the signature as it is held to that place while the case is large."""
    focus, stretch = _named_nodes(recording, signature.failure), None
    if found := probing and locate(checker, recording, signature):
        # A faint first difference may be beside the point, so it holds nothing.
        if found.tensor.margin > 1 or signature.failure.margin <= 1:
            signature = replace(signature, suspects=_with_sources(recording, found.suspects))
        stretch = close_in(checker, recording, signature, found.region)
        focus = stretch.nodes if stretch else found.region
    checker.rig.abandon()
    if signature.rate_pending:
        measured = flaky_signature(checker, (stretch or recording).case, signature.failure)
        signature = replace(signature, plan=measured.plan, rate_pending=False)
    return signature, focus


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
