"""The messages between the reducer and a worker.

A leaf: the worker loads it by path. Arrays travel as plain builtins, since the two sides may have
different major versions of numpy, and large ones through a file.
"""

from __future__ import annotations

import contextlib
import functools
import mmap
import multiprocessing
import os
import sys
from typing import IO, Any

import numpy as np

if sys.platform == "win32":
    import msvcrt
    from multiprocessing.connection import PipeConnection as Connection
    from multiprocessing.reduction import duplicate
else:
    from multiprocessing.connection import Connection as Connection

SPILL_BYTES = 64 * 1024
_ALIGNMENT = 64


def connect() -> tuple[Connection, IO[bytes]]:
    """Our end of a two-way connection, and the file to give a child as its standard input."""
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        if sys.platform == "win32":
            return ours, open(msvcrt.open_osfhandle(duplicate(theirs.fileno()), 0), "rb")
        return ours, open(os.dup(theirs.fileno()), "rb")


def accept() -> Connection:
    """The child's end. It moves off the standard input, which a backend may read."""
    descriptor = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "win32":
        return Connection(msvcrt.get_osfhandle(descriptor))
    return Connection(descriptor)


def pack(values: Any, spill_path: str) -> Any:
    """Encode nested lists and dicts of arrays. A spill file is made if it is named and needed."""
    with contextlib.ExitStack() as stack:
        spill: IO[bytes] | None = None

        def encode(value: Any) -> Any:
            nonlocal spill
            if value is None:
                return None
            if isinstance(value, dict):
                return {key: encode(item) for key, item in value.items()}
            if isinstance(value, (list, tuple)):
                return [encode(item) for item in value]
            array = np.asarray(value)
            if array.dtype.kind in "OUST":
                return ("object", array.shape, [_text(item) for item in array.flat])
            if array.nbytes < SPILL_BYTES or not spill_path:
                return (_name(array.dtype), array.shape, array.tobytes())
            spill = spill or stack.enter_context(open(spill_path, "wb"))
            offset = spill.seek(-spill.tell() % _ALIGNMENT, os.SEEK_CUR)
            spill.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            return (_name(array.dtype), array.shape, (offset, array.nbytes))

        return encode(values)


def unpack(packed: Any, spill_path: str) -> Any:
    """Decode what `pack` made. Spilled arrays are mapped, and their file goes with the last."""
    mapped = None

    def decode(item: Any) -> Any:
        nonlocal mapped
        if isinstance(item, dict):
            return {key: decode(value) for key, value in item.items()}
        if isinstance(item, list):
            return [decode(value) for value in item]
        if item is None:
            return None
        name, shape, data = item
        if name == "object":
            return np.array(data, dtype=object).reshape(shape)
        if isinstance(data, bytes):
            return np.frombuffer(data, _dtype(name)).reshape(shape)
        mapped = _map_and_remove(spill_path) if mapped is None else mapped
        return mapped[data[0] : data[0] + data[1]].view(_dtype(name)).reshape(shape)

    try:
        return decode(packed)
    finally:
        mapped = None  # `decode` refers to itself, and would keep the file until a collection


def _map_and_remove(path: str) -> Any:
    with open(path, "rb", buffering=0) as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with contextlib.suppress(OSError):  # Windows keeps a mapped file until the run ends
        os.unlink(path)
    return np.frombuffer(mapped, np.uint8)


def _text(item: object) -> str:
    return item.decode("utf-8", "surrogateescape") if isinstance(item, bytes) else str(item)


@functools.cache
def _name(dtype: Any) -> str:
    return str(dtype.name)  # numpy works it out anew each time


@functools.cache
def _dtype(name: str) -> Any:
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
