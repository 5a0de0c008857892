"""NumPy's .npy. `numpy.load` trusts the header's size and cannot restrict its pickles."""

import io
import math
import tokenize
import warnings
from typing import IO

import ml_dtypes
import numpy as np
from numpy.lib import format as npy

from reducer.files.elements import check_size, checked_shape, from_bytes
from reducer.files.refusal import FETCH_AGAIN, Refusal
from reducer.files.tensors.pickles import plain_dtype, unpickle

MAGIC = npy.MAGIC_PREFIX
_HEAD_BYTES = 10_012  # the longest header that numpy reads
_E5M2 = b"{'descr': '<f1'"  # ml_dtypes saves float8_e5m2 under a code that numpy cannot read


def read_npy(file: IO[bytes]) -> object:
    """The array; or what was saved in place of one, as `numpy.save` of a dict does."""
    head = file.read(_HEAD_BYTES)
    start = io.BytesIO(head.replace(_E5M2, b"{'descr': '|V1'"))
    try:
        first = npy.read_magic(start) == (1, 0)
        read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):  # about files from Python 2
            shape, fortran_order, dtype = read_header(start)
    except (ValueError, SyntaxError, TypeError, IndexError, RecursionError, tokenize.TokenError):
        raise Refusal(f"its .npy header is truncated or damaged. {FETCH_AGAIN}") from None
    file.seek(start.tell())
    is_e5m2 = _E5M2 in head[: start.tell()]
    dtype = np.dtype(ml_dtypes.float8_e5m2) if is_e5m2 else plain_dtype(npy.dtype_to_descr(dtype))
    if dtype.kind == "O":
        check_size(file.seek(0, io.SEEK_END))
        file.seek(start.tell())
        saved = unpickle(file.read())
        return saved.item() if isinstance(saved, np.ndarray) and not saved.ndim else saved
    size = math.prod(checked_shape(shape)) * dtype.itemsize
    check_size(size)
    return from_bytes(file.read(size + 1), dtype, shape, "F" if fortran_order else "C")
