"""The normalizations, and ONNX Runtime's own fused operators of transformers."""

import math

from onnx import TensorProto

from reducer.repairs.workarounds.builder import Builder, Results, Rewrites
from reducer.repairs.workarounds.sites import Tensor, require

SPELLINGS = Rewrites()

_WRITTEN_OUT = "is written out in plain arithmetic"


def _normalized(b: Builder, x: Tensor, axes: list[int], *, centred: bool = True) -> Tensor:
    x = b.Sub(x, b.ReduceMean(x, axes=axes)) if centred else x
    spread = b.Add(b.ReduceMean(b.Mul(x, x), axes=axes), b.get("epsilon", 1e-12))
    return b.Div(x, b.Sqrt(spread))


def _per_channel(b: Builder, at: int) -> Tensor:
    return b.Reshape(b.precise(at), [-1, *[1] * (b.x.rank - 2)])


def _plus(b: Builder, x: Tensor, at: int) -> Tensor:
    """With an optional operand added."""
    return b.Add(x, b.cast(b.operand(at), x.element)) if b.optional(at) else x


@SPELLINGS.of("LayerNormalization RMSNormalization SimplifiedLayerNormalization", _WRITTEN_OUT)
def _layer(b: Builder) -> Results:
    axis = b.get("axis", -1)
    axes = list(range(axis, 0 if axis < 0 else b.x.rank))
    require(b.get("epsilon") is not None)
    y = _normalized(b, b.precise(), axes, centred=b.operator == "LayerNormalization")
    return _plus(b, b.Mul(y, b.cast(b.operand(1), y.element)), 2)


@SPELLINGS.of(
    "com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization",
    _WRITTEN_OUT,
)
def _skip_layer(b: Builder) -> Results:
    centred = b.operator == "SkipLayerNormalization"
    total = _plus(b, b.Add(b.precise(), b.precise(1)), 3 + centred)
    y = b.Mul(_normalized(b, total, [-1], centred=centred), b.precise(2))
    return _plus(b, y, 3) if centred else y, None, None, total


@SPELLINGS.of("InstanceNormalization", _WRITTEN_OUT)
def _instance(b: Builder) -> Results:
    y = _normalized(b, b.precise(), list(range(2, b.x.rank)))
    return b.Add(b.Mul(y, _per_channel(b, 1)), _per_channel(b, 2))


@SPELLINGS.of("BatchNormalization", _WRITTEN_OUT)
def _batch(b: Builder) -> Results:
    require(not b.get("training_mode") and b.get("spatial", 1) and len(b.node.output) == 1)
    scale, bias, mean, variance = (_per_channel(b, at) for at in range(1, 5))
    factor = b.Div(scale, b.Sqrt(b.Add(variance, b.get("epsilon"))))
    return b.Add(b.Mul(b.Sub(b.precise(), mean), factor), bias)


@SPELLINGS.of("LpNormalization", _WRITTEN_OUT)
def _lp(b: Builder) -> Results:
    x, axes = b.precise(), [b.get("axis")]
    if b.get("p") == 1:
        norm = b.ReduceSum(b.Abs(x), axes=axes)
    else:
        norm = b.Sqrt(b.ReduceSum(b.Mul(x, x), axes=axes))
    return b.Div(x, b.Where(b.Equal(norm, 0), math.inf, norm))


@SPELLINGS.of("LRN", _WRITTEN_OUT)
def _local_response(b: Builder) -> Results:
    x, size, channels = b.precise(), b.get("size"), b.x.size(1)
    pads = [0] * 2 * x.rank
    pads[1], pads[x.rank + 1] = (size - 1) // 2, size // 2
    windows = [[first + at for at in range(size)] for first in range(channels)]
    near = b.Gather(b.Pad(b.Mul(x, x), pads=pads), windows, axis=1)
    energy = b.Mul(b.ReduceSum(near, axes=[2], keepdims=0), b.get("alpha") / size)
    return b.Div(x, b.Pow(b.Add(energy, b.get("bias")), b.constant(b.get("beta"), x.dtype)))


@SPELLINGS.of(
    "com.microsoft.Gelu com.microsoft.BiasGelu com.microsoft.FastGelu com.microsoft.QuickGelu",
    _WRITTEN_OUT,
)
def _gelu(b: Builder) -> Results:
    x = _plus(b, b.precise(), 1)
    require(x.element == TensorProto.FLOAT)
    if b.operator == "QuickGelu":
        return b.Mul(x, b.Sigmoid(b.Mul(x, b.get("alpha", 1.702))))
    if b.operator == "FastGelu":
        cubic = b.Mul(x, b.Add(b.Mul(b.Mul(x, x), 0.044715), 1))
        step = b.Tanh(b.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        step = b.Erf(b.Mul(x, math.sqrt(0.5)))
    return b.Mul(b.Mul(x, 0.5), b.Add(step, 1))
