"""Hugging Face's .safetensors. Its own numpy reader lacks bfloat16 and float8."""

import json
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import TypeProto

from reducer.files.elements import check_size, from_packed
from reducer.files.refusal import FETCH_AGAIN, Refusal
from reducer.files.tensors.found import Item
from reducer.graph.store import Array, read_chunks

_TYPES: dict[str, type] = {
    "BOOL": np.bool_,
    **{f"I{width}": getattr(np, f"int{width}") for width in (8, 16, 32, 64)},
    **{f"U{width}": getattr(np, f"uint{width}") for width in (8, 16, 32, 64)},
    **{f"F{width}": getattr(np, f"float{width}") for width in (16, 32, 64)},
    "C64": np.complex64,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "F4": ml_dtypes.float4_e2m1fn,
}
_DAMAGED = f"its safetensors header is truncated or damaged. {FETCH_AGAIN}"


def read_safetensors(path: Path, origin: str) -> dict[str, Item]:
    length = int.from_bytes(b"".join(read_chunks(path, 0, 8)), "little")
    try:
        header = json.loads(b"".join(read_chunks(path, 8, length)))
    except (ValueError, RecursionError):
        raise Refusal(_DAMAGED) from None
    return {
        name: Item(origin, partial(_read_tensor, path, 8 + length, entry))
        for name, entry in header.items()
        if name != "__metadata__"
    }


def _read_tensor(path: Path, base: int, entry: object, declared: TypeProto) -> Array:
    match entry:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(end)]}:
            if code not in _TYPES:
                raise Refusal(f"its element type {code!r} is unknown. Save it as an .npz.")
            if not 0 <= start <= end <= path.stat().st_size - base:
                raise Refusal(f"the file is truncated. {FETCH_AGAIN}")
            check_size(end - start)
            data = b"".join(read_chunks(path, base + start, end - start))
            return from_packed(data, np.dtype(_TYPES[code]), shape)
    raise Refusal(_DAMAGED)
