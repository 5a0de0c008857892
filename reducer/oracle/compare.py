"""Tells a wrong value from a right one.

A leaf: result folders carry a copy, so `repro.py` judges exactly as the search did.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

HUGE = 1e4  # from here on, a value that both sides share exactly is taken for a mask
FEW = 4096  # elements of a sample, which are too few for a median
BLOCK = 2**16  # elements that stay in the processor's cache, and are enough for a median
MAINTAINERS_TOLERANCE = 1e-3  # numpy.allclose(rtol=1e-3, atol=1e-3) is what people try first
ANYTHING = 1e308  # an allowance this large lets an element be NaN or infinite too


@dataclass(frozen=True)
class Tolerance:
    """`|got - expected| <= rtol * |expected| + atol`, as in numpy.

    Without an `atol`, it is `rtol` times the median of the non-zero `|expected|`: relative error
    alone is huge near zero, and an error relative to the maximum lets one element hide the rest.
    """

    rtol: float = 1e-3
    atol: float | None = None
    elements: Any = None
    """Where rounding was measured: an array with each element's own `atol`, or for some elements
    a list of `(flat index, atol)`. These hold for integers too."""


@dataclass(frozen=True)
class Difference:
    category: str
    """"type", "shape", "nonfinite" (NaN or infinity) or "values"."""
    summary: str
    wrong: Any = None
    """Which elements are wrong, where the two sides have the same shape."""
    margin: float = float("inf")
    """The worst error over what `MAINTAINERS_TOLERANCE` allows: above 1, anyone can see it."""


def compare(expected: Any, got: Any, tolerance: Tolerance) -> Difference | None:
    """None if the two agree. NaN equals NaN; integers, booleans and strings must be exact."""
    if same_bits(expected, got):
        return None
    if not _same_type(expected, got):
        return Difference("type", f"expected {_type_name(expected)}, got {_type_name(got)}")
    if expected is None:
        return None
    if isinstance(expected, list):
        if len(expected) != len(got):
            return Difference("shape", f"expected {len(expected)} items, got {len(got)}")
        expected, got = flattened(expected, got)
        if isinstance(expected, list):
            differences = (compare(a, b, tolerance) for a, b in zip(expected, got, strict=True))
            return next((difference for difference in differences if difference), None)
    if expected.shape != got.shape:
        return Difference("shape", f"expected shape {list(expected.shape)}, got {list(got.shape)}")
    wrong = wrong_elements(expected, got, tolerance)
    if not wrong.any():
        return None
    summary = f"{np.count_nonzero(wrong)} of {wrong.size} elements differ"
    if expected.dtype.kind in "OUS":
        return Difference("values", summary, wrong)
    worst = margin = 0.0
    for _, first, second, chosen in blocks(expected, got, wrong):
        first, second = first.compress(chosen), second.compress(chosen)
        size = np.maximum(np.abs(widened(first)), np.abs(widened(second)))
        if not np.isfinite(size).all():
            return Difference("nonfinite", f"{summary}, some in NaN or infinity", wrong)
        with np.errstate(over="ignore"):
            error = gap(first, second)
            shares = error / (MAINTAINERS_TOLERANCE * (1 + size))
        worst, margin = error.max(initial=worst), shares.max(initial=margin)
    return Difference("values", f"{summary}, by up to {worst:.4g}", wrong, float(margin))


def same_bits(first: Any, second: Any) -> bool:
    """A short cut for most comparisons. It knows only tensors of NumPy's own number types."""
    arrays = type(first) is type(second) is np.ndarray and first.dtype.kind in "biuf"
    if not (arrays and first.dtype == second.dtype and first.shape == second.shape):
        return False
    return all(a.tobytes() == b.tobytes() for _, a, b in blocks(first, second))


def blocks(*arrays: Any) -> Iterator[tuple[Any, ...]]:
    """Each flat index at which a block begins, and that block of each array.

    Outputs can be gigabytes, and arithmetic on a whole one is several times slower.
    """
    flat = [each.reshape(-1) for each in arrays]
    for start in range(0, flat[0].size, BLOCK):
        yield start, *(each[start : start + BLOCK] for each in flat)


def wrong_elements(expected: Any, got: Any, tolerance: Tolerance) -> Any:
    if not is_inexact(expected):
        if tolerance.elements is None or expected.dtype.kind in "OUS":
            return np.asarray(expected != got)
        return np.asarray(gap(expected, got) > allowance(expected, got, tolerance))
    wrong, atol = np.zeros(expected.shape, bool), None
    for at, first, second in apart(expected, got, tolerance.rtol):
        if atol is None:  # only now does it matter, and it may take a median
            atol = np.reshape(_absolute_part(expected, got, tolerance), -1)
        a, b = widened(first), widened(second)
        with np.errstate(all="ignore"):
            finite, allowed = np.isfinite(a), atol[at] if atol.size > 1 else atol
            allowed = allowed + tolerance.rtol * np.where(finite, np.abs(a), 0.0)
            close = (np.abs(a - b) <= allowed) & finite & np.isfinite(b)
        if tolerance.elements is not None:
            close |= allowed >= ANYTHING
        wrong.reshape(-1)[at] = ~(close | (np.isnan(a) & np.isnan(b)))
    return wrong


def apart(expected: Any, got: Any, rtol: float) -> Iterator[tuple[Any, Any, Any]]:
    """The floats that differ by more than `rtol` of their size, and a few more, block by block.

    It gives their flat indices and both values. This quick pass is all that most elements get.
    """
    for start, first, second in blocks(expected, got):
        a, b = (first, second) if first.dtype == np.float32 else (widened(first), widened(second))
        with np.errstate(all="ignore"):
            close = (np.abs(a - b) < 0.99 * rtol * np.abs(a)) | (a == b)
        if (at := np.flatnonzero(~close)).size:
            yield start + at, first[at], second[at]


def allowance(expected: Any, got: Any, tolerance: Tolerance) -> Any:
    """How far each element may differ."""
    size = np.nan_to_num(np.abs(widened(expected)), posinf=0.0)
    return tolerance.rtol * size + _absolute_part(expected, got, tolerance)


def _absolute_part(expected: Any, got: Any, tolerance: Tolerance) -> Any:
    atol: Any = tolerance.atol
    if isinstance(tolerance.elements, np.ndarray):
        return tolerance.elements
    if atol is None:
        atol = tolerance.rtol * typical_size(expected, got)
    if isinstance(tolerance.elements, (list, tuple)) and tolerance.elements:
        atol = np.full(expected.shape, atol)
        for index, own in tolerance.elements:
            atol.flat[index : index + 1] = own
    return atol


def typical_size(expected: Any, got: Any) -> float:
    """The median `|expected|`, less zeros and masks."""

    def sizes(a: Any, b: Any) -> Any:
        size = np.abs(widened(a))
        return size[np.isfinite(size) & (size > 0) & ~((size >= HUGE) & (a == b))]

    some = sizes(sample(expected), sample(got))
    is_sparse = expected.size > BLOCK and some.size < FEW
    return median(sizes(expected, got) if is_sparse else some)


def sample(array: Any, count: int = BLOCK) -> Any:
    """Elements from all over an array. The step is a prime, so that it keeps to no column."""
    flat = array.reshape(-1)
    if flat.size <= count:
        return flat
    return flat[_spread(flat.size, count)]


@functools.lru_cache(8)
def _spread(size: int, count: int) -> Any:
    return np.sort(np.arange(count, dtype=np.int64) * 2654435761 % size)


def median(values: Any) -> float:
    """Of a flat array without NaN; 0 if it is empty. numpy's own has more overhead."""
    if not values.size:
        return 0.0
    low, high = (values.size - 1) // 2, values.size // 2
    ordered = np.partition(values, high)  # it is many times slower for two places
    return float(ordered[: low + 1].max()) / 2 + float(ordered[high]) / 2


def side_by_side(expected: Any, got: Any, tolerance: Tolerance, rows: int = 6) -> list[list[str]]:
    """`[index, expected, got]` for the worst elements, in index order; empty if not comparable."""
    difference = compare(expected, got, tolerance)
    if difference is None or difference.wrong is None or isinstance(expected, list):
        return []
    a, b = expected.reshape(-1), got.reshape(-1)
    return [
        [str([int(i) for i in np.unravel_index(at, expected.shape)]), _text(a[at]), _text(b[at])]
        for at in worst_positions(a, b, difference.wrong, rows)
    ]


def worst_positions(expected: Any, got: Any, wrong: Any, count: int) -> list[int]:
    """Flat indices, in order."""
    positions = np.flatnonzero(wrong)
    if expected.dtype.kind not in "OUS":
        with np.errstate(all="ignore"):
            error = gap(expected.reshape(-1)[positions], got.reshape(-1)[positions])
        positions = positions[np.argsort(-np.nan_to_num(error, nan=np.inf), kind="stable")]
    return sorted(map(int, positions[:count]))


def flattened(expected: Any, got: Any) -> tuple[Any, Any]:
    """Two sequences of matching tensors as two flat tensors; anything else as it is.

    Two maps with the same keys stand for their values.
    """

    def layout(items: list[Any]) -> list[Any]:
        return [(_type_name(item), getattr(item, "shape", None)) for item in items]

    if not (isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got) > 0):
        return expected, got
    if len(expected) == 2 and not _same_type(*expected):  # [keys, values], unlike any sequence
        return (expected[1], got[1]) if np.array_equal(expected[0], got[0]) else (expected, got)
    first, second = map(list, zip(*map(flattened, expected, got), strict=True))
    if all(isinstance(item, np.ndarray) for item in first) and layout(first) == layout(second):
        return np.concatenate(first, axis=None), np.concatenate(second, axis=None)
    return expected, got


def gap(first: Any, second: Any) -> Any:
    """`|first - second|`. Integers are subtracted first, as float64 drops their last bits."""
    if first.dtype.kind in "iu" and first.dtype == second.dtype:
        high, low = np.maximum(first, second), np.minimum(first, second)
        return widened(np.subtract(high.astype(np.uint64), low.astype(np.uint64)))
    return np.abs(widened(first) - widened(second))


def is_inexact(array: Any) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name


def widened(array: Any) -> Any:
    with np.errstate(invalid="ignore"):  # signalling NaNs, as stray memory holds
        return np.asarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)


def _same_type(expected: Any, got: Any) -> bool:
    if type(expected) is type(got) is np.ndarray and expected.dtype == got.dtype:
        return True
    return _type_name(expected) == _type_name(got)


def _type_name(value: Any) -> str:
    if value is None or isinstance(value, list):
        return "nothing" if value is None else "a sequence"
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    return "string" if value.dtype.kind in "OUS" else str(value.dtype.name)


def _text(element: Any) -> str:
    return ascii(element) if isinstance(element, str) else str(element)
