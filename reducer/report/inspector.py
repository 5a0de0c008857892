"""The panel that report.html shows for each box of the graph."""

import re
from collections.abc import Iterator

from onnx import AttributeProto, NodeProto, helper

from reducer.graph import walk
from reducer.graph.store import Value
from reducer.report.contents import Contents
from reducer.report.diagram import Box
from reducer.report.markup import Markup, tag
from reducer.report.spelling import clipped, counted
from reducer.report.wording import type_text, value_text

MOST_TENSORS = 12
_PLAIN = (
    *(AttributeProto.FLOAT, AttributeProto.INT, AttributeProto.STRING),
    *(AttributeProto.FLOATS, AttributeProto.INTS, AttributeProto.STRINGS),
)


def panel(contents: Contents, box: Box, number: int) -> Markup:
    if box.kind == "node":
        node = contents.recording.flow.nodes[box.name]
        heading, body = node.op_type, list(_node(contents, node, box))
    else:
        heading, body = box.kind.capitalize(), [_tensor(contents, box.name)]
    name = _name(box.name) if box.kind == "node" else None
    return tag("div.panel", tag("h3", heading, " ", name), body, id=f"box-{number}")


def _node(contents: Contents, node: NodeProto, box: Box) -> Iterator[Markup]:
    cause, flow = contents.record.cause, contents.recording.flow
    stale = cause.stale_read
    if stale and box.mark == "overwrites":
        yield tag("p.remark.overwrites", f"Its result took the place of {stale.wanted}.")
    elif box.mark and stale:
        yield tag("p.remark.wrong", f"It read {stale.found} in place of {stale.wanted}.")
    elif box.mark:
        company = {True: ", even alone", False: ", though not alone", None: ""}
        yield tag("p.remark.wrong", f"The failure begins here{company[cause.wrong_alone]}.")
    if node.name in cause.bystanders:
        yield tag("p.remark", "Another operator in its place keeps the failure.")
    if node.attribute:
        yield tag("h4", "Attributes")
        yield tag("pre", "\n".join(f"{each.name} = {_attribute(each)}" for each in node.attribute))
    for heading, tensors in (("Reads", flow.reads), ("Should give", flow.writes)):
        if names := list(dict.fromkeys(tensors[node.name]))[:MOST_TENSORS]:
            yield tag("h4", heading)
            yield from (_tensor(contents, name) for name in names)


def _attribute(attribute: AttributeProto) -> str:
    if attribute.HasField("g"):
        nodes = list(walk.nested_nodes(attribute.g.node))
        listed = ", ".join(node.op_type for node in nodes)
        return clipped(f"{counted(len(nodes), 'node')}: {listed}", 200)
    if attribute.type not in _PLAIN:
        return f"({AttributeProto.AttributeType.Name(attribute.type).lower()})"
    value = helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return f"{value:.8g}"
    return clipped(repr(value.decode(errors="replace") if type(value) is bytes else value), 200)


def _tensor(contents: Contents, name: str) -> Markup:
    if not contents.known(name):
        return tag("div.value", tag("div.label", _name(name), tag("span", "not recorded")))
    value = contents.expected.get(name, contents.recording.value(name))
    shown = [_value(_name(name), value)]
    if name in contents.got and any(name == o.name for o in contents.record.wrong_outputs):
        shown.append(_value("The backend gives", contents.got[name], "bad"))
    return tag("div", shown)


def _name(name: str) -> Markup:
    """A long one is broken between the parts of its path."""
    return tag(
        "code", ((part, Markup("<wbr>")) for part in re.split(r"(?<=/)|(?<=\.)(?!\d)", name))
    )


def _value(label: str, value: Value, style: str = "") -> Markup:
    return tag(
        f"div.value.{style}",
        tag("div.label", tag("b", label), tag("span", type_text(value))),
        tag("pre", value_text(value, lines=True)),
    )
