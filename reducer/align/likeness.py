"""How alike two tensors are, and an index that finds the few that may be like a given one."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from reducer.graph.dtypes import is_float, is_integer
from reducer.graph.store import Array, Value

MASK = -9e3  # attention masks begin at -10000, and a conversion may move them anywhere below
NEGLIGIBLE = 2e-6  # the error of a float32 sum in another order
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
        a, b = (np.asarray(each, np.float64).ravel() for each in (right, other))
        if not (np.isfinite(a.sum()) and a.min(initial=0) > MASK):
            same = (np.isinf(a) & (a == b)) | (np.isnan(a) & np.isnan(b))
            masked = (a <= MASK) & (b <= MASK)
            kept = ~(same if masked.all() else same | masked)
            a, b = a[kept], b[kept]
        apart, size = _norm(a - b), _norm(a) or _norm(b)
        if not apart:
            return 0.0
        return apart / size if np.isfinite(apart) and np.isfinite(size) else np.inf


def _norm(flat: Array) -> float:
    return float(np.einsum("i,i", flat, flat) ** 0.5)  # BLAS would wake its threads each time


def sample(value: Array) -> Array:
    """The same few places of any tensor of this size."""
    return np.asarray(value.flat[_places(value.size)])


@cache
def _places(size: int) -> Array:
    return np.random.default_rng(0).integers(size, size=SAMPLED)


class Sketch:
    """A few numbers that stand for a tensor."""

    def __init__(self, value: Array) -> None:
        flat = _unmasked(value)
        self.size, self.norm = flat.size, _norm(flat) / flat.size**0.5
        self.numbers = np.concatenate([[self.norm, flat.mean(), np.abs(flat).mean()], sample(flat)])
        """Three that no reordering changes, and then some of the elements."""

    def rules_out(self, other: Array, tolerance: float) -> bool:
        """Within that `relative_error`, most elements would have to be closer than these are."""
        apart = np.abs(_unmasked(sample(other)) - self.numbers[-SAMPLED:])
        return int(np.count_nonzero(apart > 3 * tolerance * self.norm)) > SAMPLED // 2


def _unmasked(value: Array) -> Array:
    with np.errstate(invalid="ignore"):
        flat = np.asarray(value, np.float64).ravel()
        return np.where((flat > MASK) & (flat < 1e150), flat, 0.0)


class ValueIndex:
    """A look-up costs one pass over the value, however many tensors there are."""

    def __init__(self, values: Mapping[str, Array]) -> None:
        self._values = values
        self._by_size: dict[int, list[str]] = {}
        for name, value in values.items():
            self._by_size.setdefault(value.size, []).append(name)
        self._sketched: dict[int, tuple[list[str], Array]] = {}

    def near(self, sketch: Sketch, tolerance: float) -> list[str]:
        """The likeliest to be within that `relative_error` of it, as they are or transposed."""
        if sketch.size not in self._by_size:
            return []
        names, sketches = self._sketches(sketch.size)
        # Two norms differ by no more than the norm of the difference.
        norms = sketch.norm * np.array([1 - 2 * tolerance, 1, 1 + 2 * tolerance])
        low, middle = np.searchsorted(sketches[:, 0], norms[:2])
        high = min(np.searchsorted(sketches[:, 0], norms[2], "right"), middle + MOST_SCANNED)
        low = max(low, middle - MOST_SCANNED)
        apart = np.abs(sketches[low:high] - sketch.numbers)
        parts = apart[:, -SAMPLED:], apart[:, :-SAMPLED]
        nearest = (np.argsort(part.sum(axis=1), kind="stable")[:MOST_FOUND] for part in parts)
        return list(dict.fromkeys(names[low + at] for each in nearest for at in each))

    def _sketches(self, size: int) -> tuple[list[str], Array]:
        if size not in self._sketched:
            names = self._by_size[size]
            sketches = np.array([Sketch(self._values[name]).numbers for name in names])
            order = np.argsort(sketches[:, 0], kind="stable")
            self._sketched[size] = [names[at] for at in order], sketches[order]
        return self._sketched[size]
