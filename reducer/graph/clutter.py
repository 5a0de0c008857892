"""Removes, in place, the parts of a model that do not change what it computes."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from google.protobuf.message import Message
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from reducer.graph import walk
from reducer.graph.cut import drop_unused_functions
from reducer.graph.operands import schema_of
from reducer.graph.scopes import MAIN, Scope
from reducer.graph.sources import constant_tensor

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
            walk.remove(entries, lambda each: is_private(each.key) or tells(each.value))
    if tells(model.graph.name):
        model.graph.name = "model"


def drop_value_info(model: ModelProto) -> None:
    for graph in walk.all_graphs(model):
        del graph.value_info[:]
    for function in model.functions:
        del function.value_info[:]


def drop_unused_opsets(model: ModelProto) -> None:
    drop_unused_functions(model)
    _keep_opsets(model, walk.all_nodes(model))
    for function in model.functions:
        _keep_opsets(function, walk.nested_nodes(function.node))


def _keep_opsets(owner: ModelProto | FunctionProto, nodes: Iterator[NodeProto]) -> None:
    used = {node.domain for node in nodes}.union(walk.STANDARD_DOMAINS)
    walk.remove(owner.opset_import, lambda opset: opset.domain not in used)


def drop_unused_sources(model: ModelProto) -> None:
    read = Scope(model.graph, MAIN).used
    walk.remove(model.graph.input, lambda info: info.name not in read)
    for graph in walk.all_graphs(model):
        _drop_unused_initializers(graph)


def _drop_unused_initializers(graph: GraphProto) -> None:
    used = Scope(graph, MAIN).used.union(info.name for info in graph.input)
    walk.remove(graph.initializer, lambda tensor: tensor.name not in used)
    walk.remove(graph.sparse_initializer, lambda tensor: tensor.values.name not in used)


def drop_initializer_inputs(model: ModelProto) -> None:
    if model.ir_version >= 4:  # until then, every initializer had to be an input too
        held = walk.initializer_names(model.graph)
        walk.remove(model.graph.input, lambda info: info.name in held)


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
        walk.remove(graph.node, lambda node: node.name in names)


def optional_attributes(model: ModelProto) -> Iterator[tuple[str, str, bool]]:
    """Each attribute that may be left out: its node, its name, and whether it is the default."""
    for node in walk.all_nodes(model):
        schema = schema_of(node, model) if node.attribute and not walk.is_constant(node) else None
        allowed = schema.attributes if schema else {}
        for attribute in node.attribute:
            if (known := allowed.get(attribute.name)) and not known.required:
                yield node.name, attribute.name, _is_default(attribute, known.default_value)


def drop_attributes(doomed: Collection[tuple[str, str]], model: ModelProto) -> None:
    for node in walk.all_nodes(model):
        for each in [each for each in node.attribute if (node.name, each.name) in doomed]:
            node.attribute.remove(each)


def _is_default(attribute: AttributeProto, default: AttributeProto) -> bool:
    if attribute.ref_attr_name:
        return False
    if default.type:
        return bool(helper.get_attribute_value(attribute) == helper.get_attribute_value(default))
    # These defaults depend on the rank, so the schemas state them only in prose.
    neutral = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}.get(attribute.name)
    return set(attribute.ints) == {neutral}
