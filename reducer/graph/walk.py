"""Walks over a model's protobuf: its bodies, nodes, tensors and names.

Short repeated fields are sliced, as iterating over one ends in an exception, which takes longer.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence
from typing import Any

from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

STANDARD_DOMAINS = ("", "ai.onnx")
_GRAPH, _GRAPHS = AttributeProto.GRAPH, AttributeProto.GRAPHS
_TENSOR, _TENSORS = AttributeProto.TENSOR, AttributeProto.TENSORS


def is_constant(node: NodeProto) -> bool:
    return node.op_type == "Constant" and node.domain in STANDARD_DOMAINS


def is_standard(node: NodeProto, *op_types: str) -> bool:
    return node.op_type in op_types and node.domain in STANDARD_DOMAINS


def listed_constant(node: NodeProto) -> TensorProto | None:
    """As a tensor, the value of a Constant that gives it as plain numbers (`value_ints`...)."""
    if not is_constant(node) or len(node.attribute) != 1 or node.attribute[0].ref_attr_name:
        return None
    attribute = node.attribute[0]
    if attribute.name not in ("value_int", "value_ints", "value_float", "value_floats"):
        return None
    kind = TensorProto.INT64 if "int" in attribute.name else TensorProto.FLOAT
    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return helper.make_tensor("", kind, [len(value)], value)
    return helper.make_tensor("", kind, [], [value])


def bodies(node: NodeProto) -> list[GraphProto]:
    """The graphs that a node holds directly, such as an If's branches."""
    found = []
    for attribute in node.attribute[:]:
        if (kind := attribute.type) == _GRAPH and not attribute.ref_attr_name:
            found.append(attribute.g)
        elif kind == _GRAPHS:
            found += attribute.graphs
    return found


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and those in their bodies, at any depth."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from nested_nodes(body.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Every node of the graph, its bodies and the local functions."""
    yield from nested_nodes(model.graph.node)
    for function in model.functions:
        yield from nested_nodes(function.node)


def all_graphs(model: ModelProto) -> Iterator[GraphProto]:
    yield model.graph
    for node in all_nodes(model):
        yield from bodies(node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor that the model holds, as an initializer or in an attribute."""
    yield from _initializers(model.graph)
    for node in all_nodes(model):
        for attribute in node.attribute[:]:
            if (kind := attribute.type) == _TENSOR and not attribute.ref_attr_name:
                yield attribute.t
            elif kind == _TENSORS:
                yield from attribute.tensors
        for body in bodies(node):
            yield from _initializers(body)


def _initializers(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield sparse.values
        yield sparse.indices


def callee(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def function_positions(model: ModelProto) -> dict[tuple[str, str, str], int]:
    """Where each local function stands in the model, by the `callee` of its calls."""
    return {(each.domain, each.name, each.overload): at for at, each in enumerate(model.functions)}


def count_nodes(model: ModelProto) -> int:
    """The size that we report: nodes in bodies and functions count, Constant nodes do not."""
    return sum(not is_constant(node) for node in all_nodes(model))


def initializer_names(graph: GraphProto) -> set[str]:
    return {tensor.name for tensor in graph.initializer} | {
        sparse.values.name for sparse in graph.sparse_initializer
    }


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that a caller must feed: those without an initializer, in graph order."""
    initialized = initializer_names(graph)
    return [info for info in graph.input if info.name not in initialized]


def reads(node: NodeProto) -> list[str]:
    """The tensors that a node needs: its operands, then the names that its bodies capture."""
    return [*filter(None, node.input[:]), *captures(node)]


def writes(node: NodeProto) -> list[str]:
    return [*filter(None, node.output[:])]


def captures(node: NodeProto) -> list[str]:
    """The names from enclosing graphs that a node's bodies use."""
    captured: dict[str, None] = {}
    for body in bodies(node):
        local = defined_in(body)
        used = [name for inner in body.node for name in reads(inner)]
        used += [info.name for info in body.output]
        captured.update((name, None) for name in used if name not in local)
    return list(captured)


def rename_captures(node: NodeProto, renames: Mapping[str, str]) -> None:
    """Make a node's bodies capture other tensors, in place. Shadowed names are left alone."""
    for body in bodies(node):
        local = defined_in(body)
        visible = {old: new for old, new in renames.items() if old not in local}
        redirect(body.node, visible)
        for info in body.output:
            info.name = visible.get(info.name, info.name)


def redirect(nodes: Iterable[NodeProto], renames: Mapping[str, str]) -> None:
    """Make nodes read other tensors, in place."""
    for node in nodes:
        node.input[:] = [renames.get(name, name) for name in node.input]
        rename_captures(node, renames)


def remove(items: MutableSequence[Any], doomed: Callable[[Any], bool]) -> None:
    """Delete from a repeated field, in place."""
    for at in reversed(range(len(items))):
        if doomed(items[at]):
            del items[at]


def tensor_names(model: ModelProto) -> set[str]:
    """Every tensor name that is defined anywhere in the model."""
    names = {name for node in all_nodes(model) for name in writes(node)}
    for graph in all_graphs(model):
        names |= initializer_names(graph) | {info.name for info in graph.input}
    return names.union(*(function.input for function in model.functions))


def fresh_name(wanted: str, taken: set[str]) -> str:
    """`wanted`, numbered if it is taken. The name is added to `taken`."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name


def defined_in(graph: GraphProto) -> set[str]:
    produced = {name for node in graph.node for name in node.output}
    return produced | initializer_names(graph) | {info.name for info in graph.input}
