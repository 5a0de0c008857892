"""Takes every name and note out of a case, and says which of its numbers may still be private."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.case import SMALL_INTEGER, Case
from reducer.graph.clutter import drop_metadata, messages_in
from reducer.graph.dtypes import is_string
from reducer.graph.roles import Roles
from reducer.graph.sources import sources_of
from reducer.graph.store import Store, is_stored, tensors_in

_FEW_VALUES = 16
"""More small integers than this may be a quantized weight or a mask, unless all are the same."""


class _Names(dict[str, str]):
    """Hands out `prefix0`, `prefix1`... in the order of first use. No name stays no name."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def __missing__(self, old: str) -> str:
        return self.setdefault(old, f"{self.prefix}{len(self)}") if old else ""

    def all(self, names: Iterable[str]) -> list[str]:
        return [self[name] for name in names]


def anonymize(case: Case) -> tuple[Case, dict[str, str], dict[str, str]]:
    """The case renamed and without metadata, and the new name of each node and each tensor."""
    model = case.copy_model()
    drop_metadata(model)
    _rename_functions(model)
    nodes, tensors, symbols = _Names("n"), _Names("t"), _Names("d")
    tensors.all(info.name for info in model.graph.input)
    for node in walk.all_nodes(model):
        node.name = nodes[node.name]
        node.input[:], node.output[:] = tensors.all(node.input), tensors.all(node.output)
    for function in model.functions:
        function.input[:] = tensors.all(function.input)
        function.output[:] = tensors.all(function.output)
    for number, graph in enumerate(walk.all_graphs(model)):
        graph.name = f"g{number}"
    for message in messages_in(model):
        if isinstance(message, onnx.ValueInfoProto | TensorProto) and message.name:
            message.name = tensors[message.name]
        elif isinstance(message, onnx.TensorShapeProto.Dimension) and message.dim_param:
            message.dim_param = symbols[message.dim_param]
    inputs = {tensors[name]: handle for name, handle in case.inputs.items()}
    return Case(model, inputs, case.store), dict(nodes), dict(tensors)


def original_values_left(case: Case) -> list[str]:
    """The tensors of `case` whose values may stem from the user's weights or inputs.

    A value that was computed, cropped or rounded cannot be traced by comparing, so all that is
    not plain counts: anything but a few small integers, or one of them repeated. Shapes and axes
    do not count.
    """
    structural = Roles(case.model).structural
    held: list[tuple[str, TensorProto]] = [
        (source.name, source.tensor)
        for source in sources_of(case)
        if source.name not in structural
        or source.tensor.data_type != TensorProto.INT64
        or source.size > _FEW_VALUES
    ]
    for info in case.model.graph.input:
        if info.type.HasField("map_type"):  # its keys are no source
            held += [(info.name, tensor) for tensor in tensors_in(case.inputs[info.name])]
    for graph in walk.all_graphs(case.model):
        held += [(sparse.values.name, sparse.values) for sparse in graph.sparse_initializer]
    for node in walk.all_nodes(case.model):
        if not (walk.is_constant(node) and node.output[0] in structural):
            name = next(iter(walk.writes(node)), node.name)
            held += [(name, t) for each in node.attribute for t in _data_in(each, node)]
    return list(dict.fromkeys(name for name, tensor in held if not _is_plain(tensor, case.store)))


def _data_in(attribute: onnx.AttributeProto, node: onnx.NodeProto) -> list[TensorProto]:
    """Weights that hide in an attribute, as those of tree ensembles and vocabularies do."""
    found = [*attribute.tensors, *(sparse.values for sparse in attribute.sparse_tensors)]
    if attribute.HasField("t"):
        found.append(attribute.t)
    if attribute.HasField("sparse_tensor"):
        found.append(attribute.sparse_tensor.values)
    lists: dict[int, Any] = {TensorProto.FLOAT: attribute.floats}
    if attribute.name != "activations":
        lists[TensorProto.STRING] = attribute.strings
    if attribute.name == "value_string":
        lists[TensorProto.STRING] = [attribute.s]
    if node.domain == "ai.onnx.ml":
        lists[TensorProto.INT64] = attribute.ints
    return found + [helper.make_tensor("", k, [len(v)], list(v)) for k, v in lists.items() if v]


def _is_plain(tensor: TensorProto, store: Store) -> bool:
    array = store.get(tensor).reshape(-1)
    if is_string(array.dtype):
        return array.size <= _FEW_VALUES and all(len(text) <= 1 for text in array)
    if array.size > _FEW_VALUES:
        head = array[:_FEW_VALUES]  # nearly always settles it, without reading a stored tensor
        if (is_stored(tensor) and (head != head[0]).any()) or (array != array[0]).any():
            return False
        array = array[:1]
    return bool(np.isin(array.astype(complex), range(-SMALL_INTEGER, SMALL_INTEGER + 1)).all())


def _rename_functions(model: ModelProto) -> None:
    """Local functions, their domains and their attributes. Other operators keep their meaning."""
    local = walk.function_positions(model)
    nodes = list(walk.all_nodes(model))
    foreign = {n.domain for n in nodes if walk.callee(n) not in local}
    private = {each.domain for each in model.functions} - foreign - set(walk.STANDARD_DOMAINS)
    domains, attributes = _Names("local"), _Names("a")
    domains.all(sorted(private))
    for node in nodes:
        is_call = (key := walk.callee(node)) in local
        for attribute in node.attribute:
            if attribute.ref_attr_name:
                attribute.ref_attr_name = attributes[attribute.ref_attr_name]
            if is_call:
                attribute.name = attributes[attribute.name]
        if is_call:
            node.domain, node.op_type = domains.get(node.domain, node.domain), f"F{local[key]}"
            node.ClearField("overload")
    for at, function in enumerate(model.functions):
        function.domain, function.name = domains.get(function.domain, function.domain), f"F{at}"
        function.ClearField("overload")
        function.attribute[:] = attributes.all(function.attribute)
        for attribute in function.attribute_proto:
            attribute.name = attributes[attribute.name]
    for imports in (model.opset_import, *(each.opset_import for each in model.functions)):
        for opset in imports:
            opset.domain = domains.get(opset.domain, opset.domain)
