"""Finds a tensor's partner: the known tensor with its value. Names and wiring only break ties."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from onnx import NodeProto

from reducer.align.layout import Layout, layout_of
from reducer.align.likeness import Sketch, ValueIndex, is_numeric, relative_error
from reducer.graph.arithmetic import is_exact
from reducer.graph.dataflow import Dataflow, reachable
from reducer.graph.dtypes import is_float
from reducer.graph.recording import Recording
from reducer.graph.store import Array

SAME = 1e-4  # rewrites that keep a float32 model's meaning move its tensors by about 1e-6
LEEWAY = 2.0  # how much farther a tensor may be, and still be preferred for its operator
FEW_ELEMENTS = 16
MOST_NEIGHBOURS = 64
_REARRANGING = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})


@dataclass(frozen=True)
class Known:
    """The values that count as right."""

    values: Mapping[str, Array] = field(repr=False)
    """In the order in which they were computed."""
    recording: Recording | None = None
    """The model that they come from, if it is at hand."""

    @classmethod
    def of(cls, recording: Recording) -> "Known":
        ends = recording.case.output_names
        inner = (name for name in recording.flow.producer if name not in recording.constants)
        names = filter(recording.has, (*recording.case.inputs, *inner, *ends))
        values = {name: recording.value(name) for name in names}
        return cls({n: np.asarray(x) for n, x in values.items() if is_numeric(x)}, recording)

    def later_than(self, name: str) -> set[str]:
        """The tensors that may have been computed from this one."""
        if self.recording is None:
            return self.values.keys() - {name}
        flow = self.recording.flow
        nodes = reachable(flow.digraph, flow.consumers.get(name, ()))
        return {tensor for node in nodes for tensor in flow.writes[node]}


@dataclass(frozen=True)
class Match:
    partner: str
    layout: Layout = field(default_factory=Layout)
    error: float = 0.0
    """The `relative_error` at which it was found."""


def only_rearranges(node: NodeProto) -> bool:
    return node.op_type in _REARRANGING


def passes_values_on(node: NodeProto) -> bool:
    return is_exact(node) or node.op_type in ("Cast", "CastLike", "DequantizeLinear")


def _computed_by(recording: Recording, tensor: str) -> str:
    """The operator that made its values, however they were moved or converted since."""
    flow = recording.flow
    for _ in range(MOST_NEIGHBOURS):
        if tensor not in flow.producer:
            break
        node = flow.nodes[flow.producer[tensor]]
        if node.op_type == "Mul":  # as a dynamic quantizer scales a product of integers back
            scaled = (flow.nodes[flow.producer[n]] for n in node.input if n in flow.producer)
            node = next((each for each in scaled if _casts_a_product(flow, each)), node)
        if not (node.input and (passes_values_on(node) or node.op_type == "QuantizeLinear")):
            return str(node.op_type).removeprefix("QLinear").removesuffix("Integer")
        tensor = node.input[0]
    return ""


def _casts_a_product(flow: Dataflow, node: NodeProto) -> bool:
    sources = (flow.nodes[name].op_type for name in flow.feeders(node.name))
    return node.op_type == "Cast" and any(each.endswith("Integer") for each in sources)


class Matcher:
    def __init__(self, known: Known, recording: Recording, tolerance: float) -> None:
        """`tolerance` is the largest `relative_error` between partners."""
        self.known, self.tolerance = known, tolerance
        self._recording, self._index = recording, ValueIndex(known.values)
        self._position = {name: at for at, name in enumerate(known.values)}

    def find(
        self, tensor: str, value: Array, matches: Mapping[str, Match], taken: Mapping[str, str]
    ) -> Match | None:
        """`matches` has those found so far, and `taken` has them by partner."""
        flow, stored = self._recording.flow, layout_of(self._recording, tensor)
        node, value = flow.nodes[flow.producer[tensor]], stored.dequantized(value)
        hinted = list(islice(self._hinted(tensor, node, matches), MOST_NEIGHBOURS))
        is_plain, value, sketch = self.says_little(value), value.astype(np.float64), Sketch(value)
        near = [] if is_plain else self._index.near(sketch, self.tolerance)

        def is_free(match: Match) -> bool:
            """A sum can be close to one of its terms. Only the closer stands for the partner."""
            if match.partner not in taken or match.error <= SAME or passes_values_on(node):
                return True
            return match.error < matches[taken[match.partner]].error

        fitting = [
            match
            for name in dict.fromkeys((*hinted, *near))
            for match in self._fits(name, value, sketch, stored)
            if is_free(match) and not (match.layout.rearranges and only_rearranges(node))
        ]
        source, computed_by = self.known.recording, _computed_by(self._recording, tensor)

        def distance(match: Match) -> float:
            """In the noise of a quantizer, a product can be nearer to the sum that follows it."""
            is_alike = source and _computed_by(source, match.partner) == computed_by
            return match.error / LEEWAY if is_alike else match.error

        def unlikeliness(match: Match) -> tuple[object, ...]:
            name = match.partner
            differs = self.made_by(name) != node.op_type, name in taken, name not in hinted
            read_otherwise = not self.are_read_alike(tensor, name)
            return match.layout.rearranges, *differs, read_otherwise, self._position[name]

        least = min(map(distance, fitting), default=0.0)
        ties = (match for match in fitting if distance(match) <= least * 1.001)
        best = min(ties, key=unlikeliness, default=None)
        return best if best and best.error <= self.tolerance else None

    def _fits(self, name: str, value: Array, sketch: Sketch, stored: Layout) -> Iterator[Match]:
        """Each way in which the known tensor `name` is fairly close to `value`."""
        partner = self.known.values[name]
        for layout in stored.arrangements(partner, value):
            if sketch.rules_out(right := layout.arranged(partner), self.tolerance):
                continue
            if (error := relative_error(right, value)) <= LEEWAY * self.tolerance:
                yield Match(name, layout, error)

    def says_little(self, value: Array) -> bool:
        """Whether unrelated tensors may well have this value, as they do a size or a zero."""
        if value.size >= FEW_ELEMENTS:
            return bool((value == value.flat[0]).all())
        return self.tolerance > SAME or not is_float(value.dtype) or not (value % 1).any()

    def are_read_alike(self, tensor: str, known: str) -> bool:
        def readers(recording: Recording, name: str) -> list[str]:
            flow = recording.flow
            return sorted(flow.nodes[each].op_type for each in flow.consumers.get(name, ()))

        source = self.known.recording
        return source is not None and readers(source, known) == readers(self._recording, tensor)

    def made_by(self, name: str) -> str:
        flow = self.known.recording and self.known.recording.flow
        return flow.nodes[flow.producer[name]].op_type if flow and name in flow.producer else ""

    def _hinted(self, tensor: str, node: NodeProto, matches: Mapping[str, Match]) -> Iterator[str]:
        """Its namesake, and what is made in up to two steps from its operands' partners."""
        values = self.known.values
        if tensor in values:
            yield tensor
        if self.known.recording is None:
            return
        flow = self.known.recording.flow
        layer = [matches[name].partner for name in node.input if name in matches]
        for _ in range(3):
            yield from filter(values.__contains__, layer)
            readers = (each for name in layer for each in flow.consumers.get(name, ()))
            layer = [
                name for each in islice(readers, MOST_NEIGHBOURS) for name in flow.writes[each]
            ]
