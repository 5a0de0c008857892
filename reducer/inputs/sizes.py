"""Chooses the sizes that a model leaves open."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, permutations
from typing import TypeAlias

from reducer.files.elements import Dims
from reducer.graph.types import is_invented
from reducer.inputs.constraints import factors, growing_axis, holds_together, meetings
from reducer.inputs.expressions import Expression, parse_expression
from reducer.inputs.facts import Shapes, Wiring

_Size: TypeAlias = int | str
_Sum: TypeAlias = tuple[_Size, _Size, _Size]
"""A size, and the two that it is the sum of."""
_USUAL = (32, 64, 224, 1024, 16000)  # for images, and for a second of audio
_ROUNDS = 3  # what one round of inference learns lets the next see further
_MOST_GUESSES = 8  # of one kind
_FIRST_RUNS, _LATER_RUNS = 16, 3  # refusals to sit through, for the first set and for any other
_RESORT_ELEMENTS = 1 << 24
_LARGEST_SOLVED = 1 << 14
_UNNAMED = "?"  # starts the symbols that we make up


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class _Fit:
    """A guess at what a model needs of its open sizes, which is then applied to every scale."""

    multiple: int = 1
    batch_multiple: int = 1
    batch: int | None = None
    length: int | None = None
    alike: bool = False
    """All lengths and sides are equal."""
    step: bool = False
    total: _Sum | None = None
    decodes: bool = True
    """Whether what looks like a decoder's step is one."""

    def applied(self, scale: Scale) -> Scale:
        length = self.length or _rounded_up(scale.length, self.multiple)
        alike = self.alike or self.length is not None or self.multiple > 1
        return Scale(
            self.batch or _rounded_up(scale.batch, self.batch_multiple),
            length,
            length if alike else scale.side,
            0 if alike else scale.spread,
            scale.step or self.step,
        )


class Sizer:
    """Sizes that fit together: by their names, by what the operators need, and by trial."""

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
        self._step = self._decoder_step()
        self._fit = _Fit()
        self._accepted: Shapes | None = None
        self._last: Shapes | None = None

    def choose(self, scale: Scale, runs: Callable[[Shapes], bool]) -> Shapes:
        """Sizes near `scale` that `runs` accepts, and if possible not those of the last call."""
        if not self._is_open():
            return self._shapes(scale, self._fit)
        allowed = _LATER_RUNS if self._last else _FIRST_RUNS
        first = None
        for fit, shapes in islice(self._plausible(scale), allowed):
            first = first or shapes
            if runs(shapes):
                self._fit, self._accepted, self._last = fit, shapes, shapes
                return shapes
        self._last = self._accepted or first or self._shapes(scale, self._fit)
        return self._last

    def _plausible(self, scale: Scale) -> Iterator[tuple[_Fit, Shapes]]:
        """The candidates that shape inference accepts; all of them if it never accepts any."""
        found = False
        for fit, shapes in self._candidates(scale) if self._trust_inference else ():
            if holds_together(shapes):
                found = True
                yield fit, shapes
        if not found and not (self._trust_inference and self._last):
            self._trust_inference = False  # it objects to something other than the sizes
            yield from self._candidates(scale)

    def _candidates(self, scale: Scale) -> Iterator[tuple[_Fit, Shapes]]:
        last = self._last.inputs if self._last else None
        tried = [last]
        for number, fit in enumerate(self._fits()):
            shapes = self._shapes(scale, fit)
            if shapes.inputs == last:
                near = fit.applied(scale)
                larger = Scale(near.batch + 1, near.length + 1, near.side + 32, step=near.step)
                shapes = self._shapes(larger, fit)
            elements = sum(math.prod(map(int, dims)) for dims in shapes.inputs.values())
            if shapes.inputs not in tried and (not number or elements <= _RESORT_ELEMENTS):
                tried.append(shapes.inputs)
                yield fit, shapes

    def _fits(self) -> Iterator[_Fit]:
        """What last worked, then the other guesses, the likeliest first."""
        yield self._fit
        base = replace(self._fit, length=None)
        yield replace(base, alike=True)
        yield replace(base, batch=1)
        yield replace(base, batch=1, step=True)
        yield replace(base, decodes=False)
        lengths = [root for root, found in self._places().items() if not _is_batch(found)]
        sums = (each for each in permutations(lengths[:4], 3) if str(each[1]) < str(each[2]))
        yield from (replace(base, total=total) for total in islice(sums, _MOST_GUESSES))
        found = factors(self._wiring)[:_MOST_GUESSES]
        for multiple in (*found, *_USUAL):
            yield replace(base, multiple=multiple)
        yield from (replace(base, batch_multiple=multiple) for multiple in found[:3])
        yield from (replace(base, length=length) for length in (4, 2, 1))
        yield from (replace(base, multiple=multiple, batch=1) for multiple in _USUAL)
        yield from (replace(base, length=length, batch=1) for length in (2, 1))

    def _decoder_step(self) -> list[_Sum]:
        """Beside a cache, a mask's length that no other input has is the cache's plus the tokens'.

        Exporters name it `total`, or nothing, or wrongly `past + 1`.
        """
        pasts, others = [], {}
        for name, dims in self._dims.items():
            axis = growing_axis(name, len(dims), self._wiring)
            if axis and isinstance(dims[axis], str):
                pasts.append(self._root(dims[axis]))
            elif len(dims) > 1:
                others[name] = tuple(map(self._root, dims))
        masks = {name: dims[-1] for name, dims in others.items() if "mask" in name.lower()}
        rest = [(len(dims), dims[1]) for name, dims in others.items() if name not in masks]
        if not pasts or not rest:
            return []
        new = min(rest, key=lambda each: each[0])[1]
        shared = {*pasts, *(dim for name in others.keys() - masks for dim in others[name])}
        return [
            (total, pasts[0], new)
            for name, total in masks.items()
            if isinstance(self._dims[name][-1], str)
            and (isinstance(total, int) or total not in shared)
        ][:1]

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
        for pair in meetings(Shapes(self._wiring, dims)):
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

    def _places(self) -> dict[_Size, list[tuple[int, int, str]]]:
        """For each open size, the axis, rank and name of every place where it stands."""
        places: dict[_Size, list[tuple[int, int, str]]] = {}
        for dims in self._dims.values():
            for axis, dim in enumerate(dims):
                if isinstance(dim, str):
                    places.setdefault(self._root(dim), []).append((axis, len(dims), dim))
        return places

    def _shapes(self, scale: Scale, fit: _Fit) -> Shapes:
        scale, places = fit.applied(scale), self._places()
        names = (name for found in places.values() for _, _, name in found)
        formulas = {name: each for name in names if (each := parse_expression(name))}
        sums = [fit.total] if fit.total else self._step if fit.decodes else []
        summed = {self._root(symbol) for each in formulas.values() for symbol in each.symbols}
        new, adds = {each[2] for each in sums}, any("+" in name for name in formulas)
        sizes: dict[_Size, int] = {}
        for order, (root, found) in enumerate(places.items()):
            if isinstance(root, int):
                sizes[root] = root
            elif scale.step and (root in new or (adds and root not in summed)):
                sizes[root] = 1
            else:
                sizes[root] = self._size(found, order, scale)
        for name, formula in formulas.items():
            if not any(self._root(name) == total for total, _, _ in sums):
                self._apply(formula, self._root(name), sizes, scale.length)
        for total, *parts in sums:
            _add_up(total, parts, sizes)
        chosen = {
            name: tuple(dim if isinstance(dim, int) else sizes[self._root(dim)] for dim in dims)
            for name, dims in self._dims.items()
        }
        return Shapes(self._wiring, {**chosen, **self._known})

    def _apply(
        self, formula: Expression, size: _Size, sizes: dict[_Size, int], default: int
    ) -> None:
        """Compute a size from its formula; or if it is set, solve for an open one in that."""
        roots = {symbol: self._root(symbol) for symbol in formula.symbols}
        values = {symbol: sizes.get(root, default) for symbol, root in roots.items()}
        free = [symbol for symbol, root in roots.items() if isinstance(root, str)]
        if isinstance(size, str):
            # A plain name such as `batch-size` comes to 0, and keeps the size that it has.
            sizes[size] = formula.value(values) or sizes[size]
        elif free and formula.value(values) != size:
            for others in (values, values | dict.fromkeys(free, 1)):
                for value in range(1, _LARGEST_SOLVED):
                    if formula.value(solved := others | {free[0]: value}) == size:
                        sizes.update((roots[symbol], solved[symbol]) for symbol in free)
                        return

    def _size(self, places: list[tuple[int, int, str]], order: int, scale: Scale) -> int:
        axis, rank, _ = max(places)
        named = any(not name.startswith(_UNNAMED) for _, _, name in places)
        extra = scale.spread * (order % 4) if named else 0
        if not named and axis in self._by_axis:
            return self._by_axis[axis]
        if _is_batch(places):
            return scale.batch
        if rank >= 4 and axis == 1:
            return 3
        return scale.side + 16 * extra if rank == 4 else scale.length + extra


def _symbol(dim: int | str, axis: int, name: str) -> int | str:
    """Converters name each axis apart, like inference does; that says as little as no name."""
    unnamed = isinstance(dim, str) and (not dim or is_invented(dim))
    return f"{_UNNAMED}{axis} {name}" if unnamed else dim


def _is_batch(places: list[tuple[int, int, str]]) -> bool:
    axis, rank, _ = max(places)
    return axis == 0 and rank > 1


def _add_up(total: _Size, parts: list[_Size], sizes: dict[_Size, int]) -> None:
    """Make `total` the sum of two parts, by changing whichever is open."""
    sizes.update((part, part) for part in parts if isinstance(part, int))
    if isinstance(total, str):
        sizes[total] = sum(sizes[part] for part in parts)
    elif free := [part for part in parts if isinstance(part, str)]:
        for part in free[1:]:
            sizes[part] = max(min(sizes[part], total // 2), 1)
        sizes[free[0]] = max(total - sum(sizes[part] for part in parts if part != free[0]), 0)


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
