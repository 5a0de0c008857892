"""Sets aside the random numbers that a model draws itself, which are no fault of a backend."""

import numpy as np
from onnx import ModelProto, NodeProto, helper

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.cut import CutStyle, cut
from reducer.graph.recording import RANDOM_OPERATORS, Recording


def random_nodes(recording: Recording) -> list[str]:
    """The top-level nodes that draw random numbers, themselves or in a body or function."""
    drawing = _drawing_operators(recording.case.model)
    return [
        name
        for name, node in recording.flow.nodes.items()
        if any(
            inner.op_type in drawing or _is_training_dropout(inner, recording)
            for inner in walk.nested_nodes([node])
        )
    ]


def seeded(case: Case) -> Case:
    """The case with a seed on each random node, so that two runs of ours freeze the same draws."""
    model = case.copy_model()
    for number, node in enumerate(walk.all_nodes(model), 1):
        drops = node.op_type == "Dropout" and len(node.input) == 3
        unseeded = all(attribute.name != "seed" for attribute in node.attribute)
        if unseeded and (drops or node.op_type in RANDOM_OPERATORS):
            node.attribute.append(helper.make_attribute("seed", number if drops else float(number)))
    return case.with_model(model)


def freeze(recording: Recording, nodes: list[str]) -> Case | None:
    """The case with what these nodes drew as inputs; None if nothing else is left."""
    rest = set(recording.flow.operations) - set(nodes)
    return cut(recording, rest, CutStyle(unknown_sizes=True))


def _drawing_operators(model: ModelProto) -> set[str]:
    drawing = set(RANDOM_OPERATORS)
    callers: dict[str, list[str]] = {}
    for function in model.functions:
        for node in walk.nested_nodes(function.node):
            callers.setdefault(node.op_type, []).append(function.name)
    pending = list(drawing)
    while pending:
        found = callers.pop(pending.pop(), [])
        drawing.update(found)
        pending += found
    return drawing


def _is_training_dropout(node: NodeProto, recording: Recording) -> bool:
    if node.op_type != "Dropout" or len(node.input) < 3 or not recording.has(node.input[2]):
        return False
    return bool(np.any(np.asarray(recording.value(node.input[2]))))
