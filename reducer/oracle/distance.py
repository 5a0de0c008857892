"""How far apart two values are."""

import numpy as np

from reducer.graph.store import Array, Value
from reducer.oracle.compare import blocks, flattened, gap, median, same_bits, sample, widened

MEDIAN_SAMPLE = 1000


def distance(first: Array, second: Value) -> Array:
    """Elementwise; infinite where one side is NaN or infinite and the other is not the same."""
    if isinstance(second, np.ndarray) and first.dtype.kind in "iu" and first.dtype == second.dtype:
        return np.asarray(gap(first, second))
    with np.errstate(all="ignore"):
        if isinstance(second, np.ndarray) and first.dtype == second.dtype == np.float32:
            apart = np.asarray(np.abs(first - second))  # most tensors, and at times gigabytes
            if np.isfinite(apart.max(initial=0.0)):
                return apart
        a, b = widened(first), widened(second)
        apart = np.asarray(np.abs(a - b))
        if not np.isnan(apart).any():
            return apart
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(same, 0.0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))


def largest_error(expected: Value, got: Value) -> float | None:
    """None where the two cannot be compared element by element."""
    expected, got = flattened(expected, got)
    if not (isinstance(expected, np.ndarray) and isinstance(got, np.ndarray)):
        return None
    if expected.shape != got.shape or "O" in (expected.dtype.kind, got.dtype.kind):
        return None
    return max((float(distance(a, b).max()) for _, a, b in blocks(expected, got)), default=0.0)


def relative_distance(center: Value, moved: Value) -> float:
    center, moved = flattened(center, moved)
    if not isinstance(center, np.ndarray) or center.dtype.kind in "OUS" or not center.size:
        return 0.0
    if not isinstance(moved, np.ndarray) or moved.shape != center.shape:
        return float("inf")
    if same_bits(center, moved):  # as every shape and index is
        return 0.0
    usual = typical(_sizes(sample(center, MEDIAN_SAMPLE)), 0.0) or typical(_sizes(center))
    return max(_largest_share(a, b, usual) for _, a, b in blocks(center, moved))


def _largest_share(center: Array, moved: Array, usual: float) -> float:
    if center.dtype == moved.dtype == np.float32:
        with np.errstate(all="ignore"):
            size = np.abs(center) + np.float32(usual)
            worst = float((np.abs(center - moved) / size).max())
        if np.isfinite(worst) and np.isfinite(size.max()):
            return worst
    return float((distance(center, moved) / (_sizes(center) + usual)).max())


def _sizes(values: Array) -> Array:
    sizes = np.abs(widened(values))
    return np.where(np.isfinite(sizes), sizes, 0.0)


def typical(sizes: Array, if_all_zero: float = 1.0) -> float:
    """About the median of those that are not 0."""
    some = sample(sizes, MEDIAN_SAMPLE)
    nonzero = some[some > 0] if some.any() else sizes[sizes > 0]
    return median(nonzero) or if_all_zero
