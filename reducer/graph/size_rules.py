"""The ties between sizes that the ONNX specification states and its shape inference skips."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from onnx import NodeProto, helper

from reducer.graph.walk import STANDARD_DOMAINS

Shape: TypeAlias = tuple[int, ...]
_Rule: TypeAlias = Callable[[Mapping[int, Shape], Mapping[str, Any], NodeProto], Iterator[bool]]
_RESULT = -1  # where a rule finds the first output, among the operands


def has_rule(node: NodeProto) -> bool:
    return node.op_type in _RULES and node.domain in STANDARD_DOMAINS


def violations(node: NodeProto, shapes: Mapping[str, Shape]) -> int:
    """How many ties the node's tensors break. A tie with an unknown shape in it is not judged."""
    names = [*enumerate(node.input), (_RESULT, node.output[0] if node.output else "")]
    known = {at: shapes[name] for at, name in names if name in shapes}
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    broken = 0
    try:
        for holds in _RULES[node.op_type](known, attributes, node):
            broken += not holds
    except KeyError:
        pass
    except (IndexError, ZeroDivisionError):
        broken += 1
    return broken


def _fits(shape: Shape, target: Sequence[int]) -> bool:
    """Whether `shape` broadcasts to `target` without enlarging it."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _conv(s: Mapping[int, Shape], a: Mapping[str, Any], node: NodeProto) -> Iterator[bool]:
    weight_at, bias_at = {"QLinearConv": (3, 8), "ConvInteger": (1, 9)}.get(node.op_type, (1, 2))
    weight, group = s[weight_at], a.get("group", 1)
    wide, narrow = weight[0], weight[1] * group
    reads, makes = (wide, narrow) if node.op_type == "ConvTranspose" else (narrow, wide)
    yield wide % group == 0
    kernel = zip(a.get("kernel_shape", ()), weight[2:], strict=False)
    yield from (stated == actual for stated, actual in kernel)
    yield s.get(bias_at, (makes,)) == (makes,)
    yield s[0][1] == reads


def _recurrent(s: Mapping[int, Shape], a: Mapping[str, Any], node: NodeProto) -> Iterator[bool]:
    hidden, ways = s[2][2], 2 if a.get("direction") == b"bidirectional" else 1
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[node.op_type] * hidden
    batch = s[0][0 if a.get("layout") else 1]
    state = (batch, ways, hidden) if a.get("layout") else (ways, batch, hidden)
    wanted = [(ways, gates, s[0][2]), (ways, gates, hidden), (ways, 2 * gates), (batch,)]
    wanted += [state, state, (ways, 3 * hidden)]
    yield a.get("hidden_size", hidden) == hidden
    for at, shape in enumerate(wanted, 1):
        yield len(s.get(at, shape)) == len(shape)
        yield from (x == y for x, y in zip(s.get(at, shape), shape, strict=False))


def _per_channel(s: Mapping[int, Shape], a: Mapping[str, Any], _: NodeProto) -> Iterator[bool]:
    groups = a.get("num_groups", s[0][1])
    yield s[0][1] % groups == 0
    yield from (shape in ((s[0][1],), (groups,)) for at, shape in s.items() if at > 0)


def _layer_norm(s: Mapping[int, Shape], a: Mapping[str, Any], _: NodeProto) -> Iterator[bool]:
    normalized = math.prod(s[0][a.get("axis", -1) :])
    yield from (math.prod(shape) == normalized for at, shape in s.items() if at > 0)


def _quantize(s: Mapping[int, Shape], a: Mapping[str, Any], _: NodeProto) -> Iterator[bool]:
    yield s.get(2, s[1]) == s[1]
    if len(s[1]) == 1 and s[1] != (1,) and not a.get("block_size"):
        yield s[1][0] == s[0][a.get("axis", 1)]


def _integer_matmul(s: Mapping[int, Shape], _: Mapping[str, Any], n: NodeProto) -> Iterator[bool]:
    right, columns = (1, (3,)) if n.op_type == "MatMulInteger" else (3, (4, 5))
    yield from (_fits(s.get(at, ()), s[right]) for at in columns)


def _gemm(s: Mapping[int, Shape], a: Mapping[str, Any], _: NodeProto) -> Iterator[bool]:
    yield s[0][0 if a.get("transA") else 1] == s[1][1 if a.get("transB") else 0]
    yield _fits(s[2], s[_RESULT])


def _same_count(s: Mapping[int, Shape], *_: object) -> Iterator[bool]:
    yield math.prod(s[0]) == math.prod(s[_RESULT])


def _prelu(s: Mapping[int, Shape], *_: object) -> Iterator[bool]:
    yield _fits(s[1], s[0])


def _elements(s: Mapping[int, Shape], a: Mapping[str, Any], _: NodeProto) -> Iterator[bool]:
    axis = a.get("axis", 0) % len(s[0])
    yield s.get(2, s[1]) == s[1] and len(s[0]) == len(s[1])
    yield from (s[1][at] <= size for at, size in enumerate(s[0]) if at != axis)


def _scatter_nd(s: Mapping[int, Shape], *_: object) -> Iterator[bool]:
    yield s[2] == s[1][:-1] + s[0][s[1][-1] :]


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose", "QLinearConv"), _conv),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization"), _per_channel),
    "InstanceNormalization": _per_channel,
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_norm),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _quantize),
    **dict.fromkeys(("MatMulInteger", "QLinearMatMul"), _integer_matmul),
    **dict.fromkeys(("GatherElements", "Scatter", "ScatterElements"), _elements),
    **dict.fromkeys(("DepthToSpace", "Reshape", "SpaceToDepth"), _same_count),
    "Gemm": _gemm,
    "PRelu": _prelu,
    "ScatterND": _scatter_nd,
}
