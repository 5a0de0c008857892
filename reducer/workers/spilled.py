"""A run's outputs, of which the large ones take memory only while they are in use."""

import mmap
import weakref
from collections.abc import Iterator, Mapping

import numpy as np

from reducer.graph.store import Array, Value

LENT_BYTES = 256 * 1024


class Spilled(Mapping[str, Value]):
    """They lie in a mapped file, whose pages would otherwise stay with us once they were read."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Value:
        value = self._values[name]
        return (
            _lent(value) if isinstance(value, np.ndarray) and value.nbytes > LENT_BYTES else value
        )

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _lent(array: Array) -> Array:
    """A view whose pages are given back when it is dropped. They are read again if need be."""
    whole = array.base
    mapped = getattr(getattr(whole, "base", None), "obj", None)
    if not (isinstance(whole, np.ndarray) and hasattr(mapped, "madvise")):
        return array
    assert isinstance(mapped, mmap.mmap)
    start = array.ctypes.data - whole.ctypes.data
    before, view = start % mmap.PAGESIZE, array.view()
    pages = start - before, before + array.nbytes
    weakref.finalize(view, mapped.madvise, mmap.MADV_DONTNEED, *pages).atexit = False
    return view
