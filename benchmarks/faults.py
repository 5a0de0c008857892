"""Plants real ONNX Runtime bugs in a graph. Each function returns the nodes that show its bug."""

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper


def plant_fourth_power(graph: GraphProto) -> list[str]:
    """The middle LayerNorm gets the exponent 4, and is fused as if that were 2."""
    readers = {name: node for node in reversed(graph.node) for name in node.input}
    writers = {name: node for node in graph.node for name in node.output}
    powers = [
        node
        for node in graph.node
        if node.op_type == "Pow" and readers[node.output[0]].op_type == "ReduceMean"
    ]
    power = powers[len(powers) // 2]
    power.input[1] = _constant(graph, "planted_exponent", 4)
    centred = writers[power.input[0]]
    pattern = [writers[centred.input[1]], centred, power]
    for _ in ("ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"):
        pattern.append(readers[pattern[-1].output[0]])
    return [node.name for node in pattern]


def plant_relu_clip(graph: GraphProto, after: NodeProto, share: float = 1.0) -> list[str]:
    """Clips a tensor to its own maximum, which should change nothing.

    The Relu on that bound is mistaken for one on the data, so negative values are lost. Only
    `share` of the tensor goes that way, which sets how much the fault shows.
    """
    result, after.output[0] = after.output[0], "planted_x"
    nodes = [
        _node("ReduceMax", ["planted_x"], "planted_top", keepdims=0),
        _node("Relu", ["planted_top"], "planted_relu"),
        _node("Clip", ["planted_x", "", "planted_relu"], "planted_clip"),
        _node("Sub", ["planted_clip", "planted_x"], "planted_loss"),
        _node("Mul", ["planted_loss", _constant(graph, "planted_share", share)], "planted_part"),
        _node("Add", ["planted_x", "planted_part"], result),
    ]
    _insert(graph, after, nodes)
    return ["planted_relu", "planted_clip"]


def plant_cast_div_mul(graph: GraphProto, after: NodeProto) -> list[str]:
    """A no-op Cast is removed, and the rewrite of x * (1 / z) still refers to it: an error."""
    result, after.output[0] = after.output[0], "planted_x"
    nodes = [
        _node("Cosh", ["planted_x"], "planted_z"),
        _node("Cast", ["planted_x"], "planted_cast", to=TensorProto.FLOAT),
        _node("Div", [_constant(graph, "planted_one", 1), "planted_z"], "planted_div"),
        _node("Mul", ["planted_cast", "planted_div"], "planted_mul"),
        _node("Add", ["planted_x", "planted_mul"], result),
    ]
    _insert(graph, after, nodes)
    return ["planted_cast", "planted_div", "planted_mul"]


def middle_node(graph: GraphProto, operator: str) -> NodeProto:
    matches: list[NodeProto] = [node for node in graph.node if node.op_type == operator]
    return matches[len(matches) // 2]


def _node(operator: str, inputs: Sequence[str], output: str, **attributes: int) -> NodeProto:
    node = helper.make_node(operator, inputs, [output], output)
    node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    return node


def _constant(graph: GraphProto, name: str, value: float) -> str:
    graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
    return name


def _insert(graph: GraphProto, after: NodeProto, nodes: Sequence[NodeProto]) -> None:
    position = next(at for at, node in enumerate(graph.node) if node.name == after.name)
    for offset, node in enumerate(nodes, 1):
        graph.node.insert(position + offset, node)
