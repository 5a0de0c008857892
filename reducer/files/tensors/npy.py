"""NumPy's .npy and .npz. `numpy.load` trusts the header's size and cannot restrict its pickles."""

import ast
import io
import math
import re
import warnings
from functools import partial
from pathlib import Path
from typing import IO

import ml_dtypes
import numpy as np
from onnx import TypeProto

from reducer.files import limits
from reducer.files.archive import is_litter, open_zip
from reducer.files.elements import check_size, checked_shape, from_bytes
from reducer.files.refusal import FETCH_AGAIN, Refusal, listing
from reducer.files.tensors.found import Item
from reducer.files.tensors.pickles import plain_dtype, unpickle

MAGIC = b"\x93NUMPY"
_HEADER_BYTES = 10_000  # numpy's own limit


def read_npy(file: IO[bytes]) -> object:
    """The array; or what was saved in place of one, as `numpy.save` of a dict does."""
    descr, fortran_order, shape = _header(file)
    # ml_dtypes saves float8_e5m2 under a code that numpy cannot read back.
    dtype = np.dtype(ml_dtypes.float8_e5m2) if descr in ("<f1", "|f1") else plain_dtype(descr)
    if dtype.kind == "O":
        data = _read(file, limits.TENSOR_BYTES + 1)
        check_size(len(data))
        saved = unpickle(data)
        return saved.item() if isinstance(saved, np.ndarray) and not saved.ndim else saved
    size = math.prod(checked_shape(shape)) * dtype.itemsize
    check_size(size)
    return from_bytes(_read(file, size + 1), dtype, shape, "F" if fortran_order else "C")


def read_npz(path: Path, origin: str) -> dict[str, Item]:
    with open_zip(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    arrays = [name for name in names if name.endswith(".npy") and not name.startswith("__MACOSX")]
    if others := [name for name in names if name not in arrays and not is_litter(Path(name))]:
        raise Refusal(
            f"it is a zip of {listing(others)}, not an .npz. Unpack it, and give the files or "
            "the folder."
        )
    if len(set(arrays)) < len(arrays):
        raise Refusal(f"it holds several arrays of one name. {FETCH_AGAIN}")
    return {name[:-4]: Item(origin, partial(_read_member, path, name)) for name in arrays}


def _read_member(path: Path, name: str, declared: TypeProto) -> object:
    with open_zip(path) as archive, archive.open(name) as file:
        return read_npy(file)


def _header(file: IO[bytes]) -> tuple[object, bool, object]:
    start = file.read(len(MAGIC) + 2)
    length = int.from_bytes(file.read(2 if start[-2:-1] == b"\x01" else 4), "little")
    try:
        if not start.startswith(MAGIC) or length > _HEADER_BYTES:
            raise ValueError
        text = re.sub(r"(?<=\d)L", "", file.read(length).decode())  # Python 2 wrote (2L, 3L)
        with warnings.catch_warnings(action="ignore"):
            header = ast.literal_eval(text)
        return header["descr"], bool(header["fortran_order"]), header["shape"]
    except (ValueError, SyntaxError, TypeError, KeyError, IndexError, RecursionError, MemoryError):
        raise Refusal(f"its .npy header is truncated or damaged. {FETCH_AGAIN}") from None


def _read(file: IO[bytes], most: int) -> bytes:
    """Allocates for what is there, where `file.read(most)` would for what is claimed."""
    data = io.BytesIO()
    while chunk := file.read(min(most - data.tell(), limits.MIB)):
        data.write(chunk)
    return data.getvalue()
