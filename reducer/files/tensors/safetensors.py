"""Hugging Face's .safetensors, as bytes: the library's numpy reader lacks bfloat16 and float8."""

from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
from onnx import TypeProto

from reducer.files.elements import check_size, from_packed
from reducer.files.refusal import FETCH_AGAIN, Refusal, gist
from reducer.files.tensors.found import Item
from reducer.graph.store import Array

_TYPES: dict[str, type] = {
    "BOOL": np.bool_,
    **{f"I{width}": getattr(np, f"int{width}") for width in (8, 16, 32, 64)},
    **{f"U{width}": getattr(np, f"uint{width}") for width in (8, 16, 32, 64)},
    **{f"F{width}": getattr(np, f"float{width}") for width in (16, 32, 64)},
    "C64": np.complex64,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "F4": ml_dtypes.float4_e2m1fn,
}


def read_safetensors(path: Path, origin: str) -> dict[str, Item]:
    deserialize: Any = safetensors.deserialize
    try:
        tensors = dict(deserialize(path.read_bytes()))
    except safetensors.SafetensorError as error:
        raise Refusal(
            f"it is a truncated or damaged safetensors file ({gist(error)}). {FETCH_AGAIN}"
        ) from None
    return {name: Item(origin, partial(_array, tensors[name])) for name in sorted(tensors)}


def _array(tensor: dict[str, Any], declared: TypeProto) -> Array:
    if tensor["dtype"] not in _TYPES:
        raise Refusal(f"its element type {tensor['dtype']!r} is unknown. Save it as an .npz.")
    check_size(len(tensor["data"]))
    return from_packed(bytes(tensor["data"]), np.dtype(_TYPES[tensor["dtype"]]), tensor["shape"])
