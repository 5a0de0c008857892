"""Plainer stand-ins for a tensor's values, from those that keep nothing to those that keep most.

Each form returns an array of the same shape and type.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from reducer.graph.case import SMALL_INTEGER
from reducer.graph.dtypes import integer_range, is_integer, is_string
from reducer.graph.store import Array

Form: TypeAlias = Callable[[Array], Array]


def zeros(array: Array) -> Array:
    if is_string(array.dtype):
        return np.full(array.shape, "", object)
    return np.zeros(array.shape, array.dtype)


def ones(array: Array) -> Array:
    if is_string(array.dtype):
        return np.full(array.shape, "a", object)
    return np.ones(array.shape, array.dtype)


def signs(array: Array) -> Array:
    return _numeric(array, np.sign)


def small_integers(array: Array) -> Array:
    """The nearest small integers of the same sign, scaled down if the values are too large."""

    def nearest(wide: Array) -> Array:
        scale = max(1.0, np.abs(wide).max(initial=0) / SMALL_INTEGER)
        return np.asarray(np.sign(wide) * np.maximum(1, np.round(np.abs(wide) / scale)))

    return _numeric(array, nearest)


def ranks(array: Array) -> Array:
    """1, 2, 3... by magnitude, with the old signs: values that differed mostly still do."""

    def ranked(wide: Array) -> Array:
        magnitudes, rank = np.unique(np.append(np.abs(wide), 0), return_inverse=True)
        step = min(1.0, SMALL_INTEGER / max(1, len(magnitudes) - 1))
        return np.asarray(np.sign(wide) * np.ceil(rank[:-1].reshape(wide.shape) * step - 1e-9))

    return _numeric(array, ranked)


def two_decimals(array: Array) -> Array:
    """Rounded to hundredths, but never to zero."""
    return _numeric(array, lambda wide: np.sign(wide) * np.abs(wide).clip(0.01, 999).round(2))


def _numeric(array: Array, change: Form) -> Array:
    """Applies `change` in float64. Minus zero, NaN and infinity stay: a bug may be about them."""
    if is_string(array.dtype):
        texts = {text: chr(ord("a") + at % 26) for at, text in enumerate(dict.fromkeys(array.flat))}
        return np.array([texts[text] for text in array.flat], object).reshape(array.shape)
    if array.dtype.kind == "c":
        mixed = _numeric(array.real, change) + 1j * _numeric(array.imag, change)
        return np.asarray(mixed, array.dtype)
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64)
        ordinary = np.isfinite(wide) & (wide != 0)
        changed = np.where(ordinary, change(np.where(ordinary, wide, 0)), wide)
        if is_integer(array.dtype):
            least, most = integer_range(array.dtype)
            changed = np.clip(changed, float(least), float(most))
        return np.asarray(changed).astype(array.dtype)
