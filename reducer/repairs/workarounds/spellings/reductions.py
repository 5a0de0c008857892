"""Reductions, and the operators that rank or accumulate along an axis."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from onnx import TensorProto

from reducer.graph.dtypes import is_float
from reducer.repairs.workarounds.builder import Builder, Results, Rewrites
from reducer.repairs.workarounds.restating import reduced_axes
from reducer.repairs.workarounds.sites import Tensor, require

SPELLINGS = Rewrites()


def _summed(b: Builder, x: Tensor) -> Tensor:
    return b.ReduceSum(x, axes=reduced_axes(b), keepdims=b.get("keepdims"))


@SPELLINGS.of("ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSum", "is written with ReduceSum")
def _by_sum(b: Builder) -> Results:
    x = b.precise() if is_float(b.x.dtype) else b.x
    if b.operator == "ReduceLogSum":
        return b.Log(_summed(b, x))
    total = _summed(b, b.Abs(x) if b.operator == "ReduceL1" else b.Mul(x, x))
    return b.Sqrt(total) if b.operator == "ReduceL2" else total


@SPELLINGS.of("ReduceMean", "is written as a sum over a count")
def _mean(b: Builder) -> Results:
    x = b.precise() if is_float(b.x.dtype) else b.x
    require(axes := reduced_axes(b))
    count = reduce(b.Mul, [b.size(x, axis) for axis in axes])
    return b.Div(_summed(b, x), b.cast(count, x.element))


@SPELLINGS.of("ReduceMax ReduceMin", "is written as its opposite, between two Negs")
def _opposite(b: Builder) -> Results:
    other = b.ReduceMin if b.operator == "ReduceMax" else b.ReduceMax
    return b.Neg(other(b.Neg(b.precise()), axes=reduced_axes(b), keepdims=b.get("keepdims")))


@SPELLINGS.of("ReduceLogSumExp", "has the largest value taken out, so that Exp cannot overflow")
def _log_sum_exp(b: Builder) -> Results:
    x, axes = b.precise(), reduced_axes(b)
    top = b.ReduceMax(x, axes=axes)
    top = b.Where(b.Less(b.Abs(top), np.inf), top, 0)
    y = b.Add(b.Log(b.ReduceSum(b.Exp(b.Sub(x, top)), axes=axes)), top)
    return y if b.get("keepdims") or not axes else b.Squeeze(y, axes=axes)


def _along_axis(b: Builder, build: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Before opset 13, Softmax and its kin take all the axes from `axis` on as one."""
    x, axis = b.precise(), b.get("axis")
    if b.opset >= 13 or axis == -1 or (x.has_rank and axis == x.rank - 1):
        return build(x, axis)
    return b.Reshape(build(b.Flatten(x, axis=axis), 1), b.Shape(x))


@SPELLINGS.of("Softmax LogSoftmax", "is written out, with the largest value taken out first")
def _softmax(b: Builder) -> Results:
    def build(x: Tensor, axis: int) -> Tensor:
        shifted = b.Sub(x, b.ReduceMax(x, axes=[axis]))
        total = b.ReduceSum(powers := b.Exp(shifted), axes=[axis])
        return b.Div(powers, total) if b.operator == "Softmax" else b.Sub(shifted, b.Log(total))

    return _along_axis(b, build)


def _position_of(b: Builder, best: Tensor, x: Tensor, axis: int, *, last: bool = False) -> Tensor:
    """Of the first element that equals `best`, or of the last. The axis is kept."""
    positions = b.positions(x, axis)
    none = b.constant(0, np.int64) if last else b.Sub(b.size(x, axis), 1)
    found = b.Where(b.Equal(x, best), positions, none)
    return (b.ReduceMax if last else b.ReduceMin)(found, axes=[axis])


@SPELLINGS.of("Hardmax", "is written out, so that the first of equal values wins")
def _hardmax(b: Builder) -> Results:
    def build(x: Tensor, axis: int) -> Tensor:
        first = _position_of(b, b.ReduceMax(x, axes=[axis]), x, axis)
        return b.cast(b.Equal(b.positions(x, axis), first), x.element)

    return _along_axis(b, build)


@SPELLINGS.of("ArgMax ArgMin", "is written out, so that ties are broken as ONNX says")
def _arg_extreme(b: Builder) -> Results:
    axis = b.get("axis")
    best = (b.ReduceMax if b.operator == "ArgMax" else b.ReduceMin)(b.x, axes=[axis])
    found = _position_of(b, best, b.x, axis, last=b.get("select_last_index", 0))
    return found if b.get("keepdims") else b.Squeeze(found, axes=[axis])


@SPELLINGS.of("TopK", "has its indices worked out again, so that the lower wins a tie")
def _top_k(b: Builder) -> Results:
    require(b.opset >= 11)
    axis = b.get("axis") % b.x.rank
    values = b.once_more(sorted=1)
    row, column = b.Unsqueeze(b.x, axes=[axis]), b.Unsqueeze(values, axes=[axis + 1])

    def count(marks: Tensor, keepdims: int) -> Tensor:
        return b.ReduceSum(b.cast(marks, TensorProto.INT32), axes=[axis + 1], keepdims=keepdims)

    # The value in place j is the (j - better)th of its equals, which is after so many elements.
    better = count((b.Greater if b.get("largest") else b.Less)(row, column), 1)
    equals_before = b.Sub(b.cast(b.positions(column, axis), TensorProto.INT32), better)
    equals_so_far = b.CumSum(b.cast(b.Equal(row, column), TensorProto.INT32), axis + 1)
    return values, count(b.Not(b.Greater(equals_so_far, equals_before)), 0)


@SPELLINGS.of("CumSum", "is written as sums of shifted copies")
def _cumulative_sum(b: Builder) -> Results:
    y = b.precise() if is_float(b.x.dtype) else b.x
    axis = int(np.ravel(b.get("axis"))[0]) % y.rank
    size, rank, backwards = y.size(axis), y.rank, b.get("reverse")

    def shifted(x: Tensor, by: int) -> Tensor:
        pads = [by * (at == axis + rank * backwards) for at in range(2 * rank)]
        start = by * backwards
        return b.Slice(b.Pad(x, pads=pads), starts=[start], ends=[start + size], axes=[axis])

    y = shifted(y, 1) if b.get("exclusive") else y
    for step in range(max(size - 1, 0).bit_length()):
        y = b.Add(y, shifted(y, 1 << step))
    return y
