"""Follows an input through the operators that only move its values, to those that read them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from reducer.graph import walk
from reducer.inputs.facts import Wiring, operand, setting

_REACH = 1000  # tensors followed per input; what constrains an input comes soon after it
_UNCHANGED = frozenset({"Identity", "Cast", "CastLike", "OptionalGetElement"})
_MOVE_FIRST = _UNCHANGED | {
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Split",
    "Pad", "Gather", "GatherND", "GatherElements", "Compress", "Trilu", "Dropout",
    "ReduceMax", "ReduceMin", "ReduceMean", "Floor", "Ceil", "Round",
    "SequenceAt", "ConcatFromSequence", "SplitToSequence", "Optional",
}  # fmt: skip
_MOVE_ALL = frozenset({"Concat", "SequenceConstruct"})


@dataclass(frozen=True)
class Use:
    node: NodeProto
    position: int
    offset: float
    """What constants have added to the input's values on the way."""
    whole: bool
    """Whether the operand is the input itself, in its own shape."""

    @property
    def operand(self) -> tuple[str, int]:
        return self.node.op_type, self.position


def uses_of(name: str, wiring: Wiring) -> list[Use]:
    uses, seen = [], {name}
    pending = deque([(name, 0.0, True)])
    while pending and len(seen) < _REACH:
        tensor, offset, whole = pending.popleft()
        for node, position in wiring.consumers.get(tensor, ()):
            onward = list(_onward(node, position, wiring))
            if not onward:
                uses.append(Use(node, position, offset, whole))
            for following, added in onward:
                if following and following not in seen:
                    seen.add(following)
                    pending.append(
                        (following, offset + added, whole and node.op_type in _UNCHANGED)
                    )
    return uses


def _onward(node: NodeProto, position: int, wiring: Wiring) -> Iterator[tuple[str, float]]:
    """The tensors in which an operand's values turn up again, and what was added to them."""
    op, added = node.op_type, None
    if op == "Cast" and setting(node, "to") == TensorProto.BOOL:
        return
    if op in _MOVE_ALL or (op in _MOVE_FIRST and position == 0) or (op == "Where" and position):
        added = 0.0
    elif op == "Add" and position < 2:
        added = wiring.number(operand(node, 1 - position))
    elif op == "Sub" and position == 0:
        subtracted = wiring.number(operand(node, 1))
        added = None if subtracted is None else -subtracted
    elif op == "Scan" or (op == "Loop" and position >= 2):
        for body in walk.bodies(node):
            yield from ((info.name, 0.0) for info in body.input[position : position + 1])
    if added is not None:
        yield from ((output, added) for output in node.output)
