"""Convolutions, pools and resizing: operators that slide a window over each spatial axis."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from reducer.graph.store import Array
from reducer.repairs.workarounds.builder import Builder, Results, Rewrites
from reducer.repairs.workarounds.sites import Tensor, require

SPELLINGS = Rewrites()
DEAR = Rewrites()

_LONGEST_RESIZED = 4096  # the weights are read off a square matrix of this size


@dataclass(frozen=True)
class _Window:
    """Along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def places(self, size: int, ceil: bool = False) -> Array:
        """For each result, where its elements lie. Those of the padding lie outside the axis."""
        room = size + self.before + self.after - self.reach
        count = (-(-room // self.stride) if ceil else room // self.stride) + 1
        count -= bool(ceil) and (count - 1) * self.stride >= size + self.before
        require(room >= 0)
        starts = np.arange(count)[:, None] * self.stride - self.before
        return starts + np.arange(self.kernel) * self.dilation


def _windows(b: Builder) -> list[_Window]:
    kernel = b.get("kernel_shape") or b.operand(1).sizes[2:]
    count, auto = len(kernel), b.get("auto_pad")
    pads = b.get("pads", [0] * 2 * count)
    steps = zip(b.get("strides", [1] * count), b.get("dilations", [1] * count), strict=True)
    windows = []
    for at, (stride, dilation) in enumerate(steps):
        before, after, reach = pads[at], pads[count + at], (kernel[at] - 1) * dilation + 1
        if b.operator == "ConvTranspose" and (auto.startswith("SAME") or b.get("output_shape")):
            size, more = b.x.size(at + 2), b.get("output_padding", [0] * count)[at]
            wanted = b.get("output_shape")[at - count] if b.get("output_shape") else size * stride
            require((total := (size - 1) * stride + more + reach - wanted) >= 0)
        elif auto.startswith("SAME"):
            total = max(reach - 1 - ((b.x.size(at + 2) - 1) % stride if stride > 1 else 0), 0)
        else:
            total = None
        if total is not None:
            before = total // 2 if auto == "SAME_UPPER" else total - total // 2
            after = total - before
        windows.append(_Window(kernel[at], stride, dilation, before, after))
    return windows


def _pads(windows: list[_Window], leading: int = 0) -> list[int]:
    zeros = [0] * leading
    return [*zeros, *(each.before for each in windows), *zeros, *(each.after for each in windows)]


def _spread(table: Array, axis: int, rank: int) -> Array:
    """In a shape that broadcasts to a tensor of `rank` in which `axis` became the table's axes."""
    return table.reshape(*table.shape, *[1] * (rank - axis - 1))


def _with_bias(b: Builder, y: Tensor) -> Tensor:
    if (bias := b.optional(2)) is None:
        return y
    return b.Add(y, b.Reshape(b.cast(bias, y.element), [-1, *[1] * (b.x.rank - 2)]))


@SPELLINGS.of("Conv ConvTranspose MaxPool AveragePool LpPool", "has its window given in numbers")
def _explicit_window(b: Builder) -> Results:
    windows = _windows(b)
    require(b.get("auto_pad") == "NOTSET" or not b.get("ceil_mode"))
    said: dict[str, Any] = {
        "auto_pad": None,
        "pads": _pads(windows),
        "strides": [each.stride for each in windows],
        "kernel_shape": [each.kernel for each in windows],
    }
    return b.again(**said, **({"output_shape": None} if b.get("output_shape") else {}))


@SPELLINGS.of("Conv ConvTranspose", "leaves its bias to an Add")
def _bias_apart(b: Builder) -> Results:
    require(b.optional(2))
    return _with_bias(b, b.once_more({2: None}))


@SPELLINGS.of("Conv", "leaves its padding to a Pad")
def _padding_apart(b: Builder) -> Results:
    require(any(pads := _pads(_windows(b), leading=2)))
    return b.again({0: b.Pad(b.x, pads=pads)}, auto_pad=None, pads=None)


@SPELLINGS.of("ConvTranspose", "is written as a Conv over data with zeros put between")
def _conv_transpose(b: Builder) -> Results:
    windows, groups, weights = _windows(b), b.get("group"), b.operand(1)
    rank, (inward, outward, *kernel) = b.x.rank, weights.sizes
    x = b.Pad(b.x, pads=[0] * (rank + 2) + [1] * (rank - 2))  # a zero at the end of each axis
    for axis, each in enumerate(windows, 2):
        size, more = b.x.size(axis), b.get("output_padding", [0] * rank)[axis - 2]
        last = (size - 1) * each.stride
        places = np.arange(each.before - each.reach + 1, last + each.reach - each.after + more)
        real = (places % each.stride == 0) & (places >= 0) & (places <= last)
        x = b.Gather(x, np.where(real, places // each.stride, size), axis=axis)
        weights = b.Gather(weights, np.arange(each.kernel)[::-1], axis=axis)
    grouped = b.Reshape(weights, [groups, inward // groups, outward, -1])
    swapped = b.Transpose(grouped, perm=[0, 2, 1, 3])
    weights = b.Reshape(swapped, [groups * outward, inward // groups, *kernel])
    dilations = [each.dilation for each in windows]
    return b.Conv(x, weights, b.optional(2), group=groups, dilations=dilations)


@SPELLINGS.of("GlobalAveragePool GlobalMaxPool", "is written as a reduction")
def _global_pool(b: Builder) -> Results:
    require(axes := list(range(2, b.x.rank)))
    return (b.ReduceMax if "Max" in b.operator else b.ReduceMean)(b.precise(), axes=axes)


@DEAR.of("Conv", "is written with Gather and MatMul")
def _conv(b: Builder) -> Results:
    windows, groups, (outward, *each_filter) = _windows(b), b.get("group"), b.operand(1).sizes
    x, counts = b.Pad(b.precise(), pads=_pads(windows, leading=2)), []
    for at, window in enumerate(windows):
        places = window.places(b.x.size(at + 2)) + window.before
        x = b.Gather(x, places, axis=2 + 2 * at)
        counts.append(len(places))
    patches = b.Transpose(x, perm=[0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)])
    columns = b.Reshape(patches, [0, groups, math.prod(each_filter), math.prod(counts)])
    y = b.MatMul(b.Reshape(b.precise(1), [groups, outward // groups, -1]), columns)
    return _with_bias(b, b.Reshape(y, [0, outward, *counts]))


@DEAR.of("MaxPool AveragePool LpPool", "is written with Gather and a reduction, axis by axis")
def _pool(b: Builder) -> Results:
    ceil = b.get("ceil_mode", 0) and not b.get("auto_pad").startswith("SAME")
    y, rank = b.x if b.operator == "MaxPool" else b.precise(), b.x.rank
    y = b.Pow(b.Abs(y), b.constant(b.get("p"), y.dtype)) if b.operator == "LpPool" else y
    for axis, window in enumerate(_windows(b), 2):
        size = b.x.size(axis)
        places = window.places(size, ceil)
        inside = (places >= 0) & (places < size)
        require(inside.any(axis=1).all())
        stand_in = np.take_along_axis(places, inside.argmax(axis=1)[:, None], axis=1)
        y = b.Gather(y, np.where(inside, places, stand_in), axis=axis)
        if b.operator == "MaxPool":
            y = b.ReduceMax(y, axes=[axis + 1], keepdims=0)
            continue
        y = b.ReduceSum(b.Where(_spread(inside, axis, rank), y, 0), axes=[axis + 1], keepdims=0)
        if b.operator == "AveragePool":
            counted = places < size + window.after if b.get("count_include_pad") else inside
            y = b.Div(y, _spread(counted.sum(axis=1), axis, rank))
    return b.Pow(y, b.constant(1 / b.get("p"), y.dtype)) if b.operator == "LpPool" else y


@SPELLINGS.of("Resize", "is written with Gather and fixed weights, axis by axis")
def _resize(b: Builder) -> Results:
    require(b.opset >= 11 and b.get("keep_aspect_ratio_policy", "stretch") == "stretch")
    require(b.get("coordinate_transformation_mode") != "tf_crop_and_resize")
    y, rank, by_size = b.x if b.get("mode") == "nearest" else b.precise(), b.x.rank, b.get("sizes")
    axes = b.get("axes", range(rank))
    for axis, amount in zip(axes, by_size or b.get("scales"), strict=True):
        if amount == (b.x.shape[axis] if by_size else 1):
            continue
        weights, axis = _resize_weights(b, b.x.size(axis), amount, bool(by_size)), axis % rank
        taps = max(np.count_nonzero(weights, axis=1).max(initial=0), 1)
        places = np.argsort(-np.abs(weights), axis=1, kind="stable")[:, :taps]
        if b.get("mode") == "nearest":
            y = b.Gather(y, places[:, 0], axis=axis)
        else:
            factors = np.take_along_axis(weights, places, axis=1)
            near = b.Gather(y, np.where(factors != 0, places, places[:, :1]), axis=axis)
            y = b.ReduceSum(b.Mul(near, _spread(factors, axis, rank)), axes=[axis + 1], keepdims=0)
    return y


def _resize_weights(b: Builder, size: int, amount: float, by_size: bool) -> Array:
    """For each new element, the share of each old one: Resize's own answer for the identity."""
    require(size <= _LONGEST_RESIZED)
    eye, nothing = np.eye(size, dtype=np.float32)[None, None], np.zeros(0, np.float32)
    if by_size:
        unused = nothing if b.opset < 13 else None
        operands = [eye, unused, unused, np.array([1, 1, amount, size], np.int64)]
    else:
        operands = [eye, nothing, np.array([1, 1, amount, 1], np.float32)]
    weights: Array = b.run_on(operands, axes=None)[0, 0]
    return weights
