"""Quantizers and integer kernels, in plain arithmetic."""

import numpy as np
from onnx import TensorProto

from reducer.graph.dtypes import integer_range, is_integer
from reducer.repairs.workarounds.builder import Builder, Results, Rewrites
from reducer.repairs.workarounds.sites import Tensor, require

SPELLINGS = Rewrites()

_WRITTEN_OUT = "is written out in plain arithmetic"
_FLOAT, _INT32 = TensorProto.FLOAT, TensorProto.INT32


def _along(b: Builder, parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """A scale or a zero point, in a shape that broadcasts to `x`."""
    if block := b.get("block_size"):
        return b.Gather(parameter, np.arange(x.size(axis)) // block, axis=axis)
    if parameter.shape in ([], [1]):
        return b.Reshape(parameter, []) if parameter.rank else parameter
    if parameter.rank > 1:
        return parameter
    return b.Reshape(parameter, [-1, *[1] * (x.rank - 1 - axis % x.rank)])


def _centred(b: Builder, x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    require(is_integer(x.dtype))
    wide = b.cast(x, _INT32)
    return b.Sub(wide, _along(b, b.cast(zero, _INT32), x, axis)) if zero else wide


def _quantized(b: Builder, steps: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    require(is_integer(b.result.dtype))
    y, (low, high) = b.Round(b.cast(steps, _FLOAT)), integer_range(b.result.dtype)
    y = b.Add(y, _along(b, b.cast(zero, _FLOAT), steps, axis)) if zero else y
    return b.Clip(y, low, high)


@SPELLINGS.of("QuantizeLinear com.microsoft.QuantizeLinear", _WRITTEN_OUT)
def _quantize(b: Builder) -> Results:
    require(not b.get("precision"))
    axis, scale = b.get("axis", 1), b.precise(1)
    steps = b.Div(b.cast(b.x, scale.element), _along(b, scale, b.x, axis))
    return _quantized(b, steps, b.optional(2), axis)


@SPELLINGS.of("DequantizeLinear com.microsoft.DequantizeLinear", _WRITTEN_OUT)
def _dequantize(b: Builder) -> Results:
    axis, scale = b.get("axis", 1), b.precise(1)
    steps = b.cast(_centred(b, b.x, b.optional(2), axis), scale.element)
    return b.Mul(steps, _along(b, scale, b.x, axis))


@SPELLINGS.of("MatMulInteger QLinearMatMul", "is written as a MatMul in int32")
def _integer_matmul(b: Builder) -> Results:
    left, right, *zeros = (0, 1, 2, 3) if b.operator == "MatMulInteger" else (0, 3, 2, 5)
    y = b.MatMul(
        _centred(b, b.operand(left), b.optional(zeros[0]), -2),
        _centred(b, b.operand(right), b.optional(zeros[1]), -1),
    )
    if b.operator == "MatMulInteger":
        return y
    scale = b.Mul(_along(b, b.precise(1), b.x, -2), _along(b, b.precise(4), b.operand(3), -1))
    steps = b.Mul(b.cast(y, _FLOAT), b.Div(scale, _along(b, b.precise(6), y, -2)))
    return _quantized(b, steps, b.operand(7), -2)


@SPELLINGS.of("QLinearConv", "is written as a Conv in float32")
def _integer_conv(b: Builder) -> Results:
    x, weights = (b.cast(_centred(b, b.operand(at), b.operand(at + 2), 0), _FLOAT) for at in (0, 3))
    bias = b.cast(b.operand(8), _FLOAT) if b.optional(8) else None
    y = b.Conv(x, weights, bias, **{each.name: b.get(each.name) for each in b.node.attribute})
    scale = b.Div(b.Mul(b.operand(1), b.operand(4)), b.operand(6))
    return _quantized(b, b.Mul(y, _along(b, scale, b.x, 1)), b.operand(7), 1)


def _real(b: Builder, at: int) -> Tensor:
    """The operand that its scale and its zero point follow, dequantized."""
    return b.Mul(
        b.cast(_centred(b, b.operand(at), b.optional(at + 2), 0), _FLOAT), b.operand(at + 1)
    )


@SPELLINGS.of(
    "com.microsoft.QLinearAdd com.microsoft.QLinearMul com.microsoft.QLinearSigmoid "
    "com.microsoft.QLinearLeakyRelu com.microsoft.QLinearGlobalAveragePool "
    "com.microsoft.QLinearAveragePool",
    "is written as the float32 operator, between its quantizers' arithmetic",
)
def _float_between_quantizers(b: Builder) -> Results:
    require(not b.get("channels_last"))
    operator = b.operator.removeprefix("QLinear")
    count = 2 if operator in ("Add", "Mul") else 1
    names = (each.name for each in b.node.attribute if each.name != "channels_last")
    (y,) = b.add(operator, [_real(b, 3 * at) for at in range(count)], {n: b.get(n) for n in names})
    return _quantized(b, b.Div(y, b.operand(3 * count)), b.optional(3 * count + 1), 0)


@SPELLINGS.of("com.microsoft.QGemm", "is written as a MatMul in int32")
def _integer_gemm(b: Builder) -> Results:
    left, right = (
        _centred(
            b, b.Transpose(b.operand(at)) if b.get(name) else b.operand(at), b.optional(at + 2), -1
        )
        for at, name in ((0, "transA"), (3, "transB"))
    )
    sums = b.MatMul(left, right)
    sums = b.Add(sums, b.operand(6)) if b.optional(6) else sums
    y = b.Mul(b.cast(sums, _FLOAT), b.Mul(b.Mul(b.operand(1), b.operand(4)), b.get("alpha", 1.0)))
    return _quantized(b, b.Div(y, b.operand(7)), b.optional(8), 0) if b.optional(7) else y
