"""One instrumented model that measures every node: its own error, its largest value, its work.

The figures are reduced inside the model, so no activation leaves it. Bodies are not looked into.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.store import Value
from reducer.repairs.precision.preparation import float_tensors
from reducer.repairs.precision.target import Target

PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN")
INHERITED = 0.3
"""A node's feeders rank by this share of its error: an operand is exact only if they stay."""


@dataclass
class Survey:
    """Each figure is the largest over the sets of inputs."""

    errors: dict[str, float] = field(default_factory=dict)
    """By node: the mean relative change of its result, from 0 to 1, if it alone is converted."""
    peaks: dict[str, float] = field(default_factory=dict)
    """By tensor."""
    multiply_adds: dict[str, float] = field(default_factory=dict)

    def ranking(self, target: Target) -> list[str]:
        """The nodes that most likely need float32 come first, and so do those not measured."""
        scores, asked = {}, dict[str, float]()
        for name, node in reversed(list(target.convertible.items())):
            inherited = (INHERITED * asked.get(each, 0.0) for each in walk.writes(node))
            scores[name] = max([self.errors.get(name, 1.0), *inherited])
            for each in node.input:
                asked[each] = max(asked.get(each, 0.0), scores[name])
        return sorted(target.convertible, key=lambda name: -scores[name])


def survey(target: Target, run: Callable[[ModelProto], Iterable[Mapping[str, Value]]]) -> Survey:
    """`run` gives a model's outputs for each set of inputs on which it runs."""
    probes, found = _Probes(target), Survey()
    for values in run(probes.model):
        numbers = {name: np.asarray(value) for name, value in values.items()}
        for figures, names, unknown in (
            (found.errors, probes.errors, 1.0),
            (found.peaks, probes.peaks, math.inf),
        ):
            for key, name in names.items():
                figure = float(numbers[name]) if name else 0.0
                figures[key] = max(figures.get(key, 0.0), unknown if math.isnan(figure) else figure)
        for node in probes.products:
            shapes = [numbers[probes.shapes[name]].tolist() for name in _measured(node)]
            before = found.multiply_adds.get(node.name, 0)
            found.multiply_adds[node.name] = max(before, _multiply_adds(node, shapes))
    return found


class _Probes:
    def __init__(self, target: Target) -> None:
        self.model = deepcopy(target.model)
        self._graph, self._taken = self.model.graph, walk.tensor_names(self.model)
        self.errors: dict[str, str] = {}
        self.peaks: dict[str, str] = {}
        self.shapes: dict[str, str] = {}
        nodes, floats = target.model.graph.node, float_tensors(target.model)
        self.products = [node for node in nodes if walk.is_standard(node, *PRODUCTS)]
        self._tiny = self._add(
            "Constant", value=helper.make_tensor("", TensorProto.FLOAT, [], [1e-30])
        )
        constants = walk.initializer_names(self._graph) - {info.name for info in self._graph.input}
        held: dict[str, TensorProto] = {}
        for node in filter(lambda node: node.name in target.convertible, nodes):
            self.errors[node.name] = ""
            if node.output[0] in floats:
                twin, weights = target.twin(node, self._taken)
                self._graph.node.extend(twin)
                held.update((each.name, each) for each in weights)
                self.errors[node.name] = self._error(node.output[0], twin[-1].output[0])
            for name in (*node.input, *node.output):
                if name in floats and name not in constants and name not in self.peaks:
                    self.peaks[name] = self._add("ReduceMax", self._add("Abs", name), keepdims=0)
        for name in dict.fromkeys(name for node in self.products for name in _measured(node)):
            self.shapes[name] = self._add("Shape", name)
        self._graph.initializer.extend(held.values())
        del self._graph.output[:]
        for name in filter(
            None, (*self.errors.values(), *self.peaks.values(), *self.shapes.values())
        ):
            self._graph.output.add(name=name)

    def _error(self, exact: str, rounded: str) -> str:
        add = self._add
        size = add("Add", add("Add", add("Abs", exact), add("Abs", rounded)), self._tiny)
        relative = add("Div", add("Abs", add("Sub", exact, rounded)), size)
        return add("ReduceMean", relative, keepdims=0)

    def _add(self, operator: str, *operands: str, **attributes: int | TensorProto) -> str:
        result = walk.fresh_name(f"probe{len(self._taken)}", self._taken)
        node = helper.make_node(operator, operands, [result])
        node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        self._graph.node.append(node)
        return result


def _measured(node: NodeProto) -> list[str]:
    return [*filter(None, node.input), walk.writes(node)[0]]


def _multiply_adds(node: NodeProto, shapes: list[list[int]]) -> float:
    """`shapes` has those of the operands, and then that of the result."""
    first, second, result = shapes[0], shapes[1], shapes[-1]
    match node.op_type:
        case "MatMul":
            return math.prod(result) * first[-1]
        case "Gemm":
            return math.prod(first) * result[1]
        case "Conv":
            return math.prod(result) * math.prod(second[1:])
        case "ConvTranspose":
            return math.prod(first) * math.prod(second[1:])
        case "Einsum":
            terms = node.attribute[0].s.decode().replace(" ", "").partition("->")[0].split(",")
            sizes: dict[object, int] = {}
            for term, shape in zip(terms, shapes, strict=False):
                before, _, after = term.partition("...")
                middle = range(len(shape) - len(before) - len(after), 0, -1)
                for axis, size in zip([*before, *middle, *after], shape, strict=False):
                    sizes[axis] = max(size, sizes.get(axis, 0))
            return math.prod(sizes.values())
        case _:
            return math.prod(first[:2]) * (math.prod(second) + math.prod(shapes[2]))
