"""Builds a twin of a case whose arithmetic rounds differently on every run."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from reducer.graph import arithmetic, walk
from reducer.graph.cut import add_initializer, behind
from reducer.graph.element_types import FLOATS, TypeConflict, element_types
from reducer.graph.float16 import HALVES, Widened, widened, without_functions
from reducer.graph.int8 import with_unsigned_products
from reducer.graph.operands import structural_operands
from reducer.graph.recording import Recording
from reducer.graph.store import Array, element_type
from reducer.oracle.compare import blocks, sample
from reducer.oracle.jitter import LARGE_ELEMENTS, Jitter
from reducer.oracle.precision import FLOAT32_BITS, Bits

ULP = 2.0**-FLOAT32_BITS
FLOAT32_NUDGE = 16 * ULP  # covers a long sum in another order, or an approximated tanh
SHIFT = 4 * ULP  # the error of a sum or difference, as a share of its terms
SCALE_NUDGE = 256 * ULP  # a kernel that folds the zero points in rounds at their size
LARGEST_NUDGE = 0.25
_FLOAT32 = np.finfo(np.float32)
_SMALLEST_FLOAT16 = 2.0**-24
_FLUSHED = 8 * float(_FLOAT32.tiny)  # an exponential gives up a little before the type does


def nudged(recording: Recording, outputs: Sequence[str], lower: Mapping[int, Bits]) -> Widened:
    """Each inexact result, and each term of a sum, is multiplied by a random factor near 1.

    Exact values stay exact: a fault in how Round treats 2.5 is no matter of rounding. 16-bit
    floats are nudged in place of being rounded, as a backend may keep them in float32. `lower`
    has the types in which a side keeps fewer bits than is usual. The twin has the nodes that
    `outputs` need, and does not declare any output yet.
    """
    case = with_unsigned_products(
        without_functions(behind(recording.case, outputs, recording.flow))
    )
    try:
        types = element_types(case.model)
    except TypeConflict:
        types = {}
    large = set()
    for name, value in recording.computed.items():
        if isinstance(value, np.ndarray):
            types[name] = element_type(value)
            if value.size >= LARGE_ELEMENTS and types[name] != TensorProto.DOUBLE:
                large.add(name)
    wide = widened(case)
    model = (wide.case if wide else case).copy_model()
    types = {name: code for name, code in types.items() if wide or code not in HALVES}
    opset = next((each.version for each in model.opset_import if each.domain == ""), 0)
    if not opset:  # a model of ai.onnx.ml alone
        model.opset_import.add(domain="", version=(opset := 13))
    jitter = Jitter(opset, walk.tensor_names(model), 0)
    jitter.large = large
    _Nudger(recording, types, lower, jitter).rewrite(model.graph)
    for tensor in jitter.weights:
        add_initializer(model, tensor)
    del model.graph.output[:]
    del model.graph.value_info[:]
    halves = {name: code for name, code in types.items() if code in HALVES}
    return Widened((wide.case if wide else case).with_model(model), halves)


def _nudge_for(bits: int) -> float:
    """Where few bits are kept, kernels work with more inside, and only the last rounding counts."""
    if bits > FLOAT32_BITS:
        return ULP  # the least step that a float32 attribute can state
    return max(FLOAT32_NUDGE, 2.0**-bits)


def _shift_for(nudge: float) -> float:
    """The rounding of a number near 1."""
    return nudge / 2 if nudge > FLOAT32_NUDGE else SHIFT


def _any_block(array: Array, holds: Callable[[Array], object]) -> bool:
    """Of the absolute values, a piece at a time, as the tensors of a model can be gigabytes."""
    return any(holds(np.abs(block)) for _, block in blocks(array))


class _Nudger:
    def __init__(
        self,
        recording: Recording,
        types: Mapping[str, int],
        lower: Mapping[int, Bits],
        jitter: Jitter,
    ) -> None:
        self._recording, self._types, self._jitter = recording, types, jitter
        self._bits = {code: lower.get(code) or Bits.usual(code) for code in FLOATS}
        self._nudged: dict[str, float] = {}
        self._is_extreme, self._has_denormals = cache(self._extreme), cache(self._denormals)
        self._range = cache(self._range_of)

    def rewrite(self, graph: GraphProto) -> None:
        outer, self._jitter.nodes = self._jitter.nodes, []
        structural = {name for node in graph.node for name in structural_operands(node)}
        for node in graph.node:
            for body in walk.bodies(node):
                self.rewrite(body)
            operands, exact = node.input[:], arithmetic.is_exact(node) or self._adds_counts(node)
            for at, name in enumerate(operands):
                if self._types.get(name) in FLOATS and name not in structural:
                    node.input[at] = self._on_arrival(node, name)
                    if not exact:
                        node.input[at] = self._operand(node, at, operands)
            self._jitter.nodes.append(node)
            if exact:
                continue
            for at, name in enumerate(node.output):
                if self._is_rounded(node, name, operands) and name not in structural:
                    node.output[at] = self._jitter.name()
                    if name in self._jitter.large:
                        self._jitter.large.add(node.output[at])
                    self._result(node, node.output[at], name, operands)
        rebuilt = GraphProto(node=self._jitter.nodes)
        del graph.node[:]
        graph.MergeFrom(rebuilt)
        self._jitter.nodes = outer

    def _on_arrival(self, node: NodeProto, name: str) -> str:
        """A backend that keeps its tensors in fewer bits rounds inputs and weights too."""
        code, size, moved = self._types[name], self._nudged.get(name, 0.0), name
        kept = self._bits[code].stored
        if not size and kept < Bits.usual(code).results and not self._fits_in(name, kept):
            size = _nudge_for(kept)
            moved = self._jitter.scale(name, size)
        # With few bits a nudge is hardly larger than rounding, and would seldom cross an edge.
        to_float = node.op_type.startswith("Cast") and self._types.get(node.output[0]) in FLOATS
        steps = node.op_type in arithmetic.DISCONTINUOUS and "Quantize" not in node.op_type
        if steps and not to_float and size > FLOAT32_NUDGE:
            return self._jitter.scale(moved, min(4 * size, LARGEST_NUDGE))
        return moved

    def _fits_in(self, name: str, bits: int) -> bool:
        if (value := self._recorded(name)) is None or self._is_extreme(name):
            return value is not None
        digits = np.ldexp(np.frexp(value.astype(np.float64))[0], bits + 1)
        return bool((digits == np.rint(digits)).all())

    def _operand(self, node: NodeProto, at: int, operands: list[str]) -> str:
        name, moved, operator = operands[at], node.input[at], node.op_type
        if name not in self._nudged and self._has_denormals(name):
            moved = self._flush(moved, name)
        if operator == "QuantizeLinear":
            return self._off_the_tie(node, moved, operands) if at == 0 else moved
        if operator in arithmetic.QUANTIZING_INSIDE and at == 0:
            value = self._recorded(name)  # a backend may as well leave that rounding out
            reach = 0.0 if value is None else float(np.abs(value).max(initial=0.0))
            return self._jitter.shift(moved, reach / 255) if 0 < reach < np.inf else moved
        if arithmetic.requantizes(node):
            scales = (each for each in operands if self._types.get(each) in FLOATS)
            return (
                moved
                if all(map(self._is_power_of_two, scales))
                else self._jitter.scale(moved, SCALE_NUDGE)
            )
        if operator == "DynamicQuantizeLinear":
            size = (
                0.0 if self._is_power_of_two(node.output[1]) else self._size(node, name, operands)
            )
        else:
            rounds = self._types.get(node.output[0]) in FLOATS
            inner = rounds and operator not in arithmetic.ROUNDED_ONCE
            chosen = inner and (at == 0 or operator in arithmetic.RECURRENT)
            size = self._size(node, name, operands) if chosen else 0.0
        unmoved = size > self._nudged.get(name, 0.0) and not self._is_extreme(name)
        return self._jitter.scale(moved, size) if unmoved else moved

    def _result(self, node: NodeProto, moved: str, name: str, operands: list[str]) -> None:
        operator, value = node.op_type, self._recorded(name)
        self._nudged[name] = size = self._size(node, name, operands)
        moved = self._jitter.scale(moved, size)
        if operator in arithmetic.APPROXIMATED:
            moved = self._jitter.shift(moved, _shift_for(size), self._weight(operator, operands[0]))
        elif operator in arithmetic.BLENDING and value is not None and value.size:
            some = sample(value)
            mean = float(np.abs(some[np.isfinite(some)]).sum(dtype=np.float64)) / some.size
            moved = self._jitter.shift(moved, SHIFT * mean)
        elif operator == "DequantizeLinear" and value is not None and value.size:
            # As a product plus an offset, it gives even 0 with the error of its whole range.
            reach = 0.0 if name in self._recording.constants else float(np.abs(value).max())
            moved = self._jitter.shift(moved, SHIFT * reach) if 0 < reach < np.inf else moved
        if self._types[name] == TensorProto.FLOAT16 and self._has_denormals(name):
            moved = self._jitter.shift(moved, _SMALLEST_FLOAT16, self._jitter.sign(moved))
        elif self._has_denormals(name, or_zeros=operator in arithmetic.EXPONENTIAL):
            moved = self._flush(moved, name)
        if operator in arithmetic.EXPONENTIAL and self._is_extreme(name):
            moved = self._jitter.overflow(moved, float(_FLOAT32.max) / 2)
        self._jitter.nodes[-1].output[0] = name

    def _weight(self, operator: str, operand: str) -> str | None:
        """Of an approximation's error. The result at zero, which every backend has, stays exact."""
        if operator in arithmetic.RECURRENT | arithmetic.LOG_OF_SUM:  # these mix their elements
            return None
        return operand if operator in arithmetic.GATED else self._jitter.sign(operand)

    def _is_rounded(self, node: NodeProto, result: str, operands: list[str]) -> bool:
        made = self._types.get(result, 0)
        if made not in FLOATS or (
            node.op_type not in arithmetic.EXPONENTIAL and self._is_extreme(result)
        ):
            return False
        if node.op_type in ("Cast", "CastLike"):  # only a narrowing one rounds
            source = self._bits.get(self._types.get(operands[0], 0))
            return source is not None and source.results > self._bits[made].results
        return True

    def _size(self, node: NodeProto, tensor: str, operands: list[str]) -> float:
        """The largest relative nudge that a node gives to one of its tensors."""
        code = self._types[tensor]
        bits, multiplies = self._bits[code], node.op_type in arithmetic.MULTIPLYING
        kept = min(bits.stored, bits.factors) if multiplies else bits.stored
        size = _nudge_for(kept)
        if bits.sums < FLOAT32_BITS and (multiplies or node.op_type in arithmetic.AVERAGING):
            size = max(size, math.sqrt(self._terms(node, operands)) * 2.0**-bits.sums / 2)
        return min(size, LARGEST_NUDGE)

    def _terms(self, node: NodeProto, operands: list[str]) -> int:
        """About how many numbers the node adds up for one result."""
        first, second = (self._recorded(name) for name in (*operands, "")[:2])
        result = self._recorded(node.name and self._first_result(node))
        if first is None or not first.size:
            return 1
        if node.op_type.startswith("Conv") and second is not None:
            return int(second[0].size)
        if node.op_type.startswith(("Reduce", "Global")) and result is not None and result.size:
            return int(first.size // result.size)
        return int(max(first.shape[1:] if first.ndim > 3 else first.shape[-1:], default=1))

    def _first_result(self, node: NodeProto) -> str:
        return next(iter(self._recording.flow.writes.get(node.name, ())), "")

    def _off_the_tie(self, node: NodeProto, moved: str, operands: list[str]) -> str:
        """Kernels divide, or multiply by the reciprocal, and add the zero point before or after.

        Only a scale that is a power of two leaves nothing inexact about a tie.
        """
        scale, result = self._recorded(operands[1]), self._recorded(node.output[0])
        exact = self._is_power_of_two(operands[1])
        if not exact and operands[0] not in self._nudged:
            moved = self._jitter.scale(moved, self._size(node, operands[0], operands))
        if scale is None or result is None or not scale.size or result.dtype.kind not in "iu":
            return moved
        sizes, weight = np.abs(scale.astype(np.float64)), None
        if exact:
            halves = self._jitter.add("Mul", moved, self._jitter.constant(2 / sizes.min()))
            weight = self._jitter.add(
                "Sign", self._jitter.add("Sub", halves, self._jitter.add("Floor", halves))
            )
        return self._jitter.shift(
            moved, SHIFT * 256.0**result.itemsize * float(sizes.max()), weight
        )

    def _recorded(self, name: str) -> Array | None:
        value = self._recording.value(name) if self._recording.has(name) else None
        return value if isinstance(value, np.ndarray) else None

    def _adds_counts(self, node: NodeProto) -> bool:
        """Counts that are held in floats, such as durations, would lose one if they were nudged."""

        def counts(name: str) -> bool:
            value = self._recorded(name)
            if value is None or value.dtype.kind not in "fi":
                return False
            # Most tensors are ruled out by their first elements.
            if not all((part == np.rint(part)).all() for part in (value.flat[:16], value)):
                return False
            exact_below = 2.0 ** np.finfo(value.dtype).nmant if value.dtype.kind == "f" else np.inf
            return bool(np.abs(value).sum(dtype=np.float64) < exact_below)

        return node.op_type in arithmetic.ADDING and all(map(counts, walk.reads(node)))

    def _is_power_of_two(self, name: str) -> bool:
        value = self._recorded(name)
        return value is not None and bool((np.frexp(value.astype(np.float64))[0] == 0.5).all())

    def _extreme(self, name: str) -> bool:
        """An attention mask holds the lowest float32, which any nudge would make infinite."""
        value = self._recorded(name)
        if value is None or value.dtype != np.float32 or not value.size:
            return False
        if self._range(name)[1] <= _FLOAT32.max / 2:
            return False
        return _any_block(value, lambda sizes: np.isfinite(sizes[sizes > _FLOAT32.max / 2]).any())

    def _range_of(self, name: str) -> tuple[float, float]:
        """The least and the largest size, or NaN. One pass rules most tensors out for both."""
        parts = (np.abs(block) for _, block in blocks(self._recorded(name)))
        ends = np.array([(np.inf, 0.0), *((each.min(), each.max()) for each in parts)])
        return float(ends[:, 0].min()), float(ends[:, 1].max())

    def _denormals(self, name: str, or_zeros: bool = False) -> bool:
        """Weights are not read: they are most of a model, and are multiplied by ordinary values."""
        value = None if name in self._recording.initializers else self._recorded(name)
        if value is None or value.dtype not in (np.float16, np.float32):
            return False
        limit = max(float(np.finfo(value.dtype).tiny), _FLUSHED)
        if self._range(name)[0] >= limit:
            return False
        return _any_block(value, lambda sizes: ((sizes < limit) & (or_zeros or sizes > 0)).any())

    def _flush(self, source: str, name: str) -> str:
        """Processors may take the numbers below the smallest normal float32 for 0."""
        is_float32 = self._types[name] == TensorProto.FLOAT
        return self._jitter.flush(source, _FLUSHED) if is_float32 else source
