"""The table of a wrong output: where it is wrong, what is expected there, and what it holds."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from reducer.graph.store import Array, Value
from reducer.oracle.compare import Tolerance, compare, flattened, worst_positions
from reducer.report.result import Element
from reducer.report.wording import value_text

MOST_ROWS = 6
STRING_CHARACTERS = 32
WHOLE = "all"


def differences(expected: Value, got: Value, tolerance: Tolerance, at: str = "") -> list[Element]:
    """The worst elements. Where none is to blame, as with a wrong shape, the whole values."""
    if (difference := compare(expected, got, tolerance)) is None:
        return []
    flat, flat_got = flattened(expected, got)
    if isinstance(flat, list) and isinstance(got, list) and len(flat) == len(got):
        if not _is_map(flat):
            items = enumerate(zip(flat, got, strict=True))
            found = (differences(a, b, tolerance, f"{at}[{number}]") for number, (a, b) in items)
            return next(filter(None, found))
    elif difference.wrong is not None:
        return [
            Element(at + _index(expected, place), *_texts(flat.flat[place], flat_got.flat[place]))
            for place in worst_positions(flat, flat_got, difference.wrong, MOST_ROWS)
        ]
    return [Element(at or WHOLE, value_text(expected), value_text(got))]


def _is_map(value: list[Any]) -> bool:
    """It is `[keys, values]`, whose types differ as those of a sequence's items cannot."""
    kinds = [each.dtype.kind for each in value if isinstance(each, np.ndarray)]
    return len(value) == len(kinds) == 2 and kinds[0] != kinds[1]


def _index(value: Any, place: int) -> str:
    """Of the element at that place when all are in one row: `[2][0, 1]` is in the third item."""
    for path, keys, array in _tensors(value):
        if place < array.size:
            index = [int(each) for each in np.unravel_index(place, array.shape)]
            return f"{path}{index if keys is None else [keys.item(place)]}"
        place -= array.size
    raise IndexError(place)


def _tensors(value: Any, path: str = "") -> Iterator[tuple[str, Array | None, Array]]:
    if not isinstance(value, list):
        yield path, None, value
    elif _is_map(value):
        yield path, value[0], value[1]
    else:
        for number, item in enumerate(value):
            yield from _tensors(item, f"{path}[{number}]")


def _texts(expected: Any, got: Any) -> list[str]:
    """Long strings are shown from shortly before they part."""
    if not isinstance(expected, str):
        return [str(expected), str(got)]
    start = len(os.path.commonprefix([expected, got])) - STRING_CHARACTERS // 2  # noqa: RUF071
    start = max(0, start) if max(len(expected), len(got)) > STRING_CHARACTERS else 0
    end = start + STRING_CHARACTERS
    texts = (str(each) for each in (expected, got))
    return ["…" * bool(start) + repr(t[start:end]) + "…" * (len(t) > end) for t in texts]
