"""What PyTorch's pickles say of a tensor, without PyTorch: a strided view of a storage's bytes."""

import math
import re

import ml_dtypes
import numpy as np

from reducer.files.elements import DType, checked_shape
from reducer.files.refusal import Refusal
from reducer.graph.store import Array

BIG_ENDIAN = "PyTorch saved it on a big-endian machine. Save the tensors with numpy.savez."
CALLABLES = {
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch._utils._rebuild_parameter",
    "torch.storage._load_from_bytes",
    "torch.Size",
    "torch.device",
}
_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_TYPE = re.compile(r"bool|u?int(8|16|32|64)|b?float16|float(32|64|8_\w+)|complex(64|128)")


def element_type(name: str) -> DType | None:
    """For a name in `torch`, such as `FloatStorage` or `uint16`."""
    name = _STORAGES.get(name.removesuffix("Storage"), name)
    return np.dtype(getattr(ml_dtypes, name, name)) if _TYPE.fullmatch(name) else None


def view(storage: Array, offset: int, shape: object, strides: list[int], *rest: object) -> Array:
    """From the arguments of `_rebuild_tensor_v2`, or of `_v3`, which adds an element type."""
    if any(isinstance(each, dict) and (each.get("conj") or each.get("neg")) for each in rest):
        raise Refusal(
            "it holds a view that PyTorch has yet to conjugate or negate. Save the tensor's "
            ".resolve_conj().resolve_neg()."
        )
    flat = storage.view(next((each for each in rest if isinstance(each, np.dtype)), storage.dtype))
    dims = checked_shape(shape)
    if not math.prod(dims):
        return flat[:0].reshape(dims)
    if not all(type(step) is int and step >= 0 for step in (offset, *strides)):
        raise ValueError("a tensor has impossible strides")
    if offset + sum((n - 1) * step for n, step in zip(dims, strides, strict=True)) >= len(flat):
        raise ValueError("a tensor reaches beyond its data")
    steps = [step * flat.itemsize for step in strides]
    return np.ndarray(dims, flat.dtype, storage.view(np.uint8), offset * flat.itemsize, steps)
