"""Values for inputs that are an operator's shapes, axes or bounds, which cannot be random."""

import math
from collections.abc import Sequence

from onnx import NodeProto

from reducer.inputs.facts import Shapes, operand, result, setting


def structural_values(
    node: NodeProto, position: int, count: int, shapes: Shapes
) -> Sequence[float] | None:
    """`count` values that suit this operand, where that takes more than small positive numbers."""
    data = [dim if isinstance(dim, int) else None for dim in shapes.operand(node, 0) or ()]
    sizes = [1 if size is None else size for size in data]
    values: Sequence[float] | None = _declared(node, position, shapes)
    if values is None or len(values) != count:
        values = _by_operator(node, position, count, sizes, None not in data, shapes)
    return values if values is not None and len(values) == count else None


def _declared(node: NodeProto, position: int, shapes: Shapes) -> list[int] | None:
    """A shape operand is best read off the result, where the model declares that."""
    if (node.op_type, position) not in (
        ("Reshape", 1),
        ("Expand", 1),
        ("ConstantOfShape", 0),
        ("Resize", 3),
    ):
        return None
    dims = shapes.of(result(node))
    if dims is None or any(isinstance(dim, str) for dim in dims):
        return None
    return [int(dim) for dim in dims]


def _by_operator(
    node: NodeProto, position: int, count: int, sizes: list[int], known: bool, shapes: Shapes
) -> Sequence[float] | None:
    last = ([1] * count + sizes)[len(sizes) :]
    match node.op_type, position:
        case "Reshape", 1:
            if known and len(sizes) == count:
                return sizes[::-1]
            kept = sizes[: count - 1] if known else []
            return [*kept, *[1] * (count - 1 - len(kept)), -1]
        case "Expand", 1:
            return [2 if size == 1 and known else size for size in last]
        case "Squeeze", 1:
            return [axis for axis, size in enumerate(sizes) if size == 1][:count]
        case ("Unsqueeze", 1) | ("Slice", 3) | ("Pad", 3):
            return range(count)
        case op, 1 if op.startswith("Reduce"):
            return range(-count, 0)
        case ("Slice", 1) | ("Range", 0) | ("CumSum", 1) | ("SequenceAt" | "SequenceErase", 1):
            return [0] * count
        case "SequenceInsert", 2:
            return [0] * count
        case ("Slice", 4) | ("Range", 2) | ("DFT", 2):
            return [1] * count
        case "Split" | "SplitToSequence", 1 if count:
            total = shapes.size(node, 0, setting(node, "axis"))
            total = count if total is None else total
            return [total // count + (part < total % count) for part in range(count)]
        case ("Resize", 1) if len(node.input) > 2:
            return [0] * (count // 2) + [1] * (count // 2)
        case ("Resize", 1 | 2) | ("Upsample", 1):
            return [1 if axis < 2 < count else 2 for axis in range(count)]
        case "Resize", 3:
            return [size if axis < 2 < count else 2 * size for axis, size in enumerate(last)]
        case "Pad", 1:  # reflecting needs two elements
            return [int(size > 1 and axis >= len(sizes) - 2) for axis, size in enumerate(sizes)] * 2
        case "AffineGrid", 1:
            return [*sizes[:1], *[3] * (count - 1)]
        case "OneHot", 2:
            return [0, 1]
        case "MaxUnpool", 2 if operand(node, 2):
            return [size if axis < 2 else 2 * size for axis, size in enumerate(last)]
    return None


def element_count(shapes: Shapes, node: NodeProto, position: int) -> int | None:
    dims = shapes.operand(node, position)
    return (
        None if dims is None or any(isinstance(d, str) for d in dims) else math.prod(map(int, dims))
    )
