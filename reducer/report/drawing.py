"""A diagram as SVG."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from unicodedata import east_asian_width

from reducer.report.diagram import Box, Diagram
from reducer.report.layout import Layout, lay_out
from reducer.report.markup import Markup, tag

HEIGHT, PITCH, MARGIN = 44.0, 80.0, 8.0
TITLE_CHARACTER, DETAIL_CHARACTER = 8.6, 6.7
"""Widths in pixels, which follow the font sizes in report.css."""
ARROW = 7.0
PORT_GAP = 22.0


@dataclass(frozen=True)
class _Stop:
    """Where an edge passes a layer."""

    x: float
    top: float


def drawing(diagram: Diagram) -> Markup:
    """Box number N selects the panel whose id is `box-N`."""
    widths = [_width(box) for box in diagram.boxes]
    labels = [_columns(arrow.label) * DETAIL_CHARACTER for arrow in diagram.arrows]
    edges = [(arrow.source, arrow.target) for arrow in diagram.arrows]
    layout = lay_out(widths, edges, [max(label, 6.0) for label in labels])
    lines, texts, reach = [], [], [0.0, layout.width]
    for at, stops in enumerate(_routes(layout, widths)):
        arrow, style = diagram.arrows[at], ".stale" * diagram.arrows[at].stale
        end = stops[-1]
        head = f"M{end.x:.1f} {end.top - 1:.1f}l-4 {-ARROW}h8z"
        lines.append(tag(f"g.edge{style}", tag("path", d=_curve(stops)), tag("path.head", d=head)))
        if arrow.label:
            x, y, side = _label_place(diagram, at, stops)
            anchor = ("end", "middle", "start")[side + 1]
            texts.append(tag(f"text.tensor{style}", arrow.label, x=x, y=y, text_anchor=anchor))
            reach += [x + (side + half) * labels[at] / 2 for half in (-1, 1)]
    boxes = (
        _box(box, at, layout.x[at], layout.layer[at] * PITCH, widths[at])
        for at, box in enumerate(diagram.boxes)
    )
    left, width = min(reach) - MARGIN, max(reach) - min(reach) + 2 * MARGIN
    height = max(layout.layer.values(), default=0) * PITCH + HEIGHT + 2 * MARGIN
    view = f"{left:.0f} {-MARGIN:.0f} {width:.0f} {height:.0f}"
    size = {"viewBox": view, "width": f"{width:.0f}", "height": f"{height:.0f}"}
    return tag("svg.graph", lines, texts, boxes, role="group", aria_label="The graph", **size)


def _routes(layout: Layout, widths: list[float]) -> Iterator[list[_Stop]]:
    """Edges meet a box side by side, in the order in which they come from the left."""

    def port(number: int, end: int, neighbour: int) -> float:
        vertex = layout.routes[number][end]
        sharing = [at for at, route in enumerate(layout.routes) if route[end] == vertex]
        sharing.sort(key=lambda at: layout.x[layout.routes[at][neighbour]])
        gap = min(PORT_GAP, (widths[vertex] - HEIGHT) / len(sharing))
        return layout.x[vertex] + gap * (sharing.index(number) - (len(sharing) - 1) / 2)

    for number, route in enumerate(layout.routes):
        xs = [port(number, 0, 1), *(layout.x[bend] for bend in route[1:-1]), port(number, -1, -2)]
        yield [_Stop(x, layout.layer[v] * PITCH) for x, v in zip(xs, route, strict=True)]


def _curve(stops: list[_Stop]) -> str:
    """It bends between layers only, so it never crosses a box."""
    path = f"M{stops[0].x:.1f} {stops[0].top + HEIGHT:.1f}"
    for above, below in pairwise(stops):
        start, end = above.top + HEIGHT, below.top - ARROW * (below is stops[-1])
        middle = (start + end) / 2
        path += f"V{start:.1f}C{above.x:.1f} {middle:.1f} {below.x:.1f} {middle:.1f} "
        path += f"{below.x:.1f} {end:.1f}"
    return path


def _label_place(diagram: Diagram, number: int, stops: list[_Stop]) -> tuple[float, float, int]:
    """A long edge has a lane for its label. Short ones side by side put theirs to either side."""
    arrow = diagram.arrows[number]
    if len(stops) > 2:
        lane = stops[len(stops) // 2]
        return lane.x, lane.top + HEIGHT / 2 + 4, 0
    x, y = (stops[0].x + stops[1].x) / 2, stops[0].top + (HEIGHT + PITCH) / 2 + 1
    twins = [each for each in diagram.arrows if each.source == arrow.source]
    twins = [each for each in twins if each.target == arrow.target]
    side = 0 if len(twins) == 1 else -1 if arrow is twins[0] else 1
    return x + 7 * side, y, side


def _box(box: Box, number: int, x: float, top: float, width: float) -> Markup:
    radius = {"node": 9.0, "constant": 4.0}.get(box.kind, HEIGHT / 2)
    operands = tag("tspan.detail", box.operands, dx=2) if box.operands else None
    return tag(
        f"g.box.{box.kind}.{box.mark}",
        tag("rect", x=x - width / 2, y=top, width=width, height=HEIGHT, rx=radius),
        tag("text.title", box.title, operands, x=x, y=top + (19 if box.detail else 27)),
        tag("text.detail", box.detail, x=x, y=top + 34),
        tabindex="0",
        role="button",
        aria_controls=f"box-{number}",
    )


def _width(box: Box) -> float:
    title = _columns(box.title) * TITLE_CHARACTER + _columns(box.operands) * DETAIL_CHARACTER
    text = max(title, _columns(box.detail) * DETAIL_CHARACTER)
    return max(text + 30, 104.0 if box.kind == "node" else 72.0)


def _columns(text: str) -> int:
    return sum(1 + (east_asian_width(character) in "WF") for character in text)
