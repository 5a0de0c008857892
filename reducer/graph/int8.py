"""Rewrites int8 matrix products and convolutions as uint8 ones, which give the same results.

On x86 without VNNI, ONNX Runtime adds pairs of uint8 by int8 products in 16 bits, which saturates.
Its kernels for two uint8 operands are exact.
"""

from collections.abc import Iterator, Mapping

from onnx import NodeProto, TensorProto, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.element_types import TypeConflict, element_types
from reducer.run_cache import run_cache

# The positions of the integer factors, each with that of its zero point.
_FACTORS = {
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
    "DynamicQuantizeMatMul": ((1, 3),),
    "MatMulInteger": ((0, 2), (1, 3)),
    "MatMulIntegerToFloat": ((0, 4), (1, 5)),
    "QAttention": ((0, 6), (1, 7)),
    "QGemm": ((0, 2), (3, 5)),
    "QLinearConv": ((0, 2), (3, 5)),
    "QLinearMatMul": ((0, 2), (3, 5)),
}
_RESULT_ZERO_POINTS = {"QGemm": 8, "QLinearConv": 7, "QLinearMatMul": 7}
_DOMAINS = (*walk.STANDARD_DOMAINS, "com.microsoft")
_OFFSET = 128


@run_cache(2)
def with_unsigned_products(case: Case) -> Case:
    """The case itself, if it has no such product."""
    if not any(node.op_type in _FACTORS for node in walk.nested_nodes(case.model.graph.node)):
        return case
    try:
        types = element_types(case.model)
    except TypeConflict:
        return case
    model = case.copy_model()
    taken = walk.tensor_names(model)
    for graph in reversed(list(walk.all_graphs(model))):  # bodies before the nodes that hold them
        nodes = [made for node in graph.node for made in _unsigned(node, types, taken)]
        del graph.node[:]
        graph.node.extend(nodes)
    return case.with_model(model)


def _unsigned(node: NodeProto, types: Mapping[str, int], taken: set[str]) -> Iterator[NodeProto]:
    def name() -> str:
        return walk.fresh_name(f"unsigned{len(taken)}", taken)

    def constant(target: str, value: int, code: int) -> NodeProto:
        tensor = helper.make_tensor("", code, [], [value])
        return helper.make_node("Constant", [], [target], value=tensor)

    def shifted(source: str, target: str, by: int, code: int) -> Iterator[NodeProto]:
        wide, offset, moved = name(), name(), name()
        yield helper.make_node("Cast", [source], [wide], to=TensorProto.INT32)
        yield constant(offset, by, TensorProto.INT32)
        yield helper.make_node("Add", [wide, offset], [moved])
        yield helper.make_node("Cast", [moved], [target], to=code)

    def is_signed(at: int) -> bool:
        return at < len(node.input) and types.get(node.input[at]) == TensorProto.INT8

    factors = _FACTORS.get(node.op_type, ()) if node.domain in _DOMAINS else ()
    positions = [at for pair in factors if any(map(is_signed, pair)) for at in pair]
    last = _RESULT_ZERO_POINTS.get(node.op_type, len(node.input))
    signed_result = bool(positions) and is_signed(last)
    for at in positions + [last] * signed_result:
        node.input.extend([""] * (at + 1 - len(node.input)))
        source, node.input[at] = node.input[at], name()
        if source:
            yield from shifted(source, node.input[at], _OFFSET, TensorProto.UINT8)
        else:
            yield constant(node.input[at], _OFFSET, TensorProto.UINT8)
    yield node
    if signed_result:
        result, node.output[0] = node.output[0], name()
        yield from shifted(node.output[0], result, -_OFFSET, TensorProto.INT8)
