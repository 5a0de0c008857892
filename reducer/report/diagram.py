"""The case as boxes and arrows, for Mermaid and SVG alike."""

from dataclasses import dataclass, replace
from typing import Literal

from reducer.graph import walk
from reducer.report.contents import Contents
from reducer.report.spelling import clipped, counted, printable
from reducer.report.wording import brief_text, type_text

MOST_NODES, MOST_BOXES = 24, 80
LONGEST_LABEL, LONGEST_OPERANDS = 28, 36
ARROW = "•"
"""Among a node's operands, it stands for one that an arrow brings."""


@dataclass(frozen=True)
class Box:
    kind: Literal["input", "constant", "node", "output"]
    name: str
    title: str
    detail: str
    mark: Literal["", "wrong", "overwrites"] = ""
    operands: str = ""
    """Of a node that reads small constants, which get no boxes of their own."""


@dataclass(frozen=True)
class Arrow:
    source: int
    target: int
    label: str = ""
    stale: bool = False
    """It is no edge of the model: the backend read this in place of one."""


@dataclass(frozen=True)
class Diagram:
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]
    left_out: int = 0
    """Of a large case, only the nodes near the failure are drawn."""


def diagram_of(contents: Contents) -> Diagram:
    flow, cause = contents.recording.flow, contents.record.cause
    stale, shown = cause.stale_read, _shown(contents)
    wrong = {each.name for each in contents.record.wrong_outputs}
    boxes: list[Box] = []
    arrows: list[Arrow] = []
    holder: dict[str, int] = {}

    def add(box: Box) -> int:
        boxes.append(box)
        return len(boxes) - 1

    def connect(tensor: str, target: int) -> None:
        if tensor not in holder and len(boxes) < MOST_BOXES:
            holder[tensor] = add(_source(contents, tensor))
        if tensor in holder:
            inner = boxes[holder[tensor]].kind == boxes[target].kind == "node"
            label = _edge_label(contents, tensor) if inner else ""
            arrows.append(Arrow(holder[tensor], target, label))

    places = {name: add(_node(contents, name)) for name in shown}
    holder |= {tensor: at for name, at in places.items() for tensor in flow.writes[name]}
    for name, at in places.items():
        for tensor in dict.fromkeys(flow.reads[name]):
            if not (tensor in flow.nodes[name].input and _in_place(contents, tensor)):
                connect(tensor, at)
    for tensor in contents.recording.case.output_names:
        if tensor in holder and len(boxes) < MOST_BOXES + MOST_NODES:
            box = Box(
                "output", tensor, _label(contents.names.of_box(tensor)), _type(contents, tensor)
            )
            connect(tensor, add(replace(box, mark="wrong") if tensor in wrong else box))
    if stale and stale.found in holder and stale.node in places:
        arrows.append(Arrow(holder[stale.found], places[stale.node], "read instead", True))
    return Diagram(tuple(boxes), tuple(arrows), len(flow.operations) - len(shown))


def _shown(contents: Contents) -> list[str]:
    flow = contents.recording.flow
    if len(flow.operations) <= MOST_NODES:
        return flow.operations
    return flow.nearest(_wrong_node(contents) or flow.operations[-1], MOST_NODES)


def _wrong_node(contents: Contents) -> str | None:
    """Only the main graph is drawn."""
    cause = contents.record.cause
    return cause.first_wrong_inside or cause.first_wrong_node


def _node(contents: Contents, name: str) -> Box:
    flow, cause = contents.recording.flow, contents.record.cause
    node, title = flow.nodes[name], _label(flow.nodes[name].op_type)
    if inner := sum(not walk.is_constant(each) for each in walk.nested_nodes([node])) - 1:
        title += f" ({counted(inner, 'node')})" * (inner > 0)
    operands = [_in_place(contents, each) or ARROW if each else "none" for each in node.input]
    while operands[-1:] == ["none"]:
        operands.pop()
    listed = f"({clipped(', '.join(operands), LONGEST_OPERANDS)})"
    has_constants = bool({*operands} - {ARROW, "none"})
    short = contents.names(name)
    box = Box("node", name, title, _label(short) * (short != title), "", listed * has_constants)
    if name == _wrong_node(contents):
        return replace(box, mark="wrong")
    if cause.stale_read and cause.stale_read.found in flow.writes[name]:
        return replace(box, mark="overwrites")
    return box


def _in_place(contents: Contents, tensor: str) -> str:
    """The value of a constant that is small enough to stand in its reader's box."""
    recording, stale = contents.recording, contents.record.cause.stale_read
    has_arrows = tensor in recording.case.output_names or (stale and tensor == stale.found)
    if has_arrows or tensor not in recording.constants or not contents.known(tensor):
        return ""
    return printable(brief_text(recording.value(tensor)) or "")


def _source(contents: Contents, tensor: str) -> Box:
    title, detail = _label(contents.names.of_box(tensor)), _type(contents, tensor)
    if tensor in contents.recording.constants:
        return Box("constant", tensor, title, detail)
    return Box("input", tensor, title, detail)


def _edge_label(contents: Contents, tensor: str) -> str:
    """A tensor that is named after its node says more by its type."""
    name, producer = contents.names(tensor), contents.recording.flow.producer[tensor]
    return _type(contents, tensor) if name == contents.names(producer) else _label(name)


def _type(contents: Contents, tensor: str) -> str:
    known = contents.known(tensor)
    return clipped(type_text(contents.recording.value(tensor)), LONGEST_LABEL) if known else ""


def _label(name: str) -> str:
    """Both ends of a short name tell it from others, as in layer.0/attention/self/MatMul."""
    text, half = printable(name), LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
