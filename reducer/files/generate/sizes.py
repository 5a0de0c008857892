"""Chooses the sizes that a model leaves open."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import TypeAlias

from onnx import NodeProto

from reducer.files.elements import Dims
from reducer.files.generate.facts import Shapes, Wiring, result, setting
from reducer.graph.types import is_invented
from reducer.immutable import immutable

_Pair: TypeAlias = tuple[int | str, int | str]
_BROADCASTING = {
    "Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "Where", "PRelu",
    "And", "Or", "Xor", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual",
}  # fmt: skip
_LAST_RESORTS = (32, 64, 224, 1024, 16000, 2, 1)  # usual for images, and for a second of audio
_ROUNDS = 3  # what one round of inference learns lets the next see further
_RESORT_ELEMENTS = 1 << 24
_UNNAMED = "?"  # starts the symbols that we make up
_SUM = re.compile(r"[\w.]+(\s*[-+*]\s*[\w.]+)+")


@immutable
class Scale:
    """The sizes to give to open axes, by their role."""

    batch: int
    length: int
    side: int
    """Of an image: large enough for five halvings."""
    spread: int = 0
    """How much each further named size differs from the one before."""
    step: bool = False
    """As in one step of a decoder: beside a size such as `past + 1`, other lengths are 1."""


class Sizer:
    """Sizes that are equal by name, or because an operator needs it, and that inference accepts."""

    def __init__(
        self, wiring: Wiring, declared: Mapping[str, Dims], known: Mapping[str, tuple[int, ...]]
    ) -> None:
        self._wiring = wiring
        self._dims = {
            name: tuple(_symbol(dim, axis, name) for axis, dim in enumerate(dims))
            for name, dims in declared.items()
        }
        self._known = dict(known)
        self._equal: dict[str, int | str] = {}
        self._by_axis: dict[int, int] = {}
        for name, shape in known.items():
            for axis, (dim, size) in enumerate(zip(self._dims.get(name, ()), shape, strict=False)):
                if isinstance(dim, str):
                    self._equate(dim, size)
                    self._by_axis.setdefault(axis, size)
        self._trust_inference = self._is_open()
        for _ in range(_ROUNDS):
            if not self._is_open() or not self._learn_equalities():
                break

    def choose(self, scale: Scale) -> Shapes:
        preferred = self._shapes(scale)
        if not self._trust_inference or _holds_together(preferred):
            return preferred
        tried = [preferred.inputs]
        for length, batch in product((scale.length, *_LAST_RESORTS), (scale.batch, 1)):
            other = self._shapes(replace(scale, batch=batch, length=length, side=length, spread=0))
            elements = sum(math.prod(map(int, dims)) for dims in other.inputs.values())
            if other.inputs not in tried and elements <= _RESORT_ELEMENTS:
                if _holds_together(other):
                    return other
                tried.append(other.inputs)
        self._trust_inference = False  # it objects to something other than the sizes
        return preferred

    def full_length(self, shapes: Shapes) -> int | None:
        """What an input of lengths most likely measures: the flattest input's first open size."""
        for name, dims in sorted(self._dims.items(), key=lambda item: len(item[1])):
            for dim, size in zip(dims[1:], shapes.inputs[name][1:], strict=False):
                if isinstance(dim, str):
                    return int(size)
        return None

    def _learn_equalities(self) -> bool:
        before = len(self._equal)
        dims = {name: tuple(map(self._root, dims)) for name, dims in self._dims.items()}
        for pair in _meetings(Shapes(self._wiring, dims)):
            # A size that inference does not know may be a 1 that broadcasts.
            if not any(isinstance(dim, str) and is_invented(dim) for dim in pair):
                self._equate(*pair)
        return len(self._equal) > before

    def _is_open(self) -> bool:
        dims = (dim for name, dims in self._dims.items() if name not in self._known for dim in dims)
        return any(isinstance(self._root(dim), str) for dim in dims)

    def _root(self, dim: int | str) -> int | str:
        while isinstance(dim, str) and dim in self._equal:
            dim = self._equal[dim]
        return dim

    def _equate(self, first: int | str, second: int | str) -> None:
        first, second = self._root(first), self._root(second)
        if isinstance(second, str) and first not in (second, "") and second:
            self._equal[second] = first
        elif isinstance(first, str) and first and isinstance(second, int):
            self._equal[first] = second

    def _shapes(self, scale: Scale) -> Shapes:
        places: dict[int | str, list[tuple[int, int, str]]] = {}
        for dims in self._dims.values():
            for axis, dim in enumerate(dims):
                if isinstance(dim, str):
                    places.setdefault(self._root(dim), []).append((axis, len(dims), dim))
        names = {name: root for root, found in places.items() for _, _, name in found}
        sums = {name: terms for name in names if (terms := _terms(name, names))}
        summed = {names.get(part) for terms in sums.values() for _, term in terms for part in term}
        sizes = {}
        for order, (root, found) in enumerate(places.items()):
            stepping = scale.step and bool(sums) and root not in summed
            sizes[root] = (
                root
                if isinstance(root, int)
                else 1
                if stepping
                else self._size(found, order, scale)
            )
        for name, terms in sums.items():
            if isinstance(names[name], str):
                values = (
                    sign
                    * math.prod(sizes[names[part]] if part in names else int(part) for part in term)
                    for sign, term in terms
                )
                sizes[names[name]] = max(sum(values), 0)
        chosen = {
            name: tuple(dim if isinstance(dim, int) else sizes[names[dim]] for dim in dims)
            for name, dims in self._dims.items()
        }
        return Shapes(self._wiring, {**chosen, **self._known})

    def _size(self, places: list[tuple[int, int, str]], order: int, scale: Scale) -> int:
        axis, rank, _ = max(places)
        named = any(not name.startswith(_UNNAMED) for _, _, name in places)
        extra = scale.spread * (order % 4) if named else 0
        if not named and axis in self._by_axis:
            return self._by_axis[axis]
        if axis == 0 and rank > 1:
            return scale.batch
        if rank >= 4 and axis == 1:
            return 3
        return scale.side + 16 * extra if rank == 4 else scale.length + extra


def _symbol(dim: int | str, axis: int, name: str) -> int | str:
    """Converters name each axis apart, like inference does; that says as little as no name."""
    unnamed = isinstance(dim, str) and (not dim or is_invented(dim))
    return f"{_UNNAMED}{axis} {name}" if unnamed else dim


def _terms(name: str, symbols: Mapping[str, object]) -> list[tuple[int, list[str]]]:
    """A size named like `past + 2*new` as signed products of symbols and numbers, if it is one."""
    if not _SUM.fullmatch(name):
        return []
    found = re.findall(r"([-+]?)([^-+]+)", "".join(name.split()))
    terms = [(-1 if sign == "-" else 1, term.split("*")) for sign, term in found]
    parts = (part for _, term in terms for part in term)
    return terms if all(p in symbols or re.fullmatch("[0-9]{1,9}", p) for p in parts) else []


def _holds_together(shapes: Shapes) -> bool:
    return shapes.consistent and all(
        first == second or isinstance(first, str) or isinstance(second, str)
        for first, second in _meetings(shapes)
    )


def _meetings(shapes: Shapes) -> Iterator[_Pair]:
    """Pairs of sizes that some operator needs to be equal."""
    for node in shapes.wiring.model.graph.node:  # a body may never run for these sizes
        if node.op_type in _BROADCASTING:
            first, *others = [shapes.of(name) or () for name in node.input] or [()]
            for other in others:
                yield from (
                    pair for pair in zip(first[::-1], other[::-1], strict=False) if 1 not in pair
                )
        elif node.op_type == "Concat":
            first, *others = [shapes.of(name) or () for name in node.input] or [()]
            joined = setting(node, "axis") % max(len(first), 1)
            for other in others:
                yield from (
                    pair for at, pair in enumerate(zip(first, other, strict=False)) if at != joined
                )
        elif node.op_type == "Reshape":
            yield from _reshaped(shapes.operand(node, 0), shapes.of(result(node)))
        elif node.op_type in ("MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN") or (
            node.op_type.endswith("Normalization")
        ):
            data, weights = shapes.operand(node, 0), shapes.operand(node, 1)
            if data and weights:
                yield from _weighted(node, data, weights)


def _weighted(node: NodeProto, data: Dims, weights: Dims) -> Iterator[_Pair]:
    match node.op_type, len(data), len(weights):
        case "MatMul", _, rank:
            yield data[-1], weights[-min(rank, 2)]
        case "Gemm", 2, 2:
            yield (
                data[0 if setting(node, "transA") else 1],
                weights[1 if setting(node, "transB") else 0],
            )
        case "Conv", 3 | 4 | 5, 3 | 4 | 5 if isinstance(weights[1], int):
            yield data[1], weights[1] * max(setting(node, "group"), 1)
        case "ConvTranspose" | "BatchNormalization" | "InstanceNormalization", 2 | 3 | 4 | 5, _:
            yield data[1], weights[0]
        case "LSTM" | "GRU" | "RNN" | "LayerNormalization", _, _ if weights[-1] != 1:
            yield data[-1], weights[-1]


def _reshaped(before: Dims | None, after: Dims | None) -> Iterator[_Pair]:
    """A reshape to a fixed shape settles one open size, and tests closed ones."""
    if before is None or after is None or any(isinstance(dim, str) for dim in after):
        return
    total = math.prod(map(int, after))
    fixed = math.prod(dim for dim in before if isinstance(dim, int))
    symbols = [dim for dim in before if isinstance(dim, str)]
    if not symbols:
        yield fixed, total
    elif len(symbols) == 1 and fixed and total % fixed == 0:
        yield symbols[0], total // fixed
