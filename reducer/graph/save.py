"""Writes a case's model and values as files that need no store."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import (
    ModelProto,
    OptionalProto,
    SequenceProto,
    TypeProto,
    ValueInfoProto,
    numpy_helper,
)

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.maps import as_dicts, map_proto
from reducer.graph.store import Value, is_stored, point_at, stored_bytes

SINGLE_FILE_BYTES = 128 * 1024 * 1024
"""Above this, weights go to a file beside the model, so that they need not pass through memory."""
_PAGE = 4096


def whole_model(case: Case) -> ModelProto:
    """The model with all its weights inside. Do not change it: it may be the case's own."""
    if not case.stored_bytes:
        return case.model
    model = case.copy_model()
    for tensor in filter(is_stored, walk.all_tensors(model)):
        tensor.CopyFrom(case.store.inlined(tensor))
    return model


def save_model(case: Case, path: Path, single_file_bytes: int | None = None) -> None:
    if case.stored_bytes <= (SINGLE_FILE_BYTES if single_file_bytes is None else single_file_bytes):
        path.write_bytes(whole_model(case).SerializeToString(deterministic=True))
        return
    model, data_path = case.copy_model(), path.with_name(path.name + ".data")
    with data_path.open("wb") as data:
        for tensor in filter(is_stored, walk.all_tensors(model)):
            offset = data.seek(-data.tell() % _PAGE, 1)
            data.writelines(case.store.chunks(tensor))
            point_at(tensor, data_path.name, offset, stored_bytes(tensor))
    path.write_bytes(model.SerializeToString(deterministic=True))


def write_values(
    folder: Path, prefix: str, declarations: Iterable[ValueInfoProto], values: Mapping[str, Value]
) -> None:
    """As ONNX's own test data sets hold them, with all numbers in `raw_data`."""
    folder.mkdir(exist_ok=True)
    for number, info in enumerate(declarations):
        proto = value_proto(values[info.name], info.name, info.type)
        (folder / f"{prefix}_{number}.pb").write_bytes(proto.SerializeToString())


def value_proto(value: Any, name: str, declared: TypeProto) -> Any:
    """A TensorProto, SequenceProto, OptionalProto or MapProto."""
    if declared.HasField("optional_type"):
        if value is None:
            return OptionalProto(name=name)
        content = value_proto(value, "", declared.optional_type.elem_type)
        kind = type(content).__name__.removesuffix("Proto").lower()
        fields = {"elem_type": getattr(OptionalProto, kind.upper()), f"{kind}_value": content}
        return OptionalProto(name=name, **fields)
    if declared.HasField("map_type"):
        entries = value if isinstance(value, dict) else as_dicts(value, declared)
        return map_proto(entries, name, declared.map_type.key_type)
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value, name)
    if (inner := declared.sequence_type.elem_type).HasField("map_type"):
        maps = [value_proto(item, "", inner) for item in value or ()]
        return SequenceProto(name=name, elem_type=SequenceProto.MAP, map_values=maps)
    items = [numpy_helper.from_array(item) for item in value or () if isinstance(item, np.ndarray)]
    return SequenceProto(name=name, elem_type=SequenceProto.TENSOR, tensor_values=items)
