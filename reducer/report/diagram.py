"""The case as boxes and arrows, for Mermaid and SVG alike."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reducer.graph import walk
from reducer.report.contents import Contents
from reducer.report.spelling import clipped, counted, printable
from reducer.report.wording import type_text, value_text

MOST_NODES, MOST_BOXES = 24, 80
LONGEST_LABEL = 28


@dataclass(frozen=True)
class Box:
    kind: Literal["input", "constant", "node", "output"]
    name: str
    title: str
    detail: str
    mark: Literal["", "wrong", "overwrites"] = ""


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
            arrows.append(Arrow(holder[tensor], target, _label(tensor) if inner else ""))

    places = {name: add(_node(contents, name)) for name in shown}
    holder |= {tensor: at for name, at in places.items() for tensor in flow.writes[name]}
    for name, at in places.items():
        for tensor in dict.fromkeys(flow.reads[name]):
            connect(tensor, at)
    for tensor in contents.recording.case.output_names:
        if tensor in holder and len(boxes) < MOST_BOXES + MOST_NODES:
            box = Box("output", tensor, _label(tensor), _type(contents, tensor))
            connect(tensor, add(replace(box, mark="wrong") if tensor in wrong else box))
    if stale and stale.found in holder and stale.node in places:
        arrows.append(Arrow(holder[stale.found], places[stale.node], "read instead", True))
    return Diagram(tuple(boxes), tuple(arrows), len(flow.operations) - len(shown))


def _shown(contents: Contents) -> list[str]:
    flow = contents.recording.flow
    if len(flow.operations) <= MOST_NODES:
        return flow.operations
    centre = _wrong_node(contents) or flow.operations[-1]
    near: list[str] = []
    for layer in flow.by_distance([centre]):
        near += layer
        if len(near) >= MOST_NODES:
            break
    return flow.in_order(near[:MOST_NODES])


def _wrong_node(contents: Contents) -> str | None:
    """Only the main graph is drawn."""
    cause = contents.record.cause
    return cause.first_wrong_inside or cause.first_wrong_node


def _node(contents: Contents, name: str) -> Box:
    flow, cause = contents.recording.flow, contents.record.cause
    node, title = flow.nodes[name], _label(flow.nodes[name].op_type)
    if inner := sum(not walk.is_constant(each) for each in walk.nested_nodes([node])) - 1:
        title += f" ({counted(inner, 'node')})" * (inner > 0)
    if name == _wrong_node(contents):
        return Box("node", name, title, _label(name), "wrong")
    if cause.stale_read and cause.stale_read.found in flow.writes[name]:
        return Box("node", name, title, _label(name), "overwrites")
    return Box("node", name, title, _label(name))


def _source(contents: Contents, tensor: str) -> Box:
    recording, detail = contents.recording, _type(contents, tensor)
    if tensor not in recording.constants:
        return Box("input", tensor, _label(tensor), detail)
    value = recording.value(tensor) if contents.known(tensor) else None
    if isinstance(value, np.ndarray) and value.size <= 4 and len(text := value_text(value)) <= 20:
        detail = f"= {printable(text)}"
    return Box("constant", tensor, _label(tensor), detail)


def _type(contents: Contents, tensor: str) -> str:
    known = contents.known(tensor)
    return clipped(type_text(contents.recording.value(tensor)), LONGEST_LABEL) if known else ""


def _label(name: str) -> str:
    """The end of a long name tells most: /encoder/layer.0/attention/Add."""
    text = printable(name)
    return text if len(text) <= LONGEST_LABEL else "…" + text[1 - LONGEST_LABEL :]
