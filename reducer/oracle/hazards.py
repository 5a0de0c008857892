"""Finds undefined behaviour, on which backends may rightly differ, in a recorded case."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from reducer.graph import walk
from reducer.graph.body_runs import executed
from reducer.graph.dtypes import is_float
from reducer.graph.loops import Evaluate
from reducer.graph.recording import Recording
from reducer.graph.store import arrays_in
from reducer.oracle.hazard_rules import RULES
from reducer.run_cache import run_cache

FEW_RUNS = 64
"""Of bodies and functions, for each of a search's many candidates."""


@dataclass(frozen=True)
class Hazard:
    node: str
    what: str
    owner: str
    """The top-level node that it is, or that holds or calls it."""


def find_hazards(
    recording: Recording, evaluate: Evaluate, most_runs: int, among: Iterable[str] | None = None
) -> list[Hazard]:
    """What the nodes do, at any depth, that ONNX leaves undefined. `among` names top-level ones."""
    found: dict[tuple[str, str], Hazard] = {}
    if not recording.made_up:
        for owner, node, run in executed(recording, evaluate, _has_rule, most_runs, among):
            if (owner, node.name) not in found and (what := _hazard(node, run)):
                found[owner, node.name] = Hazard(node.name, what, owner)
    return list(found.values())


@run_cache(2)
def undefined_behaviour(recording: Recording, evaluate: Evaluate) -> dict[str, str]:
    """The hazard of each node that has one."""
    return {each.node: each.what for each in find_hazards(recording, evaluate, FEW_RUNS)}


def nonfinite_tensors(recording: Recording) -> Iterator[str]:
    """The computed tensors that hold NaN or infinity, in graph order."""
    for name in recording.flow.producer:
        arrays = arrays_in(recording.computed.get(name))
        if any(is_float(array.dtype) and not np.isfinite(array).all() for array in arrays):
            yield name


def _has_rule(node: NodeProto) -> bool:
    return node.domain in walk.STANDARD_DOMAINS and (node.op_type in RULES or _is_endless(node))


def _is_endless(node: NodeProto) -> bool:
    return node.op_type == "Loop" and not any(node.input[:2])  # runtimes heed the body anyway


def _hazard(node: NodeProto, run: Recording) -> str | None:
    if _is_endless(node):
        return "a loop with neither a trip count nor a condition"
    if not all(map(run.has, filter(None, (*node.input, *node.output[:1])))):
        return None
    operands = [run.value(name) if name else np.empty(0) for name in node.input]
    result = run.value(node.output[0])
    arrays = [each for each in operands if isinstance(each, np.ndarray)]
    if len(arrays) < len(operands) or not isinstance(result, np.ndarray):
        return None
    with np.errstate(all="ignore"):
        found = (what for rule in RULES[node.op_type] for what in rule(node, result, *arrays))
        return next(found, None)
