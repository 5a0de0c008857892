"""Inputs that are like the user's, and not the same."""

from collections.abc import Iterator, Mapping

import numpy as np

from reducer.graph.case import Case
from reducer.graph.dtypes import is_float
from reducer.graph.open_sizes import open_axes
from reducer.graph.store import Array, Handle, Store, Value
from reducer.inputs.demands import FEW

SPREAD = 0.2
"""A real number changes by about this share of itself, and this share of integers trade places."""
LARGEST_DOUBLED = 512
"""Beyond this size, twice as much may not fit in memory."""


def nearby(values: Mapping[str, Handle], store: Store, seed: int) -> dict[str, Handle]:
    """Each tensor keeps its shape and its range. What gives the others structure is left alone:
    masks, positions, and a few settings beside much data."""
    rng = np.random.default_rng(seed)
    given = {name: store.get_value(handle) for name, handle in values.items()}
    has_data = any(isinstance(each, np.ndarray) and each.size > FEW for each in given.values())

    def moved(value: Value) -> Value:
        if isinstance(value, list):
            return list(map(moved, value))
        if value is None or not value.size or (has_data and value.size <= FEW):
            return value
        if value.size > FEW and len(np.unique(value)) <= 2:
            return value
        return _scaled(value, rng) if is_float(value.dtype) else _shuffled(value, rng)

    return {name: store.put_value(moved(value)) for name, value in given.items()}


def doubled(case: Case) -> Iterator[dict[str, Handle]]:
    """The inputs with their open sizes doubled. Many a model does not take all that it leaves
    open, so next come only the first axes, and then only the others.

    Each element is repeated in place, which keeps masks and positions in order.
    """
    for axes in (slice(None), slice(1), slice(1, None)):
        inputs = dict(case.inputs)
        for name, axis, _ in open_axes(case.model):
            value = case.store.get_value(inputs[name])
            if not isinstance(value, np.ndarray) or axis not in range(value.ndim)[axes]:
                continue
            if value.shape[axis] <= LARGEST_DOUBLED:
                inputs[name] = case.store.put(np.repeat(value, 2, axis))
        if inputs != case.inputs:
            yield inputs


def _scaled(array: Array, rng: np.random.Generator) -> Array:
    wide = array.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    if not finite.size:
        return array
    low, high = min(finite.min(), 0), max(finite.max(), 0)
    moved = np.clip(wide * np.exp(SPREAD * rng.standard_normal(wide.shape)), low, high)
    if (finite == np.rint(finite)).all():  # pixels, or integers that are fed as reals
        moved = np.rint(moved)
    return np.where(np.isfinite(wide), moved, wide).astype(array.dtype)


def _shuffled(array: Array, rng: np.random.Generator) -> Array:
    if array.size <= FEW or array.dtype.kind not in "iuOUS":
        return array
    if array.shape[-1] > 1 and (array[..., 1:] >= array[..., :-1]).all():
        return array
    flat = array.flatten()
    places = rng.choice(flat.size, max(2, int(SPREAD * flat.size)), replace=False)
    flat[places] = np.roll(flat[places], 1)
    return flat.reshape(array.shape)
