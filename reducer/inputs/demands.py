"""What the uses of an input demand of its values."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from reducer.graph.operands import structural_operands
from reducer.inputs.facts import Shapes, Wiring, operand, setting
from reducer.inputs.structural import element_count, structural_values
from reducer.inputs.uses import Use

FEW = 4
"""A tensor of at most this many elements is a setting rather than data."""
_LONGEST_OPERAND = 64
_RESHAPES = 8
_TINY_POSITIVE = 1e-4
_COMPARISONS = frozenset({"Less", "LessOrEqual", "Greater", "GreaterOrEqual"})

_TABLES = {  # operand of indices: the operand that it indexes, and the axis if no attribute has it
    ("Gather", 1): (0, None),
    ("GatherElements", 1): (0, None),
    ("Scatter", 1): (0, None),
    ("ScatterElements", 1): (0, None),
    ("GatherBlockQuantized", 1): (0, 0),
    ("ArrayFeatureExtractor", 1): (0, -1),
    ("NegativeLogLikelihoodLoss", 1): (0, 1),
    ("SoftmaxCrossEntropyLoss", 1): (0, 1),
    ("RoiAlign", 2): (0, 0),
    ("RotaryEmbedding", 3): (1, 0),
    ("EmbedLayerNormalization", 0): (2, 0),
    ("EmbedLayerNormalization", 1): (4, 0),
    ("EmbedLayerNormalization", 8): (3, 0),
}
_MASKS = frozenset(
    {
        ("Cast", 0),  # to bool: other casts are followed
        ("Where", 0),
        ("And", 0),
        ("And", 1),
        ("Attention", 3),
        ("MultiHeadAttention", 4),
        ("EmbedLayerNormalization", 7),
    }
)
_REQUIRED = {  # outside these bounds, operators fail or are undefined
    ("Div", 1): (0.5, math.inf),
    ("Mod", 1): (0.5, math.inf),
    ("Reciprocal", 0): (0.5, math.inf),
    ("BitShift", 1): (0, 3),
    ("Loop", 0): (2, 4),
    ("Loop", 1): (1, 1),
    ("CumProd", 1): (0, 0),
    ("TensorScatter", 2): (0, 0),
    ("Dropout", 1): (0, 0.5),
    ("Dropout", 2): (0, 0),
    ("Clip", 1): (-math.inf, 0),
    ("Clip", 2): (0.5, math.inf),
    ("BatchNormalization", 4): (0.5, math.inf),
    ("Bernoulli", 0): (0, 1),
    ("NonMaxSuppression", 2): (1, 4),
    ("NonMaxSuppression", 3): (0, 1),
    ("RoiAlign", 1): (0, math.inf),
    ("QuantizeLinear", 1): (0.02, 0.1),
    ("DequantizeLinear", 1): (0.02, 0.1),
    **{(op, at): (0.02, 0.1) for op in ("QLinearConv", "QLinearMatMul") for at in (1, 4)},
    **{(op, 6): (1, 2) for op in ("QLinearConv", "QLinearMatMul")},
}
_DOMAINS = {  # outside these they give NaN, which is valid but tells little
    ("Sqrt", 0): (0.1, math.inf),
    ("Log", 0): (0.1, math.inf),
    ("ReduceLogSum", 0): (0.1, math.inf),
    ("Pow", 0): (0.1, math.inf),
    ("Acosh", 0): (1.1, math.inf),
    ("Acos", 0): (-0.9, 0.9),
    ("Asin", 0): (-0.9, 0.9),
    ("Atanh", 0): (-0.9, 0.9),
}


@dataclass
class Demand:
    low: float = -math.inf
    high: float = math.inf
    role: Literal["data", "mask", "lengths", "targets"] = "data"
    """Targets are indices that are written to, and must differ for the result to be defined."""
    axis: int | None = None
    """For targets, the axis along which they differ; None for the rows of ScatterND."""
    values: Sequence[float] | None = None
    ties: tuple[float, ...] = ()
    """Values at which an operator that reads the input must choose between two results."""

    def confine(self, low: float, high: float, offset: float = 0) -> None:
        """Narrow the bounds, unless an earlier use rules that out."""
        low, high = max(self.low, low - offset), min(self.high, high - offset)
        if low <= high:
            self.low, self.high = low, high


@dataclass(frozen=True)
class Request:
    """One input to be made up."""

    name: str
    count: int
    """Its number of elements."""
    real: bool
    """Whether it is of a float type."""
    full_length: int | None
    daring: bool
    """Whether to include what is valid but unusual: negative indices, and roots of negatives."""
    tiny: bool = False


def demand_of(request: Request, uses: list[Use], shapes: Shapes) -> Demand:
    demand = Demand()
    for use in uses:
        _index(use, request, shapes, demand)
        _length(use, request, shapes, demand)
        _structure(use, request, shapes, demand)
        if use.operand in _REQUIRED:
            demand.confine(*_REQUIRED[use.operand], use.offset)
        if not request.real and demand.role == "data" and _is_mask(use, shapes.wiring):
            demand.role = "mask"
    for use in uses:
        if use.operand in _DOMAINS and not request.daring and not _is_whole_power(use, shapes):
            low, high = _DOMAINS[use.operand]
            low = _TINY_POSITIVE if request.tiny and 0 < low < 1 else low
            demand.confine(
                max(low, low + use.offset) if high == math.inf else low, high, use.offset
            )
    if demand == Demand():
        _guess(request, uses, demand)
    demand.ties = tuple(tie - use.offset for use in uses for tie in _ties(use, shapes.wiring))
    return demand


def _ties(use: Use, wiring: Wiring) -> list[float]:
    node = use.node
    if node.op_type in (*_COMPARISONS, "Equal") and use.position < 2:
        limit = wiring.number(operand(node, 1 - use.position))
        return [] if limit is None else [limit]
    if node.op_type in ("ThresholdedRelu", "Shrink", "Binarizer"):
        return [each.f for each in node.attribute if each.name in ("alpha", "lambd", "threshold")]
    scale = wiring.number(operand(node, 1)) if use.operand == ("QuantizeLinear", 0) else None
    # With any other scale the division is inexact, so either neighbour would be right.
    exact = scale is not None and math.frexp(scale)[0] == 0.5
    return [(step + 0.5) * scale for step in range(-4, 4)] if scale and exact else []


def _index(use: Use, request: Request, shapes: Shapes, demand: Demand) -> None:
    node, op = use.node, use.node.op_type
    if use.operand in _TABLES:
        table, axis = _TABLES[use.operand]
        axis = setting(node, "axis") if axis is None else axis
        size = shapes.size(node, table, axis)
    elif use.operand in (("GatherND", 1), ("ScatterND", 1)):
        first, depth = setting(node, "batch_dims"), shapes.size(node, 1, -1) or 1
        indexed = (shapes.operand(node, 0) or ())[first : first + depth]
        axis, size = None, min((d if isinstance(d, int) else 1 for d in indexed), default=None)
    elif use.operand == ("OneHot", 0):
        axis, size = None, int(shapes.wiring.number(operand(node, 1)) or 2)
    elif use.operand == ("MaxUnpool", 1):
        axis, size = None, element_count(shapes, node, 0)
    else:
        return
    # Fused embeddings refuse the negative ids that Gather allows, and no tokenizer makes them.
    from_end = request.daring and size and op in ("GatherElements", "GatherND")
    demand.confine(-(size or 0) if from_end else 0, (size or 1) - 1, use.offset)
    if op.startswith("Scatter") or op == "MaxUnpool":
        demand.role, demand.axis = "targets", axis if use.whole else None


def _length(use: Use, request: Request, shapes: Shapes, demand: Demand) -> None:
    node = use.node
    if use.operand in (("LSTM", 4), ("GRU", 4), ("RNN", 4)):
        size = shapes.size(node, 0, setting(node, "layout"))
    elif use.operand == ("Attention", 6) and not node.domain:
        size = shapes.size(node, 1, -2)
    elif use.operand == ("ReverseSequence", 1):
        size = shapes.size(node, 0, setting(node, "time_axis"))
    elif node.op_type in _COMPARISONS and use.position < 2:
        if not _counts_up(operand(node, 1 - use.position), shapes.wiring):
            return
        size = element_count(shapes, node, 1 - use.position)
    else:
        return
    demand.role = "lengths"
    demand.confine(1, size or request.full_length or FEW, use.offset)


def _structure(use: Use, request: Request, shapes: Shapes, demand: Demand) -> None:
    node = use.node
    on_sequence = node.op_type.startswith("Sequence") and not request.real
    if operand(node, use.position) not in structural_operands(node) and not on_sequence:
        return
    if request.count <= _LONGEST_OPERAND and (use.whole or request.count == 1):
        whole = use.whole or element_count(shapes, node, use.position) == 1
        values = structural_values(node, use.position, request.count, shapes) if whole else None
        if values is not None and demand.values is None:
            demand.values = [value - use.offset for value in values]
            return
    if use.operand == ("TopK", 1):
        demand.confine(1, shapes.size(node, 0, setting(node, "axis", -1)) or 1, use.offset)
    elif use.operand in (("Pad", 1), ("Trilu", 1)):
        demand.confine(0, 1, use.offset)
    elif use.operand in (("Range", 1), ("Slice", 2)) and request.full_length:
        demand.role = "lengths"
        demand.confine(1, request.full_length, use.offset)
    elif not on_sequence:
        demand.confine(2, FEW, use.offset)


def _is_mask(use: Use, wiring: Wiring) -> bool:
    """Whether it selects, or is turned into a bias as in `(1 - mask) * -10000`."""
    inverted = use.operand == ("Sub", 1) and wiring.number(operand(use.node, 0)) == 1
    return not use.offset and (inverted or use.operand in _MASKS)


def _is_whole_power(use: Use, shapes: Shapes) -> bool:
    exponent = shapes.wiring.number(operand(use.node, 1)) if use.node.op_type == "Pow" else None
    return exponent is not None and exponent >= 0 and exponent.is_integer()


def _counts_up(name: str, wiring: Wiring) -> bool:
    """Whether a tensor is a Range, perhaps reshaped."""
    for _ in range(_RESHAPES):
        node = wiring.producer.get(name)
        if node is None or node.op_type not in ("Cast", "Unsqueeze", "Reshape", "Expand", "Tile"):
            return node is not None and node.op_type == "Range"
        name = operand(node, 0)
    return False


def _guess(request: Request, uses: list[Use], demand: Demand) -> None:
    """Where no operator says anything, go by convention."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", request.name)}
    scaling = [use.node.op_type == "Mul" for use in uses]
    if words & {"mask", "masks"}:
        demand.role = "mask"
    elif words & {"len", "lens", "length", "lengths"} and request.full_length and not request.real:
        demand.role = "lengths"
        demand.confine(1, request.full_length)
    elif request.real and request.count <= FEW and scaling and all(scaling):
        demand.confine(0.5, 1.5)  # a gain, temperature or speed
