"""Brings a model into the form that converting needs, without changing what it computes."""

import contextlib

from onnx import GraphProto, ModelProto, TensorProto

from reducer.files.models.structure import name_nodes
from reducer.graph import walk
from reducer.graph.element_types import TypeConflict, element_types
from reducer.graph.opsets import OPTIONAL_INPUTS_IR, in_opset, opset_of
from reducer.graph.store import is_stored
from reducer.graph.types import with_functions_inlined, with_types


def prepared(original: ModelProto) -> ModelProto:
    """A copy with no local functions, no Casts that do nothing, and one tensor for each name."""
    model = ModelProto()
    model.CopyFrom(with_functions_inlined(original))
    name_nodes(list(walk.all_nodes(model)))
    _rename_in_bodies(model)
    _unlist_weights(model)
    floats = float_tensors(model)
    for graph in reversed(list(walk.all_graphs(model))):
        _bypass_idle_casts(graph, floats, outputs_of(model))
    return model


def with_opset(model: ModelProto, version: int) -> ModelProto:
    """The model itself if it has this opset or a later one, or cannot be brought to it."""
    if opset_of(model) >= version or (newer := in_opset(model, version)) is None:
        return model
    name_nodes(list(walk.all_nodes(newer)))
    _rename_in_bodies(newer)
    return newer


def float_tensors(model: ModelProto) -> set[str]:
    """Those of float32, in the graph and its bodies."""
    types: dict[str, int] = {}
    with contextlib.suppress(TypeConflict):  # inference gives up behind another domain's operator
        types = element_types(model)
    for graph in walk.all_graphs(with_types(model) or model):
        for info in (*graph.value_info, *graph.input, *graph.output):
            code, kind = info.type.tensor_type.elem_type, info.type.WhichOneof("value")
            if code or kind not in (None, "tensor_type"):
                types[info.name] = code
    return {name for name, code in types.items() if code == TensorProto.FLOAT}


def outputs_of(model: ModelProto) -> set[str]:
    return {info.name for graph in walk.all_graphs(model) for info in graph.output}


def drop_unused_weights(model: ModelProto) -> None:
    used = {name for node in walk.all_nodes(model) for name in node.input}
    used |= outputs_of(model) | {info.name for info in model.graph.input}
    for graph in walk.all_graphs(model):
        walk.remove(graph.initializer, lambda tensor: tensor.name not in used)
        walk.remove(graph.node, lambda node: walk.is_constant(node) and node.output[0] not in used)
        defined = walk.defined_in(graph)
        walk.remove(graph.value_info, lambda info: info.name not in defined)  # noqa: B023


def _rename_in_bodies(model: ModelProto) -> None:
    """Two bodies may use one name, for tensors of different types."""
    taken, seen = walk.tensor_names(model), set[str]()
    for graph in walk.all_graphs(model):
        local = walk.defined_in(graph) - {""}
        renames = {name: walk.fresh_name(name, taken) for name in sorted(local & seen)}
        seen |= local
        if not renames:
            continue
        walk.redirect(graph.node, renames)
        for node in graph.node:
            node.output[:] = [renames.get(name, name) for name in node.output]
        sparse = [each.values for each in graph.sparse_initializer]
        for part in (graph.input, graph.output, graph.value_info, graph.initializer, sparse):
            for named in part:
                named.name = renames.get(named.name, named.name)


def _unlist_weights(model: ModelProto) -> None:
    """A weight that callers may also feed would have to stay float32, and nothing be saved."""
    all_listed = model.ir_version < OPTIONAL_INPUTS_IR
    weights = {each.name for each in model.graph.initializer if all_listed or is_stored(each)}
    walk.remove(model.graph.input, lambda info: info.name in weights)
    model.ir_version = max(model.ir_version, OPTIONAL_INPUTS_IR)


def _bypass_idle_casts(graph: GraphProto, floats: set[str], outputs: set[str]) -> None:
    sources: dict[str, str] = {}
    for node in graph.node:
        is_idle = walk.is_standard(node, "Cast") and floats >= {*node.input, *node.output}
        if is_idle and node.output[0] not in outputs:
            sources[node.output[0]] = sources.get(node.input[0], node.input[0])
    walk.remove(graph.node, lambda node: not sources.keys().isdisjoint(node.output))
    walk.redirect(graph.node, sources)
