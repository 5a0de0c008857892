"""Random values that meet a demand, in any element type."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from reducer.files.elements import DType, limits_of
from reducer.graph.dtypes import is_integer, is_string
from reducer.graph.store import Array
from reducer.inputs.demands import Demand

Style: TypeAlias = Literal["unit", "positive", "wide", "halves", "tiny", "large"]

_DEVIATION = {
    "halves": 2.0,
    "wide": 3.0,
    "tiny": 1e-3,  # a variance below the usual epsilons, yet values far above float32's rounding
    "large": 100.0,  # exp() overflows float32 from 89
}
EXTREME = ("tiny", "large")
_TIED = 0.25  # the share of the values that lie on an operator's own ties
_BLOCK = 1 << 20  # elements drawn at a time, to bound the float64 temporaries
_SMALL = 9
_WORDS = ("the", "Quick", "brown fox", "jumps", "OVER", "a", "lazy dog", "42")


def sample(
    rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], demand: Demand, style: Style
) -> Array:
    if is_string(dtype):
        words = np.array(_WORDS, dtype=object)
        return _filled(
            shape, words.dtype, lambda count: words[rng.integers(len(words), size=count)]
        )
    if demand.values is not None:
        return (
            np.array(demand.values, np.float64).clip(*limits_of(dtype)).astype(dtype).reshape(shape)
        )
    if demand.role == "mask" and demand.low <= 0 and demand.high >= 1 and math.prod(shape) > 1:
        return _mask(rng, dtype, shape, padded=style != "positive")
    if dtype.kind == "c":
        return _filled(shape, dtype, lambda n: rng.standard_normal(2 * n).view(np.complex128))
    if dtype.kind != "b" and not is_integer(dtype) and demand.role in ("data", "mask"):
        return _filled(shape, dtype, lambda count: _reals(rng, dtype, count, demand, style))
    low, high = _integer_bounds(dtype, demand, style)
    if demand.role == "targets":
        return _distinct(rng, low, high, shape, demand.axis).astype(dtype)
    if demand.role == "lengths":
        low = (low + high + 1) // 2
    wide = np.uint64 if low >= 0 else np.int64
    array = _filled(shape, dtype, lambda n: rng.integers(low, high, n, wide, endpoint=True))
    if demand.role == "lengths":
        array.reshape(-1)[:1] = high  # a batch is padded to its longest member
    return array


def _filled(shape: tuple[int, ...], dtype: DType, draw: Callable[[int], Array]) -> Array:
    flat = np.empty(math.prod(shape), dtype)
    for start in range(0, flat.size, _BLOCK):
        flat[start : start + _BLOCK] = draw(min(_BLOCK, flat.size - start)).astype(dtype)
    return flat.reshape(shape)


def _reals(
    rng: np.random.Generator, dtype: DType, count: int, demand: Demand, style: Style
) -> Array:
    least, most = limits_of(dtype)
    low, high = max(demand.low, least), min(demand.high, most)
    bounded = math.isfinite(demand.low) or math.isfinite(demand.high)
    if bounded:
        span = 1.5 * (_DEVIATION[style] if style in EXTREME else 1)
        low = low if math.isfinite(demand.low) else max(high - span, least)
        high = high if math.isfinite(demand.high) else min(low + span, most)
        share = rng.random(count)
        values = low * (1 - share) + high * share
    elif style == "positive" or least > 0:
        return rng.uniform(0.1, 1, count)
    elif style == "unit":
        return rng.uniform(-1, 1, count)
    else:
        values = (rng.standard_normal(count) * _DEVIATION[style]).clip(least, most)
    if style == "halves":
        with np.errstate(over="ignore"):
            tied = np.round(2 * values) / 2 + 0.0  # without negative zeros
        if demand.ties:
            tied = np.where(rng.random(count) < _TIED, rng.choice(demand.ties, count), tied)
        values = np.where((low <= tied) & (tied <= high), tied, values)
    return _rounded_within(values, dtype, low, high) if bounded else values


def _rounded_within(values: Array, dtype: DType, low: float, high: float) -> Array:
    """Rounding to a narrow type can cross a bound; such a value is replaced by one that did not."""
    rounded = values.clip(low, high).astype(dtype).astype(np.float64)
    inside = (low <= rounded) & (rounded <= high)
    return np.where(inside, rounded, rounded[inside.argmax()]) if inside.any() else rounded


def _integer_bounds(dtype: DType, demand: Demand, style: Style) -> tuple[int, int]:
    least, most = (int(max(min(limit, 2**64 - 1), -(2**63))) for limit in limits_of(dtype))
    low, high = demand.low, demand.high
    if math.isinf(low) and math.isinf(high):
        # Quantized data, or pixels. One set has small ones, with which no sum overflows.
        if dtype.itemsize == 1 and style != "halves":
            return (0 if style == "positive" else least), most
        low, high = (-_SMALL if style == "wide" else 1 if style == "positive" else 0), _SMALL
    low = low if math.isfinite(low) else high - _SMALL
    high = high if math.isfinite(high) else low + _SMALL
    first = min(max(math.ceil(low), least), most)
    return first, max(min(math.floor(high), most), first)


def _mask(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], padded: bool) -> Array:
    """Ones, but for up to a quarter of padding at the end of each row. No row is all padding."""
    mask = np.ones(shape, dtype)
    if padded:
        rows = mask.reshape(-1, shape[-1])
        width = shape[-1]
        padding = rng.integers(0, max(width // 4, min(width - 1, 1)), (len(rows), 1), endpoint=True)
        padding[0] = 0 if len(rows) > 1 else max(padding[0, 0], 1)
        rows[np.arange(width) >= width - padding] = 0
    return mask


def _distinct(
    rng: np.random.Generator, low: int, high: int, shape: tuple[int, ...], axis: int | None
) -> Array:
    """Indices that differ along `axis`, or whose rows differ, as far as the range allows."""
    span = min(high - low + 1, 1 << 31)
    if not shape or not math.prod(shape):
        return np.full(shape, low)
    if axis is not None and -len(shape) <= axis < len(shape):
        ranks = rng.random(shape).argsort(axis)
        return low + (ranks + rng.integers(span)) % span
    rows = rng.permutation(math.prod(shape[:-1]))[:, None]
    digits = rows // np.array([min(span**place, 1 << 62) for place in range(shape[-1])])
    return np.asarray(low + (digits + rng.integers(span)) % span).reshape(shape)
