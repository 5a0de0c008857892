"""Values as Python source. Whatever a string holds, it stays inside its quotes."""

import re
from typing import Any

import numpy as np

from reducer.graph.dtypes import is_string
from reducer.graph.store import Array

WIDTH, INDENT = 100, "    "
SPELLED_OUT = 8
"""A tensor with more elements is written shorter, if it is one value with a few exceptions."""
MOST_ELEMENTS = 2000  # more fit in no snippet, so they are not even spelled
TOO_LARGE = "the case is too large to write out in a few lines"
_UP_TO_A_COMMA = re.compile(r"""(?:(["'])(?:\\.|(?!\1)[^\\])*\1|[^,])+,?|,""", re.DOTALL)


class NoSnippet(Exception):
    """The message says why, as the end of a sentence."""


def quoted(text: str) -> str:
    return '"' + text.encode("unicode_escape").decode().replace('"', r"\"") + '"'


def block(text: str) -> list[str]:
    """The lines of a string in triple quotes, without the quotes."""
    lines = (line.encode("unicode_escape").decode() for line in text.split("\n"))
    return [line.replace('"""', r"\"\"\"") for line in lines]


def wrapped(line: str) -> list[str]:
    """Broken after commas outside strings. Each such comma must stand within brackets."""
    lines, indent = [""], line[: len(line) - len(line.lstrip())] + INDENT
    for piece in (found[0] for found in _UP_TO_A_COMMA.finditer(line)):
        if lines[-1] and len(lines[-1] + piece) > WIDTH:
            lines.append(indent + piece.lstrip())
        else:
            lines[-1] += piece
    return lines


def literal(value: Any) -> str:
    """A tensor, a sequence, a map or an empty optional, or a plain value."""
    if isinstance(value, np.ndarray):
        return _tensor(value)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, float | np.floating):
        whole = str(value) if str(value) == "-0.0" else str(value).removesuffix(".0")
        return re.sub("inf|nan", r"np.\g<0>", whole)
    return str(value)


def assignment(target: str, value: Any) -> list[str]:
    """Statements that give `target` the value."""
    if isinstance(value, np.ndarray) and value.size > SPELLED_OUT:
        odd = np.flatnonzero(~_same_bits(value, np.zeros((), value.dtype)))
        if 0 < len(odd) <= min(value.size // 4, MOST_ELEMENTS) and not is_string(value.dtype):
            return [
                f"{target} = {literal(np.zeros_like(value))}",
                f"{target}.flat[{literal(odd.tolist())}] = {literal(list(value.flat[odd]))}",
            ]
    return [f"{target} = {literal(value)}"]


def type_name(dtype: np.dtype[Any]) -> str:
    if is_string(dtype):
        return "object"
    if dtype.kind not in "biuf" or dtype.type.__module__ != "numpy":
        raise NoSnippet(f"values of type {dtype.name} cannot be passed as plain numpy arrays")
    return "bool" if dtype.kind == "b" else f"np.{dtype.name}"


def _tensor(array: Array) -> str:
    kind, shape = type_name(array.dtype), literal(array.shape)
    if not array.size:
        return f"np.zeros({shape}, {kind})"
    if array.size > SPELLED_OUT and _same_bits(array, array.reshape(-1)[:1]).all():
        first = literal(array.flat[0])
        maker = {"0": "zeros", "1": "ones"}.get(first)
        return f"np.{maker}({shape}, {kind})" if maker else f"np.full({shape}, {first}, {kind})"
    if array.size > MOST_ELEMENTS:
        raise NoSnippet(TOO_LARGE)
    if array.ndim > 2 and array.size > SPELLED_OUT:
        return f"np.array({literal(list(array.flat))}, {kind}).reshape({shape})"
    return f"np.array({literal(_nested(array))}, {kind})"


def _nested(array: Array) -> Any:
    """As `tolist`, which would give a float32 the digits of a float64."""
    return [_nested(array[at, ...]) for at in range(len(array))] if array.ndim else array[()]


def _same_bits(array: Array, other: Array) -> Array:
    """Minus zero is not zero here, and NaN is NaN."""
    if array.dtype.kind == "f":
        array, other = (each.view(f"u{array.itemsize}") for each in (array, other))
    return np.asarray(array == other)
