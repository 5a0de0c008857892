"""Keeps the operator, and says the same to it in another way. Importers misread many of them."""

from functools import reduce

import numpy as np
from onnx import TensorProto, helper

from reducer.repairs.workarounds.builder import Builder, Results, Rewrites
from reducer.repairs.workarounds.sites import Tensor, require

FREE = Rewrites()
"""These add no work at run time."""
CHEAP = Rewrites()

REDUCTIONS = (
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare "
    "ReduceLogSum ReduceLogSumExp"
)
_MIRRORED = {"Less": "Greater", "LessOrEqual": "GreaterOrEqual"}
_MIRRORED |= {new: old for old, new in _MIRRORED.items()}


def reduced_axes(b: Builder) -> list[int]:
    """Of a reduction that does reduce."""
    axes = b.get("axes")
    require(axes or not b.get("noop_with_empty_axes"))
    return list(axes or range(b.x.rank))


@FREE.of("", "has its default attributes written out")
def _with_defaults(b: Builder) -> Results:
    given = {each.name for each in b.node.attribute}
    defaults = {
        name: helper.get_attribute_value(each.default_value)
        for name, each in (b.schema.attributes if b.schema else {}).items()
        if each.default_value.type and name not in given
    }
    require(defaults)
    return b.again(**defaults)


@FREE.of("", "counts its axes from the front")
def _positive_axes(b: Builder) -> Results:
    name = "axes" if b.get("axes") else "axis"
    axes = np.asarray(b.get(name, 0))
    require((axes < 0).any() and b.schema)
    rank = (b.result if b.operator in ("Unsqueeze", "OneHot") else b.x).rank
    return b.again(None, **{name: np.where(axes < 0, axes + rank, axes).tolist()})


@FREE.of(REDUCTIONS, "names all its axes, in ascending order")
def _listed_axes(b: Builder) -> Results:
    require(b.x.rank)
    axes = sorted(axis % b.x.rank for axis in reduced_axes(b))
    require(axes != b.get("axes"))
    return b.again(axes=axes)


@FREE.of("Reshape Expand", "is given its result's shape in plain numbers")
def _plain_shape(b: Builder) -> Results:
    require(0 not in b.result.sizes)
    return b.again({1: b.result.sizes})


@FREE.of("Add Mul And Or Xor Equal " + " ".join(_MIRRORED), "has its operands swapped")
def _swapped(b: Builder) -> Results:
    return b.add(_MIRRORED.get(b.operator, b.operator), b.operands[::-1], {})


@CHEAP.of(f"{REDUCTIONS} ArgMax ArgMin", "keeps its axes, which a Squeeze then drops")
def _keeping_axes(b: Builder) -> Results:
    require(not b.get("keepdims"))
    axes = [b.get("axis")] if b.operator.startswith("Arg") else reduced_axes(b)
    return b.Squeeze(b.once_more(keepdims=1), axes=axes)


@CHEAP.of("ReduceSum ReduceMax ReduceMin ReduceProd", "reduces one axis at a time")
def _axis_by_axis(b: Builder) -> Results:
    require(b.x.rank > 1)
    axes = sorted((axis % b.x.rank for axis in reduced_axes(b)), reverse=True)
    require(axes[1:])
    x = b.precise() if b.x.element == TensorProto.FLOAT16 else b.x
    return reduce(lambda y, axis: b.once_more({0: y}, axes=[axis]), axes, x)


@CHEAP.of(
    "Softmax LogSoftmax Hardmax CumSum TopK LpNormalization ArgMax ArgMin",
    "works on the last axis, between two Transposes",
)
def _on_the_last_axis(b: Builder) -> Results:
    require(b.x.rank > 1 and b.get("keepdims", 1))
    require(b.opset >= 13 or b.operator not in ("Softmax", "LogSoftmax", "Hardmax"))
    order, axis = list(range(b.x.rank)), int(np.ravel(b.get("axis"))[0]) % b.x.rank
    require(axis != order[-1])
    order[axis], order[-1] = order[-1], axis
    results = b.again({0: b.Transpose(b.x, perm=order)}, axis=b.x.rank - 1)
    return [each and b.Transpose(each, perm=order) for each in results]


@CHEAP.of("Gather GatherElements ScatterElements", "is given int64 indices that are not negative")
def _plain_indices(b: Builder) -> Results:
    size = b.size(b.x, b.get("axis"))
    return b.again({1: wrapped(b, b.cast(b.operand(1), TensorProto.INT64), size)})


@CHEAP.of("GatherND ScatterND", "is given indices that are not negative")
def _plain_nd_indices(b: Builder) -> Results:
    first, indices = b.get("batch_dims", 0), b.operand(1)
    sizes = b.Gather(b.Shape(b.x), list(range(first, first + indices.size(-1))))
    return b.again({1: wrapped(b, indices, sizes)})


def wrapped(b: Builder, indices: Tensor, size: Tensor) -> Tensor:
    return b.Where(b.Less(indices, 0), b.Add(indices, size), indices)


@CHEAP.of(
    "Add Sub Mul Div Pow Mod And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual Max Min Sum "
    "Mean Where PRelu BitShift BitwiseAnd BitwiseOr BitwiseXor",
    "has its operands expanded to one shape first",
)
def _broadcast_first(b: Builder) -> Results:
    operands = [each for each in b.operands if each]
    if b.result.is_static:
        shape = b.result.sizes
        expanded = {at: b.Expand(t, shape) for at, t in enumerate(operands) if t.shape != shape}
    else:
        expanded = dict(enumerate(_expanded_by_gather(b, operands)))
    require(expanded)
    return b.again(expanded)


def _expanded_by_gather(b: Builder, operands: list[Tensor]) -> list[Tensor]:
    """A compiler that takes an open size never to be 1 does so for Expand too."""
    expanded = list(operands)
    for axis in range(-b.result.rank, 0):
        having = [at for at, t in enumerate(operands) if t.rank >= -axis and t.shape[axis] != 1]
        if having[1:]:
            sizes = {at: b.size(operands[at], axis) for at in having}
            common = reduce(lambda m, n: b.Where(b.Equal(m, 1), n, m), sizes.values())
            for at in (at for at in having if operands[at].shape[axis] is None):
                last = b.Sub(sizes[at], 1)
                rows = b.Mul(b.Range(0, common, 1), b.cast(b.Greater(last, 0), TensorProto.INT64))
                expanded[at] = b.Gather(expanded[at], rows, axis=operands[at].rank + axis)
    require(expanded != operands)
    return expanded


@CHEAP.of("Loop", "is skipped by an If when it has no trip to make")
def _guarded_loop(b: Builder) -> Results:
    initial, tests = [each for each in b.operands[2:] if each], []
    require(len(initial) == len(b.site.results) and all(b.site.results))
    if trips := b.optional(0):
        tests.append(b.Greater(trips, 0))
    if condition := b.optional(1):
        tests.append(condition)
    require(tests)
    return b.branch(reduce(b.And, tests), b.again, lambda: list(map(b.Identity, initial)))


@CHEAP.of(
    "LSTM GRU RNN Conv ConvTranspose MaxPool AveragePool GlobalAveragePool GlobalMaxPool "
    "InstanceNormalization LRN",
    "gets one more item in its batch, so that this is never empty",
)
def _never_empty(b: Builder) -> Results:
    recurrent = b.operator in ("LSTM", "GRU", "RNN")
    require(not b.get("layout") and not b.x.shape[recurrent])

    def longer(x: Tensor, axis: int) -> Tensor:
        return b.Pad(x, pads=[int(at == x.rank + axis) for at in range(2 * x.rank)])

    batched = {0: 1, 4: 0, 5: 1, 6: 1} if recurrent else {0: 0}
    padded = {at: longer(t, axis) for at, axis in batched.items() if (t := b.optional(at))}
    return [
        each and b.Slice(each, starts=[0], ends=[-1], axes=[axis])
        for each, axis in zip(b.again(padded), (2, 1, 1) if recurrent else (0, 0), strict=False)
    ]
