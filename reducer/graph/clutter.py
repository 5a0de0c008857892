"""Removes, in place, the parts of a model that do not change what it computes."""

from collections.abc import Callable, Collection, Iterator, MutableSequence
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, ModelProto, NodeProto, helper

from reducer.graph import walk
from reducer.graph.cut import drop_unused_functions
from reducer.graph.sources import constant_tensor
from reducer.graph.surgery import used_names

_NOTES = frozenset(
    {"denotation", "doc_string", "metadata_props", "quantization_annotation", "training_info"}
    | {"producer_name", "producer_version", "model_version"}
    | {"configuration", "device_configurations"}
)


def messages_in(message: Message) -> Iterator[Any]:
    """A message and all those within it. A caller may clear fields as it goes."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            value = getattr(message, field.name)
            if not isinstance(value, Message):
                for item in value:
                    yield from messages_in(item)
            elif message.HasField(field.name):
                yield from messages_in(value)


def drop_metadata(model: ModelProto) -> None:
    model.ClearField("domain")
    for message in messages_in(model):
        for name in _NOTES.intersection(message.DESCRIPTOR.fields_by_name):
            message.ClearField(name)
    for node in walk.all_nodes(model):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                attribute.t.ClearField("name")


def drop_private_notes(model: ModelProto, is_private: Callable[[str], bool]) -> None:
    """Exporters leave stack traces in doc strings and metadata, and name a graph after its file.

    Nothing tells where a path with spaces ends, so any note with a slash in it goes whole.
    """

    def tells(text: str) -> bool:
        return bool(text) and ("/" in text or "\\" in text or is_private(text))

    for message in messages_in(model):
        for name in ("doc_string", "producer_name", "producer_version"):
            if tells(getattr(message, name, "")):
                message.ClearField(name)
        if entries := getattr(message, "metadata_props", None):
            _remove(entries, [is_private(each.key) or tells(each.value) for each in entries])
    if tells(model.graph.name):
        model.graph.name = "model"


def drop_value_info(model: ModelProto) -> None:
    for graph in walk.all_graphs(model):
        del graph.value_info[:]
    for function in model.functions:
        del function.value_info[:]


def drop_unused_opsets(model: ModelProto) -> None:
    drop_unused_functions(model)
    users: list[tuple[Any, Iterator[NodeProto]]] = [(model, walk.all_nodes(model))]
    users += [(function, walk.nested_nodes(function.node)) for function in model.functions]
    for owner, nodes in users:
        used = {node.domain for node in nodes}.union(walk.STANDARD_DOMAINS)
        _remove(owner.opset_import, [each.domain not in used for each in owner.opset_import])


def drop_unused_sources(model: ModelProto) -> None:
    for graph in walk.all_graphs(model):
        used = used_names(graph)
        if graph is model.graph:
            _remove(graph.input, [info.name not in used for info in graph.input])
        used.update(info.name for info in graph.input)
        _remove(graph.initializer, [tensor.name not in used for tensor in graph.initializer])
        sparse = graph.sparse_initializer
        _remove(sparse, [tensor.values.name not in used for tensor in sparse])


def drop_initializer_inputs(model: ModelProto) -> None:
    if model.ir_version >= 4:  # until then, every initializer had to be an input too
        held = walk.initializer_names(model.graph)
        _remove(model.graph.input, [info.name in held for info in model.graph.input])


def movable_constants(model: ModelProto) -> list[str]:
    """The Constant nodes that an initializer could replace."""
    found = []
    for graph in walk.all_graphs(model) if model.ir_version >= 4 else ():
        outputs = {info.name for info in graph.output}
        found += [
            node.name
            for node in graph.node
            if constant_tensor(node) is not None and node.output[0] not in outputs
        ]
    return found


def constants_to_initializers(names: Collection[str], model: ModelProto) -> None:
    for graph in list(walk.all_graphs(model)):
        for node in graph.node:
            if node.name in names and (tensor := constant_tensor(node)) is not None:
                graph.initializer.append(tensor)
                graph.initializer[-1].name = node.output[0]
        _remove(graph.node, [node.name in names for node in graph.node])


def optional_attributes(model: ModelProto) -> Iterator[tuple[str, str, bool]]:
    """Each attribute that may be left out: its node, its name, and whether it is the default."""
    versions = {each.domain: each.version for each in model.opset_import}
    for node in walk.all_nodes(model):
        if not node.attribute or walk.is_constant(node):
            continue
        try:
            schema = onnx.defs.get_schema(node.op_type, versions.get(node.domain, 1), node.domain)
        except onnx.defs.SchemaError:
            continue
        allowed = schema.attributes
        for attribute in node.attribute:
            if (known := allowed.get(attribute.name)) and not known.required:
                yield node.name, attribute.name, _is_default(attribute, known.default_value)


def drop_attributes(doomed: Collection[tuple[str, str]], model: ModelProto) -> None:
    for node in walk.all_nodes(model):
        _remove(node.attribute, [(node.name, each.name) in doomed for each in node.attribute])


def _is_default(attribute: AttributeProto, default: AttributeProto) -> bool:
    if attribute.ref_attr_name:
        return False
    if default.type:
        return bool(helper.get_attribute_value(attribute) == helper.get_attribute_value(default))
    # These defaults depend on the rank, so the schemas state them only in prose.
    neutral = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}.get(attribute.name)
    return set(attribute.ints) == {neutral}


def _remove(items: MutableSequence[Any], doomed: list[bool]) -> None:
    for at in reversed(range(len(doomed))):
        if doomed[at]:
            del items[at]
