"""Rewrites a graph with onnx-graphsurgeon, and clears away what that leaves unused.

Each of the library's nodes keeps the protobuf that it came from, and takes its new wiring back
there. The library's own importer and exporter would lose sequence types, metadata and initializers
that are also inputs, raise on empty-list attributes and change float8 types.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import onnx_graphsurgeon as gs
from onnx import GraphProto, NodeProto

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import drop_unused_functions
from reducer.graph.scopes import MAIN, Scope
from reducer.graph.store import Value
from reducer.graph.types import retype


class _Tensors(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        """Each omitted operand or result is a tensor of its own."""
        return self.setdefault(name, gs.Variable(name)) if name else gs.Variable.empty()

    def all(self, names: Iterable[str]) -> list[Any]:
        return [self[name] for name in names]


class _Node(gs.Node):  # type: ignore[misc]
    __eq__ = object.__eq__  # the library compares field by field, to take a node off a list

    def __init__(self, proto: NodeProto, tensors: _Tensors) -> None:
        inputs, outputs = tensors.all(proto.input[:]), tensors.all(proto.output[:])
        super().__init__(proto.op_type, proto.name, {}, inputs, outputs, proto.domain)
        self.proto, self.captured = proto, walk.captures(proto)
        if self.captured:  # one node that reads the same tensors stands for all that the bodies do
            self.attrs["bodies"] = gs.Graph([gs.Node("Body", inputs=tensors.all(self.captured))])

    def export(self) -> None:
        self.proto.input[:] = [tensor.name for tensor in self.inputs]
        for bodies in self.subgraphs():
            names = (tensor.name for tensor in bodies.nodes[0].inputs)
            walk.rename_captures(self.proto, dict(zip(self.captured, names, strict=True)))


class Graph(gs.Graph):  # type: ignore[misc]
    """A main graph, body or function whose nodes can be rewired and removed."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.named = scope, _Tensors()
        # Without its inputs, for each of which `cleanup` would search a list of all tensors.
        nodes = [_Node(proto, self.named) for proto in scope.nodes]
        super().__init__(nodes, outputs=self.named.all(scope.outputs))

    def redirect(self, renames: Mapping[str, str]) -> None:
        """Put each value in the place of its key, for all its readers and among the outputs."""
        readers = {id(node): node for old in renames for node in self.named[old].outputs}
        for reader in readers.values():
            for at, tensor in enumerate(reader.inputs):
                if tensor.name in renames:
                    reader.inputs[at] = self.named[renames[tensor.name]]
        for at, name in enumerate(self.scope.outputs):
            if name in renames:
                self.scope.set_output(at, renames[name])
        self.outputs: list[Any] = self.named.all(self.scope.outputs)

    def prune(self, keep: Collection[str] = ()) -> "Graph":
        """Remove the nodes that neither an output nor a node in `keep` needs."""
        anchor = gs.Variable.empty()
        anchor.inputs = [node for node in self.nodes if node.name in keep]
        self.outputs.append(anchor)
        self.cleanup(recurse_subgraphs=False)
        self.outputs.pop()
        return self

    def export(self) -> None:
        """Bring the scope's protobuf up to date. Initializers that nothing uses are left out."""
        proto, alive = self.scope.proto, {id(node.proto) for node in self.nodes}
        walk.remove(proto.node, lambda node: id(node) not in alive)
        for node in self.nodes:
            node.export()
        del proto.value_info[:]
        if isinstance(proto, GraphProto):
            used = self.scope.used.union(self.scope.inputs)
            walk.remove(proto.initializer, lambda tensor: tensor.name not in used)


def rewrite(
    case: Case,
    edit: Callable[[Graph], object] = lambda graph: None,
    known: Mapping[str, Value] | None = None,
) -> Case | None:
    """The case after an edit of its main graph, cleaned and typed anew; None if it is invalid.

    `known` has values for outputs whose type cannot be inferred.
    """
    model = case.copy_model()
    graph = Graph(Scope(model.graph, MAIN))
    edit(graph)
    computed = {tensor.name: tensor for tensor in graph.outputs if tensor.inputs}
    if not computed:
        return None
    graph.outputs = list(computed.values())
    declared = {info.name: info for info in reversed(model.graph.output)}
    del model.graph.output[:]
    model.graph.output.extend(declared[name] for name in computed)
    graph.prune().export()
    used = graph.scope.used
    for sources in (model.graph.input, model.graph.initializer):
        walk.remove(sources, lambda each: each.name not in used)
    drop_unused_functions(model)
    return case.with_model(model) if retype(model, known) else None
