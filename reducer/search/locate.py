"""Where a search starts: a region that fails alone, found by probes. It is only a hint.

A probe is one run, where a step of the search takes several. So the search gets there in one step.
"""

from dataclasses import replace
from itertools import chain, islice

from reducer.graph.recording import Recording
from reducer.oracle.checker import Checker
from reducer.oracle.failure import Failure
from reducer.oracle.flakiness import flaky_signature
from reducer.oracle.parts import Parts
from reducer.oracle.probe import locate
from reducer.oracle.signature import Signature


def find_region(
    checker: Checker, recording: Recording, signature: Signature, probing: bool
) -> tuple[Signature, tuple[str, ...]]:
    """The nodes to keep first, and the signature as it is held to them while the case is large."""
    if part := signature.part:
        return replace(signature, suspects=part, part=()), part
    region, alone = _named_nodes(recording, signature.failure), None
    if found := probing and locate(checker, recording, signature):
        # A faint first difference may be beside the point, so it holds nothing.
        if found.tensor.margin > 1 or signature.failure.margin <= 1:
            # A difference can start within the tolerance, so the nodes just before count too.
            layers = islice(recording.flow.generations(found.suspects), 3)
            signature = replace(signature, suspects=tuple(chain.from_iterable(layers)))
        parts = Parts(checker, recording, signature)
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
