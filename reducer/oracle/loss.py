"""The precision that a transform gives up on purpose, as seen from what it made of a case.

No tool has to declare it, so a user's own converter or quantizer is allowed the same noise.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, field

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.arithmetic import is_quantized
from reducer.graph.case import Case
from reducer.graph.element_types import types_brought_in
from reducer.graph.operands import structural_operands
from reducer.graph.recording import Recording
from reducer.graph.store import Array
from reducer.oracle.jitter import Jitter
from reducer.oracle.precision import Bits

_QUANTIZING = re.compile(r"QuantizeLinear|DynamicQuantize")
_FIXED_RANGE = ("Softmax", "Sigmoid")  # quantizers give these the scale of [0, 1]
_FLOAT16_STEP, _FLOAT16_FINE = 2.0**-23, 1e-3  # below the latter, its fixed step starts to show


@dataclass(frozen=True)
class Loss:
    half: int | None = None
    """The 16-bit type in which the output computes what was float32."""
    quantized: bool = False
    steps: Mapping[str, float] = field(default_factory=dict)
    """The tensors that are rounded to multiples of a step, with about that step."""

    def __bool__(self) -> bool:
        return bool(self.half or self.quantized)

    def __str__(self) -> str:
        half = f"rounds to {helper.tensor_dtype_to_np_dtype(self.half).name}" if self.half else ""
        return " and ".join(filter(None, [half, "quantizes" * self.quantized]))

    def lowered(self, lower: Mapping[int, Bits]) -> Mapping[int, Bits]:
        if not self.half:
            return lower
        both = lower.get(TensorProto.FLOAT, Bits.usual(self.half)), Bits.usual(self.half)
        return {**lower, TensorProto.FLOAT: Bits(*map(min, zip(*map(astuple, both), strict=True)))}


def loss_of(recording: Recording, transformed: Case) -> Loss:
    before, after = recording.case.model, transformed.model
    half = next(
        (c for c in (TensorProto.BFLOAT16, TensorProto.FLOAT16) if _gains(before, after, c)), None
    )
    steps = dict(_finest_steps(recording)) if half == TensorProto.FLOAT16 else {}
    if quantized := gains_quantization(before, after):
        steps.update(_quantization_steps(recording, after))
    return Loss(half, quantized, steps)


def eight_bit_loss(recording: Recording) -> Loss:
    """That of a quantizer which leaves no tensor alone."""
    return Loss(None, True, dict(_quantization_steps(recording, ModelProto())))


def coarsened(twin: Case, steps: Mapping[str, float], seed: int) -> Case:
    """Each of these tensors is rounded to a step that changes from run to run.

    Random noise alone would not do: it cancels in a sum, and many small values that all become 0
    do not.
    """
    if not steps:
        return twin
    model = twin.copy_model()
    graph, opset = model.graph, next(each.version for each in model.opset_import if not each.domain)
    jitter = Jitter(opset, walk.tensor_names(model), ~seed)

    def rounded(source: str, step: float) -> str:
        size = jitter.scale(jitter.constant(1.125 * step), 1 / 3)
        counts = jitter.add("Add", jitter.add("Div", source, size), jitter.constant(0.5))
        return jitter.shift(jitter.add("Mul", jitter.add("Floor", counts), size), step / 2)

    given = dict.fromkeys([*(each.name for each in graph.input), *walk.initializer_names(graph)])
    renamed = {name: rounded(name, steps[name]) for name in given if name in steps}
    for node in walk.nested_nodes(graph.node):
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for node in graph.node:
        jitter.nodes.append(node)
        for at, name in enumerate(node.output):
            if name in steps:
                node.output[at] = jitter.name()
                rounded(node.output[at], steps[name])
                jitter.nodes[-1].output[0] = name
    rebuilt = GraphProto(node=jitter.nodes)
    del graph.node[:]
    graph.MergeFrom(rebuilt)
    return twin.with_model(model)


def _gains(before: ModelProto, after: ModelProto, code: int) -> bool:
    """A converter adds casts, or changes the ports. A simplifier only moves or folds them.

    Where the inputs are tokens, there is nothing to cast, and only the weights tell.
    """

    def uses(model: ModelProto) -> int:
        ports = (*walk.fed_inputs(model.graph), *model.graph.output)
        casts = (node for node in walk.all_nodes(model) if node.op_type == "Cast")
        return sum(info.type.tensor_type.elem_type == code for info in ports) + sum(
            code in types_brought_in(node) for node in casts
        )

    def holds(model: ModelProto) -> bool:
        return any(tensor.data_type == code for tensor in walk.all_tensors(model))

    return uses(after) > uses(before) or (holds(after) and not (uses(before) or holds(before)))


def gains_quantization(before: ModelProto, after: ModelProto) -> bool:
    def quantizers(model: ModelProto) -> int:
        return sum(bool(_QUANTIZING.search(node.op_type)) for node in walk.all_nodes(model))

    if not any(map(is_quantized, walk.all_nodes(before))):
        return any(map(is_quantized, walk.all_nodes(after)))
    return quantizers(after) > quantizers(before)


def _floats(recording: Recording) -> Iterator[tuple[str, Array]]:
    """The finite values of each float32 tensor that is data, and no size or scale of a shape."""
    flow = recording.flow
    structural = {name for node in flow.nodes.values() for name in structural_operands(node)}
    names = (name for node in flow.nodes for name in (*flow.reads[node], *flow.writes[node]))
    for name in dict.fromkeys(names):
        value = recording.value(name) if recording.has(name) and name not in structural else None
        if isinstance(value, np.ndarray) and value.dtype == np.float32:
            yield name, value if np.isfinite(value).all() else value[np.isfinite(value)]


def _finest_steps(recording: Recording) -> Iterator[tuple[str, float]]:
    for name, value in _floats(recording):
        if 0 < max(value.max(initial=0), -value.min(initial=0)) < _FLOAT16_FINE:
            yield name, _FLOAT16_STEP


def _quantization_steps(recording: Recording, after: ModelProto) -> Iterator[tuple[str, float]]:
    """For the tensors that the output quantizes, or no longer has under their names."""
    nodes, flow = list(walk.all_nodes(after)), recording.flow
    untouched = {name for node in nodes for name in (*node.input, *node.output)}
    untouched -= {name for n in nodes if _QUANTIZING.search(n.op_type) for name in n.input[:1]}
    untouched -= {name for n in nodes if n.op_type == "DequantizeLinear" for name in n.output}
    four_bits = any("NBits" in node.op_type for node in nodes) or any(
        tensor.data_type in (TensorProto.INT4, TensorProto.UINT4)
        for tensor in walk.all_tensors(after)
    )
    for name, value in _floats(recording):
        low, high = float(value.min(initial=0)), float(value.max(initial=0))
        if name in untouched or low == high:
            continue
        if name in recording.constants:  # symmetric, so one side's steps must span it
            yield name, max(high, -low) / (7 if four_bits else 127)
        else:
            fixed = (
                name in flow.producer and flow.nodes[flow.producer[name]].op_type in _FIXED_RANGE
            )
            yield name, (1.0 if fixed else high - low) / 255
