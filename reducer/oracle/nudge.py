"""Builds a twin of a case whose arithmetic rounds differently on every run."""

import random
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.operands import structural_operands
from reducer.graph.recording import Recording
from reducer.graph.store import element_type
from reducer.graph.types import INFERENCE_ERRORS

NUDGES: dict[int, float] = {
    # 16 ulps cover a long sum in another order, or an approximated tanh.
    TensorProto.FLOAT: 16 * 2.0**-23,
    TensorProto.DOUBLE: 2.0**-23,  # the least step that a float32 attribute can state
    # Kernels accumulate these in float32, so only the final rounding differs.
    TensorProto.FLOAT16: 2 * 2.0**-10,
    TensorProto.BFLOAT16: 2 * 2.0**-7,
}
"""The largest relative nudge, by element type."""

EXACT = frozenset(
    """Abs Ceil CenterCropPad Clip Compress Concat ConcatFromSequence Constant ConstantOfShape
    DepthToSpace Dropout Expand EyeLike Flatten Floor Gather GatherElements GatherND GlobalMaxPool
    Hardmax Identity If Loop Max MaxPool MaxUnpool Min Neg OneHot OptionalGetElement Pad ReduceMax
    ReduceMin Relu Reshape ReverseSequence Round Scan Scatter ScatterElements ScatterND SequenceAt
    Sign Slice SpaceToDepth Split Squeeze ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze
    Where""".split()  # noqa: SIM905
)
"""Operators that only move or select values, so that every backend gives the same bits."""

SUMMING = frozenset(
    """AveragePool BatchNormalization Conv ConvTranspose CumSum DFT Det Einsum Gemm
    GlobalAveragePool GridSample GroupNormalization InstanceNormalization LayerNormalization
    LogSoftmax MatMul Mean MeanVarianceNormalization ReduceLogSum ReduceMean ReduceSum Resize STFT
    Sum""".split()  # noqa: SIM905
)
"""Operators whose error follows the size of their terms, not of their result."""


ADDING = frozenset({"Add", "CumSum", "ReduceSum", "Sub", "Sum"})
"""Operators that are exact, in any order, on small whole numbers."""

FADING = frozenset({"BiasGelu", "FastGelu", "Gelu", "Mish", "QuickGelu", "Sigmoid", "Softplus"})
"""Operators whose tail is often computed as a difference of numbers near 1."""
TAIL_NUDGE = 4 * 2.0**-23  # so in float32 their error stays this large, however small the result


def nudged(recording: Recording, outputs: Sequence[str], seed: int = 0) -> Case:
    """Each inexact result, and each term of a sum, is multiplied by a random factor near 1.

    Exact values stay exact: a fault in how Round treats 2.5 is no matter of rounding.
    """
    case = recording.case
    model = case.copy_model()
    types = {
        name: element_type(value)
        for name, value in recording.computed.items()
        if isinstance(value, np.ndarray)
    }
    if model.functions or any(map(walk.bodies, model.graph.node)):
        model = _with_inner_types(model)
    for graph in walk.all_graphs(model):
        for info in (*graph.input, *graph.value_info, *graph.output):
            types.setdefault(info.name, info.type.tensor_type.elem_type)
        types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    _Nudger(types, _whole_sums(recording), walk.tensor_names(model), seed).rewrite(model.graph)
    del model.graph.output[:]
    del model.graph.value_info[:]
    for name in outputs:
        model.graph.output.add(name=name)
    return case.with_model(model)


def _whole_sums(recording: Recording) -> set[str]:
    """Sums of counts that are held in floats, such as durations. Nudged, they would lose one."""

    def counts(name: str) -> bool:
        value = recording.value(name) if recording.has(name) else None
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fi":
            return False
        # Most tensors are ruled out by their first elements.
        if not all((part == np.rint(part)).all() for part in (value.flat[:16], value)):
            return False
        exact_below = 2.0 ** np.finfo(value.dtype).nmant if value.dtype.kind == "f" else np.inf
        return bool(np.abs(value).sum(dtype=np.float64) < exact_below)

    adding = (node for node in recording.flow.nodes.values() if node.op_type in ADDING)
    return {node.output[0] for node in adding if all(map(counts, walk.reads(node)))}


def _with_inner_types(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx import inliner

    try:
        return onnx.shape_inference.infer_shapes(inliner.inline_local_functions(model))
    except INFERENCE_ERRORS:
        return model


@cache
def _draw_between(low: float, high: float) -> bytes:
    """Making each anew is slow. The seed is its last attribute."""
    node = helper.make_node("RandomUniformLike", [], [], high=high, low=low, seed=0.0)
    return bytes(node.SerializeToString())


class _Nudger:
    def __init__(
        self, types: Mapping[str, int], whole: set[str], taken: set[str], seed: int
    ) -> None:
        self._whole = whole
        self._types, self._taken, self._seeds = types, taken, random.Random(seed)

    def rewrite(self, graph: GraphProto) -> None:
        nodes: list[NodeProto] = []
        structural = {name for node in graph.node for name in structural_operands(node)}
        for node in graph.node:
            for body in walk.bodies(node):
                self.rewrite(body)
            if self._whole.intersection(node.output):
                nodes.append(node)
                continue
            if node.op_type in SUMMING and self._types.get(node.input[0]) in NUDGES:
                term, node.input[0] = node.input[0], self._name()
                nodes += self._nudge(term, node.input[0], self._types[term])
            nodes.append(node)
            for at, name in enumerate(node.output):
                if self._is_inexact(node, name) and name not in structural:
                    node.output[at] = self._name()
                    nodes += self._nudge(node.output[at], name, self._types[name])
                    if node.op_type in FADING and self._types[name] == TensorProto.FLOAT:
                        nodes[-1].output[0] = self._name()
                        nodes += self._shift(nodes[-1].output[0], name, node.input[0])
        rebuilt = GraphProto(node=nodes)
        del graph.node[:]
        graph.MergeFrom(rebuilt)

    def _is_inexact(self, node: NodeProto, result: str) -> bool:
        made = self._types.get(result)
        if made not in NUDGES or node.op_type in EXACT:
            return False
        if node.op_type in ("Cast", "CastLike"):  # only a narrowing one rounds
            return NUDGES.get(self._types.get(node.input[0], 0), 1.0) < NUDGES[made]
        return True

    def _nudge(self, source: str, target: str, code: int) -> list[NodeProto]:
        if code in (TensorProto.FLOAT, TensorProto.DOUBLE):
            return self._scale(source, target, NUDGES[code])
        wide, scaled = self._name(), self._name()
        return [
            helper.make_node("Cast", [source], [wide], to=TensorProto.FLOAT),
            *self._scale(wide, scaled, NUDGES[code]),
            helper.make_node("Cast", [scaled], [target], to=code),
        ]

    def _scale(self, source: str, target: str, size: float) -> list[NodeProto]:
        factor = self._draw(source, 1 - size, 1 + size)
        return [factor, NodeProto(op_type="Mul", input=[source, factor.output[0]], output=[target])]

    def _shift(self, source: str, target: str, operand: str) -> list[NodeProto]:
        """Weighted by the tanh of the operand, so that the result at zero stays exact."""
        draw, weight, shift = (
            self._draw(source, -TAIL_NUDGE, TAIL_NUDGE),
            self._name(),
            self._name(),
        )
        return [
            draw,
            helper.make_node("Tanh", [operand], [weight]),
            helper.make_node("Mul", [*draw.output, weight], [shift]),
            helper.make_node("Add", [source, shift], [target]),
        ]

    def _draw(self, like: str, low: float, high: float) -> NodeProto:
        seed = float(self._seeds.randrange(1, 2**23))
        node = NodeProto.FromString(_draw_between(low, high))
        node.input.append(like)
        node.output.append(self._name())
        node.attribute[-1].f = seed
        return node

    def _name(self) -> str:
        return walk.fresh_name(f"nudge{len(self._taken)}", self._taken)
