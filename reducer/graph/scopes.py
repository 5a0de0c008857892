"""The lists of nodes in a model (main graph, bodies, local functions), edited the same way."""

from collections.abc import Iterator, MutableSequence, Sequence
from dataclasses import dataclass

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from reducer.graph import walk


@dataclass(frozen=True, eq=False)
class Scope:
    """A view into one model. `key` finds the same scope in a copy."""

    proto: GraphProto | FunctionProto
    key: tuple[str, int]
    """The node that holds a body and the body's place in it; for a function, "" and its place."""
    parent: "Scope | None" = None

    @property
    def nodes(self) -> MutableSequence[NodeProto]:
        return self.proto.node

    @property
    def inputs(self) -> list[str]:
        return [each if isinstance(each, str) else each.name for each in self.proto.input]

    @property
    def outputs(self) -> list[str]:
        return [each if isinstance(each, str) else each.name for each in self.proto.output]

    @property
    def used(self) -> set[str]:
        """The tensors that it reads or returns."""
        return {name for node in self.nodes for name in walk.reads(node)}.union(self.outputs)

    def node(self, name: str) -> NodeProto:
        return next(node for node in self.nodes if node.name == name)

    def set_output(self, at: int, name: str) -> None:
        if isinstance(self.proto, GraphProto):
            self.proto.output[at].name = name
        else:
            self.proto.output[at] = name

    def replace(self, name: str, nodes: Sequence[NodeProto]) -> None:
        """Put `nodes` in the place of the node called `name`."""
        at = next(at for at, node in enumerate(self.nodes) if node.name == name)
        del self.nodes[at]
        for offset, node in enumerate(nodes):
            self.nodes.insert(at + offset, node)


MAIN = ("", -1)


def scopes_of(model: ModelProto) -> Iterator[Scope]:
    """The main graph first, and each scope before those within it."""
    yield from _with_bodies(Scope(model.graph, MAIN))
    for at, function in enumerate(model.functions):
        yield from _with_bodies(Scope(function, ("", at)))


def scope_at(model: ModelProto, key: tuple[str, int]) -> Scope:
    return next(scope for scope in scopes_of(model) if scope.key == key)


def scope_around(model: ModelProto, name: str) -> Scope | None:
    """The scope that holds the node called `name`."""
    return next((s for s in scopes_of(model) if any(n.name == name for n in s.nodes)), None)


def calls_of(model: ModelProto, function: FunctionProto) -> list[NodeProto]:
    return [node for node in walk.all_nodes(model) if _calls(node, function)]


def function_of(model: ModelProto, node: NodeProto) -> FunctionProto | None:
    return next((function for function in model.functions if _calls(node, function)), None)


def only_calls(model: ModelProto) -> dict[str, Scope]:
    """The nodes that call a local function which no other node calls, each with that function."""
    positions = walk.function_positions(model)
    callers: dict[int, list[str]] = {}
    for node in walk.all_nodes(model) if positions else ():
        if (at := positions.get(walk.callee(node))) is not None:
            callers.setdefault(at, []).append(node.name)
    alone = {names[0]: at for at, names in callers.items() if len(names) == 1}
    return {name: Scope(model.functions[at], ("", at)) for name, at in alone.items()}


def _calls(node: NodeProto, function: FunctionProto) -> bool:
    return walk.callee(node) == (function.domain, function.name, function.overload)


def _with_bodies(scope: Scope) -> Iterator[Scope]:
    yield scope
    for node in scope.nodes:
        for at, body in enumerate(walk.bodies(node)):
            yield from _with_bodies(Scope(body, (node.name, at), scope))
