"""Bare bytes, and IREE's spelling of what they hold: `2x3xf32=@input.0.bin`."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import TypeProto

from reducer.files.elements import (
    DType,
    bits,
    check_size,
    checked_shape,
    declared_dims,
    declared_type,
    from_packed,
    packed_bytes,
    spell,
    spell_declared,
)
from reducer.files.refusal import Refusal, amount
from reducer.graph.dtypes import is_integer, is_string
from reducer.graph.store import Array

_IREE_TYPES = {
    "i1": "bool",
    "bf16": "bfloat16",
    **{f"f{width}": f"float{width}" for width in (16, 32, 64)},
    **{f"{sign}i{width}": f"int{width}" for width in (4, 8, 16, 32, 64) for sign in ("", "s")},
    **{f"ui{width}": f"uint{width}" for width in (4, 8, 16, 32, 64)},
    **{
        f"f8{kind}": f"float8_{kind.lower()}" for kind in ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ")
    },
}
_IREE = re.compile(rf"((?:[0-9]{{1,18}}x)*)({'|'.join(_IREE_TYPES)})=(.*)", re.S)


@dataclass(frozen=True)
class Spelled:
    """A tensor in IREE's spelling."""

    shape: tuple[int, ...]
    code: str
    content: str
    """`@` and a file, or the values themselves."""

    def dtype_for(self, declared: TypeProto) -> DType:
        name = _IREE_TYPES[self.code]
        wanted = declared_type(declared)
        if wanted is not None and self.code.startswith("i") and wanted.name == f"u{name}":
            return wanted  # MLIR's plain integers have no sign
        return np.dtype(getattr(ml_dtypes, name, name))


def parse_iree(text: str) -> Spelled | None:
    match = _IREE.fullmatch(text)
    if match is None:
        return None
    return Spelled(tuple(map(int, match[1].split("x")[:-1])), match[2], match[3])


def read_spelled(path: Path, spelled: Spelled, declared: TypeProto) -> Array:
    dtype, shape = spelled.dtype_for(declared), checked_shape(spelled.shape)
    size, needed = path.stat().st_size, packed_bytes(dtype, shape)
    if size != needed:
        raise Refusal(
            f"{spell(dtype, shape)} takes {amount(needed)}, but the file has {amount(size)}. "
            "Correct the shape or the type."
        )
    return _read(path, dtype, shape)


def spelled_values(spelled: Spelled, declared: TypeProto) -> list[object] | object:
    """The numbers of `2x2xf32=1 2 3 4`, in its shape. One number fills the whole."""
    dtype, shape = spelled.dtype_for(declared), checked_shape(spelled.shape)
    check_size(8 * math.prod(shape))
    words = re.findall(r"[^\s,\[\]]+", spelled.content)
    try:
        numbers = np.array([int(w) if is_integer(dtype) else float(w) for w in words])
        return np.full(shape, numbers[0]) if len(words) == 1 else numbers.reshape(shape)
    except ValueError:
        raise Refusal(
            f"expected one number or {math.prod(shape):,} after the '='. A file is given as =@file."
        ) from None


def read_raw(path: Path, declared: TypeProto) -> Array:
    """The bytes as the declared tensor. One open size follows from the size of the file."""
    dtype, dims, size = declared_type(declared), declared_dims(declared), path.stat().st_size
    unknown = "it is in no known format, so it was taken for raw bytes, but"
    remedy = "Check the file, or spell out what it holds, as in 2x3xf32=@file."
    if dtype is None or is_string(dtype):
        raise Refusal(f"{unknown} those cannot be {spell_declared(declared)}. Save it as an .npz.")
    if dims is None or sum(isinstance(dim, str) for dim in dims) > 1:
        raise Refusal(
            f"{unknown} the shape of {spell(dtype, dims)} is open. Give --shape. {remedy}"
        )
    fixed = math.prod(dim for dim in dims if isinstance(dim, int))
    rest = 8 * size // (bits(dtype) * fixed) if fixed else 0
    shape = checked_shape([dim if isinstance(dim, int) else rest for dim in dims])
    if packed_bytes(dtype, shape) != size:
        multiple = "a multiple of " if shape != dims else ""
        raise Refusal(
            f"{unknown} {spell(dtype, dims)} takes {multiple}"
            f"{amount(packed_bytes(dtype, [fixed]))}, and the file has {amount(size)}. {remedy}"
        )
    return _read(path, dtype, shape)


def _read(path: Path, dtype: DType, shape: tuple[int, ...]) -> Array:
    check_size(path.stat().st_size)
    array = from_packed(path.read_bytes(), dtype, shape)
    if dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        raise Refusal("it holds bytes other than 0 and 1, which are no booleans. Check the file.")
    return array
