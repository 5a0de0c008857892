"""A content-addressed folder for large tensors, so that cases can share them without copies."""

import hashlib
import math
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array: TypeAlias = NDArray[Any]
Value: TypeAlias = "Array | list[Value] | None"
"""What flows along an edge: a tensor, a sequence, a map (see `maps.py`) or an empty optional."""
Handle: TypeAlias = "TensorProto | tuple[Handle, ...] | None"
"""A value at rest. A large tensor's proto only names its file in the store."""

INLINE_BYTES = 16 * 1024
"""Smaller tensors stay in the protobuf, where shape inference can read them."""
CHUNK_BYTES = 256 * 1024  # stays in the processor's cache between reading, hashing and writing


def is_stored(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def stored_bytes(tensor: TensorProto) -> int:
    return int(_entry(tensor, "length"))


def _entry(tensor: TensorProto, key: str) -> str:
    return next(str(entry.value) for entry in tensor.external_data if entry.key == key)


def point_at(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    """Replace a tensor's data, in place, by a reference to external data."""
    for field in ("raw", "float", "double", "int32", "int64", "uint64", "external"):
        tensor.ClearField(f"{field}_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def read_chunks(path: Path, offset: int, length: int) -> Iterator[bytes]:
    """A range of a file, piece by piece: unlike a mapping, that keeps nothing resident."""
    with path.open("rb") as file:
        file.seek(offset)
        while length > 0 and (chunk := file.read(min(length, CHUNK_BYTES))):
            length -= len(chunk)
            yield chunk


class Store:
    """Holds each large tensor once, in a file named by its hash.

    Handles are ordinary external-data tensors, so a model written into `folder` loads as it is.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def put(self, array: Array, name: str = "") -> TensorProto:
        if array.nbytes <= INLINE_BYTES or array.dtype.kind not in "biufc":
            return self.take_over(numpy_helper.from_array(array, name or None))
        tensor = TensorProto(dims=array.shape, data_type=element_type(array), name=name or None)
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        self.fill(tensor, (data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)))
        return tensor

    def take_over(self, tensor: TensorProto) -> TensorProto:
        """Move the data of an inline tensor here, in place, if it is large."""
        if tensor.data_type != TensorProto.STRING and tensor.ByteSize() > INLINE_BYTES:
            raw = tensor.raw_data or numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
            if len(raw) > INLINE_BYTES:
                self.fill(tensor, [raw])
        return tensor

    def fill(self, tensor: TensorProto, chunks: Iterable[bytes | memoryview]) -> None:
        """Store raw data, and make `tensor` its handle."""
        digest, length = hashlib.sha256(), 0
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            for chunk in chunks:
                digest.update(chunk)
                length += file.write(chunk)
        target = self.folder / digest.hexdigest()[:32]
        if target.exists():
            os.unlink(file.name)
        else:
            os.replace(file.name, target)
        point_at(tensor, target.name, 0, length)

    def path(self, tensor: TensorProto) -> Path:
        return self.folder / _entry(tensor, "location")

    def chunks(self, tensor: TensorProto) -> Iterator[bytes]:
        return read_chunks(self.path(tensor), 0, stored_bytes(tensor))

    def get(self, tensor: TensorProto) -> Array:
        """The tensor's values, read-only. Stored ones are mapped, not read."""
        if not is_stored(tensor):
            return numpy_helper.to_array(tensor)
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
        if math.prod(tensor.dims) * dtype.itemsize != stored_bytes(tensor):  # packed, as int4 is
            return numpy_helper.to_array(self.inlined(tensor))
        with open(self.path(tensor), "rb", buffering=0) as file:  # np.memmap is slower to set up
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, dtype).reshape(tuple(tensor.dims))

    def inlined(self, tensor: TensorProto) -> TensorProto:
        """A copy that holds its own data."""
        copy = deepcopy(tensor)
        if is_stored(tensor):
            copy.raw_data = self.path(tensor).read_bytes()
            copy.ClearField("external_data")
            copy.ClearField("data_location")
        return copy

    def put_value(self, value: Value) -> Handle:
        return cast(Handle, map_tensors(self.put, value, tuple))

    def get_value(self, handle: Handle) -> Value:
        return cast(Value, map_tensors(self.get, handle))


def element_type(array: Array) -> int:
    if array.dtype.kind in "OUS":
        return int(TensorProto.STRING)
    return int(helper.np_dtype_to_tensor_dtype(array.dtype))


def tensors_in(handle: Handle) -> Iterator[TensorProto]:
    if isinstance(handle, tuple):
        for item in handle:
            yield from tensors_in(item)
    elif handle is not None:
        yield handle


def arrays_in(value: Value) -> Iterator[Array]:
    if isinstance(value, list):
        for item in value:
            yield from arrays_in(item)
    elif value is not None:
        yield value


def map_tensors(change: Callable[[Any], object], nested: Any, sequence: type = list) -> Any:
    """A value or handle with each tensor in it changed. Its sequences get the type `sequence`."""
    if isinstance(nested, list | tuple):
        return sequence(map_tensors(change, item, sequence) for item in nested)
    return None if nested is None else change(nested)
