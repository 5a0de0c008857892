"""Each tensor's element type, from the operators' schemas.

Shape inference would do, but it gives up behind the first operator of another domain.
"""

from collections.abc import Iterator, Mapping, Sequence

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, defs

from reducer.graph import walk
from reducer.graph.arithmetic import requantizes
from reducer.graph.operands import schema_of
from reducer.graph.types import innermost

TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
FLOATS = frozenset[int](
    {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE}
)


class TypeConflict(Exception):
    """A node is given two float types where it takes one, or its result is declared as another."""


def element_types(model: ModelProto) -> dict[str, int]:
    """For the graph and its bodies, as far as can be told. A sequence has its items' type."""
    types: dict[str, int] = {}
    _follow(model.graph, model, types)
    return types


def types_present(model: ModelProto) -> set[int]:
    """Those of its inputs and weights, and those that its nodes bring in."""
    graph = model.graph
    nodes = (*graph.node, *(node for each in model.functions for node in each.node))
    return {
        *(declared_element_type(info.type) for info in graph.input),
        *(tensor.data_type for tensor in graph.initializer),
        *(code for node in nodes for code in types_brought_in(node)),
    }


def types_brought_in(node: NodeProto) -> Iterator[int]:
    """The element types that a node's attributes name or hold, those of its bodies included."""
    for attribute in node.attribute[:]:
        if attribute.name in TYPE_ATTRIBUTES:
            yield attribute.i
        elif attribute.HasField("t"):
            yield attribute.t.data_type
        elif attribute.HasField("g"):
            yield from (tensor.data_type for tensor in attribute.g.initializer)
            for inner in attribute.g.node:
                yield from types_brought_in(inner)


def declared_element_type(declared: TypeProto) -> int:
    return int(innermost(declared).tensor_type.elem_type)


def _follow(graph: GraphProto, model: ModelProto, types: dict[str, int]) -> None:
    infos = (*graph.value_info, *graph.output, *graph.input)
    declared = {info.name: declared_element_type(info.type) for info in infos}
    types.update((info.name, declared[info.name]) for info in graph.input)
    types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    for node in graph.node:
        for body in (bodies := walk.bodies(node)):
            _follow(body, model, types)
        if bodies:
            sure = [types.get(info.name, 0) for info in bodies[-1].output[-len(node.output) :]]
            likely: list[int] = []
        else:
            sure, likely = _results(node, model, types)
        for at, name in enumerate(node.output):
            known = {*sure[at : at + 1], declared.get(name, 0)} - {0}
            if len(known) > 1:
                raise TypeConflict(node.name)
            if name:
                types[name] = next(iter([*known, *likely[at : at + 1]]), 0)


def _results(
    node: NodeProto, model: ModelProto, types: Mapping[str, int]
) -> tuple[list[int], list[int]]:
    """The types that the schema dictates, and guesses for the results that it leaves open."""
    operands = [types.get(name, 0) for name in node.input]
    like = next((code for code in operands if code in FLOATS), 0)
    schema = schema_of(node, model)
    if schema is None:
        return [], [0 if requantizes(node) else like]
    bound: dict[str, int] = {}
    for formal, code in zip(spread(schema.inputs, len(operands)), operands, strict=False):
        first = bound.setdefault(formal.type_str, code) if code and formal.is_homogeneous else code
        if first != code and {first, code} <= FLOATS:  # any other clash may be a wrong guess
            raise TypeConflict(node.name)
    results = spread(schema.outputs, len(node.output))
    sure = [bound.get(formal.type_str, 0) for formal in results]
    if named := next(filter(None, types_brought_in(node)), 0):
        sure[:1] = [named]
    spelled = f"tensor({TensorProto.DataType.Name(like).lower()})"
    return sure, [like * any(spelled in each for each in formal.types) for formal in results]


def spread(
    formals: Sequence[defs.OpSchema.FormalParameter], count: int
) -> list[defs.OpSchema.FormalParameter]:
    """The last may stand for several."""
    return [*formals, *list(formals[-1:]) * count][:count]
