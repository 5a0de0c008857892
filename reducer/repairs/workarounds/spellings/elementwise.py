"""Arithmetic, logic and activations."""

import math
from functools import reduce

import numpy as np
from onnx import TensorProto

from reducer.graph.dtypes import is_float, is_integer
from reducer.repairs.workarounds.builder import Builder, Operand, Results, Rewrites
from reducer.repairs.workarounds.sites import Tensor, require

SPELLINGS = Rewrites()

_SERIES_BELOW = 0.01  # where 1 + x starts to lose more digits than five terms of a series do
_MOST_FACTORS = 8
_HUGE = 1e9  # beside the square of this, 1 is lost even in float64


def _polynomial(b: Builder, x: Tensor, factors: list[float]) -> Tensor:
    """factors[0] * x + factors[1] * x ** 2..."""
    total = b.Mul(x, factors[-1])
    for factor in factors[-2::-1]:
        total = b.Mul(x, b.Add(total, factor))
    return total


def _log1p(b: Builder, x: Tensor) -> Tensor:
    series = _polynomial(b, x, [(-1) ** n / (n + 1) for n in range(5)])
    return b.Where(b.Less(b.Abs(x), _SERIES_BELOW), series, b.Log(b.Add(x, 1)))


def _expm1(b: Builder, x: Tensor) -> Tensor:
    series = _polynomial(b, x, [1 / math.factorial(n + 1) for n in range(5)])
    return b.Where(b.Less(b.Abs(x), _SERIES_BELOW), series, b.Sub(b.Exp(x), 1))


def _signed_like(b: Builder, size: Tensor, x: Tensor) -> Tensor:
    return b.Where(b.Less(x, 0), b.Neg(size), size)


def _is_nan(b: Builder, x: Tensor) -> Tensor:
    return b.Not(b.Equal(x, x))


@SPELLINGS.of("Softplus Mish", "is written with Exp and Log, in a form that cannot overflow")
def _softplus(b: Builder) -> Results:
    x = b.precise()
    y = b.Add(b.Relu(x), _log1p(b, b.Exp(b.Neg(b.Abs(x)))))
    return y if b.operator == "Softplus" else b.Mul(x, b.Tanh(y))


@SPELLINGS.of("Sigmoid", "is written with Exp, in a form that cannot overflow")
def _sigmoid(b: Builder) -> Results:
    x = b.precise()
    small = b.Exp(b.Neg(b.Abs(x)))
    return b.Div(b.Where(b.Less(x, 0), small, 1), b.Add(small, 1))


@SPELLINGS.of("Tanh Sinh Cosh", "is written with Exp")
def _hyperbolic(b: Builder) -> Results:
    x = b.precise()
    less = _expm1(b, b.Mul(b.Abs(x), -2))
    if b.operator == "Tanh":
        return _signed_like(b, b.Div(b.Neg(less), b.Add(less, 2)), x)
    root = b.Exp(b.Mul(b.Abs(x), 0.5))  # the whole of it overflows before the result does
    half = b.Mul(b.Mul(root, 0.5), b.Add(less, 2) if b.operator == "Cosh" else b.Neg(less))
    return b.Mul(half, root) if b.operator == "Cosh" else _signed_like(b, b.Mul(half, root), x)


@SPELLINGS.of("Asinh Acosh Atanh", "is written with Log")
def _inverse_hyperbolic(b: Builder) -> Results:
    x = b.precise()
    size = x if b.operator == "Acosh" else b.Abs(x)
    if b.operator == "Atanh":
        return _signed_like(b, b.Mul(_log1p(b, b.Div(b.Add(size, size), b.Sub(1, size))), 0.5), x)
    if b.operator == "Acosh":
        over = b.Add(b.Sub(x, 1), b.Mul(b.Sqrt(b.Sub(x, 1)), b.Sqrt(b.Add(x, 1))))
    else:
        over = b.Add(size, b.Div(b.Mul(x, x), b.Add(b.Sqrt(b.Add(b.Mul(x, x), 1)), 1)))
    y = b.Where(b.Greater(size, _HUGE), b.Add(b.Log(size), math.log(2)), _log1p(b, over))
    return _signed_like(b, y, x)


@SPELLINGS.of("Tan", "is written as Sin over Cos")
def _tan(b: Builder) -> Results:
    return b.Div(b.Sin(b.precise()), b.Cos(b.precise()))


@SPELLINGS.of("Elu Selu Celu", "is written with Exp and Where")
def _elu(b: Builder) -> Results:
    x, alpha = b.precise(), b.get("alpha")
    below = b.Mul(_expm1(b, b.Div(x, alpha) if b.operator == "Celu" else x), alpha)
    y = b.Where(b.Less(x, 0), below, x)
    return b.Mul(y, b.get("gamma")) if b.operator == "Selu" else y


@SPELLINGS.of("Relu LeakyRelu PRelu Abs", "is written with Where")
def _rectifier(b: Builder) -> Results:
    if b.operator == "Relu":
        return b.Where(b.Less(b.x, 0), 0, b.x)
    require(b.x.dtype.kind != "u")
    return b.Where(b.Less(b.x, 0), b.Mul(b.x, b.optional(1) or b.get("alpha", -1)), b.x)


@SPELLINGS.of("Clip", "is written with Where")
def _clip(b: Builder) -> Results:
    low, high = (b.get("min"), b.get("max")) if b.opset < 11 else map(b.optional, (1, 2))
    y = b.x if low is None else b.Where(b.Less(b.x, low), low, b.x)
    return y if high is None else b.Where(b.Greater(y, high), high, y)


@SPELLINGS.of("Max Min Sum Mean", "takes its operands two at a time")
def _pairwise(b: Builder) -> Results:
    if b.operator in ("Max", "Min"):
        require(len(b.operands) != 2)
        return reduce(getattr(b, b.operator), b.operands[1:], b.x)
    total = reduce(b.Add, map(b.precise, range(len(b.operands))))
    return b.Div(total, len(b.operands)) if b.operator == "Mean" else total


@SPELLINGS.of("Max Min", "is written with Where")
def _extreme(b: Builder) -> Results:
    def better(x: Tensor, y: Tensor | None) -> Tensor:
        wins = b.Greater(x, y) if b.operator == "Max" else b.Less(x, y)
        return b.Where(b.Or(wins, _is_nan(b, x)) if is_float(x.dtype) else wins, x, y)

    return reduce(better, b.operands[1:], b.x)


@SPELLINGS.of("Neg Sub", "is written with a factor of -1")
def _negated(b: Builder) -> Results:
    require(b.x.dtype.kind != "u")
    return b.Mul(b.x, -1) if b.operator == "Neg" else b.Add(b.x, b.Mul(b.operand(1), -1))


@SPELLINGS.of("Reciprocal", "is written with Div")
def _reciprocal(b: Builder) -> Results:
    return b.Div(1, b.x)


@SPELLINGS.of("Div Mod", "of integers has its sign put right, whichever way Div rounds")
def _integer_division(b: Builder) -> Results:
    x, y = b.x, b.operand(1)
    require(is_integer(x.dtype))
    quotient = b.Div(x, y)
    rest = b.Sub(x, b.Mul(quotient, y))
    follows_divisor = b.operator == "Mod" and not b.get("fmod")
    differs = b.Xor(b.Less(rest, 0), b.Less(y if follows_divisor else x, 0))
    off = b.cast(b.And(differs, b.Not(b.Equal(rest, 0))), x.element)
    if b.operator == "Div":
        return b.Add(quotient, off)
    return (b.Add if follows_divisor else b.Sub)(rest, b.Mul(off, y))


@SPELLINGS.of("BitShift", "is kept from shifting by more than its type holds")
def _bit_shift(b: Builder) -> Results:
    x, by = b.x, b.operand(1)
    beyond = b.Greater(by, 8 * x.dtype.itemsize - 1)
    keeps_sign = x.dtype.kind == "i" and b.get("direction") == "RIGHT"
    beyond = b.Or(beyond, b.Less(by, 0)) if x.dtype.kind == "i" else beyond
    fill = b.Neg(b.cast(b.Less(x, 0), x.element)) if keeps_sign else 0
    return b.Where(beyond, fill, b.once_more({1: b.Where(beyond, 0, by)}))


@SPELLINGS.of("Pow", "is written as a product")
def _power_as_product(b: Builder) -> Results:
    exponent = b.operand(1).value
    require(exponent.size == 1 and exponent.ndim <= (exponent.ndim and b.x.rank))
    require(abs(count := exponent.item()) in range(1, _MOST_FACTORS + 1))
    x = b.Div(1, b.precise()) if count < 0 else b.precise() if is_float(b.x.dtype) else b.x
    return reduce(b.Mul, [x] * int(abs(count)))


@SPELLINGS.of("Pow", "is given a base that is not negative, and the sign is put back")
def _power_of_size(b: Builder) -> Results:
    x = b.precise()
    power = b.cast(b.operand(1), x.element)
    size = b.Where(b.Equal(power, 0), 1, b.Pow(b.Abs(x), power))
    whole, half = b.Not(b.Less(b.Floor(power), power)), b.Mul(power, 0.5)
    odd = b.And(whole, b.Less(b.Floor(half), half))
    negative = b.Or(b.Less(x, 0), b.Less(b.Div(1, x), 0))  # the latter for minus zero
    no_root = b.And(b.And(b.Less(x, 0), b.Greater(x, -np.inf)), b.Not(whole))
    return b.Where(no_root, np.nan, b.Where(b.And(negative, odd), b.Neg(size), size))


@SPELLINGS.of("Sign", "is written with Where")
def _sign(b: Builder) -> Results:
    y = b.Where(b.Greater(b.x, 0), 1, b.x)
    return y if b.x.dtype.kind == "u" else b.Where(b.Less(b.x, 0), -1, y)


@SPELLINGS.of("Round", "is written with Floor, ties going to the even neighbour")
def _round(b: Builder) -> Results:
    x = b.precise()
    down = b.Floor(size := b.Abs(x))
    rest, half = b.Sub(size, down), b.Mul(down, 0.5)
    up = b.Or(b.Greater(rest, 0.5), b.And(b.Equal(rest, 0.5), b.Less(b.Floor(half), half)))
    return _signed_like(b, b.Add(down, b.cast(up, x.element)), x)


@SPELLINGS.of("Ceil Floor", "is written as its opposite, between two Negs")
def _ceil(b: Builder) -> Results:
    return b.Neg((b.Floor if b.operator == "Ceil" else b.Ceil)(b.Neg(b.x)))


@SPELLINGS.of("IsNaN IsInf", "is written with Equal")
def _special(b: Builder) -> Results:
    if b.operator == "IsNaN":
        return _is_nan(b, b.precise())
    sides = {"detect_positive": np.inf, "detect_negative": -np.inf}
    tests = [b.Equal(b.precise(), limit) for name, limit in sides.items() if b.get(name)]
    require(tests)
    return reduce(b.Or, tests)


@SPELLINGS.of("Equal", "of integers compares their difference with zero")
def _equal_by_difference(b: Builder) -> Results:
    require(is_integer(b.x.dtype))
    return b.Not(b.cast(b.Sub(*b.operands), TensorProto.BOOL))


@SPELLINGS.of("Equal", "is written with other comparisons")
def _equal(b: Builder) -> Results:
    if b.x.element == TensorProto.BOOL:
        return b.Not(b.Xor(*b.operands))
    return b.And(b.LessOrEqual(*b.operands), b.GreaterOrEqual(*b.operands))


@SPELLINGS.of("And Or Xor Not", "is computed with integers")
def _logic(b: Builder) -> Results:
    numbers = [b.cast(each, TensorProto.INT32) for each in b.operands if each]
    trues = reduce(b.Add, numbers)
    if b.operator == "Or":
        return b.Greater(trues, 0)
    return b.Equal(trues, {"And": 2, "Xor": 1, "Not": 0}[b.operator])


@SPELLINGS.of("Where", "picks its elements with GatherElements")
def _where(b: Builder) -> Results:
    shape: Operand = b.result.sizes if b.result.is_static else b.Shape(b.once_more())
    index, yes, no = (b.Unsqueeze(b.Expand(each, shape), axes=[0]) for each in b.operands)
    picked = b.GatherElements(b.Concat(no, yes, axis=0), b.cast(index, TensorProto.INT64), axis=0)
    return b.Squeeze(picked, axes=[0])


@SPELLINGS.of("Cast", "has its operand compared with zero, or cut to a whole number first")
def _cast(b: Builder) -> Results:
    if b.result.element == TensorProto.BOOL:
        require(is_float(b.x.dtype) or is_integer(b.x.dtype))
        return b.Not(b.Equal(b.x, 0))
    require(is_integer(b.result.dtype) and b.result.dtype.kind in "iu")
    return b.again({0: _signed_like(b, b.Floor(b.Abs(b.precise())), b.precise())})


@SPELLINGS.of("Cast", "goes by way of a 32-bit type")
def _cast_in_two_steps(b: Builder) -> Results:
    require(b.x.dtype.itemsize < 4 and b.result.dtype.kind in "biuf")
    step = TensorProto.FLOAT if is_float(b.x.dtype) else TensorProto.INT32
    require(b.result.element != step)
    return b.again({0: b.cast(b.x, step)})


@SPELLINGS.of("Dropout Identity", "is left out, but for a copy")
def _copy(b: Builder) -> Results:
    require(not b.get("training_mode"))
    copy = b.Mul(b.x, 1) if is_float(b.x.dtype) else b.Concat(b.x, axis=0)
    if b.operator == "Identity" or b.opset < 12:  # until then, the mask's values were left open
        return copy
    return copy, b.Expand(b.constant(True), b.Shape(b.x))
