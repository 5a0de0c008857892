"""Counts the trips of Loops, and tells whether they end, without running one forever."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow
from reducer.graph.scopes import scopes_of
from reducer.graph.sources import sources_of
from reducer.graph.store import Array, Value

Evaluate: TypeAlias = Callable[[Case], Mapping[str, Value] | None]

ENDLESS = 2000
"""A Loop still running after this many trips is taken never to end."""


def constant_node(name: str, tensor: TensorProto, taken: set[str]) -> NodeProto:
    """A Constant that makes the tensor `name`. `taken` holds the node names in use."""
    return helper.make_node("Constant", [], [name], walk.fresh_name(name, taken), value=tensor)


def open_ended(case: Case) -> list[str]:
    """The Loops, at any depth, that only their own condition stops."""
    loops = [node for node in walk.all_nodes(case.model) if walk.is_standard(node, "Loop")]
    counts = {node.input[0] for node in loops}
    large = {
        source.name
        for source in (sources_of(case) if loops else ())
        if source.name in counts and case.store.get(source.tensor).max(initial=0) > ENDLESS
    }
    return [node.name for node in loops if not node.input[0] or node.input[0] in large]


def with_trips(case: Case, trips: Mapping[str, int]) -> Case:
    """The case with a new trip count for each of these Loops."""
    model = case.copy_model()
    tensors, nodes = walk.tensor_names(model), set(case.node_names)
    for owner in [scope.nodes for scope in scopes_of(model)]:
        for at, node in reversed(list(enumerate(owner))):
            if node.name in trips:
                node.input[0] = walk.fresh_name("trips", tensors)
                count = numpy_helper.from_array(np.array(trips[node.name], np.int64))
                owner.insert(at, constant_node(node.input[0], count, nodes))
    return case.with_model(model)


def count_trips(case: Case, evaluate: Evaluate) -> dict[str, int] | None:
    """The trips of each top-level Loop, or `ENDLESS`. None if the case cannot be evaluated."""
    probe = with_trips(case, dict.fromkeys(open_ended(case), ENDLESS))
    tensors, nodes, counters = walk.tensor_names(probe.model), set(probe.node_names), {}
    for node in probe.model.graph.node:
        if walk.is_standard(node, "Loop"):
            (body,) = walk.bodies(node)
            tick = walk.fresh_name("tick", tensors)
            body.node.append(constant_node(tick, numpy_helper.from_array(np.ones(1, "f")), nodes))
            body.output.append(helper.make_tensor_value_info(tick, TensorProto.FLOAT, [1]))
            node.output.extend([""] * (len(body.output) - 2 - len(node.output)))
            counters[node.name] = walk.fresh_name("ticks", tensors)
            node.output.append(counters[node.name])
            ticks = helper.make_tensor_value_info(node.output[-1], TensorProto.FLOAT, [None, 1])
            probe.model.graph.output.append(ticks)
    values = evaluate(probe)
    if values is None:
        return None
    found: dict[str, Array] = {name: np.asarray(values.get(t, ())) for name, t in counters.items()}
    return {name: ticks.size for name, ticks in found.items()}


def endless_loops(case: Case, evaluate: Evaluate) -> set[str]:
    """The open-ended Loops that do not stop. Nested ones are judged by their wiring alone."""
    names = set(open_ended(case))
    if not names:
        return set()
    trips = count_trips(case, evaluate) or {}
    return {
        node.name
        for node in walk.all_nodes(case.model)
        if node.name in names
        and (trips[node.name] >= ENDLESS if node.name in trips else _never_decides(node))
    }


def _never_decides(loop: NodeProto) -> bool:
    """Whether the condition is the same on every trip, as it depends on nothing that varies."""
    (body,) = walk.bodies(loop)
    varying = {body.input[0].name} | {
        before.name
        for before, after in zip(body.input[2:], body.output[1:], strict=False)
        if before.name != after.name
    }
    return varying.isdisjoint(Dataflow(body).needed_for([body.output[0].name]))
