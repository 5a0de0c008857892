"""Rewires a small graph with onnx-graphsurgeon and clears away what that leaves unused.

The library is shown the wiring alone, and the nodes are then rebuilt from their own protos. A
full round trip would lose sequence types, metadata and initializers that are also inputs, raise
on empty-list attributes and change float8 types.
"""

from collections.abc import Iterable, Mapping, MutableSequence
from typing import Any

import onnx_graphsurgeon as gs
from onnx import GraphProto, ModelProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import drop_unused_functions
from reducer.graph.store import Handle, Value
from reducer.graph.types import retype


def rewire(graph: GraphProto, renames: Mapping[str, str] | None = None) -> None:
    """Make the consumers of each key read its value, then delete dead nodes and initializers.

    Works in place, on the main graph or a body. The graph's inputs and outputs are not touched.
    """
    tensors: dict[str, Any] = {}

    def wires(names: Iterable[str]) -> list[Any]:
        return [tensors.get(name) or tensors.setdefault(name, gs.Variable(name)) for name in names]

    nodes = [
        gs.Node(node.op_type, str(at), None, wires(walk.reads(node)), wires(walk.writes(node)))
        for at, node in enumerate(graph.node)
    ]
    renames = renames or {}
    for old, new in zip(wires(renames), wires(renames.values()), strict=True):
        for consumer in list(old.outputs):
            consumer.inputs = [new if wire is old else wire for wire in consumer.inputs]
    outputs = wires(info.name for info in graph.output)
    sources = [wire for wire in tensors.values() if not wire.inputs]
    wiring = gs.Graph(nodes, sources, outputs).cleanup(remove_unused_graph_inputs=False)
    alive = {int(node.name) for node in wiring.nodes}
    for at in reversed(range(len(graph.node))):
        node = graph.node[at]
        if at not in alive:
            del graph.node[at]
        elif renames:
            node.input[:] = [renames.get(name, name) for name in node.input]
            walk.rename_captures(node, renames)
    used = used_names(graph)
    _keep_named(graph.initializer, used)
    _keep_named(graph.value_info, used)


def finish(
    source: Case,
    model: ModelProto,
    renames: Mapping[str, str] | None = None,
    inputs: Mapping[str, Handle] | None = None,
    known: Mapping[str, Value] | None = None,
) -> Case | None:
    """Turn an edited copy of `source.model` into a clean, typed case; None if it is invalid.

    `renames` redirects consumers and outputs, `inputs` feeds new or changed inputs, and `known`
    has values for outputs whose type cannot be inferred.
    """
    graph, renames = model.graph, renames or {}
    produced = {name for node in graph.node for name in walk.writes(node)}
    for info in graph.output:
        info.name = renames.get(info.name, info.name)
    names = [info.name for info in graph.output]
    for at in reversed(range(len(names))):
        if names[at] not in produced or names[at] in names[:at]:
            del graph.output[at]
    if not graph.output:
        return None
    rewire(graph, renames)
    _keep_named(graph.input, used_names(graph))
    drop_unused_functions(model)
    return source.with_model(model, inputs) if retype(model, known) else None


def used_names(graph: GraphProto) -> set[str]:
    return {name for node in graph.node for name in walk.reads(node)} | {
        info.name for info in graph.output
    }


def _keep_named(items: MutableSequence[Any], names: set[str]) -> None:
    for at in reversed(range(len(items))):
        if items[at].name not in names:
            del items[at]
