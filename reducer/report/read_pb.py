"""Reads a result's inputs and expected outputs with numpy alone.

A leaf: result folders carry a copy for `repro.py`. A backend's environment often has no `onnx`, or
an old one that reads bfloat16 and int4 as other types. The numbers are those of onnx.proto.
"""

from __future__ import annotations

import importlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

NUMPY_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64",
    15: "complex128",
}  # fmt: skip
ML_DTYPES = {
    16: "bfloat16", 17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2",
    20: "float8_e5m2fnuz", 21: "uint4", 22: "int4", 23: "float4_e2m1fn", 24: "float8_e8m0fnu",
    25: "uint2", 26: "int2",
}  # fmt: skip
PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2}
STRING = 8


def declared(model: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The types of the inputs that are fed and of the outputs, by name and in order."""
    graph = _fields(_fields(model.read_bytes())[7][0])
    constants = {_text(name) for tensor in graph[5] for name in _fields(tensor)[8]}
    inputs, outputs = (
        {_text(info[1][0]): _fields(b"".join(info[2])) for info in map(_fields, graph[number])}
        for number in (11, 12)
    )
    return {name: kind for name, kind in inputs.items() if name not in constants}, outputs


def numpy_type(kind: Any) -> Any:
    """Of a type that `declared` gave. None if it is no tensor of numbers."""
    codes = _fields(b"".join(kind[1]))[1]
    return _dtype(codes[0]) if codes and codes[0] in {*NUMPY_TYPES, *ML_DTYPES} else None


def values(folder: Path, prefix: str, types: dict[str, Any]) -> dict[str, Any]:
    """The content of `<prefix>_N.pb` for the Nth of `types`."""
    found = {}
    for number, (name, kind) in enumerate(types.items()):
        read = _sequence if kind[4] else _map if kind[5] else _optional if kind[9] else _tensor
        found[name] = read((folder / f"{prefix}_{number}.pb").read_bytes())
    return found


def _tensor(data: Any) -> Any:
    tensor = _fields(data)
    shape, (code,), raw = tensor[1], tensor[2], np.frombuffer(b"".join(tensor[9]), np.uint8)
    if code == STRING:
        return np.array(list(map(_text, tensor[6])), object).reshape(shape)
    if bits := PACKED_BITS.get(code):
        digits = np.unpackbits(raw, count=bits * int(np.prod(shape)), bitorder="little")
        raw = np.packbits(digits.reshape(-1, bits), axis=1, bitorder="little")
    return raw.view(_dtype(code)).reshape(shape)


def _dtype(code: int) -> Any:
    return NUMPY_TYPES.get(code) or getattr(importlib.import_module("ml_dtypes"), ML_DTYPES[code])


def _sequence(data: Any) -> list[Any]:
    items = _fields(data)
    return [*map(_tensor, items[3]), *map(_sequence, items[5]), *map(_map, items[6])]


def _optional(data: Any) -> Any:
    return next(iter(_sequence(data)), None)  # it has the fields of a sequence


def _map(data: Any) -> dict[Any, Any]:
    entries = _fields(data)
    keys = [*np.array(entries[3], np.uint64).view(np.int64).tolist(), *map(_text, entries[4])]
    return dict(zip(keys, _sequence(b"".join(entries[5])), strict=True))


def _text(data: Any) -> str:
    return str(data, "utf-8", "surrogateescape")


def _fields(message: Any) -> dict[int, list[Any]]:
    """A protobuf message's numbers and bytes, by field. ONNX's values hold no other kinds."""
    data, at, found = memoryview(message), 0, defaultdict(list)

    def varint() -> int:
        nonlocal at
        number, shift, byte = 0, 0, 0x80
        while byte & 0x80:
            byte = data[at]
            number, shift, at = number | (byte & 0x7F) << shift, shift + 7, at + 1
        return number

    while at < len(data):
        field, is_bytes = divmod(varint(), 8)
        item: Any = varint()
        if is_bytes:
            item, at = data[at : at + item], at + item
        found[field].append(item)
    return found
