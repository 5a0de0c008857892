"""Mends what runtimes put up with and Python cannot."""

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, ModelProto

_ATTRIBUTE_TYPES = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
    "tensors": AttributeProto.TENSORS,
    "graphs": AttributeProto.GRAPHS,
}


def declare_type(attribute: AttributeProto) -> None:
    """The oldest exporters leave an attribute's type to be told from its value."""
    for field, _ in attribute.ListFields():
        attribute.type = _ATTRIBUTE_TYPES.get(field.name, attribute.type)


def escape_invalid_text(model: ModelProto) -> bool:
    """Spell bytes that are not UTF-8 as `\\xe9`, in place; protobuf would return them as bytes."""
    try:
        _strict_model().FromString(model.SerializeToString())
    except DecodeError:
        _escape(model)
        return True
    return False


@cache
def _strict_model() -> type[Message]:
    """ModelProto under proto3, whose parser checks every string far faster than a walk could."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    schema.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _escape(message: Message) -> None:
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                _escape(inner)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, _escaped(value))
        elif field.type == field.TYPE_STRING:
            value[:] = [_escaped(item) for item in value]


def _escaped(text: str | bytes) -> str:
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
