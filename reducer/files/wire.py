"""Reads a protobuf file without its large tensors, by walking the wire format.

Parsing a file whole takes twice its size in memory. Here each large tensor becomes a reference to
its bytes in the file, like any other external data, and only the rest goes to protobuf.
"""

from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from google.protobuf.message import DecodeError, Message
from onnx import TensorProto

from reducer.files import limits
from reducer.files.refusal import Refusal
from reducer.graph.store import INLINE_BYTES, point_at

SAME_FILE = "."
"""The location of data that lies in the file that refers to it."""
TOO_DEEP = (
    f"it nests too deeply: the limit is {limits.BODY_DEPTH} bodies within each other. "
    "Flatten its control flow."
)

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LAID_OUT_RAW = (  # packed floats are byte for byte what raw_data would be
    TensorProto.RAW_DATA_FIELD_NUMBER,
    TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER,
)
_Proto = TypeVar("_Proto", bound=Message)


class Truncated(DecodeError):
    """A field runs past the end of the file."""


def read_message(path: Path, kind: type[_Proto]) -> _Proto:
    """Raises `DecodeError` if the file is no such message."""
    with path.open("rb") as file:
        return parse(_without_weights(file, path.stat().st_size, kind.DESCRIPTOR, 0), kind)


def parse(data: bytes, kind: type[_Proto]) -> _Proto:
    try:
        return kind.FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise Refusal(TOO_DEEP) from None
        raise


def _without_weights(file: BinaryIO, end: int, descriptor: Any, depth: int) -> bytes:
    """The message from here to `end`, encoded again."""
    if depth > limits.BRACKET_DEPTH:
        raise Refusal(TOO_DEEP)
    kept, weights = bytearray(), []
    for _ in range(limits.MESSAGE_FIELDS):
        if file.tell() >= end:
            break
        key = _read_varint(file)
        number, encoding = key >> 3, key & 7
        if not number or (encoding not in (_VARINT, _SIZED) and encoding not in _FIXED_BYTES):
            raise DecodeError("not a field")
        if encoding == _VARINT:
            kept += _varint(key) + _varint(_read_varint(file))
            continue
        size = _FIXED_BYTES.get(encoding) or _read_varint(file)
        start, field = file.tell(), descriptor.fields_by_number.get(number)
        if start + size > end:
            raise Truncated() if field and not depth else DecodeError("a field overruns")
        if size > INLINE_BYTES and descriptor is TensorProto.DESCRIPTOR and number in _LAID_OUT_RAW:
            weights.append((start, size))
            file.seek(start + size)
            continue
        if size > INLINE_BYTES and field and field.message_type:
            content = _without_weights(file, start + size, field.message_type, depth + 1)
        else:
            content = file.read(size)
        kept += _varint(key) + (_varint(len(content)) if encoding == _SIZED else b"") + content
    else:
        raise Refusal(
            f"one of its parts has over {limits.MESSAGE_FIELDS:,} entries, which is the limit. "
            "Check that it is the right file."
        )
    if file.tell() != end or len(weights) > 1:
        raise DecodeError("fields overlap")
    if not weights:
        return bytes(kept)
    tensor = TensorProto.FromString(bytes(kept))
    point_at(tensor, SAME_FILE, *weights[0])
    return tensor.SerializeToString()


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise Truncated
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("a number is too long")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
