"""Mends what runtimes put up with and Python cannot."""

from google.protobuf.message import Message
from onnx import AttributeProto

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


def escape_invalid_text(message: Message) -> bool:
    """Spell bytes that are not UTF-8 as `\\xe9`, in place; protobuf would return them as bytes."""
    found = False
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                found |= escape_invalid_text(inner)
        elif field.type == field.TYPE_STRING and not isinstance(value, str):
            if isinstance(value, bytes):
                setattr(message, field.name, _escaped(value))
                found = True
            elif bytes in map(type, value):
                value[:] = [_escaped(item) for item in value]
                found = True
    return found


def _escaped(text: str | bytes) -> str:
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
