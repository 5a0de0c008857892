"""Rewrites a model of float16 or bfloat16 to compute in float32, and to round where we say."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.arithmetic import is_exact
from reducer.graph.case import Case
from reducer.graph.element_types import (
    TYPE_ATTRIBUTES,
    TypeConflict,
    element_types,
    types_present,
)
from reducer.graph.store import Value
from reducer.graph.types import innermost, with_functions_inlined

HALVES = frozenset({TensorProto.FLOAT16, TensorProto.BFLOAT16})
LARGEST, SMALLEST = 65504.0, 2.0**-14  # below the second, float16 loses its digits
_ROUNDS_TO_LARGEST = 65519.0

Range = Callable[[str], tuple[bool, bool]]
"""By a node's name: whether its float16 results may underflow, and whether they may overflow."""


@dataclass(frozen=True)
class Widened:
    case: Case
    """Its tensors keep their names."""
    halves: Mapping[str, int]
    """The type of each that had 16 bits."""

    def restored(self, values: Mapping[str, Value]) -> Mapping[str, Value]:
        """Outputs of `case`, in the types that they had."""
        if not self.halves:
            return values
        return {
            name: _as_type(value, self.halves[name]) if name in self.halves else value
            for name, value in values.items()
        }


def has_halves(case: Case) -> bool:
    return not HALVES.isdisjoint(types_present(case.model))


def without_functions(case: Case) -> Case:
    return case.with_model(with_functions_inlined(case.model)) if case.model.functions else case


def widened(case: Case, rounding: Range | None = None) -> Widened | None:
    """With `rounding`, each result is rounded to the type that it had, as a GPU would store it.

    None if the case has no 16-bit floats, or is ill-typed: that must not be made to run.
    """
    if not has_halves(case):
        return None
    model = without_functions(case).copy_model()
    if model.functions or any(node.op_type == "BitCast" for node in walk.all_nodes(model)):
        return None
    try:
        halves = {name: code for name, code in element_types(model).items() if code in HALVES}
    except TypeConflict:
        return None
    _Widener(case, halves, walk.tensor_names(model), rounding).rewrite(model.graph)
    inputs = {
        name: case.store.put_value(_as_type(case.store.get_value(handle), TensorProto.FLOAT))
        for name, handle in case.inputs.items()
        if name in halves
    }
    return Widened(case.with_model(model, inputs), halves)


@dataclass(frozen=True)
class _Widener:
    case: Case
    halves: Mapping[str, int]
    taken: set[str]
    rounding: Range | None

    def rewrite(self, graph: GraphProto) -> None:
        nodes = list(self._cast_weights(graph))
        held = walk.initializer_names(graph)
        for info in (*graph.input, *graph.output, *graph.value_info):
            tensor = innermost(info.type).tensor_type
            if info.name not in held and tensor.elem_type in HALVES:
                tensor.elem_type = TensorProto.FLOAT
        for node in graph.node:
            for attribute in node.attribute:
                self._widen_attribute(attribute)
            nodes.append(node)
            for at, name in enumerate(node.output):
                if self.rounding and name in self.halves and not is_exact(node):
                    node.output[at] = self._name(name)
                    nodes += self._round(node.output[at], name, self.rounding(node.name))
        del graph.node[:]
        graph.node.extend(nodes)

    def _cast_weights(self, graph: GraphProto) -> Iterator[NodeProto]:
        """They stay as they are in the store, as a copy of them all would be slow to make."""
        inputs = {info.name: info for info in graph.input}
        for tensor in graph.initializer:
            if tensor.data_type in HALVES:
                name, tensor.name = tensor.name, self._name(tensor.name)
                if name in inputs:
                    inputs[name].name = tensor.name
                yield _cast(tensor.name, name, TensorProto.FLOAT)

    def _widen_attribute(self, attribute: AttributeProto) -> None:
        store = self.case.store
        if attribute.HasField("g"):
            self.rewrite(attribute.g)
        elif attribute.name in TYPE_ATTRIBUTES and attribute.i in HALVES:
            attribute.i = TensorProto.FLOAT
        elif attribute.t.data_type in HALVES:
            attribute.t.CopyFrom(store.put(store.get(attribute.t).astype(np.float32)))

    def _round(self, source: str, target: str, ends: tuple[bool, bool]) -> list[NodeProto]:
        """Beyond an end that does not hold, a value stays as it is."""
        code, half = self.halves[target], self._name(target)
        nodes = [_cast(source, half, code), _cast(half, self._name(target), TensorProto.FLOAT)]
        tests = ("Less", SMALLEST), ("Greater", _ROUNDS_TO_LARGEST)
        for holds, (test, end) in zip(ends, tests, strict=True):
            if not holds and code == TensorProto.FLOAT16:
                size, limit, beyond, kept = (self._name(target) for _ in range(4))
                value = helper.make_tensor("", TensorProto.FLOAT, [], [end])
                nodes += [
                    helper.make_node("Abs", [source], [size]),
                    helper.make_node("Constant", [], [limit], value=value),
                    helper.make_node(test, [size, limit], [beyond]),
                    helper.make_node("Where", [beyond, source, nodes[-1].output[0]], [kept]),
                ]
        nodes[-1].output[0] = target
        return nodes

    def _name(self, like: str) -> str:
        return walk.fresh_name(f"{like}_rounding", self.taken)


def _cast(source: str, target: str, code: int) -> NodeProto:
    return helper.make_node("Cast", [source], [target], to=code)


def _as_type(value: Value, code: int) -> Value:
    if isinstance(value, list):
        return [_as_type(item, code) for item in value]
    if value is None or "float" not in value.dtype.name:
        return value
    with np.errstate(all="ignore"):
        return value.astype(helper.tensor_dtype_to_np_dtype(code))
