"""Carries out a plan of new sizes: crops the data, and keeps indices and declarations true."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.dtypes import is_integer, is_string
from reducer.graph.roles import index_operand, writes_twice
from reducer.graph.size_rules import Shape
from reducer.graph.sizes import Plan, Sizes
from reducer.graph.sources import Source, sources_of, with_arrays
from reducer.graph.store import Array
from reducer.graph.types import with_types

Part: TypeAlias = Literal["head", "tail", "odd part"]
_SEARCHED_ELEMENTS = 1 << 20  # a larger tensor is not read just to find its oddest element


def resized(sizes: Sizes, plan: Plan, part: Part, shapes: Mapping[str, Shape]) -> Case | None:
    """The case under `plan`, with its old declarations. `shapes` are those that will follow."""
    owners = {slot.owner for slot in plan}
    changed = [source for source in sizes.sources if source.index in owners]
    cropped = [source for source in changed if source.index not in sizes.structural]
    arrays = {s.index: sizes.entries_of(s, plan) for s in changed if s.index in sizes.structural}
    anchor = _anchor(sizes.case, cropped) if part == "odd part" else {}
    for source in cropped:
        window = []
        for at, (old, new) in enumerate(
            zip(source.shape, sizes.shape_of(source, plan), strict=True)
        ):
            wanted = anchor.get((old, at - len(source.shape)), anchor.get((old, 0), 0))
            start = old - new if part == "tail" else min(wanted, old - new)
            window.append(slice(start, start + new))
        arrays[source.index] = sizes.case.store.get(source.tensor)[tuple(window)]
    if not _fold_indices(sizes, shapes, arrays):
        return None
    case = with_arrays(sizes.case, arrays)
    sizes.set_attributes(case.model, plan)
    return case


def redeclared(case: Case, before: Mapping[str, Shape], after: Mapping[str, Shape]) -> Case | None:
    """The case with its declarations following the shapes `after`; None if it is inconsistent.

    Symbolic and unknown sizes stay so, and a size that cannot be told becomes unknown.
    """
    model = case.copy_model()
    graph = model.graph
    given = {source.name: source.shape for source in reversed(sources_of(case))}
    for info in graph.input:
        if info.name in given:
            _declare(info, given[info.name], before.get(info.name), {})
    symbols = case.with_model(model).symbols
    for info in graph.output:
        _declare(info, after.get(info.name), before.get(info.name), symbols)
    for each in walk.all_graphs(model):
        del each.value_info[:]
    _redeclare_bodies(model, before, after)
    return case.with_model(model) if with_types(model, strict=True) else None


def _declare(
    info: ValueInfoProto, shape: Shape | None, old: Shape | None, symbols: Mapping[str, int]
) -> None:
    dims = info.type.tensor_type.shape.dim
    if shape is None:
        for dim in dims:
            dim.Clear()
        return
    if old is not None and len(old) == len(dims):
        while len(dims) > len(shape):  # an axis of size 1 went: the first that explains the rest
            sizes = list(old)
            at = next((at for at, size in enumerate(shape) if sizes[at] != size), len(shape))
            del dims[at], sizes[at]
            old = tuple(sizes)
    for dim, size in zip(dims, shape, strict=False):
        if dim.HasField("dim_value") or symbols.get(dim.dim_param, size) != size:
            dim.dim_value = size


def _redeclare_bodies(
    model: ModelProto, before: Mapping[str, Shape], after: Mapping[str, Shape]
) -> None:
    """Nothing is known of a body's tensors, but their sizes mostly go as those outside did."""
    fates: dict[int, set[int]] = {}
    new_shapes: dict[Shape, set[Shape]] = {}
    for name, old in before.items():
        if name in after:
            new_shapes.setdefault(old, set()).add(after[name])
            for size, new in zip(reversed(old), reversed(after[name]), strict=False):
                fates.setdefault(size, set()).add(new)
    for body in list(walk.all_graphs(model))[1:]:
        for info in (*body.input, *body.output):
            dims = info.type.tensor_type.shape.dim
            old = tuple(dim.dim_value for dim in dims)
            if dims and len(same := new_shapes.get(old, set())) == 1:
                _declare(info, next(iter(same)), old, {})
                continue
            for dim in dims:
                if dim.dim_value > 1 and len(fate := fates.get(dim.dim_value, set())) == 1:
                    dim.dim_value = next(iter(fate))
                elif dim.dim_value > 1:
                    dim.Clear()


def _anchor(case: Case, sources: list[Source]) -> dict[tuple[int, int], int]:
    """Where the oddest element of these tensors lies, by an axis's size and its place from the
    right (0 for any place), so that tied axes of other tensors keep the same part."""
    best: tuple[float, Shape, int] = (-1.0, (), 0)
    for source in sources:
        if 0 < source.size <= _SEARCHED_ELEMENTS:
            oddness, at = _oddest(case.store.get(source.tensor).reshape(-1))
            if oddness > best[0]:
                best = oddness, source.shape, at
    _, shape, flat = best
    anchor = {}
    for axis, position in enumerate(np.unravel_index(flat, shape)):
        anchor[shape[axis], axis - len(shape)] = anchor[shape[axis], 0] = int(position)
    return anchor


def _oddest(flat: Array) -> tuple[float, int]:
    """How much an element stands out, and which: the rarest kind of number, else the farthest."""
    if is_string(flat.dtype):
        return 0.0, 0
    with np.errstate(all="ignore"):
        wide = np.real(flat).astype(np.float64)
        kinds = np.select([np.isnan(wide), np.isinf(wide), wide == 0], [6, 4, 2], 0)
        kinds += np.signbit(wide)
        counts = np.bincount(kinds)[kinds]
        if counts.min() * 4 <= flat.size:
            return 1 + flat.size / counts.min(), int(counts.argmin())
        middle = [(flat.size - 1) // 2, flat.size // 2]  # np.median would import all of numpy.ma
        distance = np.nan_to_num(np.abs(wide - np.partition(wide, middle)[middle].mean()))
        return float(np.nan_to_num(1 - distance.mean() / distance.max())), int(distance.argmax())


def _fold_indices(sizes: Sizes, shapes: Mapping[str, Shape], arrays: dict[int, Array]) -> bool:
    """Bring indices back in range, keeping their signs. False if that makes a Scatter collide."""
    integers: dict[str, list[Source]] = {}
    for source in sizes.sources:
        if source.name in sizes.roles.indices and source.index not in sizes.structural:
            integers.setdefault(source.name, []).append(source)
    for node in sizes.roles.nodes:
        name = index_operand(node)
        shape = shapes.get(node.input[0]) if name else None
        if shape is None or shape == sizes.before[0].get(node.input[0]):
            continue
        for source in (
            s for each in sorted(sizes.roles.behind([name])) for s in integers.get(each, ())
        ):
            old = arrays.get(source.index, sizes.case.store.get(source.tensor))
            if not is_integer(old.dtype) or not old.size or 0 in shape:
                continue
            limit = _index_limit(node, shape, old if source.name == name else None)
            wide = old.astype(np.int64)
            if node.op_type in ("GRU", "LSTM", "RNN", "ReverseSequence"):  # lengths, not positions
                new = np.minimum(wide, limit)
            else:
                new = np.where(wide < 0, -1 - (-1 - wide) % limit, wide % limit)
            if source.name in sizes.roles.distinct and writes_twice(node, new % limit):
                return False
            arrays[source.index] = np.asarray(new).astype(old.dtype)
    return True


def _index_limit(node: NodeProto, shape: Shape, indices: Array | None) -> Array:
    """The size of the axis that the node indexes, or of each one."""
    given = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type.endswith("ND"):
        indexed = shape[given.get("batch_dims", 0) :]
        fits = indices is not None and indices.ndim and indices.shape[-1] <= len(indexed)
        return np.array(
            indexed[: indices.shape[-1]] if indices is not None and fits else min(shape)
        )
    default = 1 if node.op_type.endswith("Loss") else 0
    axis = given.get("axis", given.get("time_axis", given.get("layout", default)))
    return np.array(shape[axis] if -len(shape) <= axis < len(shape) else 1)
