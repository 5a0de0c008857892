"""Puts a branch, one trip of a body, or a function in the place of the node that holds it.

Node names stay as they are, which is why `onnx.inliner` will not do.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TypeAlias

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import add_initializer
from reducer.graph.loops import Evaluate, constant_node, with_trips
from reducer.graph.recording import Recording
from reducer.graph.scopes import MAIN, Scope, calls_of, function_of, scope_around
from reducer.graph.store import Array, Handle, Value
from reducer.graph.types import type_of

_Operand: TypeAlias = "str | Value"
"""What a body is given: the name of a tensor, or else a value."""


def inline_branch(case: Case, name: str, branch: int) -> ModelProto:
    """The model with the If `name`, at any depth, replaced by its first or second body."""
    model, scope, node = _found_in_copy(case, name)
    body = deepcopy(walk.bodies(node)[branch])
    _splice(model, scope, name, Scope(body, (name, branch)), [], list(node.output))
    return model


def inline_call(case: Case, name: str) -> ModelProto:
    """The model with a call replaced by the function's nodes.

    A function that is also called elsewhere stays, and the names of its nodes then occur twice.
    """
    model, scope, call = _found_in_copy(case, name)
    function = function_of(model, call)
    assert function is not None
    body = deepcopy(function)
    given = {each.name: each for each in (*body.attribute_proto, *call.attribute)}
    for node in list(walk.nested_nodes(body.node)):
        for at, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                own_name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = own_name
            elif attribute.ref_attr_name:
                del node.attribute[at]
    root = scope
    while root.parent:
        root = root.parent
    imports = (root.proto if isinstance(root.proto, FunctionProto) else model).opset_import
    known = {opset.domain for opset in imports}
    imports.extend(opset for opset in body.opset_import if opset.domain not in known)
    operands = [*call.input, *[""] * (len(body.input) - len(call.input))]
    results = list(call.output)
    if len(calls_of(model, function)) == 1:
        del function.node[:]  # frees its tensors' names
        del function.input[:]
    _splice(model, scope, name, Scope(body, (name, 0)), operands, results)
    return model


def inline_trip(
    recording: Recording, name: str, trip: int, evaluate: Evaluate
) -> tuple[ModelProto, dict[str, Handle]] | None:
    """The model with a top-level Loop or Scan replaced by one trip, and its new inputs.

    All that the body returns becomes an output. None if the values of that trip are unknown.
    """
    case, node = recording.case, recording.flow.nodes[name]
    seen = (_loop_inputs if node.op_type == "Loop" else _scan_inputs)(
        recording, node, trip, evaluate
    )
    body = deepcopy(walk.bodies(node)[0])
    if seen is None or len(seen) != len(body.input):
        return None
    model, inputs = case.copy_model(), {}
    graph, taken = model.graph, walk.tensor_names(case.model)
    outside = taken - {info.name for info in body.input} | set(recording.flow.producer)
    outside |= {info.name for info in graph.input} | walk.initializer_names(graph)

    def feed(wanted: str, value: Value, declared: TypeProto | None = None) -> str:
        found = type_of(value, declared)
        graph.input.add(name=wanted, type=found or declared)
        inputs[wanted] = case.store.put_value(value)
        return wanted

    operands = [
        each
        if isinstance(each, str)
        else feed(walk.fresh_name(info.name, outside), each, info.type)
        for info, each in zip(body.input, seen, strict=True)
    ]
    skipped = int(node.op_type == "Loop")  # the condition comes first, and stays within the Loop
    carried = carried_count(node)
    stacked = [tensor for tensor in node.output[carried:] if tensor]
    for tensor in stacked:
        if tensor in recording.flow.consumers:
            if not recording.has(tensor):
                return None
            feed(tensor, recording.value(tensor))
    walk.remove(graph.output, lambda info: info.name in stacked)
    results = [""] * skipped + list(node.output[:carried])
    made = _splice(model, Scope(graph, MAIN), name, Scope(body, (name, 0)), operands, results)
    for info, tensor in zip(body.output, made, strict=True):
        if tensor not in recording.flow.consumers and tensor not in case.output_names:
            graph.output.add(name=tensor, type=info.type)
    return model, inputs


def inline_nested_trip(case: Case, name: str, seen: Mapping[str, Array]) -> ModelProto | None:
    """The model with a Loop or Scan inside a body replaced by its first trip.

    `seen` has the items that a Scan's body was given. None if one is missing, or if a result that
    stacks all the trips is used.
    """
    model, scope, node = _found_in_copy(case, name)
    body = deepcopy(walk.bodies(node)[0])
    is_loop, carried = node.op_type == "Loop", carried_count(node)
    if scope.used.intersection(node.output[carried:]):
        return None
    inner = Scope(body, (name, 0))
    fixed = inner.inputs[:2] if is_loop else inner.inputs[carried:]
    if is_loop:
        seen = dict(zip(fixed, (np.array(0, np.int64), np.array(True)), strict=True))
    read = inner.used
    if not all(tensor in seen for tensor in read.intersection(fixed)):
        return None
    body.initializer.extend(case.store.put(seen[t], t) for t in fixed if t in read)
    walk.remove(body.input, lambda info: info.name in fixed)
    operands = node.input[2:] if is_loop else node.input[:carried]
    _splice(model, scope, name, inner, operands, [""] * is_loop + node.output[:carried])
    return model


def is_repeating(case: Case, node: NodeProto) -> bool:
    """A Loop or a Scan, but not the Scan of opset 8, which has a batch axis and other operands."""
    opsets = case.model.opset_import
    old = any(each.domain in walk.STANDARD_DOMAINS and each.version < 9 for each in opsets)
    return walk.is_standard(node, "Loop") or (walk.is_standard(node, "Scan") and not old)


def carried_count(node: NodeProto) -> int:
    """How many values a Loop or Scan hands from trip to trip."""
    if node.op_type == "Loop":
        return len(node.input) - 2
    return len(node.input) - int(helper.get_node_attr_value(node, "num_scan_inputs"))


def scan_axes(node: NodeProto) -> list[tuple[str, int, bool]]:
    """Each tensor that a Scan runs over, along which axis, and whether backwards."""
    names = node.input[carried_count(node) :]
    given = {attribute.name: list(attribute.ints) for attribute in node.attribute}
    axes = given.get("scan_input_axes") or [0] * len(names)
    backwards = given.get("scan_input_directions") or [0] * len(names)
    return list(zip(names, axes, map(bool, backwards), strict=True))


def _found_in_copy(case: Case, name: str) -> tuple[ModelProto, Scope, NodeProto]:
    model = case.copy_model()
    scope = scope_around(model, name)
    assert scope is not None
    return model, scope, scope.node(name)


def _loop_inputs(
    recording: Recording, node: NodeProto, trip: int, evaluate: Evaluate
) -> list[_Operand] | None:
    counters: list[_Operand] = [np.array(trip, np.int64), np.array(True)]
    if trip == 0:
        return [*counters, *node.input[2:]]
    values = evaluate(_up_to(with_trips(recording.case, {node.name: trip}), node.name))
    states = node.output[: carried_count(node)]
    if values is None or not all(name in values for name in states):
        return None
    return [*counters, *(values[name] for name in states)]


def _scan_inputs(
    recording: Recording, node: NodeProto, trip: int, evaluate: Evaluate
) -> list[_Operand] | None:
    carried = carried_count(node)
    states: list[_Operand] = list(node.input[:carried])
    items: list[_Operand] = []
    earlier = {}
    for position, (name, axis, backwards) in enumerate(scan_axes(node), carried):
        whole = recording.value(name) if recording.has(name) else None
        if not isinstance(whole, np.ndarray) or trip >= whole.shape[axis]:
            return None
        order = np.arange(whole.shape[axis])[:: -1 if backwards else 1]
        items.append(np.asarray(whole.take(order[trip], axis)))
        earlier[position] = whole.take(np.sort(order[:trip]), axis)
    if trip and carried:
        probe = _up_to(recording.case, node.name)
        taken = walk.tensor_names(probe.model)
        for position, array in earlier.items():
            probe.model.graph.node[-1].input[position] = fresh = walk.fresh_name("earlier", taken)
            add_initializer(probe.model, probe.store.put(array, fresh))
        values = evaluate(probe)
        if values is None or not all(name in values for name in node.output[:carried]):
            return None
        states = [values[name] for name in node.output[:carried]]
    return states + items


def _up_to(case: Case, name: str) -> Case:
    """The case as far as a Loop or Scan, whose carried values are the outputs."""
    model = case.copy_model()
    graph = model.graph
    at = next(at for at, node in enumerate(graph.node) if node.name == name)
    node = graph.node[at]
    del graph.node[at + 1 :], graph.output[:], graph.value_info[:]
    returned = walk.bodies(node)[0].output[node.op_type == "Loop" :]
    for position, (tensor, info) in enumerate(zip(node.output, returned, strict=False)):
        if tensor and (position < carried_count(node) or not graph.output):
            output = graph.output.add(name=tensor, type=info.type)
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
    return case.with_model(model)


def _splice(
    model: ModelProto,
    scope: Scope,
    name: str,
    body: Scope,
    operands: Sequence[str],
    results: Sequence[str],
) -> list[str]:
    """Replace the node `name` by a detached `body`. Returns the new names of the body's outputs."""
    node_names = {node.name for node in (*walk.all_nodes(model), *walk.nested_nodes(body.nodes))}
    del scope.node(name).attribute[:]
    taken = walk.tensor_names(model)
    held = list(body.proto.initializer) if isinstance(body.proto, GraphProto) else []
    nodes = [constant_node(tensor.name, tensor, node_names) for tensor in held] + list(body.nodes)
    made = [tensor for node in nodes for tensor in walk.writes(node)]
    renames = dict(zip(body.inputs, operands, strict=False))
    for inner, outer in zip(body.outputs, results, strict=False):
        if outer and inner in made:
            renames.setdefault(inner, outer)
    nested = [graph for node in walk.nested_nodes(nodes) for graph in walk.bodies(node)]
    deeper = {tensor for graph in nested for tensor in walk.defined_in(graph) if tensor}
    clashes = deeper & taken
    spoken_for = taken | deeper | set(made)
    for tensor in [*made, *sorted(clashes)]:
        if tensor in taken and tensor not in renames:
            renames[tensor] = walk.fresh_name(tensor, spoken_for)
    _rename_throughout(nodes, nested, renames)
    outputs = [renames.get(tensor, tensor) for tensor in body.outputs]
    aliases = {new: old for new, old in zip(results, outputs, strict=False) if new and new != old}
    nodes += [
        helper.make_node("Identity", [old], [new], walk.fresh_name(name, node_names))
        for new, old in aliases.items()
        if new in scope.outputs and scope.key != MAIN
    ]
    scope.replace(name, nodes)
    walk.redirect(scope.nodes, aliases)
    if scope.key == MAIN:
        for at, tensor in enumerate(scope.outputs):
            scope.set_output(at, aliases.get(tensor, tensor))
    return outputs


def _rename_throughout(
    nodes: Sequence[NodeProto], nested: Sequence[GraphProto], renames: Mapping[str, str]
) -> None:
    for node in walk.nested_nodes(nodes):
        node.input[:] = [renames.get(name, name) for name in node.input]
        node.output[:] = [renames.get(name, name) for name in node.output]
    for graph in nested:
        for info in (*graph.input, *graph.output, *graph.value_info):
            info.name = renames.get(info.name, info.name)
        for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer)):
            tensor.name = renames.get(tensor.name, tensor.name)
