"""Adds and drops, in place, what passes between a wrapper and its bodies.

A wrapper is an If, a Loop, a Scan, or the only call of a local function.
"""

from collections.abc import Callable

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.inline import carried_count
from reducer.graph.loops import constant_node
from reducer.graph.scopes import Scope, function_of
from reducer.graph.store import Array, element_type


def drop_result(model: ModelProto, node: NodeProto, at: int) -> None:
    """Drop a wrapper's result. A carried value stays at what it was on the first trip."""
    if function := function_of(model, node):
        del function.output[at]
    elif node.op_type == "If":
        for body in walk.bodies(node):
            del body.output[at]
    else:
        (body,) = walk.bodies(node)
        is_loop, carried = node.op_type == "Loop", carried_count(node)
        del body.output[at + is_loop]
        if at < carried:
            position, inner = at + 2 * is_loop, Scope(body, (node.name, 0))
            name, first = body.input[position].name, node.input[position]
            del body.input[position], node.input[position]
            walk.redirect(body.node, {name: first})
            if name in inner.outputs:  # a body cannot return a tensor from outside
                copy = walk.fresh_name(name, {each.name for each in walk.all_nodes(model)})
                body.node.append(helper.make_node("Identity", [first], [name], copy))
        else:
            _edit_lists(node, "scan_output_", lambda entries: entries.pop(at - carried))
    del node.output[at]


def drop_operand(model: ModelProto, node: NodeProto, at: int) -> None:
    """Drop an operand of a call, or a scanned one of a Scan, that the body does not read."""
    if function := function_of(model, node):
        del function.input[at]
    else:
        carried = carried_count(node)
        del walk.bodies(node)[0].input[at]
        _edit_lists(node, "scan_input_", lambda entries: entries.pop(at - carried))
        next(each for each in node.attribute if each.name == "num_scan_inputs").i -= 1
    del node.input[at]


def add_result(
    model: ModelProto,
    node: NodeProto,
    body: Scope,
    tensor: str,
    value: Array,
    put: Callable[[Array], TensorProto],
) -> None:
    """Make a top-level wrapper return `tensor` of its `body` too, as an output of the model."""
    tensors, kind = walk.tensor_names(model), element_type(value)
    unsized = [None] * value.ndim
    if isinstance(body.proto, FunctionProto):
        del body.proto.output[len(node.output) :]
        body.proto.output.append(tensor)
    else:
        for at, graph in enumerate(walk.bodies(node)):
            name = tensor if at == body.key[1] else walk.fresh_name(f"{tensor}_else", tensors)
            if name != tensor:
                names = {each.name for each in walk.all_nodes(model)}
                graph.node.append(constant_node(name, put(np.zeros_like(value)), names))
            graph.output.append(helper.make_tensor_value_info(name, kind, unsized))
        _edit_lists(node, "scan_output_", lambda entries: entries.append(0))
    node.output.append(walk.fresh_name(f"{tensor}_out", tensors))
    stacked = [None] * walk.is_standard(node, "Loop", "Scan")
    model.graph.output.append(
        helper.make_tensor_value_info(node.output[-1], kind, stacked + unsized)
    )


def _edit_lists(node: NodeProto, prefix: str, edit: Callable[[list[int]], object]) -> None:
    """A Scan's lists of axes and directions have an entry per scanned input or output."""
    for at, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.name.startswith(prefix):
            entries = list(attribute.ints)
            edit(entries)
            attribute.ints[:] = entries
            if not entries:
                del node.attribute[at]
