"""ONNX's own files of values: TensorProto, SequenceProto, OptionalProto and MapProto."""

import re
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, TypeProto

from reducer.files import wire
from reducer.files.elements import spell_declared
from reducer.files.foreign import read_head
from reducer.files.models.locate import entries_of
from reducer.files.refusal import FETCH_AGAIN, Refusal
from reducer.files.tensors.found import Item
from reducer.files.weights import Weights
from reducer.graph.store import Array, Store, Value

_Proto = TypeVar("_Proto", TensorProto, SequenceProto, OptionalProto, MapProto)


def proto_item(path: Path, origin: str, store: Store) -> Item:
    return Item(origin, partial(read_value, path, store), tensor_name(path) or "")


def tensor_name(path: Path) -> str | None:
    """The name in a TensorProto file, which may be empty; None if the file is not one."""
    tensor = _exactly(path, TensorProto)
    if tensor is None or not tensor.data_type:
        return None
    if 0 not in tensor.dims and not any(f.name.endswith("_data") for f, _ in tensor.ListFields()):
        return None
    return tensor.name if isinstance(tensor.name, str) else ""  # bytes, if it is not UTF-8


def numbered_files(folder: Path, prefix: str) -> dict[int, Path]:
    """The files such as input_0.pb, by their number."""
    pattern = re.compile(rf"{prefix}_([0-9]+)\.pb")
    matches = ((pattern.fullmatch(entry.name), entry) for entry in entries_of(folder))
    return {int(match[1]): entry for match, entry in matches if match}


def read_value(path: Path, store: Store, declared: TypeProto) -> Value:
    """The messages cannot be told apart by their bytes, so the declared type decides."""
    kind = declared.WhichOneof("value")
    wrapped = kind in ("sequence_type", "optional_type")
    if not wrapped or not path.is_file() or path.stat().st_size:  # an empty optional is 0 bytes
        read_head(path)
    weights = Weights(path, store)
    try:
        if kind == "sequence_type" and (sequence := _exactly(path, SequenceProto)) is not None:
            return _sequence(sequence, weights)
        if kind == "optional_type" and (optional := _exactly(path, OptionalProto)) is not None:
            return _optional(optional, weights)
        if kind == "map_type" and (entries := _exactly(path, MapProto)) is not None:
            return _map(entries, weights)
        return _tensor(wire.read_message(path, TensorProto), weights)
    except DecodeError:
        raise Refusal(
            f"it is truncated, or is not the protobuf of {spell_declared(declared)}. {FETCH_AGAIN}"
        ) from None


def _exactly(path: Path, kind: type[_Proto]) -> _Proto | None:
    """The message, unless it has unknown fields: protobuf takes almost any bytes for anything."""
    try:
        message = wire.read_message(path, kind)
    except (DecodeError, Refusal):
        return None
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message if message.ByteSize() == size else None


def _tensor(tensor: TensorProto, weights: Weights) -> Array:
    if not tensor.data_type:
        raise DecodeError
    weights.settle(tensor)
    return weights.store.get(tensor)


def _sequence(sequence: SequenceProto, weights: Weights) -> Value:
    if sequence.sparse_tensor_values:
        raise Refusal("it holds sparse tensors, which are not supported. Give dense ones.")
    return [
        *(_tensor(tensor, weights) for tensor in sequence.tensor_values),
        *(_sequence(inner, weights) for inner in sequence.sequence_values),
        *(_optional(inner, weights) for inner in sequence.optional_values),
        *(_map(inner, weights) for inner in sequence.map_values),
    ]


def _map(entries: MapProto, weights: Weights) -> Value:
    values = [np.ravel(_tensor(each, weights)) for each in entries.values.tensor_values]
    if entries.key_type == TensorProto.STRING:
        keys = np.array([key.decode(errors="replace") for key in entries.string_keys], object)
    else:
        keys = np.array(entries.keys, np.int64)
    if len(values) != len(keys) or len({(each.dtype, each.size) for each in values}) > 1:
        raise DecodeError
    return [keys, np.concatenate(values) if values else np.zeros(0, np.float32)]


def _optional(optional: OptionalProto, weights: Weights) -> Value:
    if optional.HasField("tensor_value"):
        return _tensor(optional.tensor_value, weights)
    if optional.HasField("sequence_value"):
        return _sequence(optional.sequence_value, weights)
    if optional.HasField("map_value"):
        return _map(optional.map_value, weights)
    return None
