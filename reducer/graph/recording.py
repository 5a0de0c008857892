"""A case together with the value of each of its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from onnx import TypeProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.dataflow import Dataflow, reachable
from reducer.graph.store import Value, arrays_in
from reducer.graph.types import infer_types, is_dynamic

RANDOM_OPERATORS = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)


@dataclass(frozen=True, eq=False)
class Recording:
    case: Case
    computed: Mapping[str, Value] = field(repr=False)
    """The outputs of the top-level nodes, as far as they could be had."""
    made_up: bool = False
    """Nothing could run the case, so the values only have the right types and shapes."""

    def value(self, name: str) -> Value:
        """The value of any top-level tensor. KeyError where it was not recorded."""
        if name in self.computed:
            return self.computed[name]
        if name in self.case.inputs:
            return self.case.store.get_value(self.case.inputs[name])
        return self.case.store.get(self.case.model.graph.initializer[self.initializers[name]])

    def has(self, name: str) -> bool:
        return name in self.computed or name in self.case.inputs or name in self.initializers

    @cached_property
    def bytes(self) -> int:
        """Of all that the nodes compute."""
        return sum(array.nbytes for value in self.computed.values() for array in arrays_in(value))

    @cached_property
    def initializers(self) -> dict[str, int]:
        """Each initializer's position in the graph."""
        return {tensor.name: at for at, tensor in enumerate(self.case.model.graph.initializer)}

    @cached_property
    def flow(self) -> Dataflow:
        return Dataflow(self.case.model.graph)

    @cached_property
    def inferred(self) -> dict[str, TypeProto]:
        return infer_types(self.case.model)

    @cached_property
    def has_symbolic_inputs(self) -> bool:
        return any(is_dynamic(info.type) for info in self.case.model.graph.input)

    @cached_property
    def constants(self) -> frozenset[str]:
        """The tensors that depend on no fed input."""
        flow, held = self.flow, walk.initializer_names(self.case.model.graph)
        sources = [
            name
            for name, node in flow.nodes.items()
            if node.op_type in RANDOM_OPERATORS
            or not all(tensor in held or tensor in flow.producer for tensor in flow.reads[name])
        ]
        constant = flow.nodes.keys() - reachable(flow.digraph, sources)
        return frozenset(held.union(*(flow.writes[name] for name in constant)))
