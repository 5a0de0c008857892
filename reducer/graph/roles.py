"""What each tensor is used as, followed back from the operands to the sources that fill them."""

from collections.abc import Iterable
from functools import cached_property
from itertools import product

import networkx as nx
import numpy as np
from onnx import ModelProto, NodeProto

from reducer.graph import walk
from reducer.graph.dataflow import reachable
from reducer.graph.operands import structural_operands
from reducer.graph.store import Array

_AXES_OPERAND = {
    "CumSum": 1,
    "DFT": 2,
    "Pad": 3,
    "Slice": 3,
    "Squeeze": 1,
    "Unsqueeze": 1,
}
INDEXING = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
_INDEX_OPERAND = {
    **dict.fromkeys(INDEXING, 1),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), 4),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), 1),
    **dict.fromkeys(("MaxUnpool", "ReverseSequence", "SequenceAt", "SequenceErase"), 1),
}
_SCALES = {
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), (1,)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (1, 4, 6)),
}
# The operators of shape arithmetic, whose operands play the role that their result plays.
_PASS_FIRST = frozenset(
    {"Abs", "Cast", "Ceil", "Expand", "Flatten", "Floor", "Gather", "Identity", "Neg", "Reshape"}
    | {"Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
_PASS_ALL = frozenset({"Add", "Concat", "Div", "Equal", "Max", "Min", "Mod", "Mul", "Sub", "Where"})


def axes_operand(node: NodeProto) -> str:
    """The operand that names axes, or ""."""
    return _operand(
        node, 1 if node.op_type.startswith("Reduce") else _AXES_OPERAND.get(node.op_type)
    )


def index_operand(node: NodeProto) -> str:
    """The operand that holds positions within the first one, or ""."""
    return _operand(node, _INDEX_OPERAND.get(node.op_type))


def writes_twice(node: NodeProto, indices: Array) -> bool:
    """Whether a Scatter overwrites its own work, given indices of which none is negative."""
    given = {attribute.name: attribute for attribute in node.attribute}
    if indices.ndim == 0 or ("reduction" in given and given["reduction"].s != b"none"):
        return False
    if node.op_type == "ScatterND":
        rows = indices.reshape(-1, indices.shape[-1])
        return len(np.unique(rows, axis=0)) < len(rows)
    axis = (given["axis"].i if "axis" in given else 0) % indices.ndim
    return bool((np.diff(np.sort(indices, axis), axis=axis) == 0).any())


def _operand(node: NodeProto, at: int | None) -> str:
    standard = node.domain in walk.STANDARD_DOMAINS
    return str(node.input[at]) if standard and at is not None and at < len(node.input) else ""


class Roles:
    """Goes by name across all bodies and functions; a reused name gets the roles of each use."""

    def __init__(self, model: ModelProto) -> None:
        self.nodes = list(walk.all_nodes(model))
        self._made_from: nx.DiGraph[str] = nx.DiGraph()
        functions = {(each.domain, each.name): each for each in model.functions}
        for node in self.nodes:
            if function := functions.get((node.domain, node.op_type)):
                self._made_from.add_edges_from(zip(function.input, node.input, strict=False))
            elif node.op_type in _PASS_FIRST | _PASS_ALL:
                operands = node.input[:1] if node.op_type in _PASS_FIRST else node.input
                self._made_from.add_edges_from(product(walk.writes(node), operands))

    def behind(self, names: Iterable[str]) -> set[str]:
        """These tensors, and those whose elements flow into them."""
        return reachable(self._made_from, filter(None, names)) - {""}

    @cached_property
    def structural(self) -> set[str]:
        """Tensors that decide shapes, axes, bounds or the length of a Loop."""
        found = self.behind(name for node in self.nodes for name in structural_operands(node))
        return found | self._picks(found) | self._loop_controls

    @cached_property
    def sizes(self) -> set[str]:
        """The structural tensors whose elements are sizes or bounds, as opposed to axes."""
        axes = self.behind(map(axes_operand, self.nodes))
        return self.structural - axes - self._picks(self.structural) - self._loop_controls

    @cached_property
    def indices(self) -> set[str]:
        return self.behind(map(index_operand, self.nodes))

    @cached_property
    def distinct(self) -> set[str]:
        """Indices to write at. Repeating one leaves the result undefined."""
        writers = ("Scatter", "ScatterElements", "ScatterND", "MaxUnpool")
        return self.behind(index_operand(node) for node in self.nodes if node.op_type in writers)

    @cached_property
    def scales(self) -> set[str]:
        """The scales of quantized tensors, which must not be zero."""
        return self.behind(
            _operand(node, at) for node in self.nodes for at in _SCALES.get(node.op_type, ())
        )

    @cached_property
    def _loop_controls(self) -> set[str]:
        loops = [node for node in self.nodes if walk.is_standard(node, "Loop")]
        return {name for node in loops for name in node.input[:2] if name}

    def _picks(self, structural: set[str]) -> set[str]:
        """The indices that choose among the entries of a shape."""
        return self.behind(
            index_operand(node) for node in self.nodes if structural.intersection(node.output)
        )
