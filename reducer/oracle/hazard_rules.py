"""For each operator, the operands for which ONNX defines no result.

A rule gets the node, its first result and its operands, of which an omitted one is empty.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, helper

from reducer.graph.dtypes import integer_range, is_float, is_integer, is_string
from reducer.graph.roles import writes_twice
from reducer.graph.store import Array

Rule: TypeAlias = Callable[..., Iterator[str]]
DIVISION_BY_ZERO = "an integer division by zero"
DIVISION_OVERFLOW = "an integer division that overflows"
BAD_INDEX = "an index out of range"
MAY_TRAP = (DIVISION_BY_ZERO, DIVISION_OVERFLOW, BAD_INDEX)
"""A backend may also raise an error or crash on these."""

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.abs,
    "MatMul": np.matmul,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceSum": np.sum,
    "ReduceMean": np.sum,
    "ReduceProd": np.prod,
    "ReduceL1": lambda values, axes: np.abs(values).sum(axes),
    "ReduceL2": lambda values, axes: np.square(values).sum(axes),
    "ReduceSumSquare": lambda values, axes: np.square(values).sum(axes),
}
_AXES_OPERAND = {"Slice": 3, "Pad": 3}


def _setting(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def _fits(exact: Array, like: Array) -> bool:
    low, high = integer_range(like.dtype)
    # The largest int64, which stands for "to the end", rounds up to the next power of two.
    return bool(((exact >= low) & (exact <= float(high))).all())


def _division(node: NodeProto, result: Array, a: Array, b: Array) -> Iterator[str]:
    if is_integer(b.dtype) and result.size:
        if (b == 0).any():
            yield DIVISION_BY_ZERO
        elif b.dtype.kind == "i" and ((a == integer_range(a.dtype)[0]) & (b == -1)).any():
            yield DIVISION_OVERFLOW


def _cast(node: NodeProto, result: Array, source: Array, *rest: Array) -> Iterator[str]:
    if is_float(source.dtype) and is_integer(result.dtype):
        low, high = integer_range(result.dtype)
        whole = np.trunc(source.astype(np.float64))
        if not ((whole >= low) & (whole < high + 1)).all():
            yield "a cast of NaN or of a value out of range"
    elif is_string(source.dtype) and not is_string(result.dtype):
        try:
            source.astype(np.int64 if is_integer(result.dtype) else np.float64)
        except (ValueError, OverflowError):
            yield "a cast of text that is no such number"
    elif is_float(source.dtype) and is_string(result.dtype):
        yield "a cast of reals to text, with any number of digits"
    elif "e8m0" in result.dtype.name and np.signbit(source.astype(np.float64)).any():
        yield "a cast of a negative value to a type without a sign"


def _power(node: NodeProto, result: Array, base: Array, exponent: Array) -> Iterator[str]:
    if is_integer(base.dtype):
        exact = np.power(base.astype(np.float64), exponent.astype(np.float64))
        if not _fits(exact, base):
            yield "an integer power out of range"
        elif (exact != np.trunc(exact)).any():
            yield "an integer power that is not whole"


def _overflow(node: NodeProto, result: Array, data: Array, *rest: Array) -> Iterator[str]:
    """Some backends wrap around, and others saturate."""
    if not is_integer(result.dtype) or not data.size or _setting(node, "broadcast"):
        return
    wide, op = data.astype(np.float64), node.op_type
    if op in _ELEMENTWISE:
        exact = _ELEMENTWISE[op](wide, *(each.astype(np.float64) for each in rest))
    elif op == "CumSum":
        axis = int(rest[0].flat[0])
        exact = np.cumsum(np.flip(wide, axis) if _setting(node, "reverse") else wide, axis)
    else:
        axes = tuple(map(int, rest[0].flat if rest else _setting(node, "axes", ())))
        every = () if _setting(node, "noop_with_empty_axes") else None
        exact = _REDUCTIONS[op](wide, axes or every)
    if not _fits(np.asarray(exact), result):
        yield "an integer overflow"
    elif op == "ReduceMean" and (exact % (data.size // result.size)).any():
        yield "an integer mean that is not whole"


def _empty(node: NodeProto, result: Array, data: Array, *rest: Array) -> Iterator[str]:
    if result.size and not data.size and (node.op_type == "ReduceMean" or is_integer(data.dtype)):
        yield "a reduction of no values"


def _nan(node: NodeProto, result: Array, *operands: Array) -> Iterator[str]:
    """NaN is neither above nor below anything, so the result depends on how a kernel compares."""
    if any(is_float(each.dtype) and np.isnan(each).any() for each in operands):
        yield "a choice among values with NaN"


def _quantizing(node: NodeProto, result: Array, data: Array, *rest: Array) -> Iterator[str]:
    if not is_integer(result.dtype) or not data.size:
        return
    if np.isnan(data).any() if rest else not np.isfinite(data).all():
        yield "a quantization of NaN or infinity"
    elif rest and not rest[0].all():
        yield "a quantization with a scale of zero"


def _pooled_ties(node: NodeProto, result: Array, data: Array) -> Iterator[str]:
    if any(node.output[1:]) and data.size:
        planes = (each.reshape(data.shape[0] * data.shape[1], -1) for each in (data, result))
        if any(_repeats(plane, chosen) for plane, chosen in zip(*planes, strict=True)):
            yield "a choice among equal values"


def _tied_scores(
    node: NodeProto, result: Array, boxes: Array, scores: Array, *rest: Array
) -> Iterator[str]:
    for row in np.unique(result[:, :2], axis=0):
        chosen = result[(result[:, :2] == row).all(axis=1), 2]
        if _repeats(scores[tuple(row)], scores[tuple(row)][chosen]):
            yield "a choice among equal values"


def _tied_top(node: NodeProto, result: Array, data: Array, *rest: Array) -> Iterator[str]:
    """Equal values go by their index only as far as there is an order."""
    if not _setting(node, "sorted", 1):
        axis = _setting(node, "axis", -1)
        ranked = np.sort(np.moveaxis(data, axis, -1))[
            ..., :: -1 if _setting(node, "largest", 1) else 1
        ]
        best = ranked[..., : result.shape[axis] + 1]
        if (best[..., 1:] == best[..., :-1]).any():
            yield "a choice among equal values"


def _repeats(values: Array, chosen: Array) -> bool:
    distinct, counts = np.unique(values, return_counts=True)
    return bool(np.isin(chosen, distinct[counts > 1]).any())


def _repeated_axis(node: NodeProto, result: Array, data: Array, *rest: Array) -> Iterator[str]:
    at = _AXES_OPERAND.get(node.op_type, 0)
    axes = rest[at - 1].ravel() if 0 < at <= len(rest) else _setting(node, "axes", ())
    if len({int(axis) % max(data.ndim, 1) for axis in axes}) < len(axes):
        yield "use of one axis twice"


def _indexing(
    node: NodeProto, result: Array, data: Array, indices: Array, *rest: Array
) -> Iterator[str]:
    if not indices.size or not data.ndim:
        return
    axis = _setting(node, "axis", 0)
    if node.op_type.endswith("ND"):
        first = _setting(node, "batch_dims", 0)
        sizes = np.array(data.shape[first : first + indices.shape[-1]])
    else:
        sizes = np.array(data.shape[axis])
    if ((indices < -sizes) | (indices >= sizes)).any():
        yield BAD_INDEX
    elif node.op_type.startswith("Scatter") and writes_twice(node, indices % sizes):
        yield "two writes to one element"


def _unpooling(
    node: NodeProto, result: Array, data: Array, indices: Array, *rest: Array
) -> Iterator[str]:
    if ((indices < 0) | (indices >= result.size)).any():
        yield BAD_INDEX
    elif (result.reshape(-1)[indices] != data).any():
        yield "two writes to one element"


_OPERATORS: dict[Rule, str] = {
    _division: "Div Mod",
    _cast: "Cast CastLike",
    _power: "Pow",
    _overflow: " ".join((*_ELEMENTWISE, *_REDUCTIONS, "CumSum")),
    _empty: "ReduceMean ReduceLogSum ReduceLogSumExp",
    _nan: "ArgMax ArgMin TopK Hardmax Unique NonMaxSuppression Max Min ReduceMax ReduceMin MaxPool "
    "GlobalMaxPool MaxRoiPool Clip Sign Relu ThresholdedRelu Shrink HardSigmoid Celu",
    _quantizing: "QuantizeLinear DynamicQuantizeLinear",
    _pooled_ties: "MaxPool",
    _tied_top: "TopK",
    _tied_scores: "NonMaxSuppression",
    _repeated_axis: "Slice Pad Resize CenterCropPad",
    _indexing: "Gather GatherElements GatherND Scatter ScatterElements ScatterND",
    _unpooling: "MaxUnpool",
}
RULES: dict[str, list[Rule]] = {}
for _rule, _operators in _OPERATORS.items():
    for _operator in _operators.split():
        RULES.setdefault(_operator, []).append(_rule)
