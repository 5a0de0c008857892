"""Writes a case's model and values as files that need no store."""

from pathlib import Path
from typing import Any

from onnx import MapProto, ModelProto, OptionalProto, SequenceProto, TensorProto, TypeProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.maps import as_dicts, map_proto
from reducer.graph.store import Handle, Store, is_stored, point_at, stored_bytes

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


def value_proto(
    handle: Handle, name: str, declared: TypeProto, store: Store
) -> TensorProto | SequenceProto | OptionalProto | MapProto:
    """A value as ONNX's own test data sets hold it."""
    if declared.HasField("optional_type"):
        optional, inner = OptionalProto(name=name), declared.optional_type.elem_type
        content = None if handle is None else value_proto(handle, "", inner, store)
        if isinstance(content, TensorProto):
            optional.elem_type = OptionalProto.TENSOR
            optional.tensor_value.CopyFrom(content)
        elif isinstance(content, SequenceProto):
            optional.elem_type = OptionalProto.SEQUENCE
            optional.sequence_value.CopyFrom(content)
        elif isinstance(content, MapProto):
            optional.elem_type = OptionalProto.MAP
            optional.map_value.CopyFrom(content)
        return optional
    if declared.HasField("map_type"):
        entries = as_dicts(store.get_value(handle), declared)
        return map_proto(entries, name, declared.map_type.key_type)
    if isinstance(handle, TensorProto):
        tensor = store.inlined(handle)
        tensor.name = name
        return tensor
    if (inner := declared.sequence_type.elem_type).HasField("map_type"):
        maps: list[Any] = [value_proto(item, "", inner, store) for item in handle or ()]
        return SequenceProto(name=name, elem_type=SequenceProto.MAP, map_values=maps)
    items = [store.inlined(item) for item in handle or () if isinstance(item, TensorProto)]
    return SequenceProto(name=name, elem_type=SequenceProto.TENSOR, tensor_values=items)
