"""Gives nodes unique names and a topological order, and refuses graphs that have none."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence

import networkx as nx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from reducer.files import limits
from reducer.files.refusal import Refusal, listing
from reducer.files.wire import TOO_DEEP
from reducer.graph import walk

_REPAIR = "Export the model again, or repair the edit that broke it."
_GIVEN = -1  # in place of a producer, for inputs and initializers


def name_nodes(nodes: Sequence[NodeProto]) -> dict[str, tuple[str, int]]:
    """Name the nodes uniquely, in place; returns each one's old name and its position."""
    names = [node.name for node in nodes]
    taken, originals = set(names), {}
    for index, (node, old) in enumerate(zip(nodes, names, strict=True)):
        name = old
        if not old or old in originals:
            name = node.name = walk.fresh_name(f"{old or node.op_type}_{index}", taken)
        originals[name] = (old, index)
    return originals


def sort_nodes(model: ModelProto) -> bool:
    """Sort every graph of a uniquely named model, in place; True if any was out of order."""
    if not model.graph.output:
        raise Refusal(f"its graph has no outputs, so there is nothing to compare. {_REPAIR}")
    _check_calls(model)
    graphs: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    moved = [_sort(graph, ChainMap(), 0) for graph in graphs]
    return any(moved)


def _sort(graph: GraphProto | FunctionProto, outer: ChainMap[str, int], depth: int) -> bool:
    if depth > limits.BODY_DEPTH:
        raise Refusal(TOO_DEEP)
    nodes = list(graph.node)
    producer = _producers(graph, nodes)
    scope = outer.new_child(producer)
    moved, in_order, edges = False, True, []
    for index, node in enumerate(nodes):
        if not node.op_type or (not node.output and walk.is_constant(node)):
            raise Refusal(f"node {node.name!r} lacks its operator or its output. {_REPAIR}")
        reads = node.input[:]
        for body in walk.bodies(node) if node.attribute else ():
            moved |= _sort(body, scope, depth + 1)
            reads = walk.reads(node)
        for name in filter(None, reads):
            source = producer.get(name, _GIVEN)
            if source != _GIVEN:
                edges.append((source, index))
                in_order &= source < index
            elif name not in scope:
                raise _dangling(f"node {node.name!r} reads", name)
    for output in graph.output:
        name = output if isinstance(output, str) else output.name
        if name not in scope:
            raise _dangling(f"graph {graph.name!r} has the output", name)
    if not in_order:
        rank = _ranks([node.name for node in nodes], edges, "nodes")
        graph.node.sort(key=lambda node: rank[node.name])
    return moved or not in_order


def _producers(graph: GraphProto | FunctionProto, nodes: list[NodeProto]) -> dict[str, int]:
    if isinstance(graph, GraphProto):
        inputs = [info.name for info in graph.input]
        constants = [tensor.name for tensor in graph.initializer]
        constants += [sparse.values.name for sparse in graph.sparse_initializer]
    else:
        inputs, constants = list(graph.input), []
    for kind, names in (("inputs", inputs), ("initializers", constants)):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise Refusal(f"several {kind} are named {twice[0]!r}. {_REPAIR}")
    producer = dict.fromkeys(inputs + constants, _GIVEN)
    for index, node in enumerate(nodes):
        for name in filter(None, node.output[:]):
            if name in producer:
                first = producer[name]
                other = "an input or initializer" if first == _GIVEN else repr(nodes[first].name)
                raise Refusal(
                    f"tensor {name!r} is defined twice, by {other} and by node {node.name!r}. "
                    f"{_REPAIR}"
                )
            producer[name] = index
    return producer


def _dangling(user: str, name: str) -> Refusal:
    return Refusal(f"{user} {name!r}, which no node, input or initializer defines. {_REPAIR}")


def _ranks(names: Sequence[str], edges: Iterable[tuple[int, int]], what: str) -> dict[str, int]:
    """Each name's place in the topological order that is nearest to the given order."""
    digraph: nx.DiGraph[int] = nx.DiGraph(edges)
    digraph.add_nodes_from(range(len(names)))
    try:
        order = list(nx.lexicographical_topological_sort(digraph))
    except nx.NetworkXUnfeasible:
        parts = (part for part in nx.strongly_connected_components(digraph) if len(part) > 1)
        cycle = sorted(next(parts, None) or nx.nodes_with_selfloops(digraph))
        raise Refusal(
            f"it has a cycle through the {what} {listing(names[at] for at in cycle)}. {_REPAIR}"
        ) from None
    return {names[index]: rank for rank, index in enumerate(order)}


def _check_calls(model: ModelProto) -> None:
    """Refuse local functions whose expansion would never end, or not in time."""
    if not (number := walk.function_positions(model)):
        return
    graphs: list[GraphProto | FunctionProto] = [*model.functions, model.graph]
    calls = [[number.get(walk.callee(n)) for n in walk.nested_nodes(each.node)] for each in graphs]
    edges = [(to, at) for at, called in enumerate(calls) for to in called if to is not None]
    names = [f"{graph.name} (number {index})" for index, graph in enumerate(graphs)]
    rank = _ranks(names, edges, "functions")
    size: dict[int | None, int] = {None: 1}
    depth: dict[int | None, int] = {None: -1}
    for at in sorted(range(len(graphs)), key=lambda index: rank[names[index]]):
        size[at] = sum(size[callee] for callee in calls[at])
        depth[at] = 1 + max((depth[callee] for callee in calls[at]), default=-1)
        if size[at] > limits.INLINED_NODES or depth[at] > limits.BODY_DEPTH:
            raise Refusal(
                f"its functions call each other more than {limits.BODY_DEPTH} deep, or expand to "
                f"more than {limits.INLINED_NODES:,} nodes, which is the limit. Export only "
                "a part of it."
            )
