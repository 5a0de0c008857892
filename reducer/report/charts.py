"""The small pictures of report.html: where the errors lie, where nodes sat, how it shrank."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from reducer.graph.store import Array
from reducer.report.markup import Markup, tag
from reducer.report.result import Explained
from reducer.report.spelling import clipped, counted

MOST_COLUMNS, MOST_ROWS = 48, 24
WIDTH = 1000.0


def error_map(wrong: Array) -> Markup:
    """The last axis runs across and all others down. A cell of a large tensor is a block of it."""
    grid = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    if len(grid) == 1 and MOST_COLUMNS < grid.size <= MOST_COLUMNS * MOST_ROWS:
        rows = [grid[0, at : at + MOST_COLUMNS] for at in range(0, grid.size, MOST_COLUMNS)]
        shares: list[Sequence[float]] = [row.astype(float).tolist() for row in rows]
    else:
        shares = [
            [float(block.mean()) for block in _blocks(band, MOST_COLUMNS, axis=1)]
            for band in _blocks(grid, MOST_ROWS, axis=0)
        ]
    cell = max(9, min(30, 432 // len(shares[0]), 216 // len(shares)))
    cells = (
        tag(
            "rect.bad" if share else "rect",
            x=column * cell,
            y=row * cell,
            width=cell - 2,
            height=cell - 2,
            rx=2,
            fill_opacity=f"{0.45 + 0.55 * share:.2f}" if share else None,
        )
        for row, line in enumerate(shares)
        for column, share in enumerate(line)
    )
    width, height = len(shares[0]) * cell, len(shares) * cell
    what = "an element" if sum(map(len, shares)) == wrong.size else "a block of elements"
    size: dict[str, str | float] = {
        "viewBox": f"0 0 {width} {height}",
        "width": width,
        "height": height,
    }
    picture = tag("svg.errors", cells, role="img", aria_label="The wrong elements", **size)
    caption = f"Each cell is {what} of shape {list(wrong.shape)}; red is wrong."
    return tag("figure", picture, tag("figcaption", caption))


def origin_strip(record: Explained, length: int) -> Markup | None:
    """The original's nodes in a row, with those that remain marked."""
    kept = {n.name: n.original_index for n in record.nodes if n.original_index is not None}
    if not kept:
        return None
    step, culprit = WIDTH / length, record.cause.first_wrong_node
    marks = (
        tag(
            "rect.kept" + ".bad" * (name == culprit),
            tag("title", f"{name}: node {index:,}"),
            x=min(index * step, WIDTH - 3),
            y=0,
            width=max(3.0, step - 1),
            height=34,
            rx=1.5,
        )
        for name, index in sorted(list(kept.items())[:500], key=lambda node: node[0] == culprit)
    )
    first, last = min(kept.values()), max(kept.values())
    place = f"places {first:,} to {last:,}" if first < last else f"place {first:,}"
    picture = tag(
        "svg.chart",
        tag("rect.track", x=0, y=9, width=WIDTH, height=16, rx=4),
        marks,
        tag("text", "0", x=0, y=52),
        tag("text", f"{length - 1:,}", x=WIDTH, y=52, text_anchor="end"),
        viewBox=f"0 0 {WIDTH:.0f} 56",
        role="img",
        aria_label="The remaining nodes among the original's",
    )
    caption = f"The original's nodes in their order. What remains sat at {place}."
    return tag("figure", picture, tag("figcaption", caption))


def progress_chart(record: Explained) -> Markup:
    """Nodes against checks, on a logarithmic scale."""
    left, right, top, bottom = 52.0, WIDTH - 12, 14.0, 164.0
    steps = record.steps
    most = max(record.nodes_before, *(step.nodes for step in steps), 2)
    checks = max(record.checks, *(step.checks for step in steps), 1)

    def x(done: int) -> float:
        return float(left + (right - left) * done / checks)

    def y(nodes: int) -> float:
        return bottom - 12 - (bottom - 12 - top) * math.log(max(nodes, 1)) / math.log(most)

    def grid() -> Iterator[Markup]:
        for level in (10**power for power in range(len(str(most)))):
            yield tag("line.grid", x1=left, x2=right, y1=y(level), y2=y(level))
            yield tag("text", f"{level:,}", x=left - 8, y=y(level) + 4, text_anchor="end")

    line = f"M{left} {y(record.nodes_before):.1f}"
    line += "".join(f"H{x(step.checks):.1f}V{y(step.nodes):.1f}" for step in steps)
    line += f"H{right}"
    dots = (
        tag(
            "circle",
            tag("title", clipped(f"{step.pass_name}: {step.summary or ''}", 120)),
            cx=x(step.checks),
            cy=y(step.nodes),
            r=3.5,
        )
        for step in steps[-300:]
    )
    picture = tag(
        "svg.chart",
        grid(),
        tag("path.area", d=f"{line}V{bottom}H{left}z"),
        tag("path.line", d=line),
        dots,
        tag("text", "0", x=left, y=bottom + 18),
        tag("text", counted(checks, "check"), x=right, y=bottom + 18, text_anchor="end"),
        viewBox=f"0 0 {WIDTH:.0f} {bottom + 24:.0f}",
        role="img",
        aria_label="Nodes left after each check",
    )
    caption = "Nodes left after each check. Each dot is an edit that kept the failure."
    return tag("figure", picture, tag("figcaption", caption))


def _blocks(array: Array, most: int, axis: int) -> list[Array]:
    return np.array_split(array, min(most, array.shape[axis]), axis)
