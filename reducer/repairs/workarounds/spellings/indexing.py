"""Operators that move elements and compute none."""

import math
from functools import reduce
from itertools import accumulate

import numpy as np
from onnx import TensorProto

from reducer.repairs.workarounds.builder import Builder, Results, Rewrites
from reducer.repairs.workarounds.restating import wrapped
from reducer.repairs.workarounds.sites import Tensor, require

SPELLINGS = Rewrites()
DEAR = Rewrites()

_LARGEST_TABLE = 1 << 22  # float32 counts exactly to four times this
_TO_THE_END = np.iinfo(np.int64).max


@SPELLINGS.of("Squeeze Unsqueeze Flatten", "is written as a Reshape")
def _as_reshape(b: Builder) -> Results:
    """A size of 0 would tell Reshape to copy another, so that is ruled out or allowed."""
    zero = {"allowzero": 1} if b.opset >= 14 else {}
    if b.result.is_static and 0 not in b.result.sizes:
        return b.Reshape(b.x, b.result.sizes)
    require(zero and b.operator != "Flatten" and b.get("axes"))
    rank = max(b.x.rank, b.result.rank)
    kept = sorted(set(range(rank)) - {axis % rank for axis in b.get("axes")})
    if b.operator == "Squeeze":
        return b.Reshape(b.x, b.Gather(b.Shape(b.x), kept), **zero)
    places = [kept.index(at) if at in kept else len(kept) for at in range(rank)]
    return b.Reshape(b.x, b.Gather(b.Concat(b.Shape(b.x), [1], axis=0), places), **zero)


@SPELLINGS.of("Slice", "is written with Gather")
def _slice(b: Builder) -> Results:
    y, starts = b.x, b.get("starts")
    axes, steps = b.get("axes", range(len(starts))), b.get("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, b.get("ends"), steps, strict=True):
        size = b.x.size(axis)
        start = max(start, -size)  # where Python, going backwards, would take nothing
        y = b.Gather(y, list(range(size)[start:end:step]), axis=axis % b.x.rank)
    return y


@SPELLINGS.of("Split SplitToSequence", "is written with Slices")
def _split(b: Builder) -> Results:
    axis, sizes, count = b.get("axis"), b.get("split"), len(b.node.output)
    to_sequence, drops_axis = b.operator != "Split", sizes is None and not b.get("keepdims", 1)
    if not isinstance(sizes, list):
        total = b.x.size(axis)
        each = (sizes or 1) if to_sequence else -(-total // count)
        sizes = [each] * (-(-total // each) if to_sequence else count)
    parts = [
        b.Slice(b.x, starts=[end - size], ends=[end], axes=[axis])
        for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]
    parts = [b.Squeeze(part, axes=[axis]) for part in parts] if drops_axis else parts
    return b.SequenceConstruct(*parts) if to_sequence else parts


@SPELLINGS.of("Concat", "joins two operands at a time, and leaves out empty ones")
def _concat(b: Builder) -> Results:
    axis = b.get("axis")
    parts = [each for each in b.operands if each and each.shape[axis] != 0]
    require(parts and (len(parts), len(b.operands)) != (2, 2))
    return reduce(lambda left, right: b.Concat(left, right, axis=axis), parts)


def _pads(b: Builder) -> list[tuple[int, int]]:
    """Before and after each axis."""
    pads, rank = b.get("pads"), b.x.rank
    axes = [axis % rank for axis in b.get("axes", range(rank))]
    given = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    return [given.get(axis, (0, 0)) for axis in range(rank)]


def _cropped(b: Builder) -> Tensor:
    y = b.x
    for axis, (before, after) in enumerate(_pads(b)):
        if min(before, after) < 0:
            end = after if after < 0 else _TO_THE_END
            y = b.Slice(y, starts=[max(-before, 0)], ends=[end], axes=[axis])
    return y


@SPELLINGS.of("Pad", "leaves its negative amounts to a Slice, and names every axis")
def _pad_without_crop(b: Builder) -> Results:
    pads = [pair[side] for side in (0, 1) for pair in _pads(b)]
    require(min(pads, default=0) < 0 or b.optional(3))
    return b.again({0: _cropped(b), 3: None}, pads=[max(each, 0) for each in pads])


@SPELLINGS.of("Pad", "is written with Gather")
def _pad(b: Builder) -> Results:
    y, mode = _cropped(b), b.get("mode")
    for axis, pair in enumerate(_pads(b)):
        if max(pair) > 0:
            require(size := y.size(axis))
            amounts = max(pair[0], 0), max(pair[1], 0)
            places = np.pad(np.arange(size), amounts, "edge" if mode == "constant" else mode)
            y = b.Gather(y, places, axis=axis)
            if mode == "constant":
                require(y.element != TensorProto.STRING)
                inside = np.pad(np.ones(size, bool), amounts).reshape(
                    -1, *[1] * (y.rank - axis - 1)
                )
                fill = b.optional(2)
                y = b.Where(inside, y, b.Reshape(fill, []) if fill else b.get("value", 0))
    return y


@SPELLINGS.of("Tile", "is written with Concat")
def _tile(b: Builder) -> Results:
    y = b.x
    for axis, count in enumerate(b.get("repeats")):
        require(count in range(1, 65))
        y = b.Concat(*[y] * count, axis=axis) if count > 1 else y
    return y


@SPELLINGS.of("Expand", "is written as a product with ones")
def _expand(b: Builder) -> Results:
    ones = b.ConstantOfShape(b.operand(1))
    return b.Mul(b.x, b.cast(b.Add(ones, 1), b.x.element))


@SPELLINGS.of("Trilu EyeLike", "is written by comparing rows with columns")
def _triangle(b: Builder) -> Results:
    require(b.x.element != TensorProto.STRING)
    k = b.optional(1) or b.get("k", 0)
    rows, columns = b.Add(b.positions(b.x, -2), k), b.positions(b.x, -1)
    if b.operator == "EyeLike":
        return b.Equal(rows, columns)
    return b.Where((b.Less if b.get("upper") else b.Greater)(columns, rows), 0, b.x)


@SPELLINGS.of("OneHot", "is written by comparing its indices with each class")
def _one_hot(b: Builder) -> Results:
    require(b.opset >= 11)
    depth = b.constant(int(b.operand(1).value.item()), np.int64)
    indices = b.Unsqueeze(wrapped(b, b.cast(b.x, TensorProto.INT64), depth), axes=[b.get("axis")])
    behind = indices.rank - 1 - b.get("axis") % indices.rank
    hot = b.Equal(indices, np.arange(int(depth.value)).reshape(-1, *[1] * behind))
    return b.Gather(b.operand(2), b.cast(hot, TensorProto.INT64))


@SPELLINGS.of("GatherElements", "is written as a Gather from the flattened data")
def _gather_elements(b: Builder) -> Results:
    axis, indices = b.get("axis") % b.x.rank, b.cast(b.operand(1), TensorProto.INT64)
    flat = b.constant(0, np.int64)
    for at in range(b.x.rank):
        size = b.size(b.x, at)
        own = wrapped(b, indices, size) if at == axis else b.positions(indices, at)
        flat = b.Add(b.Mul(flat, size), own)
    return b.Gather(b.Reshape(b.x, [-1]), flat)


@SPELLINGS.of("ReverseSequence", "is written with GatherElements")
def _reverse_sequence(b: Builder) -> Results:
    time, behind = b.get("time_axis"), b.x.rank - 1 - b.get("batch_axis")
    lengths, steps = b.Reshape(b.operand(1), [-1, *[1] * behind]), b.positions(b.x, time)
    places = b.Where(b.Less(steps, lengths), b.Sub(b.Sub(lengths, 1), steps), steps)
    return b.GatherElements(b.x, b.Expand(places, b.Shape(b.x)), axis=time)


@SPELLINGS.of("Shape", "gives the whole shape, from which a Slice takes its part")
def _shape(b: Builder) -> Results:
    require(b.node.attribute)
    return b.Slice(b.Shape(b.x), starts=[b.get("start", 0)], ends=[b.get("end", _TO_THE_END)])


@DEAR.of(
    "Transpose Tile Expand Concat DepthToSpace SpaceToDepth CenterCropPad Compress "
    "Gather GatherND ScatterElements ScatterND",
    "is written as one Gather, with a table of where each element comes from",
)
def _by_table(b: Builder) -> Results:
    """The reference makes the table, by moving the elements' numbers in their place."""
    require(b.get("reduction", "none") == "none" and b.x.element != TensorProto.STRING)
    data = range(len(b.operands)) if b.operator == "Concat" else (0, 2)  # 2: what is scattered
    moved = {at: b.operand(at) for at in data if b.optional(at)}
    counts = [math.prod(each.sizes) for each in moved.values()]
    require(max(sum(counts), math.prod(b.result.sizes)) <= _LARGEST_TABLE)
    operands = [
        each.value if each and at not in moved else None for at, each in enumerate(b.operands)
    ]
    for (at, tensor), count, end in zip(moved.items(), counts, accumulate(counts), strict=True):
        operands[at] = np.arange(end - count + 1, end + 1, dtype=np.float32).reshape(tensor.sizes)
    flattened = (b.Reshape(each, [-1]) for each in moved.values())
    with_zero = b.Concat([0], *flattened, axis=0)  # what is padded with zero has the number 0
    return b.Gather(with_zero, b.run_on(operands).astype(np.int64))
