"""Element types and shapes: their sizes in bytes, and their spelling in messages."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from onnx import TensorProto, TypeProto, helper, numpy_helper

from reducer.files import limits
from reducer.files.refusal import FETCH_AGAIN, Refusal, amount
from reducer.graph.dtypes import integer_range, is_float, is_integer, is_string
from reducer.graph.store import Array, element_type
from reducer.graph.types import innermost

DType: TypeAlias = np.dtype[Any]
Dims: TypeAlias = tuple[int | str, ...]
"""A declared shape. An open size is its name, or "" if it has none."""

_ADDRESSABLE = 1 << 58  # elements; numpy refuses more, even if another axis is empty


@cache
def numpy_type(data_type: int) -> DType:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(data_type))
    except KeyError:
        raise Refusal(
            f"it uses element type {data_type}, which the installed onnx does not know. "
            "Upgrade onnx, or export it again."
        ) from None


@cache
def bits(dtype: DType) -> int:
    """The width of an element as ONNX packs it, which for int4 is less than numpy's."""
    if dtype.itemsize == 1 and is_integer(dtype):
        return int(ml_dtypes.iinfo(dtype).bits)
    if dtype.itemsize == 1 and is_float(dtype):
        return int(ml_dtypes.finfo(dtype).bits)
    return 8 * dtype.itemsize


def packed_bytes(dtype: DType, shape: Sequence[int]) -> int:
    return -(-math.prod(shape) * bits(dtype) // 8)


def checked_shape(shape: object) -> tuple[int, ...]:
    """A shape from a file, if an array can have it."""
    if (
        not isinstance(shape, Sequence)
        or len(shape) > limits.RANK
        or not all(type(size) is int and size >= 0 for size in shape)
        or math.prod(size or 1 for size in shape) > _ADDRESSABLE
    ):
        raise Refusal(
            f"a tensor has an impossible shape: a negative or huge size, or more than "
            f"{limits.RANK} axes. {FETCH_AGAIN}"
        )
    return tuple(shape)


def check_size(size: int) -> None:
    if size > limits.TENSOR_BYTES:
        raise Refusal(
            f"it takes {amount(size)}, and the limit is {amount(limits.TENSOR_BYTES)}. "
            "Use smaller inputs."
        )


def from_bytes(data: bytes | bytearray, dtype: DType, shape: object, order: str = "C") -> Array:
    """An array from bytes as numpy lays them out."""
    dims = checked_shape(shape)
    needed = math.prod(dims) * dtype.itemsize
    if len(data) != needed or not dtype.itemsize:
        raise Refusal(
            f"it is truncated or damaged: {spell(dtype, dims)} takes {amount(needed)}, "
            f"but has {amount(len(data))}. {FETCH_AGAIN}"
        )
    flat = np.frombuffer(data, dtype)
    return flat.reshape(dims, order="F") if order == "F" else flat.reshape(dims)


def from_packed(data: bytes, dtype: DType, shape: Sequence[int]) -> Array:
    """An array from bytes as ONNX and IREE lay them out: two int4 to the byte."""
    if bits(dtype) >= 8 or len(data) != packed_bytes(dtype, checked_shape(shape)):
        return from_bytes(data, dtype, shape)
    data_type = element_type(np.empty(0, dtype))
    return numpy_helper.to_array(TensorProto(data_type=data_type, dims=shape, raw_data=data))


def declared_type(declared: TypeProto) -> DType | None:
    data_type = declared.tensor_type.elem_type
    return numpy_type(data_type) if data_type else None


def declared_dims(declared: TypeProto) -> Dims | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else ("" if dim.dim_param in ("?", "-1", "None") else dim.dim_param)
        for dim in declared.tensor_type.shape.dim
    )


def fits(shape: Sequence[int], dims: Dims | None) -> bool:
    return dims is None or (
        len(dims) == len(shape)
        and all(isinstance(dim, str) or dim == size for dim, size in zip(dims, shape, strict=True))
    )


def spell(dtype: DType | None, dims: Sequence[int | str] | None) -> str:
    """As in `float32[batch,3]`."""
    name = "tensor" if dtype is None else "string" if is_string(dtype) else dtype.name
    return name if dims is None else f"{name}[{','.join(str(dim) or '?' for dim in dims)}]"


def spell_declared(declared: TypeProto) -> str:
    if declared.HasField("sequence_type"):
        return f"a sequence of {spell_declared(declared.sequence_type.elem_type)}"
    if declared.HasField("optional_type"):
        return f"an optional {spell_declared(declared.optional_type.elem_type)}"
    if declared.HasField("map_type"):
        keys, values = (spell(declared_type(part), None) for part in map_parts(declared))
        return f"a map from {keys} to {values}"
    return spell(declared_type(declared), declared_dims(declared))


def map_parts(declared: TypeProto) -> tuple[TypeProto, TypeProto]:
    """The types of a map's keys and of its values, as vectors."""
    value_type = declared.map_type.value_type.tensor_type.elem_type
    return (
        helper.make_tensor_type_proto(declared.map_type.key_type, [None]),
        helper.make_tensor_type_proto(value_type, [None]),
    )


def content_of(declared: TypeProto) -> TypeProto:
    """The type within any sequences, optionals and maps."""
    content = innermost(declared)
    if content.HasField("map_type"):  # it holds scalars, though converters often declare [1]
        return helper.make_tensor_type_proto(map_parts(content)[1].tensor_type.elem_type, [])
    return content


def wrappers_of(declared: TypeProto) -> list[str]:
    kind = declared.WhichOneof("value")
    if kind == "map_type":
        return [kind]
    if kind not in ("sequence_type", "optional_type"):
        return []
    return [kind, *wrappers_of(getattr(declared, kind).elem_type)]


def limits_of(dtype: DType) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    if is_integer(dtype):
        return integer_range(dtype)
    info = ml_dtypes.finfo(dtype)
    return float(info.min), float(info.max)
