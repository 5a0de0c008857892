"""How alike two tensors are, and an index that finds the few that may be like a given one."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from reducer.graph.dtypes import is_float, is_integer
from reducer.graph.store import Array, Value

MASK = -9e3  # attention masks begin at -10000, and a conversion may move them anywhere below
SAMPLED = 64
MOST_SCANNED, MOST_FOUND = 1024, 6


def is_numeric(value: Value) -> bool:
    if not isinstance(value, np.ndarray) or not value.size:
        return False
    return is_float(value.dtype) or is_integer(value.dtype) or value.dtype == bool


def relative_error(right: Array, other: Array) -> float:
    """The norm of their difference over that of `right`.

    Infinite where the shapes differ, or only one of them has a NaN or an infinity at some place.
    """
    if right.shape != other.shape:
        return np.inf
    with np.errstate(all="ignore"):
        a, b = (each.astype(np.float64).ravel() for each in (right, other))
        if not (np.isfinite(a.sum()) and a.min(initial=0) > MASK):
            same = (np.isinf(a) & (a == b)) | (np.isnan(a) & np.isnan(b))
            masked = (a <= MASK) & (b <= MASK)
            kept = ~(same if masked.all() else same | masked)
            a, b = a[kept], b[kept]
        apart, size = np.linalg.norm(a - b), np.linalg.norm(a) or np.linalg.norm(b)
        return float(np.nan_to_num(apart / size, nan=np.inf, posinf=np.inf)) if apart else 0.0


def sample(value: Array) -> Array:
    """The same few places of any tensor of this size."""
    return np.asarray(value.flat[_places(value.size)])


@cache
def _places(size: int) -> Array:
    return np.random.default_rng(0).integers(size, size=SAMPLED)


class ValueIndex:
    """A look-up costs one pass over the value, however many tensors there are."""

    def __init__(self, values: Mapping[str, Array]) -> None:
        self._values = values
        self._by_size: dict[int, list[str]] = {}
        for name, value in values.items():
            self._by_size.setdefault(value.size, []).append(name)
        self._sketched: dict[int, tuple[list[str], Array]] = {}

    def near(self, value: Array, tolerance: float) -> list[str]:
        """The likeliest to be within that `relative_error` of it, as they are or transposed."""
        if value.size not in self._by_size:
            return []
        (names, sketches), sketch = self._sketches(value.size), _sketch(value)
        # Two norms differ by no more than the norm of the difference.
        norms = sketch[0] * np.array([1 - 2 * tolerance, 1, 1 + 2 * tolerance])
        low, middle = np.searchsorted(sketches[:, 0], norms[:2])
        high = min(np.searchsorted(sketches[:, 0], norms[2], "right"), middle + MOST_SCANNED)
        low = max(low, middle - MOST_SCANNED)
        apart = np.abs(sketches[low:high] - sketch)
        parts = apart[:, -SAMPLED:], apart[:, :-SAMPLED]
        nearest = (np.argsort(part.sum(axis=1), kind="stable")[:MOST_FOUND] for part in parts)
        return list(dict.fromkeys(names[low + at] for each in nearest for at in each))

    def _sketches(self, size: int) -> tuple[list[str], Array]:
        if size not in self._sketched:
            names = self._by_size[size]
            sketches = np.array([_sketch(self._values[name]) for name in names])
            order = np.argsort(sketches[:, 0], kind="stable")
            self._sketched[size] = [names[at] for at in order], sketches[order]
        return self._sketched[size]


def _sketch(value: Array) -> Array:
    """The norm, two means that no reordering changes, and then some of the elements."""
    with np.errstate(all="ignore"):
        flat = value.astype(np.float64).ravel()
        flat[~((flat > MASK) & (flat < 1e150))] = 0
    moments = np.linalg.norm(flat) / flat.size**0.5, flat.mean(), np.abs(flat).mean()
    return np.concatenate([moments, sample(flat)])
