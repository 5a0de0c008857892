"""How the operators round."""

import re

from onnx import NodeProto


def _named(names: str) -> frozenset[str]:
    return frozenset(names.split())


_EXACT = _named(
    """Abs Ceil CenterCropPad Clip Compress Concat Constant ConstantOfShape DepthToSpace Dropout
    Expand EyeLike Flatten Floor Gather GatherElements GatherND GlobalMaxPool Hardmax Identity If
    Loop Max MaxPool MaxUnpool Min Neg OneHot Pad ReduceMax ReduceMin Relu Reshape Round Scan
    Scatter ScatterElements ScatterND Sign Slice SpaceToDepth Split Squeeze TensorScatter
    ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Where"""
)

ROUNDED_ONCE = _named(
    """Add Binarizer Cast CastLike DequantizeLinear Div Imputer LabelEncoder LeakyRelu Mod Mul
    OneHotEncoder PRelu Range Reciprocal Shrink Sqrt Sub TreeEnsemble TreeEnsembleClassifier
    TreeEnsembleRegressor"""
)
"""The error of these follows their result. That of all others follows their operands too."""

ADDING = _named("Add CumSum ReduceSum Sub Sum")
"""Exact, in any order, on small whole numbers."""

RECURRENT = _named("GRU LSTM RNN")

MULTIPLYING = RECURRENT | _named(
    """Attention Conv ConvTranspose DeformConv Einsum FusedConv FusedGemm FusedMatMul Gemm
    GroupQueryAttention MatMul MultiHeadAttention"""
)
"""Sums of products, which hardware speeds up by keeping fewer bits of each factor."""

AVERAGING = _named(
    """AveragePool CumSum GlobalAveragePool GroupNormalization InstanceNormalization
    LayerNormalization LogSoftmax LpNormalization RMSNormalization ReduceL1 ReduceL2 ReduceMean
    ReduceSum ReduceSumSquare Softmax"""
)
"""The other long sums."""

GATED = _named("BiasGelu FastGelu Gelu HardSwish Mish QuickGelu Swish")
"""Their operand times an approximated function of it."""

LOG_OF_SUM = _named("LogSoftmax SoftmaxCrossEntropyLoss")

APPROXIMATED = (RECURRENT | GATED | LOG_OF_SUM) | _named(
    """Acos Acosh Asin Asinh Atan Atanh Celu Cos Elu Erf HardSigmoid Selu Sigmoid Sin Sinh Softplus
    Tan Tanh"""
)
"""Often computed as a difference of numbers near 1, so that a small result has the same error."""

BLENDING = _named(
    "BatchNormalization Conv ConvTranspose DFT GridSample Resize RoiAlign STFT Upsample"
)
"""Their fast algorithms let an element's neighbours, or folded constants, into its error."""

EXPONENTIAL = _named("Cosh Exp Pow Sigmoid Sinh Softmax Softplus")
"""Backends differ in how close to the ends of the type these become 0 or infinite."""

QUANTIZING_INSIDE = _named("DynamicQuantizeLSTM DynamicQuantizeMatMul")
"""They round their first operand to 8 bits on the way."""

DISCONTINUOUS = _named(
    """ArgMax ArgMin Cast CastLike Ceil DynamicQuantizeLinear Equal Floor Greater GreaterOrEqual
    Hardmax IsInf IsNaN Less LessOrEqual Mod NonMaxSuppression NonZero QuantizeLinear Round Shrink
    Sign ThresholdedRelu TopK Unique"""
)
BROADCASTING = _named(
    """Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu
    Sub Sum Where Xor"""
)


def is_exact(node: NodeProto) -> bool:
    """Whether it only moves or selects values, so that every backend gives the same bits."""
    return node.op_type in _EXACT or "Sequence" in node.op_type or "Optional" in node.op_type


def requantizes(node: NodeProto) -> bool:
    """Whether it takes integers to integers through float scales, and rounds on the way."""
    return node.op_type.startswith("QLinear") or node.op_type == "QGemm"


def is_quantized(node: NodeProto) -> bool:
    """Whether it makes, takes or undoes the integers that stand for real numbers."""
    return bool(re.search(r"[Qq]uantize|^Q[A-Z]|Integer|NBits", node.op_type))
