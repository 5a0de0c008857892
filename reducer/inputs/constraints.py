"""What a model's operators ask of the sizes of their operands."""

import math
from collections.abc import Iterator
from typing import TypeAlias

from onnx import NodeProto

from reducer.files.elements import Dims
from reducer.graph.arithmetic import BROADCASTING
from reducer.inputs.facts import Shapes, Wiring, operand, result, setting

_Pair: TypeAlias = tuple[int | str, int | str]
_LARGEST_FACTOR = 4096


def holds_together(shapes: Shapes) -> bool:
    return shapes.consistent and all(
        first == second or isinstance(first, str) or isinstance(second, str)
        for first, second in meetings(shapes)
    )


def meetings(shapes: Shapes) -> Iterator[_Pair]:
    """Pairs of sizes that some operator needs to be equal."""
    for node in shapes.wiring.model.graph.node:  # a body may never run for these sizes
        if node.op_type in BROADCASTING:
            first, *others = [shapes.of(name) or () for name in node.input] or [()]
            for other in others:
                yield from (
                    pair for pair in zip(first[::-1], other[::-1], strict=False) if 1 not in pair
                )
        elif node.op_type == "Concat":
            first, *others = [shapes.of(name) or () for name in node.input] or [()]
            joined = setting(node, "axis") % max(len(first), 1)
            for other in others:
                yield from (
                    pair for at, pair in enumerate(zip(first, other, strict=False)) if at != joined
                )
        elif node.op_type == "Reshape":
            yield from _reshaped(shapes.operand(node, 0), shapes.of(result(node)))
        elif node.op_type in ("MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN") or (
            node.op_type.endswith("Normalization")
        ):
            data, weights = shapes.operand(node, 0), shapes.operand(node, 1)
            if data and weights:
                yield from _weighted(node, data, weights)


def _weighted(node: NodeProto, data: Dims, weights: Dims) -> Iterator[_Pair]:
    match node.op_type, len(data), len(weights):
        case "MatMul", _, rank:
            yield data[-1], weights[-min(rank, 2)]
        case "Gemm", 2, 2:
            yield (
                data[0 if setting(node, "transA") else 1],
                weights[1 if setting(node, "transB") else 0],
            )
        case "Conv", 3 | 4 | 5, 3 | 4 | 5 if isinstance(weights[1], int):
            yield data[1], weights[1] * max(setting(node, "group"), 1)
        case "ConvTranspose" | "BatchNormalization" | "InstanceNormalization", 2 | 3 | 4 | 5, _:
            yield data[1], weights[0]
        case "LSTM" | "GRU" | "RNN" | "LayerNormalization", _, _ if weights[-1] != 1:
            yield data[-1], weights[-1]


def _reshaped(before: Dims | None, after: Dims | None) -> Iterator[_Pair]:
    """A reshape to a fixed shape settles one open size, and tests closed ones."""
    if before is None or after is None or any(isinstance(dim, str) for dim in after):
        return
    total = math.prod(map(int, after))
    fixed = math.prod(dim for dim in before if isinstance(dim, int))
    symbols = [dim for dim in before if isinstance(dim, str)]
    if not symbols:
        yield fixed, total
    elif len(symbols) == 1 and fixed and total % fixed == 0:
        yield symbols[0], total // fixed


def factors(wiring: Wiring) -> list[int]:
    """The numbers that an open size may have to be a multiple of, the smallest first."""
    found: set[int] = set()
    for node in wiring.nodes:
        match node.op_type:
            case "Reshape":
                maker = wiring.producer.get(operand(node, 1))
                parts = maker.input if maker and maker.op_type == "Concat" else node.input[1:]
                fixed = [size for part in parts for size in wiring.integers(part) if size > 0]
                found.update(fixed, [math.prod(fixed)])
            case "Split":
                found.add(len(node.output))
            case "SpaceToDepth":
                found.add(setting(node, "blocksize"))
            case "Div" | "Mod":
                found.update(wiring.integers(operand(node, 1)))
        found.update(size for a in node.attribute if a.name == "strides" for size in a.ints)
    return sorted(factor for factor in found if 1 < factor <= _LARGEST_FACTOR)


def growing_axis(name: str, rank: int, wiring: Wiring) -> int | None:
    """The axis along which the model appends to an input, as a decoder does to its cache."""
    for node, position in wiring.consumers.get(name, ()) if rank >= 3 else ():
        if node.op_type == "Concat" and position == 0:
            return setting(node, "axis") % rank
        if node.op_type.endswith("Attention") and position >= 3 and rank >= 4:
            return rank - 2
    return None
